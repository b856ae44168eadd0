"""The parts of an output that a command's arguments ask for: a series, arrays, and a sweep's points."""

import contextlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import xarray
from ti_flows import store
from ti_flows.batch.dataset import fit_of, open_output
from ti_flows.batch.manifest import Manifest, read_manifest
from ti_flows.messages import JobError, suggest
from ti_flows.store.format.after import AFTER
from ti_flows.store.format.ensemble import LAST_STEP, SAVED, STATUS
from ti_flows.store.format.series import MAIN

_NO_PARAMS = (STATUS, LAST_STEP, SAVED)
DIRECTIONS = {"x": 0, "lon": 0, "longitude": 0, "y": 1, "lat": 1, "latitude": 1, "z": 2}
"""The names of dimensions, in lower case, that say which way they run."""
WIDEST_ELEMENT = 4
"""A last axis up to this long, about which nothing else is known, is taken for a vector's components."""


def open_all(output: str, **options: Any) -> dict[str, xarray.Dataset]:
    """Every series of a run or a sweep, along `step`."""
    location = store.absolute(output)
    manifest = read_manifest(location)
    return {name: open_output(location, name, by_step=True, **options) for name in series_of(location, manifest)}


def series_of(location: str, manifest: Manifest | None) -> list[str]:
    """A sweep's points all have the same ones."""
    for output in (store.join(location, folder) for folder in manifest.folders) if manifest else [location]:
        with contextlib.suppress(store.Damaged):  # Opening the output reports that.
            if head := store.read_head(output):
                return store.series_names(head)
    return [MAIN]


def place_of_series(output: str, name: str) -> tuple[str, str]:
    """The output and the series to read. The iterations of a fit are a store of their own."""
    if name == AFTER:
        raise JobError('What `after` returned is no series of snapshots. Read it with ti_flows.open(OUTPUT, "after").')
    return (fit_of(output), store.MAIN) if name == store.FIT else (output, name)


def check_saved(names: Iterable[str], saved: Collection[str]) -> None:
    for name in names:
        if name not in saved:
            raise JobError(f"No array named '{name}' was saved.{suggest(name, saved)}")


def saved_arrays(data: xarray.Dataset) -> list[str]:
    return [str(name) for name, array in data.data_vars.items() if array.size]


def swept(data: xarray.Dataset) -> list[str]:
    dims = set(data.status.dims)
    return [
        str(name)
        for name, each in data.coords.items()
        if name not in _NO_PARAMS and each.dims and set(each.dims) <= dims
    ]


def units_of(array: xarray.DataArray) -> str | None:
    """The store keeps units that name a date under another key."""
    units = array.attrs.get("units") or array.attrs.get("unit")
    return str(units) if units else None


def narrowed(data: xarray.Dataset, words: Sequence[str]) -> xarray.Dataset:
    """The points that have the values of `words`, such as "alpha=0.1"."""
    for word in words:
        name, equals, text = word.partition("=")
        if not equals:
            raise JobError(f"'{word}' is not of the form PARAM=VALUE. To choose an array, write --array {word}.")
        if name not in swept(data):
            raise JobError(f"'{name}' is not a swept param of this output.{suggest(name, swept(data))}")
        labels = data[name].values.tolist()
        if not (found := [k for k, label in enumerate(labels) if _matches(label, text)]):
            listed = ", ".join(map(str, labels[:20])) + ", ..." * (len(labels) > 20)
            raise JobError(f"No point has {word}. Its values are {listed}.")
        data = data.isel({data[name].dims[0]: found})
    return data


def _matches(label: Any, text: str) -> bool:
    if isinstance(label, str):
        return label.replace(" ", "") == text.replace(" ", "")
    try:
        return bool(label == float({"true": "1", "false": "0"}.get(text.lower(), text)))
    except ValueError:
        return False
