"""What is exported: a series of a run, or of a sweep's points, as a Dataset that is read only as it is written."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray
from ti_flows import store
from ti_flows.batch.choosing import narrowed, place_of_series, swept
from ti_flows.batch.dataset import open_output
from ti_flows.batch.ensembles import with_common_labels
from ti_flows.batch.manifest import read_manifest
from ti_flows.batch.spread import over_seeds
from ti_flows.batch.stacking import compact
from ti_flows.errors import JobError, RunError
from ti_flows.store.format.ensemble import COUNTED, SAVED
from ti_flows.store.reading.presence import missing_chunk


@dataclass(frozen=True)
class Source:
    data: xarray.Dataset
    series: str
    location: str
    """Of the run, of the sweep, or of the one point that was chosen."""
    heads: Mapping[str, store.Head]
    """Of each store that is read, from before it was opened."""

    @property
    def is_sweep(self) -> bool:
        return bool(self.data.status.dims)

    def check_unharmed(self, arrays: Sequence[str]) -> None:
        """Zarr reads a chunk that is not there as NaN or 0, and an export must not pass that on as a result."""
        for output, before in self.heads.items():
            after = store.read_head(output)
            if after is None or (after.epoch, after.origin) != (before.epoch, before.origin):
                raise RunError(f"{output} was started again during the export. Export it again.")
            if key := missing_chunk(output, self.series, arrays):
                raise RunError(f"{output} is damaged: {key} is missing. `ti-flows verify` tells more.")


def open_source(output: str, series: str, words: Sequence[str]) -> Source:
    output, series = place_of_series(output, series)
    location = store.absolute(output)
    outputs = [location]
    if manifest := read_manifest(location):
        whole = open_output(location, series)
        of_points = whole.status.shape[: len(manifest.sweep.axes)]  # Those of an ensemble's members follow.
        folders = np.broadcast_to(np.reshape(manifest.folders, of_points).T, whole.status.shape[::-1]).T
        chosen = narrowed(xarray.Dataset({"folder": whole.status.copy(data=folders)}), words).folder.values
        outputs = [store.join(location, folder) for folder in dict.fromkeys(chosen.flat)]
        if len(outputs) == 1:  # Its own store has its own shapes, steps and dtypes.
            own = {name for name in swept(whole) if whole[name].dims[0] in whole.status.dims[len(of_points) :]}
            location, words = outputs[0], [word for word in words if word.partition("=")[0] in own]
    heads = {each: head for each in outputs if (head := store.read_head(each))}
    data = narrowed(open_output(location, series, chunks=None), words)
    return Source(_as_a_run(data) if SAVED in data.coords else data, series, location, heads)


def _as_a_run(members: xarray.Dataset) -> xarray.Dataset:
    """If just one member has been chosen, or the statistics of one case."""
    is_reduced = COUNTED in members.coords
    data = over_seeds(members) if is_reduced else members
    if data.status.size > 1:
        return members
    data = data.isel(dict.fromkeys(data.status.dims, 0))
    return data if is_reduced else with_common_labels(data.isel({along(data): slice(int(data[SAVED]))}))


def along(data: xarray.Dataset) -> str:
    """The dimension of the snapshots."""
    return str(data.step.dims[-1])


def with_steps(data: xarray.Dataset, steps: str) -> xarray.Dataset:
    """`steps` is N, `last`, or FIRST:LAST:EVERY with any part left out."""
    if steps == ":":
        return data
    if along(data) != "step":
        raise JobError("The points took their snapshots at different steps. For --steps, choose one with PARAM=VALUE.")
    saved = data.step.values
    if steps == "last":
        return data.isel(step=slice(-1, None))
    if not re.fullmatch(r"\d{1,18}|\d{0,18}:\d{0,18}(:0*[1-9]\d{0,17})?", steps):
        raise JobError(f"--steps is '{steps}'. Give one step, `last`, FIRST:LAST or FIRST:LAST:EVERY, as in 0:500:100.")
    first, last, every = [*steps.split(":"), ""][:3] if ":" in steps else (steps, steps, "")
    start = int(first or 0)
    rows = np.flatnonzero(
        (saved >= start) & (saved <= int(last or saved[-1])) & ((saved - start) % int(every or 1) == 0)
    )
    if not rows.size:
        nearest = saved[np.abs(saved - start).argmin()]
        raise JobError(f"There is no snapshot among the steps {steps}. The nearest is of step {nearest}.")
    return data.isel(step=compact(rows))


def has_time_axis(data: xarray.Dataset) -> bool:
    """Whether `time` can stand in for `step`."""
    if "time" not in data.coords or data["time"].dims != ("step",):
        return False
    times = data["time"].values
    return bool(np.isfinite(times).all() and (np.diff(times) > 0).all())
