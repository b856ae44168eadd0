"""Opening a run's series. Zarr and xarray load only when they are needed."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ti_flows.store.backends.locations import absolute, is_s3, join
from ti_flows.store.errors import NotAStore
from ti_flows.store.format.head import MAIN, Head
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
    return [MAIN]


def open_series(output: str, name: str = MAIN, **options: Any) -> "xarray.Dataset":
    """The snapshots committed so far, read lazily. The options are those of `xarray.open_zarr`."""
    import xarray

    output = absolute(output)
    if read_head(output) is None:
        raise NotAStore(f"There is no store at {output}.")
    series: xarray.Dataset = xarray.open_zarr(
        zarr_store(join(output, f"{name}.zarr")), decode_timedelta=False, **options
    )
    return series


def open_series_array(output: str, name: str, series: str = MAIN) -> "zarr.Array[Any]":
    """One array of the series as last committed, at less cost than a whole dataset."""
    import zarr

    array = zarr.open_group(zarr_store(join(absolute(output), f"{series}.zarr")), mode="r", zarr_format=3)[name]
    assert isinstance(array, zarr.Array)
    return array
