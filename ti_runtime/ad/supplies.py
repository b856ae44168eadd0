"""The floats that Python gives the device in one run: as arguments, by writing to arrays, and in arrays that it shares.

No derivative follows a number through Python. But runs at nearby values show how each of these moves with them.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ti_runtime.ad.calls import derivatives_of, launch
from ti_runtime.ad.watching import Watcher, memory_of
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.compiler.transform.regions import Box
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime import transfer
from ti_runtime.runtime.logs import caller
from ti_runtime.runtime.recording.calls import Results
from ti_runtime.runtime.staging import staged
from ti_runtime.runtime.view import View

Numbers = NDArray[Any]


class NotFollowed(TaichiRuntimeError):
    """Python does something with the varied values whose derivative cannot be found."""


class Site(NamedTuple):
    """Where numbers are given. It is the same in each run, though the arrays may be new."""

    file: str
    line: int
    what: str
    shape: tuple[int, ...]
    code: Hashable = None

    def __str__(self) -> str:
        return self.what if self.file == "" else f"{self.what} at {self.file}:{self.line}"


def is_shared(view: View) -> bool:
    """Python may change it, and read it, at any time."""
    return bool(view.foreign) or view.is_exported


def _values_of(view: View) -> Numbers:
    with view.program.lock, staged(view.program, [view], set()) as (placed,):
        return transfer.to_numpy(placed)


class Supplies:
    def __init__(self) -> None:
        self.numbers: defaultdict[Site, list[Numbers]] = defaultdict(list)
        self.instances: dict[object, str] = {}  # the kernels that ran, each for one set of types and templates

    def note(self, what: str, numbers: Any, code: Hashable = None) -> tuple[Site, int]:
        """Gives how many came from there before."""
        frame, numbers = caller()[0], np.asarray(numbers)
        numbers = numbers if numbers.dtype.kind == "f" else numbers.astype(float)
        is_users = frame.f_globals.get("__name__", "").partition(".")[0] != "ti_flows"
        site = Site(frame.f_code.co_filename * is_users, frame.f_lineno, what, numbers.shape, code)
        earlier = self.numbers[site]
        earlier.append(earlier[-1] if earlier and np.array_equal(earlier[-1], numbers) else numbers.copy())
        return site, len(earlier) - 1

    def _side_by_side(self, site: Site, others: Sequence["Supplies"]) -> Iterator[tuple[Numbers, ...]]:
        """One run may have gone on for longer, as a loop that converges does. Single numbers come all at once."""
        turns = zip(*(run.numbers.get(site, ()) for run in (self, *others)), strict=False)
        distinct = list({tuple(map(id, each)): each for each in turns}.values())
        return iter(distinct if site.shape or not distinct else [tuple(np.array(distinct, float).T)])

    def largest(self, site: Site) -> float:
        return max(float(abs(each[np.isfinite(each)]).max(initial=0)) for (each,) in self._side_by_side(site, ()))

    def largest_change(self, site: Site, terms: Sequence[tuple[float, "Supplies"]]) -> float:
        """Of a weighted sum of how other runs differ from this one. It is infinite where that is no number."""
        found = 0.0
        for own, *theirs in self._side_by_side(site, [run for _, run in terms]):
            total = np.zeros(own.shape)
            for (weight, _), other in zip(terms, theirs, strict=True):
                is_same = (other == own) | (np.isnan(other) & np.isnan(own))
                with np.errstate(invalid="ignore", over="ignore"):
                    total += np.where(is_same, 0, weight * np.subtract(other, own, dtype=float))
            found = max(found, float(np.where(np.isnan(total), np.inf, abs(total)).max(initial=0)))
        return found

    def differences(self, other: "Supplies") -> dict[Site, float]:
        """Where the runs gave other numbers, and by how much at most."""
        return {site: change for site in self.numbers if (change := self.largest_change(site, [(1, other)]))}

    def require_same_kernels(self, other: "Supplies") -> None:
        for instance, name in self.instances.items():
            if instance not in other.instances and name in other.instances.values():
                raise NotFollowed(
                    f"kernel {name} is compiled anew for other values, as a template or in a function that defines it. "
                    "Pass them as ordinary arguments"
                )


class Noting(Watcher):
    """Lets everything run as it is, and notes the supplies."""

    _kind = "own"

    def __init__(self) -> None:
        super().__init__()
        self.supplies = Supplies()

    def watch(self, run: Callable[[], object]) -> Supplies:
        self._open()
        try:
            run()
        finally:
            self._close()
        return self.supplies

    def _note_call(self, instance: Any, values: Sequence[Any]) -> dict[ir.Param, tuple[Site, int]]:
        name, of, noted = instance.code.name, derivatives_of(instance), {}
        if change := instance.captures.first_change:
            raise NotFollowed(change.removesuffix("."))
        self.supplies.instances[instance] = name
        for param, value in zip(of.code.params, values, strict=True):
            if isinstance(param, ir.Buffer) and param.is_texture:
                raise NotFollowed(f"kernel {name} takes a texture, which has no derivative")
            if param.dtype.is_float and (isinstance(param, ir.Value) or (is_shared(value) and param not in of.unread)):
                label, numbers = (param.attr, value) if isinstance(param, ir.Value) else (param.name, _values_of(value))
                noted[param] = self.supplies.note(f"the argument {label} of kernel {name}", numbers, param)
        return noted

    def _note_write(self, view: View, numbers: Any, source: Any) -> tuple[Site, int] | None:
        if not view.dtype.is_float or (source is not None and not is_shared(memory_of(source)[0])):
            return None
        numbers = numbers if source is None else source.to_numpy()
        return self.supplies.note("what Python writes", numbers.cpu() if hasattr(numbers, "cpu") else numbers)

    def launch(self, kernel: Any, args: tuple[Any, ...], instance: Any, values: Any) -> Results:
        self._note_call(instance, values)
        return launch(instance.launcher, values)

    def before_write(self, array: Any, index: Box | None, component: int | None, source: Any, numbers: Any) -> None:
        self._note_write(memory_of(array)[0], numbers, source)

    def call_replaced(self, function: Any, run: Callable[[], Any], args: tuple[Any, ...], kwargs: Any) -> Any:
        """Rules of the user's own work on `.grad`, which is not in use. The kernels are differentiated instead."""
        return run()
