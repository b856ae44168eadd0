"""A job's `ensemble`, as the run stage takes it: who the members are, and whether they can share their launches."""

import functools
import json
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows import ensembles, stepping, store
from ti_flows.job import Job
from ti_flows.job.model import SEED, STEPS, Point, Sweep, SweepAxis, spell
from ti_flows.stages import live, python_side, series
from ti_flows.stages.arguments import NUMBERS, Use, moments_in, number_for, path_of
from ti_flows.stages.driven import Driven
from ti_flows.stages.graphs import Graphs
from ti_flows.stages.session import Session
from ti_flows.stepping.supervisor import MakeAttempt
from ti_flows.store.format.ensemble import FACT, OWN_NAMES

import ti_runtime as ti
from ti_runtime import tooling


def _ensemble(job: Job) -> Sweep:
    assert job.ensemble
    return job.ensemble


def _cases(job: Job) -> Sweep:
    return Sweep(tuple(axis for axis in _ensemble(job).axes if axis.names != (SEED,)))


def _nth(sweep: Sweep, number: int) -> Point:
    places = np.unravel_index(number, [len(axis.rows) for axis in sweep.axes])
    rows = (zip(axis.names, axis.rows[place], strict=True) for axis, place in zip(sweep.axes, places, strict=True))
    return dict(pair for row in rows for pair in row)


def member_job(job: Job, number: int) -> Job:
    """Members are counted seed by seed."""
    ensemble = _ensemble(job)
    values = _nth(Sweep(tuple(sorted(ensemble.axes, key=lambda axis: axis.names != (SEED,)))), number)
    return job.member({name: values[name] for name in ensemble.names})


def _kinds(job: Job, names: Collection[str]) -> tuple[Sweep, NDArray[np.int64]]:
    """The cases that differ in these names, and which of those stands for each case."""
    cases = _cases(job)
    distinct = cases.varying_only(names)
    numbers = np.arange(distinct.size).reshape([len(axis.rows) for axis in distinct.axes])
    return distinct, np.broadcast_to(numbers, [len(axis.rows) for axis in cases.axes]).reshape(-1)


def _for_each_case(job: Job, names: Collection[str], value: Callable[[Job], Any]) -> NDArray[Any]:
    distinct, kinds = _kinds(job, names)
    return np.array([value(job.member(point)) for point in distinct.points()])[kinds]


def _column(job: Job, name: str) -> NDArray[Any]:
    """Its value in each case."""
    distinct, kinds = _kinds(job, [name])
    return np.array([point[name] for point in distinct.points()])[kinds]


def _axis(axis: SweepAxis) -> ensembles.Axis:
    """A vector or a matrix is labelled with its text, as in a sweep."""
    columns = zip(axis.names, zip(*axis.rows, strict=True), strict=True)
    labels = {name: np.array([*map(spell, each)] if isinstance(each[0], tuple) else each) for name, each in columns}
    labels = {name: each.astype(float) if each.dtype == object else each for name, each in labels.items()}
    return ensembles.Axis(axis.names[0] if len(axis.names) == 1 else "point", labels)


def roster(job: Job) -> ensembles.Roster:
    axes = tuple(map(_axis, _ensemble(job).axes))
    seed_axis = next((axis for axis in axes if axis.dim == SEED), None)
    seeds = np.array([[job.seed]])
    if seed_axis or SEED in _ensemble(job).names:
        seeds = seed_axis.labels[SEED][:, np.newaxis] if seed_axis else _column(job, SEED)[np.newaxis]
    if STEPS in _ensemble(job).names and STEPS not in job.params:
        targets = _column(job, STEPS)
    else:
        targets = _for_each_case(job, job.params_in(job.steps_formula or 0), lambda member: member.steps)
    time = job.until.time if job.until else None
    return ensembles.Roster(
        axes=axes,
        seed_dim=SEED if seed_axis else None,
        seeds=seeds,
        targets=targets,
        untils=None if time is None else _for_each_case(job, job.params_in(time), series.until),
        reductions={save.name: save.reduce for save in job.saves},
        label=lambda number: member_job(replace(job, label=""), number).label,
    )


def identity(job: Job, session: Session, members: ensembles.Roster) -> store.Identity:
    """That of the first member, with the values of all in place of its own. Seeds may be added, so they stay out."""
    single, names = session.identity(job), set(_ensemble(job).names)
    varied = {f"params.{name}" for name in names} | ({SEED} & names)
    facts = {key: fact for key, fact in single.facts.items() if key not in varied}
    if any(names & job.params_in(name) for name in job.derived):  # Two formulas may agree for the first member alone.
        facts |= {f"derived.{name}": text for name, text in job.derived.items()}
    facts[FACT] = ", ".join(_ensemble(job).names)
    for axis in (axis for axis in members.axes if axis.dim != members.seed_dim):
        facts |= {f"{FACT}.{name}": _spelt(values) for name, values in axis.labels.items()}
    if members.targets.min() < members.targets.max():
        facts["steps"] = _spelt(members.targets)
    if members.untils is not None:
        facts["until.time"] = _spelt(members.untils)
    facts |= {
        f"save.{save.name}.reduce".replace(".series.", "."): json.dumps(save.reduce)
        for save in job.saves
        if save.reduce
    }
    if session.traced and not session.kernels.is_saved and names & session.calls.baked.keys():
        facts |= python_side.facts(job, session.kernels)  # The trace of one member says nothing of another's.
    return replace(single, facts=dict(sorted(facts.items())))


def _spelt(values: NDArray[Any]) -> str:
    if (values == values[0]).all():
        return json.dumps(values[0].item())
    return json.dumps(values.tolist()) if len(values) <= 12 else f"{len(values):,} values ({store.digest(values)[:16]})"


