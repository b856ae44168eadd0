"""What a run's checkpoints and series hold."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from ti_flows.stepping.plan import Plan, Saved, SeriesSettings
from ti_flows.stepping.simulation import BoundGraph, Simulation
from ti_flows.store.errors import Refused
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.checkpoints import Contents, member_name
from ti_flows.store.format.series import SeriesPlan

from ti_runtime import tooling


def _spec(simulation: Simulation, saved: Saved) -> ArraySpec:
    if saved.name not in simulation.arrays and saved.name not in simulation.followed:
        raise Refused(f"There is no array `{saved.name}` to save. There are: {', '.join(simulation.arrays)}.")
    shape, dtype = simulation.layout(saved.name)
    unnamed = (f"{member_name(saved.name)}_{axis}" for axis in range(len(saved.dims), len(shape)))
    return ArraySpec.whole(tuple(shape), dtype.name, (*saved.dims, *unnamed), saved.units)


def _constant(simulation: Simulation) -> Collection[str]:
    """Python may write any array."""
    if not isinstance(step := simulation.step, BoundGraph):
        return ()
    written, args = tooling.written(step.graph.builder), step.args_at(1, 1.0)
    views = {tooling.view_of(args[each]) if each in args else each for each in written}
    return {name for name, array in simulation.arrays.items() if tooling.view_of(array) not in views}


def _series(simulation: Simulation, plan: Plan, series: SeriesSettings) -> SeriesPlan:
    frames, once = ({each.name: _spec(simulation, each) for each in kind} for kind in (series.arrays, series.once))
    dims = {dim for spec in (*frames.values(), *once.values()) for dim in spec.dims}
    coordinates = {
        dim: ArraySpec.whole(labels.values.shape, labels.values.dtype.name, (dim,), labels.units)
        for dim, labels in plan.coordinates.items()
        if dim in dims
    }
    clock = ArraySpec.whole((), "float64", (), simulation.clock.units) if simulation.clock else None
    return SeriesPlan(frames, coordinates | once, clock, tuple(once), is_timed=series.period is not None)


@dataclass(frozen=True)
class Layouts:
    contents: Contents
    series: dict[str, SeriesPlan]

    @classmethod
    def of(cls, simulation: Simulation, plan: Plan) -> Self:
        described = {each.name: each for series in plan.series for each in (*series.arrays, *series.once)}
        specs = {name: _spec(simulation, described.get(name, Saved(name))) for name in simulation.arrays}
        contents = Contents(specs, _constant(simulation), simulation.optional)
        return cls(contents, {series.name: _series(simulation, plan, series) for series in plan.series})
