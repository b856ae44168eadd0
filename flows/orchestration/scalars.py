"""The last saved values of a store's small arrays, which reports list."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows import store

_MOST_ARRAYS = 6
_MOST_NUMBERS = 4


@dataclass(frozen=True)
class Last:
    """A store's last snapshot."""

    step: int
    scalars: Mapping[str, NDArray[Any]]
    units: Mapping[str, str | None]


def last_saved(output: str) -> Last | None:
    head = store.read_head(output)
    if head is None or head.series.last_step is None:
        return None
    small = {
        name: spec
        for name, spec in head.variables.items()
        if name != "step" and 0 < math.prod(spec.shape[1:]) <= _MOST_NUMBERS
    }
    names = list(small)[:_MOST_ARRAYS]
    scalars = {name: np.ravel(store.open_series_array(output, name)[head.series.count - 1]) for name in names}
    return Last(head.series.last_step, scalars, {name: small[name].units for name in names})
