"""The bytes of a chunk, in the codecs that `ArraySpec.metadata` names.

The protocol writes beyond an array's published shape and guards each write, which Zarr's own arrays cannot do.
"""

from typing import Any

import google_crc32c
import numpy as np
from numcodecs import blosc
from numpy.typing import NDArray
from ti_flows.store.errors import Damaged
from ti_flows.store.format.arrays import ArraySpec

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


def decode(spec: ArraySpec, data: bytes, key: str) -> NDArray[Any]:
    packed = data[:-4]
    if not packed or _checksum(packed) != data[-4:]:
        raise Damaged(f"{key} fails its checksum")
    try:
        return np.frombuffer(blosc.decompress(packed), spec.dtype).reshape(spec.chunks)
    except (ValueError, RuntimeError):
        raise Damaged(f"{key} is not a chunk of this array") from None
