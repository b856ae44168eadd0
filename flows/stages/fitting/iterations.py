"""A fit is a run of its own, whose steps are iterations. So it has a store, and stops and resumes like any run."""

import contextlib
import json
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from ti_flows import stepping, store
from ti_flows.job import Job
from ti_flows.job.fit import CONVERGED, LOSS, described
from ti_flows.messages import JobError, counted
from ti_flows.stages.fitting.descent import Descent, Point, Vector
from ti_flows.stages.fitting.problem import Problem, Refused, Values
from ti_flows.store.format.head import MINIMIZE

import ti_runtime as ti

FACT = "fitted"
"""In the identity of the run with the best values: their digest."""
_NO_GAIN = (
    "No trial lowered the loss, though its gradient is not zero. Unless the fit started at the best values, look for "
    "a loss that jumps or is noisy."
)
Log = Callable[[int, str], None]


def _shown(values: Values, job: Job | None = None) -> str:
    """With a job, it says which have come to an end of their range."""
    parts = []
    for name, each in values.items():
        numbers = np.array2string(each, formatter={"float_kind": "{:.6g}".format}, separator=", ")
        parts.append(f"{name} = {numbers}" if each.size <= 4 else f"{name} from {each.min():.6g} to {each.max():.6g}")
        bounds = zip(("min", "max"), job.fit.vary[name].bounds, strict=True) if job and job.fit else ()
        if ends := [word for word, end in bounds if (each == each.dtype.type(end)).any()]:
            parts[-1] += f" ({'at' if each.size == 1 else 'in places at'} its {' and '.join(ends)})"
    return ", ".join(parts)


def output_of(job: Job) -> str:
    return store.join(job.output, store.FIT)


def identity(job: Job, of_run: store.Identity) -> store.Identity:
    """What the last run saves has no part in it, and nor has the number of iterations."""
    assert job.fit
    facts = {key: value for key, value in of_run.facts.items() if not key.startswith("save")}
    facts |= {"steps": str(job.steps), MINIMIZE: job.fit.minimize}
    facts |= {f"fit.vary.{name}": json.dumps(ends) for name, ends in described(job.fit)["vary"].items()}
    return replace(of_run, facts=dict(sorted(facts.items())))


def _facts_at(output: str) -> Mapping[str, str]:
    return head.identity.facts if (head := store.read_head(output)) else {}


def remove(job: Job) -> None:
    """The record of an earlier fit, when a job without one takes its output."""
    with contextlib.suppress(store.NotAStore, store.Damaged):  # Then it is someone else's.
        if MINIMIZE in _facts_at(output_of(job)):
            store.remove(output_of(job))


def check_output(job: Job, *, overwrite: bool, accept_changes: bool) -> None:
    """A fit replaces the run that an earlier one made with its best values, and no other."""
    if accept_changes:
        raise job.where("fit").error("a fit cannot go on after a change. Pass --overwrite, or choose another output.")
    store.dry_run(job.output, store.Identity({}), 0, overwrite=True)
    if (facts := _facts_at(output_of(job))) and MINIMIZE not in facts:
        raise store.DifferentJob(f"{output_of(job)} holds a run that is no fit. Move it, or choose another output.")
    if (facts := _facts_at(job.output)) and FACT not in facts and not overwrite:
        raise store.DifferentJob(
            f"{job.output} holds a run without a fit. Choose another output, or pass --overwrite to replace the store."
        )


