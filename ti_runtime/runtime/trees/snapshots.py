"""A tree's whole state as bytes, for checkpoints and modules. Stores hold these, so the format never changes.

It holds the active blocks alone, in the order of the tree, so it depends on neither the sizes of the pools nor on which
thread took which block. A hash of the tree comes first. Then each array of each pool gives one bit for each of its
numbers in those blocks, which says whether it is not zero, and then those numbers. A table gives only the bits. The
tree in which all is zero is one zero byte.
"""

import hashlib
import json

import numpy as np

from ti_runtime.backends.protocol import HostArray
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.compiler.trees.layout import HEADER, USED, Array, Pool, exhaustion
from ti_runtime.runtime.trees.memory import TreeView

EMPTY = np.zeros(1, np.uint8)
_PIECE = 1 << 20  # bytes


def _signature(view: TreeView) -> HostArray:
    return np.frombuffer(hashlib.sha256(json.dumps(view.tree.words()).encode()).digest()[:8], np.uint8)


def _saved(pool: Pool) -> list[Array]:
    return [array for array in pool.arrays if array.role != "scratch"]


def _start(view: TreeView, array: Array) -> int:
    return view.pointer + array.buffer.offset + array.lead * array.dtype.size


def _word(array: Array) -> np.dtype[np.unsignedinteger]:
    return np.dtype(f"u{array.dtype.size}")


def pack(view: TreeView) -> HostArray:
    blocks: dict[Pool, HostArray] = {view.arrangement.pools[0]: np.zeros(1, np.intp)}
    parts: list[HostArray] = []
    with view.program.lock:
        view.program.require_alive("The field")
        for pool in view.arrangement.pools:
            extent = view.highest_block(pool) + 1
            for array in _saved(pool):
                whole = np.empty((extent, array.length * array.components), _word(array))
                view.program.backend.download(whole, _start(view, array))
                numbers = whole[blocks[pool]].ravel() if pool.level else whole.ravel()
                parts.append(np.packbits(is_set := numbers != 0))
                if array.level:
                    blocks[array.level.pool] = numbers[is_set]
                else:
                    parts.append(numbers[is_set].view(np.uint8))
    return np.concatenate([_signature(view), *parts]) if any(part.any() for part in parts) else EMPTY.copy()


def fits(view: TreeView, data: HostArray) -> bool:
    """Whether the bytes are those of a tree with the same nodes and fields."""
    return data.dtype == np.uint8 and (np.array_equal(data, EMPTY) or np.array_equal(data[:8], _signature(view)))


def _put(view: TreeView, pointer: int, new: HostArray, size: int) -> None:
    """Leaves `new` and then zeros in `size` bytes. Pages that are already so are not written, and so take no memory."""
    data = new.view(np.uint8)
    for start in range(0, max(size, data.size), _PIECE):
        wanted = np.zeros(min(_PIECE, max(size, data.size) - start), np.uint8)
        given = data[start : start + _PIECE]
        wanted[: given.size] = given
        view.program.backend.download(found := np.empty_like(wanted), pointer + start)
        if not np.array_equal(found, wanted):
            view.program.backend.upload(pointer + start, wanted)


def _parse(view: TreeView, data: HostArray) -> tuple[dict[Pool, int], dict[Array, HostArray]]:
    """The number of blocks of each pool, and the numbers of each array from block 0 on."""
    counts, arrays, position = {view.arrangement.pools[0]: 1}, {}, 8

    def take(size: int) -> HostArray:
        nonlocal position
        if (position := position + size) > data.size:
            raise ValueError(f"The state of the SNodes below {view.tree.title(1)} is cut short")
        return data[position - size : position]

    for pool in view.arrangement.pools:
        if pool.level and counts[pool] > pool.capacity:
            raise TaichiRuntimeError(
                f"{exhaustion(view.arrangement, pool.level)} The saved state has {counts[pool]:,}. "
                "Give ti.init() a larger sparse_memory_GB."
            )
        for array in _saved(pool):
            size = array.length * array.components
            count, first = counts[pool] * size, size if pool.level else 0
            is_set = np.unpackbits(take(-(-count // 8)), count=count).view(bool)
            found, numbers = int(np.count_nonzero(is_set)), np.zeros(first + count, _word(array))
            if array.level:
                counts[array.level.pool], numbers[first:][is_set] = found, np.arange(1, found + 1)
            else:
                numbers[first:][is_set] = np.frombuffer(take(found * array.dtype.size).tobytes(), _word(array))
            arrays[array] = numbers
    return counts, arrays


def unpack(view: TreeView, data: HostArray) -> None:
    """Replaces all that the tree holds. If that cannot be done, nothing changes."""
    if not fits(view, data):
        raise ValueError(f"The saved state is not that of the SNodes below {view.tree.title(1)}")
    counts, arrays = ({}, {}) if data.size == 1 else _parse(view, data)
    with view.program.lock:
        view.program.require_alive("The field")
        for pool in view.arrangement.pools:
            extent = view.highest_block(pool) + 1
            for array in _saved(pool):
                size = extent * array.length * array.components * array.dtype.size
                _put(view, _start(view, array), arrays.get(array, EMPTY[:0]), size)
        for level in (level for level in view.arrangement.levels if level.kind != "dense"):
            header = np.zeros(HEADER, np.int32)
            header[USED] = counts.get(level.pool, 0) if level.kind == "pointer" else 0
            view.program.backend.upload(view.pointer + level.state.offset, header)


class Packed:
    """A tree as a checkpoint's array: one of bytes, whose length changes as it runs."""

    def __init__(self, view: TreeView) -> None:
        self._view = view

    def to_numpy(self) -> HostArray:
        return pack(self._view)

    def from_numpy(self, data: HostArray) -> None:
        unpack(self._view, data)

    def fill(self, zero: int) -> None:
        assert zero == 0
        unpack(self._view, EMPTY)
