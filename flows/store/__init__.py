"""The result store. Importing this package loads neither Zarr nor obstore.

Each of `errors`, `format`, `backends`, `reading` and `writing` imports only those before it.
"""

from ti_flows.store.backends.locations import absolute, join, read_file, real, write_file
from ti_flows.store.errors import (
    BadInput,
    Damaged,
    DifferentJob,
    NotAStore,
    Refused,
    StoreBusy,
    StoreError,
    StoreUnavailable,
    Superseded,
)
from ti_flows.store.format.arrays import ArraySpec, folded
from ti_flows.store.format.head import UNLIMITED, Branch, Head, Need, Provenance
from ti_flows.store.format.identity import Evidence, Identity, digest
from ti_flows.store.format.series import FIT, MAIN
from ti_flows.store.reading.heads import read_head
from ti_flows.store.reading.inputs import Input, Labels, is_folder, open_input, open_netcdf, zipped_zarr
from ti_flows.store.reading.series import open_series, open_series_array, series_names
from ti_flows.store.reading.summary import Status, find_stores, status
from ti_flows.store.writing.decision import Decision, differences_from, dry_run
from ti_flows.store.writing.removal import check_removable, contains, remove

__all__ = [
    "FIT",
    "MAIN",
    "UNLIMITED",
    "ArraySpec",
    "BadInput",
    "Branch",
    "Damaged",
    "Decision",
    "DifferentJob",
    "Evidence",
    "Head",
    "Identity",
    "Input",
    "Labels",
    "Need",
    "NotAStore",
    "Provenance",
    "Refused",
    "Status",
    "StoreBusy",
    "StoreError",
    "StoreUnavailable",
    "Superseded",
    "absolute",
    "check_removable",
    "contains",
    "differences_from",
    "digest",
    "dry_run",
    "find_stores",
    "folded",
    "is_folder",
    "join",
    "open_input",
    "open_netcdf",
    "open_series",
    "open_series_array",
    "read_file",
    "read_head",
    "real",
    "remove",
    "series_names",
    "status",
    "write_file",
    "zipped_zarr",
]
