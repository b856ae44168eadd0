"""Radiance's .hdr files, which Pillow cannot read. A pixel is three bytes of colour and their common exponent."""

import re

import numpy as np

from ti_runtime.backends.protocol import HostArray

MAGIC = b"#?"
_HEADER = re.compile(rb"FORMAT=32-bit_rle_rgbe\n(?:.+\n)*\n-Y (\d+) \+X (\d+)\n")


def _row(data: bytes, at: int, width: int) -> tuple[HostArray, int]:
    """With the place of the next row. One that is packed has runs of each of the four bytes in turn."""
    if not (8 <= width < 1 << 15 and data[at : at + 4] == b"\2\2" + width.to_bytes(2)):
        return np.frombuffer(data, np.uint8, 4 * width, at).reshape(width, 4), at + 4 * width
    planes, at = bytearray(), at + 4
    while len(planes) < 4 * width:
        if (count := data[at]) > 128:
            planes += data[at + 1 : at + 2] * (count - 128)
            at += 2
        else:
            planes += data[at + 1 : at + 1 + count]
            at += 1 + count
    return np.frombuffer(planes, np.uint8).reshape(4, width).T, at


def decode(data: bytes, name: str) -> HostArray:
    """The linear red, green and blue, in rows from the top."""
    if not (header := _HEADER.search(data)):
        raise ValueError(f"{name} is not a Radiance picture of RGBE pixels in rows from the top")
    (height, width), at, rows = map(int, header.groups()), header.end(), []
    try:
        for _ in range(height):
            row, at = _row(data, at, width)
            rows.append(row)
        pixels = np.stack(rows)
    except (IndexError, ValueError):
        raise ValueError(f"{name} is damaged in row {len(rows)} of {height}") from None
    return np.asarray(np.ldexp(pixels[..., :3].astype(np.float32), pixels[..., 3:].astype(np.int32) - 136))
