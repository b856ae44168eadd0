"""The stages themselves."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ti_flows import stepping, store
from ti_flows.job import Job
from ti_flows.job.describe import to_yaml
from ti_flows.job.model import SEED, spell
from ti_flows.messages import JobError
from ti_flows.pins import Pins
from ti_flows.results import Built, Compiled, Result, Status
from ti_flows.stages import data_files, followed, kernels, layouts, live, members, modules, series
from ti_flows.stages.driven import Driven
from ti_flows.stages.files import JobInput
from ti_flows.stages.fitting import iterations
from ti_flows.stages.fitting.choosing import problem_of
from ti_flows.stages.fitting.problem import reset, with_params
from ti_flows.stages.graphs import Graphs
from ti_flows.stages.optimised import add_gradient, add_optimised
from ti_flows.stages.session import Session
from ti_flows.store.writing import summaries
from ti_flows.store.writing.succession import check_series

import ti_runtime as ti
from ti_runtime import tooling

FAILURES = (JobError, store.StoreError, stepping.RunFailed)
"""Errors whose messages say all that there is to say."""
SAME_FOR_ALL_SEEDS = "the kernels draw no random numbers, so all seeds give the same results."


@dataclass(frozen=True)
class Options:
    """How to run a job, as opposed to what it computes."""

    overwrite: bool = False
    more: bool = False
    """Run `steps` further than a finished store has got."""
    accept_changes: bool = False
    """Go on from the store's checkpoint although the job has changed."""
    run_id: str | None = None
    """The Prefect flow run. Tries that share one neither overwrite each other nor add their steps twice."""
    progress: Callable[[stepping.Progress], None] | None = None
    stop: threading.Event | None = None


def stamped(job: Job, *, earlier: str | None = None) -> Job:
    """The job, marked so that it and its points read their files once.

    `earlier` is a store that it may have begun: by default its output, and "" for a job that starts afresh.
    """
    if job.reading:
        return job
    code = job.pins  # A stage of a pipeline keeps the code with which it was planned.
    pins = Pins(code.time or time.time(), code.sources, code.module, earlier=job.output if earlier is None else earlier)
    return replace(job, reading=uuid.uuid4().hex, pins=pins)


def build(job: Job, *, here: bool = True) -> Built:
    """Load the kernels, and check them, their arguments, the inputs and the memory. Writes nothing.

    A job that is not to run `here` needs neither this machine's GPU nor its memory. The job in the result is pinned to
    the files as they were read.
    """
    if job.sweep:
        raise job.where("sweep").error("the stages take one run, not a sweep. Pass the job to ti_flows.run.")
    if job.is_pipeline:
        key = "needs" if job.needs else "after"
        raise job.where(key).error("the stages take one run, not a pipeline. Pass the job to ti_flows.run.")
    job = stamped(job)
    notes = _ensemble_notes(job, here=here) if job.ensemble else ()
    with live.session(job, here=here) as session:
        started = time.perf_counter() - session.loading_seconds  # It may have been loaded before Prefect started.
        check_inputs_outside(job, [job.output])
        memory = session.check(job, here=here)
        if job.ensemble:
            members.check(job, session)
        if job.fit:
            with _compiling(job):
                problem_of(job, session)
        session.identity(job)  # Reads the inputs, which may hold values that do not fit.
        changed = job.params.keys() & {*job.overridden, *job.swept, *job.varied}
        unused = sorted(changed - session.taken_params(job) - _params_of_output(job))
        warnings = (*session.warnings(job), *(session.unused_param(job, name) for name in unused), *notes)
        outline, seconds = tuple(session.calls.outline(job, session.layouts(job))), time.perf_counter() - started
        return Built(session.pinned(job), session.device, outline, memory, seconds, warnings=warnings)


