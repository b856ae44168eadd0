"""Delivers what kernels printed, and raises the first assertion that failed."""

import struct
import sys
import warnings
from collections.abc import Iterator, Mapping

from ti_runtime.base import dtypes
from ti_runtime.base.errors import TaichiAssertionError
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime.program import Program


def _text(word: int, type_name: str, spec: str) -> str:
    dtype = dtypes.BY_NAME[type_name]
    if dtype.is_float:
        return dtypes.format_number(struct.unpack("=d", struct.pack("=Q", word))[0], spec or "f")
    return format(dtype.convert(word), spec)


def _drain(program: Program, channel: ir.Buffer, messages: Mapping[int, ir.Message]) -> tuple[list[str], bool]:
    """The messages in the channel, which is then empty, and whether others did not fit."""
    assert channel.layout is not None
    address, room = program.shared(channel), channel.layout.shape[0] - 1
    (asked,) = struct.unpack("=Q", program.backend.read(address, 8))
    if not asked:
        return [], False
    data = program.backend.read(address + 8, 8 * min(asked, room))
    program.backend.write(address, bytes(8 + len(data)))
    words: Iterator[int] = iter(memoryview(data).cast("Q"))
    texts = []
    while message := messages.get(next(words, 0)):
        texts.append("".join(part if isinstance(part, str) else _text(next(words), *part) for part in message.parts))
    return texts, asked > room


def deliver(program: Program, channels: set[ir.Buffer], messages: Mapping[int, ir.Message]) -> None:
    if ir.LOG in channels:
        texts, overflowed = _drain(program, ir.LOG, messages)
        sys.stdout.write("".join(texts))
        if overflowed:
            warnings.warn(
                f"One launch printed more than fits in 32 MiB; only {len(texts):,} prints are shown.", stacklevel=1
            )
    if ir.FAULT in channels and (texts := _drain(program, ir.FAULT, messages)[0]):
        raise TaichiAssertionError(texts[0])
