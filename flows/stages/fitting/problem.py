"""A job as a function from its varied values to its loss, with the gradient."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from ti_flows import stepping
from ti_flows.job import Job
from ti_flows.job.model import Param, canonical
from ti_flows.messages import JobError
from ti_flows.stages import layouts
from ti_flows.stages.arguments import NUMBERS, Use
from ti_flows.stages.session import Session

from ti_runtime import tooling

Values = Mapping[str, NDArray[Any]]


def _tupled(numbers: NDArray[Any]) -> Any:
    return tuple(map(_tupled, numbers)) if numbers.ndim else float(numbers)


def with_params(job: Job, values: Values) -> Job:
    params: dict[str, Param] = {name: canonical(_tupled(each)) for name, each in values.items() if name in job.params}
    types = {**job.param_types, **dict.fromkeys(params, float)}
    return replace(job, params={**job.params, **params}, param_types=types)


def reset(job: Job, simulation: stepping.Simulation, values: Values) -> None:
    simulation.reset()
    for name in values.keys() & job.arrays.keys():
        tooling.set_all(simulation.getter(name)(), values[name])


class Refused(JobError):
    """A trial has shown that the job has no gradient, whatever its values."""


class Number(NamedTuple):
    """One of a varied param's, in a trial."""

    values: Values
    key: tuple[str, tuple[int, ...]]
    first: float  # in the job
    bounds: tuple[float, float]

    def step(self, share: float) -> float:
        """It fits into the range on one side at least."""
        (name, index), (low, high) = self.key, self.bounds
        return min(share * (max(abs(float(self.values[name][index])), abs(self.first) / 100) or 1), (high - low) / 4)

    def shifted(self, shift: float) -> Values | None:
        (name, index), (low, high) = self.key, self.bounds
        moved = self.values[name].copy()
        moved[index] += shift
        return {**self.values, name: moved} if low <= moved[index] <= high else None


class Problem(ABC):
    """To make one checks the fit. It needs no arrays until it is evaluated."""

    def __init__(self, job: Job, session: Session) -> None:
        assert job.fit
        self._job, self._fit, self._session = job, job.fit, session
        shapes, loss = session.shapes(job), job.fit.minimize
        shape, dtype = shapes[loss]
        if math.prod(shape) != 1 or dtype.kind != "f" or not (self._is_on_device(loss) and self._is_taken(loss)):
            raise job.where("fit.minimize").error(
                f"{loss} must be one float, in an ndarray or a field which some call takes."
            )
        self.shapes = {name: shapes.get(name) or (np.shape(job.params[name]), np.dtype(float)) for name in job.fit.vary}
        for name in job.fit.vary:
            if cause := self._why_fixed(name):
                raise job.where(f"fit.vary.{name}").error(f"a fit cannot vary {name}: {cause}.")
            if name in job.params:
                self._require_in_range(name, np.array(job.params[name], float))

    def _is_on_device(self, name: str) -> bool:
        followed = self._session.followed.get(name)
        return not followed or tooling.is_one_array(followed.get())

    def _is_taken(self, name: str) -> bool:
        """As far as is known before a run."""
        job, session = self._job, self._session
        return name in session.followed or name in (
            session.calls.taken() if name in job.arrays else session.taken_params(job)
        )

    def _uses_of(self, param: str) -> list[Use]:
        numbers = (use for use in self._session.calls.uses() if use.arg.kind in NUMBERS)
        return [use for use in numbers if param in self._job.params_in(use.source)]

    def _why_fixed(self, name: str) -> str:
        job = self._job
        if name in job.arrays:
            if job.arrays[name].texture or not self._is_on_device(name):
                return "it is no ndarray and no field"
            if self.shapes[name][1].kind != "f":
                return "it holds integers"
        sizes = [each for each in (*layouts.sizes(job), job.steps_formula) if isinstance(each, str)]
        if any(name in job.params_in(each) for each in sizes):
            return "it gives a shape or the number of steps"
        if name in self._session.calls.baked:
            return "it is built into the model, a kernel or a graph. Pass it in `init` or `step`, and not as a template"
        if whole := next((use for use in self._uses_of(name) if not use.arg.dtype.is_float), None):
            return f"{whole.user} takes it as an integer"
        if name in self._session.calls.integers():
            return "it is a count"
        return "" if self._is_taken(name) else "no call takes it"

    def _require_in_range(self, name: str, found: NDArray[Any]) -> None:
        low, high = (found.dtype.type(end) for end in self._fit.vary[name].bounds)
        if not (low <= found.min() and found.max() <= high):
            values = f"it is {found.item():g}" if found.size == 1 else f"it has {found.min():g} to {found.max():g}"
            raise self._job.where(f"fit.vary.{name}").error(
                f"{name} starts outside this range, of {low:g} to {high:g}: {values}."
            )

    def start(self, simulation: stepping.Simulation) -> Values:
        job, values = self._job, {}
        simulation.reset()
        for name in self._fit.vary:
            found = simulation.getter(name)().to_numpy() if name in job.arrays else np.array(job.params[name], float)
            values[name] = found.reshape(self.shapes[name][0])
            self._require_in_range(name, found)
        return values

    def _numbers(self, values: Values) -> Iterator[Number]:
        for name in (name for name in values if name in self._job.params):
            first = np.array(self._job.params[name])
            for index in np.ndindex(first.shape):
                yield Number(values, (name, index), float(first[index]), self._fit.vary[name].bounds)

    def _by_param(self, derivatives: Any) -> Values:
        """From one for each of the `_numbers`."""
        numbers = iter(derivatives)
        shapes = {name: shape for name, (shape, _) in self.shapes.items() if name in self._job.params}
        return {name: np.fromiter(numbers, float, math.prod(shape)).reshape(shape) for name, shape in shapes.items()}

    def _loss(self, simulation: stepping.Simulation) -> float:
        return float(simulation.getter(self._fit.minimize)().to_numpy().item())

    def try_out(self, simulation: stepping.Simulation) -> None:  # noqa: B027
        """Raises what only a run can show to be wrong with the fit."""

    @abstractmethod
    def evaluate(self, simulation: stepping.Simulation, values: Values) -> tuple[float, Values]:
        """Every run has the same random numbers. Python's objects are afterwards as they were."""