def _ensemble_notes(job: Job, *, here: bool) -> tuple[str, ...]:
    with live.session(job, here=here):  # Whatever is wrong with the job itself is said first.
        pass
    notes = []
    if why := members.why_in_turn(job):
        notes.append(
            f"{job.where('ensemble')}: the members cannot share their launches, because {why}. They run in turn."
        )
    if SEED in job.varied and ignores_seed(job):
        notes.append(f"{job.where('ensemble.seed')}: {SAME_FOR_ALL_SEEDS}")
    return tuple(notes)


def _params_of_output(job: Job) -> set[str]:
    """Those that change no value, but how long the run is, or when and how it is saved."""
    amounts = [job.steps_formula, job.checkpoint.steps_formula, job.until and job.until.time]
    amounts += [amount for save in job.saves for amount in (save.every, save.period)]
    amounts += [amount for each in job.coords.values() for amount in (each.start, each.step)]
    return set[str]().union(*(job.params_in(amount) for amount in amounts if isinstance(amount, str)))


def check_inputs_outside(job: Job, outputs: Sequence[str], whose: str = "its own output") -> None:
    """Refuse a job that reads from any of these stores."""
    with live.session(job, here=False) as session:
        for source in (*session.inputs.opened.values(), *session.inputs.axes.values()):
            if output := next((each for each in outputs if store.contains(each, source.location)), None):
                raise source.where.error(
                    f"a job cannot start from {whose}, {output}. Raise `steps` to go on, or choose another output."
                )
    if output := next(
        (each for each in outputs if job.continue_from and store.contains(each, job.continue_from)), None
    ):
        raise job.where("continue_from").error(
            f"a job cannot continue from {whose}, {output}. Choose another output, or use --accept-changes instead."
        )


def ignores_seed(job: Job) -> bool:
    """Whether every seed gives the same values."""
    with live.session(job, here=False) as session:
        if session.draws or session.loading_uses_seed:
            return False
    with live.session(replace(job, seed=job.seed ^ 1), here=False) as session:
        return session.is_for_any_seed


def check_point(first: Job, point: Job, *, here: bool) -> int:
    """Check a point's values against the graphs of the sweep's first, and give the memory that it needs."""
    with live.session(first, here=here) as session:
        return session.check(point, here=here)


def state_layouts(job: Job) -> dict[str, store.ArraySpec]:
    """Of the arrays that another job will find in this one's checkpoints."""
    with live.session(job, here=False) as session:
        layouts = {name: tooling.layout(field) for name, field in session.held.arrays.items()} | session.shapes(job)
    dims = {name: array.dims for name, array in job.arrays.items()}
    return {
        name: store.ArraySpec.whole(shape, dtype.name, dims[name] if len(dims.get(name, ())) == len(shape) > 0 else ())
        for name, (shape, dtype) in layouts.items()
    }


def identity(job: Job) -> store.Identity:
    with live.session(job, here=False) as session:
        return members.identity(job, session, members.roster(job)) if job.ensemble else session.identity(job)


def dry_run(job: Job, options: Options) -> store.Decision:
    """What a run would do to the job's output. Raises the refusal that it would meet."""
    if job.fit:
        iterations.check_output(job, overwrite=options.overwrite, accept_changes=options.accept_changes)
        output, own = iterations.output_of(job), iterations.identity(job, identity(job))
        return store.dry_run(output, own, job.fit.iterations, overwrite=options.overwrite, more=options.more)
    roster = members.roster(job) if job.ensemble else None
    decision = store.dry_run(
        job.output,
        identity(job),
        int(roster.targets.max()) if roster else job.steps,
        overwrite=options.overwrite,
        more=options.more,
        flow_run_id=options.run_id,
        until=series.until(job),
        accept_changes=options.accept_changes,
        parent=job.continue_from,
        seeds=roster.seed_axis if roster else None,
    )
    if roster and decision.action != "start":
        return decision
    with live.session(job, here=False) as session:
        shapes = session.shapes(job)
    clock = followed.clock(job, shapes, 0.0)
    plans = {each.name: stepping.series_plan(each, shapes, clock, {}) for each in series.settings(job)}
    check_series(job.output, decision, plans)
    return decision


