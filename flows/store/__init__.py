"""The result store. `writer.py` states the commit protocol. Importing this package loads neither Zarr nor obstore."""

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

__all__ = [
    "BadInput",
    "Damaged",
    "DifferentJob",
    "Head",
    "Identity",
    "NotAStore",
    "Provenance",
    "Refused",
    "StoreBusy",
    "StoreError",
    "StoreUnavailable",
    "Superseded",
    "digest",
]
