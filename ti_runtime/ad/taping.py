"""What every tape does: it runs a call so that it can be undone, and keeps what later writes would take from that."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ti_runtime.ad import slices
from ti_runtime.ad.calls import Call, launch
from ti_runtime.ad.history import History
from ti_runtime.ad.watching import Watcher
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.compiler.transform.regions import Box, evaluate
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime import transfer
from ti_runtime.runtime.recording.calls import Results
from ti_runtime.runtime.view import View


def _move(changes: View, origin: View) -> None:
    """The adjoint of a copy."""
    transfer.from_numpy(origin, transfer.to_numpy(origin) + transfer.to_numpy(changes))
    slices.clear(changes, (None,) * len(changes.shape))


def _deactivation(subject: str) -> TaichiRuntimeError:
    return TaichiRuntimeError(
        f"{subject} deactivates cells of a sparse field that an earlier call on this Tape has used, so the "
        "gradient of that call would be lost. Deactivate before the Tape, or give each step fields of its own."
    )


class Taping(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self._history = History()
        self._trees: set[object] = set()  # the slots of those that a step depends on

    def _pass(self, call: Call) -> Results:
        """Runs a call that needs no undoing."""
        for region in call.of.writes:
            self._history.before_write(call.given[region.buffer], region.box(call.given))
        return call.run_plainly()

    def _record(self, call: Call, watched: Sequence[tuple[ir.Buffer, View]] = ()) -> Results:
        """`watched` are the fields to validate, with their marks."""
        (reversal, backward), given, owner = call.reversal(can_keep=True), call.given, call.of.plain.program
        forward, extra = call.keeping(reversal, [buffer for buffer, _ in watched]), list[Any]()
        for kept in reversal.kept:
            shape = tuple(max(evaluate(extent, given), 0) for extent in kept.extents)
            extra.append(View.allocate(owner, kept.buffer.dtype, shape, kept.buffer.element_shape))
        if reversal.draws:
            extra += [owner.config.random_seed % (1 << 64), owner.launch_number]
            owner.launch_number = extra[-1] + 1
        written, needed, touched = call.slices(reversal)
        for buffer, box in written:
            self._history.before_write(given[buffer], box)
        for buffer, box in touched:
            self._touched.add(given[buffer], box)
        results = launch(forward, [*call.values, *extra, *[marks for _, marks in watched]])
        frozen: dict[ir.Param, View] = {}
        for buffer, box in needed:
            if not ((view := given[buffer]).foreign or view.is_exported):
                self._history.will_read(view, box)
            elif buffer not in frozen:
                frozen[buffer] = self._history.frozen(view)
        values = [frozen.get(each, given[each]) for each in call.of.code.params] if frozen else call.values
        self._trees.update(call.of.plain.environment.fields)
        self._history.append(partial(launch, backward, [*values, *extra, *call.arrays]))
        return results

    def _overwrite(
        self, view: View, box: Box, component: int | None, changes: View | None, origin: View | None
    ) -> None:
        self._history.before_write(view, box)
        if changes and origin:
            self._history.append(partial(_move, changes, origin))
        elif changes:
            self._history.append(partial(slices.clear, changes, box, component))

    def _require_no_deactivation(self, kernel: Any, call: Call) -> None:
        if not self._trees.isdisjoint(call.of.deactivated):
            raise _deactivation(f"Kernel {kernel.name}")

    def before_deactivation(self, tree: View) -> None:
        if tree.slot in self._trees and not self._is_paused:
            raise _deactivation("deactivate_all")