def compile(built: Built) -> Compiled:
    """Make native code for these very arrays, so that nothing is left to go wrong but the run."""
    started, job = time.perf_counter(), built.job
    if job.ensemble and not members.why_in_turn(job):
        with live.session(job) as session, _compiling(job):
            group = members.batched(job, session, _plan(job, session, Options(), {}), members.roster(job))
        built, seconds = replace(built, memory=built.memory + group.memory), time.perf_counter() - started
        return Compiled(**{**vars(built), "compile_seconds": seconds, "explanation": group.explanation})
    with live.session(job) as session, _compiling(job):
        explanation = stepping.prepare(_plan(job, session, Options(), {}), session.simulation(job))
        if isinstance(session.calls, Driven) and session.calls.runs_python:
            explanation = session.calls.prepare(job, session.arrays)
        seconds = time.perf_counter() - started
    return Compiled(**{**vars(built), "compile_seconds": seconds, "explanation": explanation})


@contextmanager
def _compiling(job: Job) -> Iterator[None]:
    try:
        yield
    except (ti.TaichiCompilationError, ti.TaichiRuntimeTypeError) as error:
        raise job.where("step").error(str(error).strip()) from None
    except (ti.TaichiRuntimeError, OSError) as error:
        raise stepping.RunFailed(f"Compiling failed: {error}") from None


def run(compiled: Compiled, options: Options, log: Callable[[int, str], None]) -> Result:
    """Step the job into its store, going on from wherever that has got to."""
    job = compiled.job
    if options.overwrite and job.pins.is_recalled:
        job = build(stamped(replace(job, reading=""), earlier="")).job
    if not job.swept:
        summaries.forget_point(job.output)
    if options.overwrite and not job.fit:
        iterations.remove(job)
    why_in_turn = members.why_in_turn(job) if job.ensemble else ""
    with live.session(job) as session:
        with _compiling(job):
            simulation = session.simulation(job)
        plan = _plan(job, session, options, {"build": compiled.build_seconds, "compile": compiled.compile_seconds})
        fit = ""
        if job.fit:
            plan, simulation, fit = _fitted(job, session, plan, simulation, options, log)
        if job.ensemble:
            with _compiling(job):
                attempt = members.attempt(job, session, plan, simulation, why_in_turn)
            outcome = stepping.Supervisor(job.output, attempt, log, options.stop).run(options.progress)
        else:
            session.is_spent = bool(session.python)  # Only loading again puts Python's objects back as they were.
            outcome = stepping.run(plan, simulation, progress=options.progress, log=log, stop=options.stop)
    status: Status = "unchanged" if outcome.action == "nothing" else "completed"
    return Result(
        job.title,
        job.output,
        status,
        outcome.first_step,
        outcome.step,
        outcome.seconds,
        warnings=outcome.warnings,
        time=outcome.time,
        time_units=followed.clock_units(job),
        ended_by=outcome.ended_by,
        members=job.ensemble.size if job.ensemble else 0,
        fit=fit,
    )


def _fitted(
    job: Job,
    session: Session,
    plan: stepping.Plan,
    simulation: stepping.Simulation,
    options: Options,
    log: Callable[[int, str], None],
) -> tuple[stepping.Plan, stepping.Simulation, str]:
    """Runs the fit to its end. Gives the run with the best values, and a sentence on them."""
    iterations.check_output(job, overwrite=options.overwrite, accept_changes=options.accept_changes)
    with _compiling(job):
        problem = problem_of(job, session)
    session.is_spent = bool(session.python)
    if options.overwrite or not store.read_head(iterations.output_of(job)):
        problem.try_out(simulation)
    if options.overwrite:
        store.remove(job.output)
    iterations.run(job, problem, simulation, plan, options.progress, log, options.stop)
    values, sentence = iterations.best_of(job)
    best = with_params(job, values)
    plan = _plan(best, session, replace(options, overwrite=False, more=False), plan.provenance.timings)
    facts = {**plan.identity.facts, iterations.FACT: " ".join(map(store.digest, values.values()))}
    head, usual = store.read_head(job.output), session.simulation(best)
    is_outdated = bool(head and (head.identity.facts, head.target) != (facts, plan.steps))
    plan = replace(plan, identity=replace(plan.identity, facts=facts), overwrite=is_outdated)
    return plan, replace(usual, reset=lambda: reset(job, usual, values)), sentence


