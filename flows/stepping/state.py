"""What a run's checkpoints and series hold."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from ti_flows.stepping.plan import Labels, Plan, Saved, SeriesSettings
from ti_flows.stepping.simulation import BoundGraph, Clock, Simulation
from ti_flows.store.errors import Refused
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.checkpoints import Contents, member_name
from ti_flows.store.format.series import SeriesPlan

from ti_runtime import tooling

Shapes = Mapping[str, tuple[tuple[int, ...], np.dtype[Any]]]


def _spec(shapes: Shapes, saved: Saved) -> ArraySpec:
    if saved.name not in shapes:
        raise Refused(f"There is no array `{saved.name}` to save. There are: {', '.join(shapes)}.")
    shape, dtype = shapes[saved.name]
    unnamed = (f"{member_name(saved.name)}_{axis}" for axis in range(len(saved.dims), len(shape)))
    return ArraySpec.whole(tuple(shape), dtype.name, (*saved.dims, *unnamed), saved.units)


def _constant(simulation: Simulation) -> Collection[str]:
    """Python may write any array."""
    if not isinstance(step := simulation.step, BoundGraph):
        return ()
    written, args = tooling.written(step.graph.builder), step.args_at(1, 1.0)
    views = {tooling.view_of(args[each]) if each in args else each for each in written}
    return {name for name, array in simulation.arrays.items() if tooling.view_of(array) not in views}


def series_plan(series: SeriesSettings, shapes: Shapes, clock: Clock | None, axes: Mapping[str, Labels]) -> SeriesPlan:
    frames, once = ({each.name: _spec(shapes, each) for each in kind} for kind in (series.arrays, series.once))
    dims = {dim for spec in (*frames.values(), *once.values()) for dim in spec.dims}
    coordinates = {
        dim: ArraySpec.whole(labels.values.shape, labels.values.dtype.name, (dim,), labels.units)
        for dim, labels in axes.items()
        if dim in dims
    }
    time = ArraySpec.whole((), "float64", (), clock.units) if clock else None
    return SeriesPlan(frames, coordinates | once, time, tuple(once), is_timed=series.period is not None)


@dataclass(frozen=True)
class Layouts:
    contents: Contents
    series: dict[str, SeriesPlan]

    @classmethod
    def of(cls, simulation: Simulation, plan: Plan) -> Self:
        described = {each.name: each for series in plan.series for each in (*series.arrays, *series.once)}
        shapes = {name: simulation.layout(name) for name in (*simulation.arrays, *simulation.followed)}
        specs = {name: _spec(shapes, described.get(name, Saved(name))) for name in simulation.arrays}
        packed = {name for name, array in simulation.arrays.items() if tooling.is_packed(array)}
        contents = Contents(specs, _constant(simulation), simulation.optional, packed)
        return cls(
            contents, {each.name: series_plan(each, shapes, simulation.clock, plan.coordinates) for each in plan.series}
        )