def _graphs(session: Session) -> dict[str, Graphs]:
    calls = session.calls
    return calls.whole_graphs() if isinstance(calls, Driven) else dict.fromkeys(calls.graphs, calls)


def _loads_alike(job: Job) -> bool:
    """Whether the kernels' file makes the same things for any seed. It may load the file again."""

    def found(seed: int) -> object:
        with live.session(replace(job, seed=seed), here=False) as session:
            return None if session.loading_draws else (session.facts, session.held.starts)

    with live.session(job, here=False) as session:
        known = session.loads_alike
    if known is None:
        known = (own := found(job.seed)) is not None and own == found(job.seed ^ 1)
        with live.session(job, here=False) as session:
            session.loads_alike = known
    return known


def why_in_turn(job: Job) -> str:
    """Empty if the members can share their launches."""
    names = _ensemble(job).names
    with live.session(job, here=False) as session:
        if isinstance(session.calls, Driven) and session.calls.runs_python:
            return "its `init` or `step` runs Python"
        if baked := [name for name in names if name in session.calls.baked]:
            return f"{baked[0]} is built into its kernels or its model"
        if session.kernels.is_saved:
            return "its kernels are a saved module"
        if any(tooling.has_compiled_code(each.graphs[phase].builder) for phase, each in _graphs(session).items()):
            return "it has hand-written CUDA, `ti.simt`, a routine of `ti.algorithms`, or a kernel from a module"
        held = session.held.arrays.values()
        if any(each.texture for each in session.layouts(job).values()) or any(isinstance(e, ti.Texture) for e in held):
            return "it has a texture"
        used = [
            view
            for phase, each in _graphs(session).items()
            for view in tooling.field_labels(each.graphs[phase].builder)
        ]
        followed = [each.get() for each in session.followed.values()]
        if any(map(tooling.is_packed, [*held, *used])) or any(map(tooling.is_in_tree, followed)):
            return "it has sparse or quantized fields"
        if on_host := [name for name, each in session.followed.items() if not tooling.is_one_array(each.get())]:
            return f"{on_host[0]} is a Python value"
    if SEED in names and not _loads_alike(job):
        return "its kernels' file uses the seed as it loads"
    return ""


def _argument(job: Job, use: Use) -> ensembles.Argument | None:
    """None if it is the same for all members throughout."""
    if use.arg.kind not in NUMBERS or path_of(job, use.source):
        return None
    names, changes = job.params_in(use.source) & {*_ensemble(job).names}, bool(moments_in(job, use.source))
    if not (names or changes):
        return None
    distinct, kinds = _kinds(job, names)
    if use.source in names and not use.arg.element_shape:
        column = [point[use.source] for point in distinct.points()]
        return ensembles.Argument(kinds, lambda kind, *_: column[kind], changes)
    member = functools.lru_cache(tooling.MOST_MEMBERS)(lambda kind: job.member(_nth(distinct, kind)))
    return ensembles.Argument(kinds, lambda kind, *moment: number_for(use, member(kind), *moment), changes)


def _telling_cases(job: Job, use: Use) -> list[Point]:
    """If an argument suits these, it suits all."""
    names = job.params_in(use.source) & {*_ensemble(job).names}
    points = list(_kinds(job, names)[0].points()) if names else []
    if use.source not in names or isinstance(points[0][use.source], tuple | str):
        return points
    values = np.array([point[use.source] for point in points], float)
    return [points[k] for k in {int(each.argmax()) for each in (values, -values, values % 1 != 0)}]


def check(job: Job, session: Session) -> None:
    """All that depends on the members' values."""
    shapes, names = session.shapes(job), {*_ensemble(job).names}
    for save in job.saves:
        for name in {*save.arrays, *save.once} & {*OWN_NAMES, *names} & shapes.keys():
            raise job.where(f"{save.key}.arrays").error(f"'{name}' names a coordinate of the ensemble's results too.")
    for use in session.calls.uses():
        for point in _telling_cases(job, use) if use.arg.kind in NUMBERS and not path_of(job, use.source) else ():
            number_for(use, job.member(point), 1, 1.0)


def batched(job: Job, session: Session, plan: stepping.Plan, members: ensembles.Roster) -> ensembles.Batched:
    simulation, phases = session.simulation(job), {}
    for phase, graphs in _graphs(session).items():
        bound, uses = graphs.bound(phase, job, session.arrays), graphs.arguments.uses
        taken = (uses[name] for name in tooling.arguments(bound.graph.builder) if name in uses)
        arguments = {use.arg.name: argument for use in taken if (argument := _argument(job, use))}
        phases[phase] = ensembles.Phase(bound, arguments)
    return ensembles.Batched(plan, simulation, members, phases.get("init"), phases["step"])


def attempt(
    job: Job, session: Session, plan: stepping.Plan, simulation: stepping.Simulation, why_in_turn: str
) -> MakeAttempt:
    """The caller keeps the turn while it runs."""

    def simulation_of(number: int) -> stepping.Simulation:
        its_session = live.serving(member := member_job(job, number))
        its_session.is_spent = bool(its_session.python)
        return its_session.simulation(member)

    members = roster(job)
    plan = replace(plan, identity=identity(job, session, members), steps=int(members.targets.max()))
    group: ensembles.Group
    if why_in_turn or (group := batched(job, session, plan, members)).capacity == 1:
        group = ensembles.InTurn(plan, simulation_of, why_in_turn or "each is too large to gain from a group")
    return functools.partial(ensembles.EnsembleRunner, plan, simulation, members, group)
