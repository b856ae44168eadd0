"""Writing files and arrays on several threads."""

import json
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from ti_flows.store.backends.protocol import THREADS, Backend
from ti_flows.store.format.arrays import ArraySpec, chunk_name
from ti_flows.store.format.chunks import encode


class Uploads:
    """Writes in flight. Once one has failed, `wait` always raises, so that no commit can count on it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._pool = ThreadPoolExecutor(THREADS, "ti-flows-upload")
        self._pending: deque[Future[None]] = deque()
        self._failure: BaseException | None = None

    def put(self, key: str, data: bytes) -> None:
        self._submit(self._backend.put, key, data)

    def put_json(self, key: str, document: object) -> None:
        self.put(key, json.dumps(document).encode())

    def put_chunk(self, key: str, spec: ArraySpec, piece: NDArray[Any]) -> None:
        """The caller leaves `piece` as it is."""
        self._submit(self._encode_and_put, key, spec, piece)

    def put_array(self, path: str, spec: ArraySpec, values: NDArray[Any], prefix: tuple[int, ...] = ()) -> str:
        """Return the digest of `values`, which are not needed afterwards."""
        running, is_one_chunk = xxhash.xxh3_128(), spec.shape == spec.chunks
        try:
            for index in spec.grid():
                # An array that lies in another order on the device is copied a chunk at a time, never whole.
                key = f"{path}/{chunk_name((*prefix, *index))}"
                piece = np.ascontiguousarray(values[spec.region(index) or ...])
                if is_one_chunk:
                    self.put(key, encode(spec, piece))
                else:
                    self.put_chunk(key, spec, piece)
                running.update(piece.reshape(-1).view(np.uint8).data)
        finally:
            if not is_one_chunk:
                self.wait()
        return running.hexdigest()

    def wait(self) -> None:
        self._allow(0)

    def check(self) -> None:
        """Raise if a write has failed, without waiting."""
        self._allow(len(self._pending))

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _encode_and_put(self, key: str, spec: ArraySpec, piece: NDArray[Any]) -> None:
        if not self._failure:
            self._backend.put(key, encode(spec, piece))

    def _submit(self, *call: Any) -> None:
        self._allow(2 * THREADS)
        self._pending.append(self._pool.submit(*call))

    def _allow(self, in_flight: int) -> None:
        while self._pending and (len(self._pending) > in_flight or self._pending[0].done()):
            error = self._pending.popleft().exception()
            if error and not self._failure:
                self._failure = error
                self._backend.hurry()
        if self._failure:
            raise self._failure
