"""Statistics over seeds, gathered group by group. Variances are merged as by Chan, Golub and LeVeque (1979)."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.ensembles.roster import Integers, State

_NUMBERS_AT_ONCE = 1 << 21


class Statistics:
    """Of one array. Each entry is that of one case and one snapshot, and entries are added as they are needed."""

    def __init__(self, wanted: Collection[str], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._shape, self._dtype = shape, dtype
        has_mean = "mean" in wanted or "std" in wanted
        kinds = {"mean": has_mean, "squares": "std" in wanted, "min": "min" in wanted, "max": "max" in wanted}
        self.state: dict[str, NDArray[Any]] = {"count": np.zeros(0, np.int64)}
        self.state |= {name: np.zeros((0, *shape), self.dtype_of(name)) for name, is_kept in kinds.items() if is_kept}

    def dtype_of(self, statistic: str) -> np.dtype[Any]:
        return self._dtype if statistic in ("min", "max") else np.dtype(np.float64)

    def restore(self, state: State) -> None:
        self.state = {name: np.array(state[name]) for name in self.state}

    def add(self, entries: Integers, values: NDArray[Any]) -> None:
        if (size := int(entries.max()) + 1) > (had := len(self.state["count"])):
            more = max(size - had, had // 2)
            self.state = {k: np.pad(v, [(0, more), *[(0, 0)] * (v.ndim - 1)]) for k, v in self.state.items()}
        order = np.argsort(entries, kind="stable")
        rows = max(_NUMBERS_AT_ONCE // max(math.prod(self._shape), 1), 1)
        with np.errstate(invalid="ignore", over="ignore"):  # `check_finite: false` lets such values in.
            for first in range(0, len(order), rows):
                self._merge(entries[order[first : first + rows]], values[order[first : first + rows]])

    def _merge(self, entries: Integers, values: NDArray[Any]) -> None:
        """`entries` are in order."""
        state, column = self.state, (-1, *[1] * len(self._shape))
        own, starts, counts = np.unique(entries, return_index=True, return_counts=True)
        before, added = state["count"][own].reshape(column), counts.reshape(column)
        state["count"][own] += counts
        for name, pick in (("min", np.minimum), ("max", np.maximum)):
            if name in state:
                found = pick.reduceat(values, starts)
                state[name][own] = np.where(before > 0, pick(state[name][own], found), found)
        if "mean" in state:
            # Counting from the first value keeps the mean of equal values exact, and their spread 0.
            firsts = values[starts].astype(np.float64)
            apart = values - np.repeat(firsts, counts, axis=0)
            offset = np.add.reduceat(apart, starts) / added
            change = firsts - state["mean"][own] + offset
            state["mean"][own] += change * (added / (before + added))
            if "squares" in state:
                apart -= np.repeat(offset, counts, axis=0)
                between = np.where(before > 0, change**2 * (before * added / (before + added)), 0)
                state["squares"][own] += np.add.reduceat(np.square(apart, out=apart), starts) + between

    def result(self, statistic: str) -> tuple[Integers, NDArray[Any]]:
        """The entries that have a value, and those values."""
        entries = np.flatnonzero(count := self.state["count"])
        if statistic == "std":
            return entries, np.sqrt(
                self.state["squares"][entries] / count[entries].reshape(-1, *[1] * len(self._shape))
            )
        return entries, self.state[statistic][entries]
