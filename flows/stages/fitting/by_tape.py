"""The gradient of a job that is not one graph, such as one with Python in its step. Its runs are taped.

What Python gives the kernels may depend on a param in any way. Runs with each of a param's numbers moved show how.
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
from ti_flows.stages.fitting.problem import Number, Problem, Refused, Values, reset, with_params
from ti_flows.stages.session import Session
from ti_flows.stepping.watching import CONTROL, DONE, DUE, IS_STALLED
from ti_flows.store.format.checkpoints import PythonState

import ti_runtime as ti
from ti_runtime import tooling
from ti_runtime.tooling import NotFollowed, NotSmooth, Slope, gradient_of, slope_at, supplies_of

T = TypeVar("T")
_SHARE = 1e-3  # of a value. What Python makes of it may have been rounded to f32
_NOISE = 1e-4  # between two runs that should be the same, as contended atomics leave it
_MARGIN = 8  # over the noise that one pair of runs has shown
_MOST_NOISE = 0.05  # of what moving a param does to the loss
_UNSEEDED = (
    "differs between two runs from the same values. Seed its generator with the job's seed, and keep all state where "
    "a checkpoint holds it"
)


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
        self._noise: dict[Any, float] | None = None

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
        return self._run_plainly(values)[0]

    def _shaken(self, values: Values, arrays: list[str]) -> Values:
        generator, shaken = np.random.default_rng(0), dict(values)
        for name in arrays:
            value, size = values[name], float(abs(values[name]).max()) or 1.0
            moved = value + _SHARE * (abs(value) + size) * generator.uniform(-1, 1, value.shape)
            low, high = self._fit.vary[name].bounds
            shaken[name] = np.where(
                (low <= moved) & (moved <= high), moved, np.clip(2 * value - moved, low, high)
            ).astype(value.dtype)
        return shaken

    def _run_plainly(self, values: Values) -> tuple[Any, float]:
        return self._watched(values, lambda run, simulation: (supplies_of(run), self._loss(simulation)))

    def _measure_noise(self, values: Values, first: Any) -> Slope:
        """Gives the slope that two runs from the same values seem to have, over a distance of one."""
        first.require_same_kernels(second := self._supplies(values))
        differences = first.differences(second)
        for site in (site for site, change in differences.items() if change > _NOISE * first.largest(site)):
            raise NotFollowed(f"{site} {_UNSEEDED}")
        self._noise = {site: _MARGIN * change for site, change in differences.items()}
        return Slope(first, second, 1)

    def _slopes(self, values: Values, middle: Any) -> list[Slope]:
        def slope(number: Number) -> Slope:
            def shifted(shift: float) -> Any:
                return (moved := number.shifted(shift)) and self._supplies(moved)

            return slope_at(middle, shifted, number.step(_SHARE), self._noise or {})

        return list(map(slope, self._numbers(values)))

    def _require_no_array_passes(self, values: Values, arrays: list[str], middle: Any) -> None:
        for site, change in middle.differences(self._supplies(self._shaken(values, arrays))).items():
            if change > (self._noise or {}).get(site, 0):
                raise NotFollowed(
                    f"{site} depends on {' or '.join(arrays)} through Python, which no gradient by an array can "
                    "follow. Keep that number in a field, and work it out in a kernel"
                )

    def _is_at_start(self, values: Values) -> bool:
        """A fit that resumes may be near its minimum, where any noise is greater than the gradient."""
        return all((values[name] == self._job.params[name]).all() for name in values.keys() & self._job.params.keys())

    def _require_little_noise(self, slopes: list[Slope], derivatives: Any) -> None:
        """There is one derivative for each slope, and a last one for the noise."""
        signal = max(abs(slope.distance * each) for slope, each in zip(slopes, derivatives[:-1], strict=True))
        if self._noise and abs(derivatives[-1]) > _MOST_NOISE * signal:
            site, self._noise = next(iter(self._noise)), None
            raise NotFollowed(f"{site} {_UNSEEDED}")

    def _evaluate(self, values: Values) -> tuple[float, Values]:
        arrays = [name for name in values if name in self._job.arrays]
        middle, loss = self._run_plainly(values)
        if not math.isfinite(loss):
            return loss, {name: np.full(shape, np.nan) for name, (shape, _) in self.shapes.items()}
        of_noise = [self._measure_noise(values, middle)] if self._noise is None else []
        if arrays:
            self._require_no_array_passes(values, arrays, middle)
        slopes = self._slopes(values, middle)

        def taped(run: Callable[[], None], simulation: stepping.Simulation) -> Any:
            varied = [simulation.getter(name)() for name in arrays]
            return gradient_of(run, simulation.getter(self._fit.minimize), varied, [*slopes, *of_noise])

        by_arrays, by_params = self._watched(values, taped)
        if of_noise and slopes and self._is_at_start(values):
            self._require_little_noise(slopes, by_params)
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
            refusal = self._job.where("fit").error(f"this job cannot be differentiated: {error}.")
            raise (refusal if isinstance(error, NotSmooth) else Refused(str(refusal))) from None
        except ti.TaichiCompilationError as error:
            raise Refused(str(self._job.where("fit").error(str(error).strip()))) from None
