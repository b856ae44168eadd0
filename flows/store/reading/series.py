"""Opening a run's series. Zarr and xarray load only when they are needed."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ti_flows.store.backends.locations import absolute, is_s3, join
from ti_flows.store.errors import NotAStore
from ti_flows.store.format.head import SERIES, Head
from ti_flows.store.format.series import MAIN, folder_of
from ti_flows.store.reading.heads import read_head

if TYPE_CHECKING:
    import xarray
    import zarr

READ_RETRIES = 3


def zarr_store(location: str) -> Any:
    """Never a text, which Zarr would read as a URL and cut at a `#` or a `?`."""
    from zarr.storage import LocalStore, ObjectStore

    if not is_s3(location):
        return LocalStore(Path(location), read_only=True)
    from ti_flows.store.backends.aws import connect

    return ObjectStore(connect(location, retries=READ_RETRIES), read_only=True)


def series_names(head: Head) -> list[str]:
    """The main one first."""
    return sorted(head.groups, key=lambda name: name != MAIN)


def no_such_series(output: str, name: str, names: Iterable[str]) -> NotAStore:
    return NotAStore(f"{output} has no series `{name}`. It has: {', '.join(names)}.")


def _series_store(output: str, name: str, head: Head | None) -> Any:
    if head is None:
        raise NotAStore(f"There is no store at {output}.")
    if name not in head.groups:
        raise no_such_series(output, name, series_names(head))
    from ti_flows.store.reading.committed import Committed

    return Committed(zarr_store(join(output, folder_of(name))), head, name)


def open_series(output: str, name: str = MAIN, *, head: Head | None = None, **options: Any) -> "xarray.Dataset":
    """The snapshots that `head` or the newest counts, read lazily. The options are those of `xarray.open_zarr`."""
    import xarray

    output = absolute(output)
    committed = _series_store(output, name, head or read_head(output))
    series: xarray.Dataset = xarray.open_zarr(committed, decode_timedelta=False, **options)
    return series


def open_series_array(output: str, name: str, series: str = MAIN) -> "zarr.Array[Any]":
    """One array of a series as last committed, at less cost than a whole dataset."""
    import zarr

    output = absolute(output)
    group = zarr_store(join(output, SERIES)) if series == MAIN else _series_store(output, series, read_head(output))
    array = zarr.open_group(group, mode="r", zarr_format=3)[name]
    assert isinstance(array, zarr.Array)
    return array
