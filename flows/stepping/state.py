"""Everything on the device that a checkpoint must hold."""

from dataclasses import dataclass
from typing import Any, Self

from ti_flows.stepping.plan import Saved, Simulation
from ti_flows.store.checkpoints import member_name
from ti_flows.store.errors import Refused
from ti_flows.store.layout import ArraySpec

from ti_runtime import tooling
from ti_runtime.graph import ArgKind


def _memory_of(array: Any) -> int:
    """A field and the stand-in for it that `captured_state` gives are different objects over one view."""
    return id(array._view)


def _spec(array: Any, saved: Saved) -> ArraySpec:
    shape, dtype = tooling.layout(array)
    unnamed = (f"{member_name(saved.name)}_{axis}" for axis in range(len(saved.dims), len(shape)))
    return ArraySpec.whole(tuple(shape), dtype.name, (*saved.dims, *unnamed), saved.units)


@dataclass(frozen=True)
class DeviceState:
    arrays: dict[str, Any]
    specs: dict[str, ArraySpec]
    saved: tuple[str, ...]
    constant: frozenset[str]
    """Arrays that no step can change."""

    @classmethod
    def of(cls, simulation: Simulation, saved: tuple[Saved, ...]) -> Self:
        arrays = dict(simulation.arrays)
        known = {_memory_of(array) for array in arrays.values()}
        written: set[int] = set()
        for call in filter(None, (simulation.step, simulation.init)):
            passed = [name for name, arg in call.graph.args.items() if arg.kind not in (ArgKind.SCALAR, ArgKind.MATRIX)]
            # Pairs, because a field may have the same name as an argument.
            used = [*((name, call.args[name]) for name in passed), *tooling.captured_state(call.graph).items()]
            if call is simulation.step:
                written_names = tooling.written(call.graph)
                written = {_memory_of(array) for name, array in used if name in written_names}
            for name, array in used:
                if _memory_of(array) not in known:
                    known.add(_memory_of(array))
                    while name in arrays:
                        name += "_"
                    arrays[name] = array
        described = {entry.name: entry for entry in saved}
        if unknown := described.keys() - arrays.keys():
            raise Refused(f"There is no array `{min(unknown)}` to save. There are: {', '.join(arrays)}.")
        specs = {name: _spec(array, described.get(name, Saved(name))) for name, array in arrays.items()}
        constant = frozenset(name for name, array in arrays.items() if _memory_of(array) not in written)
        return cls(arrays, specs, tuple(described), constant)
