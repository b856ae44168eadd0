"""An ensemble as pictures and reports show it: like a sweep, with the mean and the spread over seeds for each array."""

import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray
from ti_flows.batch.choosing import WIDEST_ELEMENT
from ti_flows.batch.ensembles import Indices, computed, part_of
from ti_flows.job.model import SEED
from ti_flows.job.outputs import STATISTICS
from ti_flows.messages import counted
from ti_flows.store.format.ensemble import COUNTED, LAST_STEP, SAVED, SNAPSHOT, STATUS
from ti_flows.store.format.series import STEP, TIME

NOTE = "over seeds"
"""The attribute that says over how many."""
MOST_SEEDS = 256
"""For arrays that are more than a few numbers, and were not reduced as they were saved."""


def _is_small(variable: xarray.Variable, data: xarray.Dataset) -> bool:
    own = [size for dim, size in variable.sizes.items() if dim not in (*data[STATUS].dims, STEP, SNAPSHOT)]
    return bool(np.prod(own) <= WIDEST_ELEMENT)


def _statistic(variable: xarray.Variable, name: str, seeds: int) -> xarray.Variable:
    sizes = {dim: size for dim, size in variable.sizes.items() if dim != SEED}

    def read(indices: Indices) -> NDArray[Any]:
        values = part_of(variable, {**dict(zip(sizes, indices, strict=True)), SEED: np.arange(seeds)}).values
        with warnings.catch_warnings(action="ignore"):  # No member may have a snapshot.
            return np.asarray(getattr(np, f"nan{name}")(values.astype(np.float64), variable.get_axis_num(SEED)))

    return computed(sizes, np.float64, read, variable.attrs)


def _along_steps(data: xarray.Dataset) -> xarray.Dataset:
    """Each snapshot goes by the furthest step that some member has for it."""
    if SNAPSHOT not in data.dims:
        return data
    steps = data[STEP].max([dim for dim in data[STEP].dims if dim != SNAPSHOT]).fillna(0).values.astype(np.int64)
    rising = np.maximum.accumulate(steps - np.arange(len(steps))) + np.arange(len(steps))
    return data.drop_vars(STEP).rename_dims({SNAPSHOT: STEP}).assign_coords({STEP: rising})


def _status(status: xarray.DataArray) -> xarray.Variable:
    """Finished if its members have all ended, and not all by failing."""
    words = status.transpose(..., SEED).values
    is_open = (words != "finished") & (words != "failed")
    first_open = np.take_along_axis(words, is_open.argmax(-1)[..., np.newaxis], -1)[..., 0]
    ended = np.where((words == "finished").any(-1), "finished", "failed")
    return xarray.Variable([dim for dim in status.dims if dim != SEED], np.where(is_open.any(-1), first_open, ended))


def over_seeds(data: xarray.Dataset) -> xarray.Dataset:
    """Anything but an ensemble stays as it is."""
    if SAVED not in data.coords:
        return data
    is_reduced, seeds = COUNTED in data.coords, data.sizes[SEED] if SEED in data[STATUS].dims else 0
    data = _along_steps(data).drop_vars([SAVED, LAST_STEP, COUNTED], errors="ignore")
    if seeds < 2 and not is_reduced:
        return data
    variables, note = {}, f"over {counted(seeds, 'seed')}"
    for name in data.data_vars:
        variable = data.variables[name]
        if is_reduced:
            variables[str(name)] = variable
            continue
        if (used := seeds if _is_small(variable, data) else min(seeds, MOST_SEEDS)) < seeds:
            note = f"over {counted(seeds, 'seed')}, or for large arrays the first {used}"
        variables |= {f"{name}_{each}": _statistic(variable, each, used) for each in ("mean", "std")}
    coords = {str(name): data.variables[name] for name, each in data.coords.items() if SEED not in each.dims}
    if TIME in data.coords and TIME not in coords:
        coords[TIME] = _statistic(data.variables[TIME], "mean", seeds)
    return xarray.Dataset(variables, coords | {STATUS: _status(data[STATUS])}, data.attrs | {NOTE: note})


def spread_of(data: xarray.Dataset, name: str) -> xarray.DataArray | None:
    """The standard deviation that goes with a mean of a few numbers."""
    partner = f"{name.removesuffix('_mean')}_std"
    is_pair = NOTE in data.attrs and name.endswith("_mean") and partner in data
    return data[partner] if is_pair and _is_small(data.variables[partner], data) else None


def is_band(data: xarray.Dataset, name: str) -> bool:
    """Whether it is drawn with its mean."""
    mean = f"{name.removesuffix('_std')}_mean"
    return name.endswith("_std") and mean in data and spread_of(data, mean) is not None


def statistics_of(name: str, saved: Collection[str]) -> list[str]:
    """What is drawn for an array that is asked for."""
    found = [each for statistic in STATISTICS if (each := f"{name}_{statistic}") in saved]
    return [name] if name in saved or not found else found
