"""Reading what a simulation holds or follows, on the device or in Python."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.stepping.driver import Reached
from ti_flows.stepping.plan import RunFailed
from ti_flows.stepping.simulation import Simulation

from ti_runtime import tooling


def as_numpy(found: Any) -> NDArray[Any]:
    """A copy of an array of any kind, a number, or a list or vector of numbers."""
    return np.array(found.to_numpy() if hasattr(found, "to_numpy") else found)


def _misfit(simulation: Simulation, name: str, shape: tuple[int, ...], kind: str) -> RunFailed:
    wanted, dtype = simulation.layout(name)
    return RunFailed(f"`{name}` was {dtype.name}{list(wanted)} at first, and is now {kind}{list(shape)}")


def current(simulation: Simulation, name: str) -> Any:
    """An array on the device as it is, or else a NumPy array of the values. Its layout must not have changed."""
    found, (shape, dtype) = simulation.getter(name)(), simulation.layout(name)
    if tooling.is_one_array(found):
        if (layout := tooling.layout(found)) != (shape, dtype):
            raise _misfit(simulation, name, layout[0], layout[1].name)
        return found
    values = as_numpy(found)
    if values.shape != shape or values.dtype.kind not in "biuf":
        raise _misfit(simulation, name, values.shape, type(found).__name__)
    converted = values.astype(dtype)
    if dtype.kind != "f" and not np.array_equal(converted, values):
        raise RunFailed(f"`{name}` now has values that {dtype.name} cannot hold. Give it another `dtype` in the job")
    return converted


def on_host(simulation: Simulation, name: str) -> NDArray[Any]:
    found = current(simulation, name)
    return found if isinstance(found, np.ndarray) else as_numpy(found)


def number_reader(simulation: Simulation, name: str) -> Callable[[], float]:
    """For something that holds one number."""
    get, index = simulation.getter(name), (0,) * len(simulation.layout(name)[0]) or None

    def read() -> float:
        if type(found := get()) is float:
            return found
        if tooling.is_one_array(found):
            return float(found[tooling.first_index(found) if index else None])
        try:
            return float(np.asarray(found).item())
        except (TypeError, ValueError):
            raise RunFailed(f"`{name}` must hold one number, and is now a {type(found).__name__}") from None

    return read


def reached(simulation: Simulation, step: int, *, has_stepped: bool = True) -> Reached:
    """A flag counts only once a step of this job has had its say."""
    time = number_reader(simulation, simulation.clock.name)() if simulation.clock else None
    return Reached(step, time, bool(simulation.flag and has_stepped and number_reader(simulation, simulation.flag)()))
