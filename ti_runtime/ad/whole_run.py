"""The gradient of a run that Python drives. As for a graph, no array needs a `.grad`, and scalar arguments vary too.

It is a tape on which an array gets an adjoint when something that varies first writes it. What Python supplies counts
as an input, whose `Slope` by each varied number is known. So a number may be read back and passed on, as an adaptive
time step is.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ti_runtime.ad import slices
from ti_runtime.ad.calls import Call, derivatives_of
from ti_runtime.ad.slopes import Slope
from ti_runtime.ad.supplies import NotFollowed, Noting, Numbers, Site, Supplies, is_shared
from ti_runtime.ad.taping import Taping
from ti_runtime.ad.watching import memory_of
from ti_runtime.compiler.transform.regions import Box
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime import program, transfer
from ti_runtime.runtime.recording.calls import Results
from ti_runtime.runtime.view import View

_BYTES_BETWEEN_LOOKS = 1 << 25
_SHARE_LEFT_FREE = 0.2  # of the memory that was free at the start


def _zeros_like(view: View) -> View:
    return View.allocate(view.program, view.dtype, view.shape, view.element_shape)


class _WholeTape(Noting, Taping):
    def __init__(self, slopes: Sequence[Slope]) -> None:
        super().__init__()
        self._slopes, self._owner = slopes, program.current()
        self._adjoints: dict[View, View] = {}
        self._of_numbers: dict[tuple[Any, bytes], tuple[View, Numbers]] = {}  # one for all that have the same slopes
        self._total = np.zeros(len(slopes))
        self._free, self._unseen_bytes = self._owner.backend.free_memory(), 0

    def _adjoint(self, view: View) -> View:
        if view not in self._adjoints:
            self._adjoints[view] = _zeros_like(view)
        return self._adjoints[view]

    def _slopes_at(self, site: Site, turn: int) -> Numbers | None:
        """Along the first axis, by each varied number."""
        found = [each.at(site, turn) for each in self._slopes]
        if not any(each is not None and each.any() for each in found):
            return None
        return np.stack([np.zeros(site.shape) if each is None else each for each in found])

    def _gather(self, slopes: Numbers, adjoint: Numbers) -> None:
        self._total += [np.sum(each * adjoint) for each in slopes]

    def _gather_all(self, slopes: Numbers, adjoint: View) -> None:
        self._gather(slopes, transfer.to_numpy(adjoint))

    def _spend(self, size: int) -> None:
        self._unseen_bytes += size
        if self._unseen_bytes > _BYTES_BETWEEN_LOOKS:
            self._unseen_bytes = 0
            if self._owner.backend.free_memory() < _SHARE_LEFT_FREE * self._free + size:
                raise NotFollowed(
                    "the states that its tape must keep do not fit in memory. Take fewer steps, or call only kernels "
                    "and pass no `step`, so that the run is one graph"
                )

    def launch(self, kernel: Any, args: tuple[Any, ...], instance: Any, values: Any) -> Results:
        noted, call = self._note_call(instance, values), Call(derivatives_of(instance), values)
        self._require_no_deactivation(kernel, call)
        arrays = {each: call.given[each] for each in call.inputs if isinstance(each, ir.Buffer)}
        adjoints: dict[ir.Param, View] = {
            each: self._adjoints[view]
            for each, view in arrays.items()
            if view in self._adjoints and not is_shared(view)
        }
        for param in (param for param in call.inputs if param in noted):
            if (slopes := self._slopes_at(*noted[param])) is None:
                continue
            if isinstance(param, ir.Buffer):
                adjoints[param] = adjoint = _zeros_like(arrays[param])
                self._history.append(partial(self._gather_all, slopes, adjoint))
                continue
            if (key := (param.dtype, slopes.tobytes())) not in self._of_numbers:
                self._of_numbers[key] = View.allocate(self._owner, param.dtype, (), ()), slopes
            adjoints[param] = self._of_numbers[key][0]
        written = [each for each in arrays if each in call.written]
        self._spend(sum(math.prod(v.shape) * v.components * v.dtype.size for v in map(arrays.__getitem__, written)))
        if adjoints:
            floats = (each for each in written if each.dtype.is_float and not is_shared(arrays[each]))
            adjoints |= {each: self._adjoint(arrays[each]) for each in floats}
            call.vary("own", {}, {each: adjoints[each] for each in call.inputs if each in adjoints})
        return self._record(call) if call.varies else self._pass(call)

    def before_write(self, array: Any, index: Box | None, component: int | None, source: Any, numbers: Any) -> None:
        view, own = memory_of(array)
        box, component = index or (None,) * len(view.shape), component if own is None else own
        noted, origin = self._note_write(view, numbers, source), None
        if not noted and source is not None and view.dtype.is_float:
            origin = self._adjoints.get(memory_of(source)[0])
        if origin and (own, memory_of(source)[1]) != (None, None):
            raise NotFollowed("copy_from of one component of a matrix field has no derivative. Use a kernel")
        slopes = self._slopes_at(*noted) if noted else None
        changes = self._adjoint(view) if origin or slopes is not None else self._adjoints.get(view)
        self._spend(view.size * (index is None))
        if not (origin and origin is changes):
            self._overwrite(view, box, component, changes, origin)
        if changes and slopes is not None:
            self._history.append(partial(self._gather_slice, slopes, changes, box, component))

    def _gather_slice(self, slopes: Numbers, changes: View, box: Box, component: int | None) -> None:
        """The slopes are of all the slice's numbers, or of one element that fills it."""
        adjoint = slices.to_numpy(changes, box).reshape(-1, changes.components)
        adjoint = adjoint if component is None else adjoint[:, [component]]
        self._gather(slopes.reshape(len(slopes), -1, adjoint.shape[1]), adjoint)

    def gradient(self, run: Callable[[], object], loss: Callable[[], Any], arrays: Sequence[Any]) -> "Found":
        starts = [memory_of(each) for each in arrays]
        for view, _ in starts:
            self._adjoint(view)
        self.watch(run)
        view, component = memory_of(loss())
        if is_shared(view):
            raise NotFollowed("the loss is in memory that another library shares")
        transfer.fill(self._adjoint(view), [float(component in (None, k)) for k in range(view.components)])
        self._history.run_backwards()
        for adjoint, slopes in self._of_numbers.values():
            self._gather_all(slopes, adjoint)
        found = [(transfer.to_numpy(self._adjoints[view]), component) for view, component in starts]
        by_arrays = [
            each if k is None else each.reshape(*a.shape, -1)[..., k]
            for (each, k), a in zip(found, arrays, strict=True)
        ]
        return by_arrays, self._total


Found = tuple[list[Numbers], Numbers]


def supplies_of(run: Callable[[], object]) -> Supplies:
    return Noting().watch(run)


def gradient_of(
    run: Callable[[], object], loss: Callable[[], Any], arrays: Sequence[Any], slopes: Sequence[Slope]
) -> Found:
    """Of the array that `loss` gives after the run: by what `arrays` hold before it, and by each slope's number.

    The first is right only if the supplies do not depend on those arrays.
    """
    return _WholeTape(slopes).gradient(run, loss, arrays)
