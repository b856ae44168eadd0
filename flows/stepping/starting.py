"""Giving a simulation the state with which an attempt begins: that of a checkpoint, or that of step 0."""

from ti_flows.stepping.driver import Reached
from ti_flows.stepping.output import check_finite
from ti_flows.stepping.plan import Plan
from ti_flows.stepping.simulation import Simulation, Warn
from ti_flows.stepping.state import Layouts
from ti_flows.stepping.timetable import Timetable
from ti_flows.stepping.values import number_reader, on_host, reached
from ti_flows.store.errors import Damaged
from ti_flows.store.format.identity import digest
from ti_flows.store.reading.sources import Source
from ti_flows.store.writing.writer import StoreWriter

from ti_runtime import tooling


def _inherit(plan: Plan, simulation: Simulation, warn: Warn, source: Source) -> None:
    assert simulation.inherit
    simulation.inherit(source, warn)
    was, now = source.facts, plan.identity.facts
    if simulation.python and was.get("seed") != now["seed"]:  # The kernels' numbers depend on the seed anyway.
        simulation.python.reseed(now["seed"])
    changed = {key for key in was.keys() & now.keys() if was[key] != now[key]}
    if changed & {"kernels.init", "calls.init"}:
        warn("`init` has changed, but it does not run again, so the checkpoint still has what the earlier one made.")
    for name in plan.init_params:
        if f"params.{name}" in changed:
            warn(f"Only `init` takes the param `{name}`, and it does not run again, so the new value has no effect.")
    if simulation.clock and (before := source.checkpoint.time) is not None:
        time = number_reader(simulation, simulation.clock.name)()
        if time != before:
            warn(
                f"The clock was at {before:.10g} in the checkpoint, and this job's is at {time:.10g}. "
                f"The times of the snapshots jump at step {source.checkpoint.step}."
            )


def restore(plan: Plan, simulation: Simulation, warn: Warn, source: Source) -> None:
    stored = source.checkpoint.arrays
    if source.is_inherited:
        _inherit(plan, simulation, warn, source)
        return
    # Constants go first, so that where one shares memory with a written array the newer values win.
    for name in sorted(simulation.arrays.keys() & stored.keys(), key=lambda name: not stored[name].is_constant):
        simulation.arrays[name].from_numpy(source.read(name))
    if simulation.python:
        if (state := source.read_python()) is None:
            raise Damaged("it lacks the state of the Python objects")
        simulation.python.restore(state, warn)


def start(
    plan: Plan, simulation: Simulation, store: StoreWriter, source: Source | None, timetable: Timetable
) -> Reached:
    """`source` has been restored. Without one, `init` runs."""
    if source:
        tooling.set_random_state(source.checkpoint.random_state)
    else:
        simulation.reset()
        tooling.set_random_state(simulation.random_state)
        if simulation.init:
            simulation.init(0, timetable.stop_for_init())
    step = source.checkpoint.step if source else 0
    at = reached(simulation, step, has_stepped=step > store.head.first_step)
    if (time := at.time) is not None:
        has_same_clock = source and source.facts.get("clock") == plan.identity.facts.get("clock")
        known = store.head.start_time if has_same_clock else None
        store.start_time = time if known is None else known
        highest = source.checkpoint.highest_time if source and not source.is_inherited else None
        timetable.begin(store.start_time, time if highest is None else highest)
    return at


def write_fixed(plan: Plan, simulation: Simulation, store: StoreWriter, layouts: Layouts, step: int) -> None:
    """The coordinates, and the arrays that are saved once."""
    for settings in plan.series:
        series, planned = store.series[settings.name], layouts.series[settings.name]
        for name in series.unwritten:
            if name in planned.once:
                values = on_host(simulation, name)
                if settings.check_finite:
                    check_finite(name, step, planned.fixed[name], values)
                series.fix(name, values)
            else:
                series.fix(name, plan.coordinates[name].values)


def note_outdated(simulation: Simulation, store: StoreWriter, layouts: Layouts, warn: Warn) -> None:
    """After a change, of the arrays that the earlier job saved once."""
    for series, planned in layouts.series.items():
        for name in planned.once:
            if store.series[series].stored.fixed[name].hash != digest(on_host(simulation, name)):
                warn(f"`{name}` is saved once, so the store goes on showing the values that it had before this change.")
