"""Taking over the state of another job's checkpoint, for `continue_from` and `--accept-changes`.

What the other run changed is state, and is carried over. What it never changed is a setting, and is the new job's.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.stages.python_side import PythonSide, starts_of
from ti_flows.stepping.simulation import Warn
from ti_flows.store.format.identity import FIELD
from ti_flows.store.reading.sources import Source

from ti_runtime import tooling

_PREFIX = "field "


def _starts_in(facts: Mapping[str, str]) -> dict[str, str]:
    """By array: the digest of its starting values, or the number that filled it. One that is absent began as zeros."""
    inputs = {key.removeprefix("inputs."): value for key, value in facts.items() if key.startswith("inputs.")}
    return {name.removesuffix(FIELD): value for name, value in inputs.items()}


def _is_as_it_began(values: NDArray[Any], digest: str, start: str | None) -> bool:
    if start is None:
        return not values.any()
    return start == digest or (start == repr(values.flat[0].item()) and bool(np.all(values == values.flat[0])))


@dataclass(frozen=True)
class Heir:
    arrays: Mapping[str, Any]
    own: Collection[str]
    """The arrays that the job makes itself. The others are fields and the like, named by their paths."""
    starts: Mapping[str, str]
    reset: Callable[[str], None]
    python: PythonSide | None

    def _name_then(self, name: str, stored: Collection[str]) -> str | None:
        """A path has a prefix while the job also uses it as a name."""
        path = name.removeprefix(_PREFIX)
        return next((each for each in ([name] if name in self.own else [_PREFIX + path, path]) if each in stored), None)

    def __call__(self, source: Source, warn: Warn) -> None:
        stored, state = source.checkpoint.arrays, source.read_python()
        starts = _starts_in(source.facts) | (starts_of(state) if state else {})
        names = {name: self._name_then(name, stored) for name in self.arrays}
        notes = []
        for name, array in self.arrays.items():
            shape, dtype = tooling.layout(array)
            if (then := names[name]) is None:
                self.reset(name)
                continue
            spec, values = stored[then].spec, source.read(then)
            is_setting = _is_as_it_began(values, stored[then].hash, starts.get(then))
            has_new_start = starts.get(then) != self.starts.get(name)
            if not tooling.fits(array, values):
                self.reset(name)
                was, now = f"{spec.dtype}{list(spec.shape)}", f"{dtype.name}{list(shape)}"
                was, now = ("one tree of SNodes", "another") if tooling.is_packed(array) else (was, now)
                notes += (
                    [] if is_setting else [f"`{name}` was {was} and is now {now}, so it starts afresh, without `init`."]
                )
            elif is_setting and has_new_start:
                self.reset(name)
            else:
                array.from_numpy(values)
                if has_new_start and name in self.own:
                    notes.append(f"`{name}` goes on from the checkpoint, so its new `from` has no effect.")
        if left := sorted(stored.keys() - set(names.values())):
            notes.append(f"The checkpoint also holds {', '.join(left)}, for which this job has no place.")
        for note in notes:
            warn(note)
        if self.python and state:
            self.python.restore(state, warn, inherited=True)
