"""Opening a run's series, and arrays that are to be a job's input. Zarr and xarray load only when they are needed."""

import contextlib
import difflib
import io
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.store.backend import Backend, absolute, is_s3, join, open_backend, read_file
from ti_flows.store.errors import BadInput, Damaged, NotAStore, StoreError
from ti_flows.store.head import CHECKPOINTS, SERIES, Checkpoint, Head
from ti_flows.store.outlook import head_of, read_head

if TYPE_CHECKING:
    import xarray
    import zarr

_CHECKPOINT = re.compile(rf"(?P<output>.+)/{CHECKPOINTS}/(?P<which>latest|step-\d+(?:-e\d+)?)(?:/(?P<array>[^/]+))?")
READ_RETRIES = 3


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], NDArray[Any]]


def _zarr_store(location: str) -> Any:
    if not is_s3(location):
        return location
    from ti_flows.store.aws import connect
    from zarr.storage import ObjectStore

    return ObjectStore(connect(location, retries=READ_RETRIES), read_only=True)


def open_series(output: str) -> "xarray.Dataset":
    """The snapshots committed so far, read lazily."""
    import xarray

    output = absolute(output)
    if read_head(output) is None:
        raise NotAStore(f"There is no store at {output}.")
    series: xarray.Dataset = xarray.open_zarr(_zarr_store(join(output, SERIES)), decode_timedelta=False)
    return series


def open_series_array(output: str, name: str) -> "zarr.Array[Any]":
    """One array of the series as last committed, at less cost than a whole dataset."""
    import zarr

    array = zarr.open_group(_zarr_store(join(absolute(output), SERIES)), mode="r", zarr_format=3)[name]
    assert isinstance(array, zarr.Array)
    return array


@contextlib.contextmanager
def _reading(location: str) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except StoreError as error:
        raise BadInput(str(error)) from None
    except MemoryError:
        raise
    except Exception as error:  # Zarr and its codecs raise errors of many kinds for a damaged array.
        cause = str(error)
        if is_s3(location):
            from ti_flows.store.aws import explain

            cause = explain(error)
        raise BadInput(f"Cannot read {location}: {cause}") from None


def _member(location: str, name: str, names: Collection[str], *, or_only: bool = True) -> str:
    if name in names:
        return name
    if or_only and len(names) == 1:
        return next(iter(names))
    close = difflib.get_close_matches(name, names, 1)
    hint = f"Did you mean `{close[0]}`?" if close else f"It has: {', '.join(sorted(names)[:20]) or 'none'}."
    raise BadInput(f"{location} has no array `{name}`. {hint}")


def _from_checkpoint(backend: Backend, checkpoint: Checkpoint, name: str) -> Input:
    """Damage is refused: going back to an older checkpoint for one array would mix two steps in one job."""
    from ti_flows.store.chunks import read_array

    location = join(backend.location, checkpoint.path)
    stored = checkpoint.arrays[_member(location, name, checkpoint.arrays, or_only=False)]

    def read() -> NDArray[Any]:
        with _reading(backend.location):
            try:
                return read_array(backend, stored)
            except Damaged as error:
                raise BadInput(f"{backend.location} is damaged: {error}. Name an older checkpoint.") from None

    return Input(stored.spec.shape, np.dtype(stored.spec.dtype), read)


def _choose(location: str, head: Head, which: str) -> Checkpoint:
    if not head.checkpoints:
        raise BadInput(f"{location} has no checkpoint.")
    for checkpoint in reversed(head.checkpoints):
        if which == "latest" or int(which.split("-")[1]) == checkpoint.step:
            return checkpoint
    kept = ", ".join(f"step-{checkpoint.step}" for checkpoint in head.checkpoints)
    raise BadInput(f"{location} has no checkpoint `{which}`. It keeps {kept}.")


def _from_numpy(location: str, name: str) -> Input:
    data = read_file(location)
    if data is None:
        raise BadInput(f"{location} does not exist.")
    loaded = np.load(io.BytesIO(data), allow_pickle=False)
    values = loaded if isinstance(loaded, np.ndarray) else loaded[_member(location, name, loaded.files)]
    return Input(values.shape, values.dtype, lambda: values)


def _from_zarr(location: str, name: str) -> Input:
    import zarr

    try:
        node: Any = zarr.open(_zarr_store(location), mode="r")
    except FileNotFoundError:
        raise BadInput(f"There is no Zarr array, Zarr group or run at {location}.") from None
    if isinstance(node, zarr.Group):
        node = node[name if name in node else _member(location, name, list(node.array_keys()))]
    if not isinstance(node, zarr.Array):
        raise BadInput(f"`{name}` in {location} is a group, not an array.")

    def read() -> NDArray[Any]:
        with _reading(location):
            return np.asarray(node[...])

    return Input(tuple(node.shape), np.dtype(node.dtype), read)


def open_input(location: str, name: str) -> Input:
    """A Zarr array, a NumPy file or an array of a run's checkpoint. In a collection, the one called `name`."""
    location = absolute(location)
    with _reading(location):
        if location.endswith((".npy", ".npz")):
            return _from_numpy(location, name)
        named = _CHECKPOINT.fullmatch(location)
        backend = open_backend(named["output"] if named else location)
        if (head := head_of(backend)) is None:
            return _from_zarr(location, name)
        checkpoint = _choose(backend.location, head, named["which"] if named else "latest")
        return _from_checkpoint(backend, checkpoint, named["array"] if named and named["array"] else name)
