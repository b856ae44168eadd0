"""What an `after` function returns, as files."""

import io
import numbers
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray
from ti_flows.store import folded
from ti_flows.store.format.after import AFTER, DATASET
from ti_flows.store.format.root import ATTRIBUTE

MOST_FILES = 100
"""Of tables and figures."""
_DOTS_PER_INCH = 140
_KINDS = "a Dataset, a DataArray, a DataFrame or a Matplotlib figure, or a tuple or a dict of them"


def files_of(returned: Any, function: str) -> dict[str, bytes]:
    """By their keys in the output. All arrays and numbers join one Dataset."""
    arrays: list[xarray.Dataset] = []
    files: dict[str, bytes] = {}
    for name, thing in _named(returned, ""):
        if (dataset := _dataset(thing, name, function)) is not None:
            arrays.append(dataset)
        elif (file := _file(thing)) is None:
            raise TypeError(f"{function} returned a {type(thing).__name__}, and may return {_KINDS}.")
        elif len(files) == MOST_FILES:
            raise ValueError(f"{function} returned more than the limit of {MOST_FILES} tables and figures.")
        else:
            files[_free_key(name, file[0], files)] = file[1]
    if not arrays:
        return files
    return files | _zarr(xarray.merge(arrays, compat="no_conflicts", join="outer", combine_attrs="override"))


def _named(returned: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(returned, Mapping) and not isinstance(returned, xarray.Dataset):
        for key, thing in returned.items():
            yield from _named(thing, f"{name}_{key}" if name else str(key))
    elif isinstance(returned, list | tuple) and returned and all(map(_is_value, returned)):
        yield name, np.asarray(returned)
    elif isinstance(returned, list | tuple):
        for thing in returned:
            yield from _named(thing, name)
    elif returned is not None:
        yield name, returned


def _is_value(thing: Any) -> bool:
    return isinstance(thing, numbers.Number | np.generic | str)


def _dataset(thing: Any, name: str, function: str) -> xarray.Dataset | None:
    if isinstance(thing, xarray.Dataset):
        return thing
    if isinstance(thing, xarray.DataArray):
        return thing.to_dataset(name=name or thing.name or function)
    if _is_value(thing) or (isinstance(thing, np.ndarray) and thing.dtype != object):
        name = name or function
        return xarray.Dataset({name: ([f"{name}_{axis}" for axis in range(np.ndim(thing))], thing)})
    return None


def _file(thing: Any) -> tuple[str, bytes] | None:
    """Its suffix and its contents."""
    if hasattr(thing, "to_csv"):
        # Row numbers that pandas made up are no part of the table.
        is_numbered = thing.index.names == [None] and thing.index.dtype.kind == "i"
        return "csv", thing.to_csv(index=not is_numbered, lineterminator="\n").encode()
    # What Matplotlib's and xarray's `plot` give: axes, lines, an image or a grid.
    thing = thing.flat[0] if isinstance(thing, np.ndarray) and thing.size else thing
    if hasattr(figure := getattr(thing, "figure", getattr(thing, "fig", None)), "savefig"):
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=_DOTS_PER_INCH, bbox_inches="tight")  # type: ignore[union-attr]
        return "png", png.getvalue()
    return None


def _free_key(name: str, suffix: str, taken: Mapping[str, bytes]) -> str:
    stem = "-".join([AFTER, *re.findall(r"\w+(?:\.\w+)*", name[:50])])
    keys = (f"{stem}{f'-{number}' * (number > 1)}.{suffix}" for number in range(1, MOST_FILES + 2))
    return next(key for key in keys if folded(key) not in map(folded, taken))


def _zarr(dataset: xarray.Dataset) -> dict[str, bytes]:
    stacked = [dim for dim in dataset.dims if dim in dataset.xindexes and dataset.xindexes.is_multi(dim)]
    dataset = dataset.reset_index(stacked).compute().drop_encoding()
    for name, variable in dataset.variables.items():
        if not isinstance(name, str) or "/" in name or not name.strip(".") or name == "zarr.json":
            raise ValueError(f"{name!r} cannot name an array in a store.")
        if variable.dtype.kind == "U":  # Zarr has no standard for text of a fixed width.
            variable.encoding["dtype"] = np.dtypes.StringDType()
    holders: list[Any] = [dataset, *dataset.variables.values()]
    for holder in holders:  # A run's head came with its Dataset.
        holder.attrs = {key: value for key, value in holder.attrs.items() if key != ATTRIBUTE}
    with tempfile.TemporaryDirectory(prefix="ti-flows-after-") as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        dataset.to_zarr(Path(folder, DATASET), zarr_format=3, consolidated=True)
        written = sorted(filter(Path.is_file, Path(folder).rglob("*")))
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in written}
