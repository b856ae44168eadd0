"""The result store. `writer.py` states the commit protocol. Importing this package loads neither Zarr nor obstore."""

from ti_flows.store.backend import absolute, join, read_file, write_file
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
from ti_flows.store.head import Head, Provenance
from ti_flows.store.identity import Identity, digest
from ti_flows.store.outlook import Outlook, look, read_head
from ti_flows.store.reading import Input, open_input, open_series, open_series_array
from ti_flows.store.removal import remove
from ti_flows.store.summary import Status, status

__all__ = [
    "BadInput",
    "Damaged",
    "DifferentJob",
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
    "digest",
    "join",
    "look",
    "open_input",
    "open_series",
    "open_series_array",
    "read_file",
    "read_head",
    "remove",
    "status",
    "write_file",
]