def _plan(job: Job, session: Session, options: Options, timings: Mapping[str, float]) -> stepping.Plan:
    return stepping.Plan(
        output=job.output,
        identity=session.identity(job),
        steps=job.steps,
        provenance=store.Provenance(
            job.title,
            to_yaml(session.recorded(job)),
            session.sources,
            options.run_id,
            timings,
            job.pins.branches,
            job.made_from,
        ),
        series=series.settings(job),
        checkpoints=stepping.Checkpoints(job.checkpoint.steps, job.checkpoint.seconds, job.checkpoint.keep),
        until=series.until(job),
        coordinates=session.coordinates(job),
        overwrite=options.overwrite,
        more=options.more,
        accept_changes=options.accept_changes,
        parent=job.continue_from,
        unusual=_unusual(job),
        init_params=tuple(sorted(session.params_only_for_init(job))),
    )


def _unusual(job: Job) -> str:
    changed = [
        f"{name}={spell(job.params[name])} in place of the job's {spell(usual)}"
        for name, usual in job.overridden.items()
        if usual is not None and name not in job.swept
    ]
    return ", ".join(filter(None, [job.label, *changed]))


def whole_params(job: Job) -> set[str]:
    """The params that only take whole numbers, because they size an array or some kernel wants an integer."""
    with live.session(job, here=False) as session:
        return (layouts.sizes(job) & job.params.keys()) | session.calls.integers()


def files(job: Job) -> tuple[dict[str, bytes], dict[str, JobInput]]:
    """The kernels' files by relative path, the one that is run first, and the inputs by the job's key."""
    with live.session(job, here=False) as session:
        shapes, inputs = session.shapes(job), session.inputs
        return session.sources | data_files.contents(job), {
            f"arrays.{name}.from": replace(each, source=replace(each.source, dtype=shapes[name][1]))
            for name, each in inputs.opened.items()
            if name not in inputs.gone
        } | {f"coords.{dim}.from": each for dim, each in inputs.axes.items()}


def save_module(job: Job, path: Path) -> str:
    """Write the job's kernels, and its graphs as `init` and `step`, as a module. Gives the name of its arch."""
    job = job.with_values(next(job.sweep.points())) if job.sweep else job
    with live.no_session(), _compiling(job):
        here = kernels.choose_arch(job, here=False)
        session, arch = Session(job, here), ti.cuda if job.arch == "cuda" else here
        if session.kernels.is_saved:
            raise job.where("kernels").error("these kernels are a saved module already.")
        if not (session.traced and isinstance(session.calls, Graphs)):
            raise job.where("step").error(
                "a module holds no Python, so it cannot serve a job with `model`, `is` or Python entries."
            )
        module = ti.aot.Module(arch, keep_values=True)
        modules.add_fields(module, session.kernels, session.traced.fields.values())
        if session.loading_uses_seed:
            modules.add_loading(module, job.seed, session.random_state)
        session.calls.add_to(module)
        session.check(job, here=False)
        add_optimised(module, job, session, _plan(job, session, Options(), {}))
        if job.fit:
            add_gradient(module, job, session)
        try:
            (module.archive if path.suffix == ".tcm" else module.save)(path)
        except (ti.TaichiRuntimeError, OSError) as error:
            raise JobError(f"Cannot write the module: {error}") from None
    return "CUDA" if arch == ti.cuda else "the CPU"
