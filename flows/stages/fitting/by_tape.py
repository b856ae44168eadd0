"""The gradient of a job that is not one graph, such as one with Python in its step. Its runs are taped.

What Python gives the kernels may depend on a param in any way. Two more runs for each of a param's numbers show how.
One more shows that it does not depend on a varied array, for which there could not be enough runs.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

import numpy as np
from ti_flows import stepping
from ti_flows.job import Job
from ti_flows.messages import JobError
from ti_flows.stages.arguments import moments_in
from ti_flows.stages.fitting.problem import Problem, Values, reset, with_params
from ti_flows.stages.session import Session
from ti_flows.stepping.watching import CONTROL, DONE, DUE, IS_STALLED
from ti_flows.store.format.checkpoints import PythonState

import ti_runtime as ti
from ti_runtime import tooling
from ti_runtime.tooling import NotFollowed, Slope, gradient_of, supplies_of

T = TypeVar("T")
_SHARE = 1e-3  # of a value. What Python makes of it may have been rounded to f32
_NOISE = 1e-4  # between two runs that should be the same, as contended atomics leave it


def _steps_of(simulation: stepping.Simulation) -> stepping.Action:
    """Ask for it when `init` has run."""
    step = simulation.step if isinstance(simulation.step, stepping.BoundGraph) else simulation.step()
    if not isinstance(step, stepping.BoundGraph) or CONTROL.name not in tooling.arguments(step.graph.builder):
        return step
    counting = {CONTROL.name: ti.ndarray(CONTROL.dtype, IS_STALLED + 1), DUE.name: ti.ndarray(DUE.dtype, ())}

    def counted(number: int, next_stop: float) -> None:
        counting[CONTROL.name][DONE] = number - 1
        step.graph.once().run(step.args_at(number, next_stop) | counting)

    return counted


class TapeProblem(Problem):
    def __init__(self, job: Job, session: Session) -> None:
        if session.kernels.is_saved:
            raise job.where("fit").error(
                "a module has only the gradient of a job whose steps are all alike, on dense arrays. For `every`, "
                "`step` as an argument or sparse fields, name the Python file."
            )
        if any("next_stop" in moments_in(job, each) for each in session.calls.taken() if isinstance(each, str)):
            raise job.where("fit").error("a job with `fit` cannot pass next_stop, as its trials save nothing.")
        super().__init__(job, session)
        self._loaded: PythonState | None = None
        self._repeats = False

    def _watched(self, values: Values, watch: Callable[[Callable[[], None], stepping.Simulation], T]) -> T:
        """What `watch` makes of one whole run."""
        job, python = with_params(self._job, values), self._session.python
        simulation = self._session.simulation(job)

        def run() -> None:
            if simulation.init:
                simulation.init(0, math.inf)
            step = _steps_of(simulation)
            for number in range(1, job.steps + 1):
                step(number, math.inf)

        with python.running() if python else nullcontext():
            if python and not self._loaded:
                self._loaded = python.capture(lambda _: None)
            reset(job, simulation, values)
            tooling.set_random_state(simulation.random_state)
            try:
                return watch(run, simulation)
            finally:
                if python and self._loaded:
                    python.restore(self._loaded, lambda _: None)

    def _supplies(self, values: Values) -> Any:
        return self._watched(values, lambda run, _: supplies_of(run))

    def _shaken(self, values: Values, arrays: list[str]) -> Values:
        generator, shaken = np.random.default_rng(0), dict(values)
        for name in arrays:
            value, size = values[name], float(abs(values[name]).max()) or 1.0
            moved = value + _SHARE * (abs(value) + _SHARE * size) * generator.uniform(-1, 1, value.shape)
            low, high = self._fit.vary[name].bounds
            shaken[name] = np.where(
                (low <= moved) & (moved <= high), moved, np.clip(2 * value - moved, low, high)
            ).astype(value.dtype)
        return shaken

    def _evaluate(self, values: Values) -> tuple[float, Values]:
        arrays = [name for name in values if name in self._job.arrays]
        if not self._repeats:
            first, second = self._supplies(values), self._supplies(values)
            first.require_same_kernels(second)
            for site in first.differences(second, _NOISE):
                raise NotFollowed(
                    f"{site} differs between two runs from the same values. Seed its generator with the job's seed, "
                    "and keep all state where a checkpoint holds it"
                )
            self._repeats = True
        sides = self._neighbours(values, _SHARE)
        slopes = [Slope(self._supplies(below), self._supplies(above), apart) for below, above, apart in sides]

        def taped(run: Callable[[], None], simulation: stepping.Simulation) -> Any:
            varied = [simulation.getter(name)() for name in arrays]
            found = gradient_of(run, simulation.getter(self._fit.minimize), varied, slopes)
            return *found, self._loss(simulation)

        by_arrays, by_params, supplies, loss = self._watched(values, taped)
        if arrays and math.isfinite(loss):
            for site in supplies.differences(self._supplies(self._shaken(values, arrays))):
                raise NotFollowed(
                    f"{site} depends on {' or '.join(arrays)} through Python, which no gradient by an array can "
                    "follow. Keep that number in a field, and work it out in a kernel"
                )
        found = {name: each.reshape(self.shapes[name][0]) for name, each in zip(arrays, by_arrays, strict=True)}
        return loss, {**found, **self._by_param(by_params)}

    def try_out(self, simulation: stepping.Simulation) -> None:
        try:
            self.evaluate(simulation, self.start(simulation))
        except (JobError, stepping.RunFailed):
            raise
        except Exception:  # The first iteration meets it again, and reports it as any run does.
            return

    def evaluate(self, simulation: stepping.Simulation, values: Values) -> tuple[float, Values]:
        try:
            return self._evaluate(values)
        except NotFollowed as error:
            raise self._job.where("fit").error(f"this job cannot be differentiated: {error}.") from None
        except ti.TaichiCompilationError as error:
            raise self._job.where("fit").error(str(error).strip()) from None