class _Iterations:
    def __init__(self, job: Job, problem: Problem, simulation: stepping.Simulation, log: Log) -> None:
        assert job.fit
        self._problem, self._simulation, self._log = problem, simulation, log
        self._start, self._shapes = problem.start(simulation), problem.shapes
        self.arrays = {name: ti.ndarray(dtype, shape) for name, (shape, dtype) in self._shapes.items()}
        self.arrays |= {LOSS: ti.ndarray(ti.f64, ()), CONVERGED: ti.ndarray(ti.i32, ())}
        self._low, self._high = (
            self._joined({name: each.bounds[k] for name, each in job.fit.vary.items()}) for k in (0, 1)
        )
        self.loss: float | None = None
        self._first: Point | None = None
        self.descent: Descent | None = None

    def _joined(self, values: Any) -> Vector:
        parts = [np.broadcast_to(values[name], shape).ravel() for name, (shape, _) in self._shapes.items()]
        return np.concatenate(parts, dtype=float)

    def _split(self, vector: Vector) -> Values:
        parts = np.split(vector, np.cumsum([math.prod(shape) for shape, _ in self._shapes.values()])[:-1])
        pairs = zip(self._shapes.items(), parts, strict=True)
        return {name: part.reshape(shape).astype(dtype) for (name, (shape, dtype)), part in pairs}

    def _evaluate(self, vector: Vector) -> Point:
        loss, gradient = self._problem.evaluate(self._simulation, self._split(vector))
        return Point(vector, loss, self._joined(gradient))

    def _try(self, vector: Vector) -> Point:
        """Values that the job cannot take, such as those under a root, are as good as a loss of NaN."""
        try:
            return self._evaluate(vector)
        except Refused:
            raise
        except (JobError, ArithmeticError, ValueError) as error:
            self._log(logging.INFO, f"The trial with {_shown(self._split(vector))} failed: {error}")
            return Point(vector, math.nan, vector * math.nan)

    def _note(self, point: Point) -> None:
        for name, values in self._split(point.at).items():
            self.arrays[name].from_numpy(values)
        self.arrays[LOSS][None] = self.loss = point.loss

    def _begin(self, values: Values) -> Point:
        point = self._evaluate(np.clip(self._joined(values), self._low, self._high))
        if not point.is_finite:
            what = "gradient" if math.isfinite(point.loss) else "loss"
            raise stepping.RunFailed(f"The {what} is not finite where the fit starts. Start from other values.")
        return point

    def reset(self) -> None:
        self._first = self._begin(self._start)
        self._note(self._first)
        if not self._first.gradient.any():
            self._log(
                logging.WARNING, "The gradient is zero where the fit starts. Does `init` overwrite what it varies?"
            )

    def _is_free(self, point: Point) -> Any:
        """Whether each number has room in the direction in which the loss falls."""
        return np.where(point.gradient > 0, point.at > self._low, point.at < self._high)

    def iterate(self, step: int, next_stop: float) -> None:
        """After a checkpoint, SciPy learns the curvature anew."""
        if self.descent is None:
            start = self._first or self._begin({name: self.arrays[name].to_numpy() for name in self._shapes})
            self.descent = Descent(self._try, start, self._low, self._high)
        before = self.descent.backed_off
        point, has_ended = self.descent.iterate()
        if count := self.descent.backed_off - before:
            self._log(logging.INFO, f"Iteration {step} took a shorter step after {count} that gave no finite loss.")
        if has_ended and self._first is point and (self._is_free(point) & (point.gradient != 0)).any():
            self._log(logging.WARNING, _NO_GAIN)
        self._note(point)
        self.arrays[CONVERGED][None] = int(has_ended)


def run(
    job: Job,
    problem: Problem,
    simulation: stepping.Simulation,
    plan: stepping.Plan,
    progress: Callable[[stepping.Progress], None] | None,
    log: Log,
    stop: Any,
) -> stepping.Outcome:
    """`plan` is that of the job's own run."""
    assert job.fit
    iterations, of_loss = _Iterations(job, problem, simulation, log), job.arrays[job.fit.minimize]
    saved = [stepping.Saved(LOSS, (), of_loss.units)]
    for name in job.fit.vary:
        saved.append(
            stepping.Saved(name, each.dims, each.units) if (each := job.arrays.get(name)) else stepping.Saved(name)
        )
    plan = replace(
        plan,
        output=output_of(job),
        identity=identity(job, plan.identity),
        steps=job.fit.iterations,
        series=(stepping.SeriesSettings(tuple(saved), every=1),),
        checkpoints=stepping.Checkpoints(every_steps=1),
    )

    def show(at: stepping.Progress) -> None:
        if progress:
            progress(replace(at, unit="iteration", loss=iterations.loss))

    own = stepping.Simulation(iterations.arrays, iterations.reset, None, lambda: iterations.iterate, flag=CONVERGED)
    try:
        return stepping.run(plan, own, progress=show, log=log, stop=stop)
    finally:
        if iterations.descent:
            iterations.descent.close()


def best_of(job: Job) -> tuple[Values, str]:
    """The values of the last iteration, and a sentence on the fit."""
    assert job.fit
    head = store.read_head(output := output_of(job))
    assert head
    last = head.series.count - 1
    values = {name: np.asarray(store.open_series_array(output, name, store.MAIN)[last]) for name in job.fit.vary}
    losses = np.asarray(store.open_series_array(output, LOSS, store.MAIN)[: last + 1])
    ending = ", and can go no lower" if head.reason == "flag" else ""
    return values, (
        f"{job.fit.minimize} fell from {losses[0]:.6g} to {losses[last]:.6g} in "
        f"{counted(head.step, 'iteration')}{ending}: {_shown(values, job)}."
    )
