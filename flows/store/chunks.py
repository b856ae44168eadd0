"""Writing and reading the chunks of an array.

The protocol writes beyond an array's published shape and guards each write, which Zarr's own arrays cannot do. So
chunks are encoded here, with the codecs that `ArraySpec.metadata` names.
"""

import json
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import google_crc32c
import numpy as np
import xxhash
from numcodecs import blosc
from numpy.typing import NDArray
from ti_flows.store.backend import Backend
from ti_flows.store.errors import Damaged
from ti_flows.store.head import StoredArray
from ti_flows.store.identity import digest
from ti_flows.store.layout import ArraySpec, chunk_name

# The threads mostly wait for fsync or the network, so there are several even on a small machine.
THREADS = min(max(os.cpu_count() or 1, 4), 8)
SAMPLE_BYTES = 64 << 10
WORTHWHILE_RATIO = 0.9


def _compress(values: NDArray[Any], level: int) -> bytes:
    packed: bytes = blosc.compress(values, b"lz4", level, blosc.SHUFFLE)
    return packed


def _checksum(data: bytes) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(4, "little")


def encode(spec: ArraySpec, values: NDArray[Any]) -> bytes:
    """`values` is contiguous, and at the array's edge shorter than a chunk along its slowest axis."""
    flat = values.reshape(-1)
    if missing := int(np.prod(spec.chunks)) - flat.size:
        flat = np.concatenate([flat, np.full(missing, spec.fill, flat.dtype)])
    level = 5
    if flat.nbytes > 8 * SAMPLE_BYTES:
        sample = flat[flat.size // 2 :][: SAMPLE_BYTES // flat.itemsize]
        if len(_compress(sample, level)) > WORTHWHILE_RATIO * sample.nbytes:
            level = 0  # A plain copy inside a Blosc frame, so the metadata stays true.
    packed = _compress(flat, level)
    return packed + _checksum(packed)


def read_chunk(backend: Backend, path: str, spec: ArraySpec, index: tuple[int, ...]) -> NDArray[Any]:
    key = f"{path}/{chunk_name(index)}"
    data = backend.read(key)
    if data is None:
        raise Damaged(f"{key} is missing")
    packed = data[:-4]
    if not packed or _checksum(packed) != data[-4:]:
        raise Damaged(f"{key} fails its checksum")
    try:
        return np.frombuffer(blosc.decompress(packed), spec.dtype).reshape(spec.chunks)
    except (ValueError, RuntimeError):
        raise Damaged(f"{key} is not a chunk of this array") from None


def read_array(backend: Backend, stored: StoredArray) -> NDArray[Any]:
    """The whole array, checked against its hash."""
    spec = stored.spec
    values = np.empty(spec.shape, spec.dtype)

    def fetch(index: tuple[int, ...]) -> None:
        values[spec.region(index)] = read_chunk(backend, stored.path, spec, index)[spec.inside(index)]

    with ThreadPoolExecutor(THREADS) as pool:
        deque(pool.map(fetch, spec.grid()), maxlen=0)
    if digest(values) != stored.hash:
        raise Damaged(f"{stored.path} does not match its hash")
    return values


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
                    self._submit(self._encode_and_put, key, spec, piece)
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
