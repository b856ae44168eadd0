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

    def differences(self, other: "Supplies", tolerance: float = 0.0) -> Iterator[Site]:
        """Where the runs gave other numbers. One may have gone on for longer, as a loop that converges does."""
        for site, ours in self.numbers.items():
            pairs = {(id(a), id(b)): (a, b) for a, b in zip(ours, other.numbers.get(site, ()), strict=False)}
            if not all(np.allclose(a, b, tolerance, 0, equal_nan=True) for a, b in pairs.values()):
                yield site

    def require_same_kernels(self, other: "Supplies") -> None:
        for instance, name in self.instances.items():
            if instance not in other.instances and name in other.instances.values():
                raise NotFollowed(
                    f"kernel {name} is compiled anew for other values, as a template or in a function that defines it. "
                    "Pass them as ordinary arguments"
                )


class Slope:
    """Of what Python supplies, by one number. The two runs had that `distance` apart."""

    def __init__(self, below: Supplies, above: Supplies, distance: float) -> None:
        self._runs, self._distance = (below, above), distance
        self._sites = set(below.differences(above))
        self._steady = {site for site in self._sites if all(_is_steady(run.numbers[site]) for run in self._runs)}

    def at(self, site: Site, turn: int) -> Numbers | None:
        """None for zeros."""
        if site not in self._sites:
            return None
        below, above = (run.numbers[site] for run in self._runs)
        turn = 0 if site in self._steady else min(turn, len(below) - 1, len(above) - 1)
        return np.subtract(above[turn], below[turn], dtype=float) / self._distance

    def require_fit(self, middle: Supplies) -> None:
        """`middle` is of a run between the two."""
        for run in self._runs:
            middle.require_same_kernels(run)
        for site in dict.fromkeys(site for run in self._runs for site in middle.differences(run)):
            counts = {len(run.numbers.get(site, ())) for run in (*self._runs, middle)}
            if len(counts) > 1 and not (site in self._steady and _is_steady(middle.numbers[site])):
                raise NotFollowed(
                    f"{site} depends on the varied values, and so does how often it is given. "
                    "Give that loop a fixed number of turns"
                )


def _is_steady(numbers: Sequence[Numbers]) -> bool:
    return all(each is numbers[0] for each in numbers)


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
