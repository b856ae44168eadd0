"""Reading what a job's `after` has made."""

from typing import TYPE_CHECKING, Any

import xxhash
from ti_flows.store.backends.locations import join, open_backend
from ti_flows.store.errors import Damaged, NotAStore
from ti_flows.store.format import records
from ti_flows.store.format.after import DATASET, FORMAT, RECORD, AfterRecord, is_own_key
from ti_flows.store.reading.series import zarr_store

if TYPE_CHECKING:
    import xarray


def read_after(output: str) -> AfterRecord | None:
    if (data := open_backend(output).read(RECORD)) is None:
        return None
    try:
        record = records.loads(AfterRecord, data, newest_format=FORMAT)
        if not all(map(is_own_key, record.files)):
            raise records.Malformed("it lists a file that `after` does not write")
    except records.TooNew as error:
        raise NotAStore(f"{output}/{RECORD} has format {error.format}, which needs a newer ti-runtime.") from None
    except records.Malformed as error:
        raise NotAStore(
            f"{output}/{RECORD} is damaged or was not written by ti-flows ({error}). "
            "Move it away with the other files of `after`, and running the job makes them again."
        ) from None
    return record


def missing_files(output: str, record: AfterRecord) -> list[str]:
    backend = open_backend(output)
    return sorted(record.files.keys() - {*backend.children(""), *backend.keys(DATASET)})


def damaged_files(output: str, record: AfterRecord) -> list[str]:
    backend = open_backend(output)
    found = ((key, backend.read(key), expected) for key, expected in record.files.items() if expected)
    return [
        f"{key} is missing" if data is None else f"{key} does not match its hash"
        for key, data, expected in found
        if data is None or xxhash.xxh3_128_hexdigest(data) != expected
    ]


def open_after(output: str, stamp: str | None, **options: Any) -> "xarray.Dataset":
    """`stamp` is that of the results which are at the output now."""
    import xarray

    record = read_after(output)
    if record is None or not record.is_finished:
        raise NotAStore(f"{output} has no result of `after`. Run a job with that key to its end.")
    if record.results != stamp:
        raise NotAStore(f"The results at {output} have changed since `after` ran. Run the job again.")
    if DATASET not in record.names:
        made = f" It made {', '.join(record.names)}." * bool(record.names)
        raise NotAStore(f"{record.function} returned no Dataset for {output}.{made}")
    for key in missing_files(output, record):
        if key.startswith(DATASET):  # Zarr would read a chunk that is not there as its fill value.
            raise Damaged(f"{output}/{key} is missing. Running the job again makes it.")
    data: xarray.Dataset = xarray.open_zarr(zarr_store(join(output, DATASET)), decode_timedelta=False, **options)
    return data
