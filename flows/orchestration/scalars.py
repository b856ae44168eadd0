"""The last saved values of a store's small arrays, which reports list."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows import store
from ti_flows.messages import with_units

_MOST_ARRAYS = 6
_MOST_NUMBERS = 4


@dataclass(frozen=True)
class Last:
    """A store's last snapshots. Those of two series may be of different steps, if the run did not finish."""

    step: int
    time: str | None
    """With its units."""
    scalars: Mapping[str, NDArray[Any]]
    units: Mapping[str, str | None]
    moments: Mapping[str, str]
    """When each of `scalars` was saved, as words."""


def last_saved(output: str) -> Last | None:
    head = store.read_head(output)
    groups = {name: head.groups[name] for name in store.series_names(head)} if head else {}
    steps = {name: series.mark.last_step for name, series in groups.items() if series.mark.last_step is not None}
    if head is None or not steps:
        return None
    scalars: dict[str, NDArray[Any]] = {}
    times = {of: None if (t := groups[of].mark.last_time) is None else with_units(t, head.time_units) for of in steps}
    units, moments = {}, {}
    for of, step in steps.items():
        for name, spec in groups[of].frames.items():
            is_small = 0 < math.prod(spec.shape) <= _MOST_NUMBERS and name in groups[of].published
            if is_small and name not in scalars and len(scalars) < _MOST_ARRAYS:
                scalars[name] = np.ravel(store.open_series_array(output, name, of)[groups[of].mark.count - 1])
                units[name] = spec.units
                moments[name] = f"t = {times[of]}, step {step:,}" if times[of] else f"step {step:,}"
    latest = max(steps, key=steps.__getitem__)
    return Last(steps[latest], times[latest], scalars, units, moments)
