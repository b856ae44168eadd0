"""Everything on the device that a checkpoint must hold."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from ti_flows.stepping.plan import Saved, Simulation
from ti_flows.store.errors import Refused
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.checkpoints import Contents, member_name

from ti_runtime import tooling


def _spec(array: Any, saved: Saved) -> ArraySpec:
    shape, dtype = tooling.layout(array)
    unnamed = (f"{member_name(saved.name)}_{axis}" for axis in range(len(saved.dims), len(shape)))
    return ArraySpec.whole(tuple(shape), dtype.name, (*saved.dims, *unnamed), saved.units)


@dataclass(frozen=True)
class DeviceState:
    arrays: Mapping[str, Any]
    contents: Contents
    saved: tuple[str, ...]

    @property
    def specs(self) -> Mapping[str, ArraySpec]:
        return self.contents.arrays

    @classmethod
    def of(cls, simulation: Simulation, saved: tuple[Saved, ...]) -> Self:
        arrays, step = simulation.arrays, simulation.step
        described = {entry.name: entry for entry in saved}
        if unknown := described.keys() - arrays.keys():
            raise Refused(f"There is no array `{min(unknown)}` to save. There are: {', '.join(arrays)}.")
        specs = {name: _spec(array, described.get(name, Saved(name))) for name, array in arrays.items()}
        written = {
            tooling.view_of(step.args[each]) if isinstance(each, str) else each for each in tooling.written(step.graph)
        }
        constant = {name for name, array in arrays.items() if tooling.view_of(array) not in written}
        return cls(arrays, Contents(specs, constant, simulation.optional), tuple(described))
