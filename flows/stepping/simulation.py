"""The live objects that a run steps. They belong to the current program."""

from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from ti_flows.store.format.checkpoints import PythonState
from ti_flows.store.reading.sources import Source

from ti_runtime import tooling

Warn = Callable[[str], None]
Action = Callable[[int, float], object]
"""Does some of a step's work. It takes the step's number, and the clock's value at the next stop."""


class NotSaved(Exception):
    """A saved module has the step loop's kernels only as the job that saved it needed them."""


class Graph:
    """One pass over some kernels, with each form in which that has been compiled."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder
        self.forms: dict[Hashable, Any] = {}

    def once(self) -> Any:
        if "once" not in self.forms:
            self.forms["once"] = self.builder.compile()
        return self.forms["once"]


@dataclass(frozen=True)
class BoundGraph:
    """A graph with its arguments. It is an `Action` too."""

    graph: Graph
    args: Mapping[str, Any]
    varying: Mapping[str, Action] = field(default_factory=dict)
    """Gives the arguments that may differ from launch to launch."""
    takes_step: bool = False
    """Whether one of those differs in every step."""

    def args_at(self, step: int, next_stop: float) -> dict[str, Any]:
        return {**self.args, **{name: value(step, next_stop) for name, value in self.varying.items()}}

    def __call__(self, step: int, next_stop: float) -> None:
        self.graph.once().run(self.args_at(step, next_stop))


@dataclass(frozen=True)
class Followed:
    """Something of the user's that is looked up anew each time: an array on either side, or a number."""

    get: Callable[[], Any]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class PythonSide(Protocol):
    """What a job keeps in Python objects."""

    def running(self) -> AbstractContextManager[object]:
        """Surrounds all of a run, on the thread that steps."""

    def capture(self, warn: Warn) -> PythonState: ...

    def restore(self, state: PythonState, warn: Warn) -> None: ...

    def reseed(self, seed: str) -> None: ...


@dataclass(frozen=True)
class Clock:
    name: str
    """Of one of the simulation's arrays, or of something that it follows."""
    units: str | None = None
    precision: float = 0.0
    """The epsilon of the coarsest type through which its values or its stops pass."""
    period: int = 1
    """The most steps that may pass before the entry that advances it runs."""
    is_whole: bool = False
    """Whether it is an integer, whose sums are exact."""

    @property
    def patience(self) -> int:
        """It has stopped once it has not advanced in this many steps. A solver may reject several in a row."""
        return max(20, 2 * self.period)


@dataclass(frozen=True)
class Simulation:
    arrays: Mapping[str, Any]
    """Every ndarray, field and texture that has a part in the values, under the names that the store gives them."""
    reset: Callable[[], None]
    """Gives every array and field its starting value, whatever it holds now. Called only to start from step 0."""
    init: Action | None
    step: BoundGraph | Callable[[], Action]
    """One step. A function is asked for it only when `init` has run, or a checkpoint has been loaded."""
    random_state: int = 0
    """Before `init`. The kernels' file may have drawn numbers as it loaded."""
    optional: Collection[str] = ()
    """Arrays that no compiled code uses, so that a checkpoint may lack them."""
    followed: Mapping[str, Followed] = field(default_factory=dict)
    clock: Clock | None = None
    flag: str | None = None
    """Names what ends the run once it is not zero."""
    python: PythonSide | None = None
    inherit: Callable[[Source, Warn], None] | None = None
    """Takes over the state of another job's checkpoint."""
    graphs: Collection[Graph] = ()
    """All that `init` and `step` run. It may grow as they do."""
    capped: Mapping[str, int] = field(default_factory=dict)
    """By flag, how often a loop that Python runs has ended at its `max`."""
    saved_form: Callable[[Any, Callable[[Any], Any]], Any] | None = None
    """Makes the step loop's graph from a saved module, which must run where there is no compiler, or raises `NotSaved`.
    It takes a builder of the loop's own kernels, and a function that builds the whole loop around those."""

    def getter(self, name: str) -> Callable[[], Any]:
        return self.followed[name].get if name in self.followed else lambda: self.arrays[name]

    def layout(self, name: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
        if followed := self.followed.get(name):
            return followed.shape, followed.dtype
        return tooling.layout(self.arrays[name])
