"""A job as a function from its varied values to its loss, with the gradient."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows import stepping
from ti_flows.job import Job
from ti_flows.job.model import Every, Param, canonical, entries
from ti_flows.stages import layouts
from ti_flows.stages.arguments import NUMBERS, Use, moments_in, number_for
from ti_flows.stages.graphs import Graphs
from ti_flows.stages.session import Session

import ti_runtime as ti
from ti_runtime import tooling

Values = Mapping[str, NDArray[Any]]
_STEP = 1e-6  # of a param, for the slope of an expression that takes it


def _tupled(numbers: NDArray[Any]) -> Any:
    return tuple(map(_tupled, numbers)) if numbers.ndim else float(numbers)


def with_params(job: Job, values: Values) -> Job:
    params: dict[str, Param] = {name: canonical(_tupled(each)) for name, each in values.items() if name in job.params}
    types = {**job.param_types, **dict.fromkeys(params, float)}
    return replace(job, params={**job.params, **params}, param_types=types)


def reset(job: Job, simulation: stepping.Simulation, values: Values) -> None:
    simulation.reset()
    for name in values.keys() & job.arrays.keys():
        simulation.arrays[name].from_numpy(values[name])


def _graphs(job: Job, session: Session) -> Graphs:
    if not isinstance(calls := session.calls, Graphs):
        raise job.where("fit").error(
            "a fit differentiates graphs of kernels, and cannot see what Python does. This job has `model`, `is` or an "
            "entry that is Python. Call the kernels from the job, or use ti.ad.Tape in a program of your own."
        )
    for item in (item for item in entries(job.step) if isinstance(item, Every)):
        raise item.where.error("a job with `fit` cannot have `every`. Put the other calls in a `repeat`.")
    for use in (use for use in calls.arguments.uses.values() if moments_in(job, use.source)):
        raise use.where.error(f"a job with `fit` cannot pass {use.source}. Keep the count or the time in an array.")
    return calls


class Problem:
    """To make one checks the fit. It needs no arrays until it is evaluated."""

    def __init__(self, job: Job, session: Session) -> None:
        assert job.fit
        self._job, self._fit, self._session, self._calls = job, job.fit, session, _graphs(job, session)
        shapes, uses = session.shapes(job), self._calls.arguments.uses
        shape, dtype = shapes[job.fit.minimize]
        if math.prod(shape) != 1 or dtype.kind != "f" or job.fit.minimize not in uses:
            raise job.where("fit.minimize").error(f"{job.fit.minimize} must be one float, which some call takes.")
        self.shapes: dict[str, tuple[tuple[int, ...], np.dtype[Any]]] = {}
        self._uses: dict[str, list[Use]] = {}
        for name in job.fit.vary:
            self.shapes[name] = shapes.get(name) or (np.shape(job.params[name]), np.dtype(float))
            numbers = (use for use in uses.values() if use.arg.kind in NUMBERS)
            of_array = (use for use in uses.values() if use.source == name)
            self._uses[name] = (
                [*of_array] if name in job.arrays else [u for u in numbers if name in job.params_in(u.source)]
            )
            if cause := self._why_fixed(name):
                raise job.where(f"fit.vary.{name}").error(f"a fit cannot vary {name}: {cause}.")
        builder = ti.graph.GraphBuilder()
        if "init" in self._calls.graphs:
            builder.append(self._calls.graphs["init"].once())
        builder.repeat(self._calls.graphs["step"].once(), job.steps)
        wrt = [use.arg.name for each in self._uses.values() for use in each]
        self._gradient = builder.compile().gradient(job.fit.minimize, wrt)

    def _why_fixed(self, name: str) -> str:
        job, uses = self._job, self._uses[name]
        sizes = [each for each in (*layouts.sizes(job), job.steps_formula) if isinstance(each, str)]
        if any(name in job.params_in(each) for each in sizes):
            return "it gives a shape or the number of steps"
        if name in self._calls.baked:
            return "it is built into a kernel or a graph, as a template"
        if whole := next((use for use in uses if not use.arg.dtype.is_float), None):
            return f"{whole.user} takes it as an integer"
        if name in job.arrays and job.arrays[name].texture:
            return "it is a texture"
        return "" if uses else "no call takes it"

    def start(self, simulation: stepping.Simulation) -> Values:
        job, values = self._job, {}
        simulation.reset()
        for name, ends in self._fit.vary.items():
            found = values[name] = (
                simulation.arrays[name].to_numpy() if name in job.arrays else np.array(job.params[name], float)
            )
            low, high = (found.dtype.type(end) for end in ends.bounds)
            if not (low <= found.min() and found.max() <= high):
                raise job.where(f"fit.vary.{name}").error(
                    f"{name} starts outside this range: its values go from {found.min():g} to {found.max():g}."
                )
        return values

    def evaluate(self, simulation: stepping.Simulation, values: Values) -> tuple[float, Values]:
        """Every run has the same random numbers."""
        job, arrays = with_params(self._job, values), self._session.arrays
        reset(job, simulation, values)
        tooling.set_random_state(simulation.random_state)
        args = {
            name: each
            for phase in self._calls.graphs
            for name, each in self._calls.bound(phase, job, arrays).args.items()
        }
        found = self._gradient.run(args)
        gradient = {
            name: found[name].to_numpy() if name in arrays else self._by_param(name, values, found) for name in values
        }
        return float(arrays[self._fit.minimize].to_numpy().item()), gradient

    def _by_param(self, name: str, values: Values, found: Mapping[str, Any]) -> NDArray[Any]:
        """From the derivatives by the arguments, which may be expressions of it. Those are smooth and in f64."""
        value, ends, total = values[name], self._fit.vary[name], np.zeros(values[name].shape)
        for index in np.ndindex(value.shape):
            step, sides = _STEP * (abs(value[index]) or 1), [value.copy(), value.copy()]
            sides[0][index] = max(value[index] - step, ends.bounds[0])
            sides[1][index] = min(value[index] + step, ends.bounds[1])
            below, above = (with_params(self._job, {**values, name: side}) for side in sides)
            for use in self._uses[name]:
                change = np.subtract(number_for(use, above), number_for(use, below))
                total[index] += np.sum(change * found[use.arg.name]) / (sides[1][index] - sides[0][index])
        return total
