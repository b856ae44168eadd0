"""The result store. `writer.py` states the commit protocol. Importing this package loads neither Zarr nor obstore."""

from ti_flows.store.backend import absolute, join, read_file, real, write_file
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
from ti_flows.store.head import Branch, Head, Provenance
from ti_flows.store.identity import Evidence, Identity, digest
from ti_flows.store.inputs import Input, open_input, zipped_zarr
from ti_flows.store.layout import folded
from ti_flows.store.outlook import Outlook, differences_from, look, read_head
from ti_flows.store.reading import open_series, open_series_array
from ti_flows.store.removal import check_removable, contains, remove
from ti_flows.store.summary import Status, status

__all__ = [
    "BadInput",
    "Branch",
    "Damaged",
    "DifferentJob",
    "Evidence",
    "Head",
    "Identity",
    "Input",
    "NotAStore",
    "Outlook",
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
    "folded",
    "join",
    "look",
    "open_input",
    "open_series",
    "open_series_array",
    "read_file",
    "read_head",
    "real",
    "remove",
    "status",
    "write_file",
    "zipped_zarr",
]
