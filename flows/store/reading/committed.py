"""A named series as the head has it. Its own `zarr.json` lags behind that while a run is writing, and after a kill."""

import json
from typing import Any

from ti_flows.store.format.head import Head
from ti_flows.store.format.root import series_metadata
from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import WrapperStore


class Committed(WrapperStore[Any]):
    def __init__(self, store: Store, head: Head, series: str) -> None:
        super().__init__(store)
        self._root = json.dumps(series_metadata(head, series)).encode()

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        if key == "zarr.json":
            return prototype.buffer.from_bytes(self._root)
        return await super().get(key, prototype, byte_range)
