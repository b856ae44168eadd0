"""Memory between pages that cannot be touched.

A kernel that runs off the end of an array then faults in that kernel, where the driver can name it. On the heap it
would damage the interpreter, which would die some time later with no message.
"""

import contextlib
import ctypes
import mmap
import weakref

from ti_runtime.backends.protocol import Memory
from ti_runtime.compiler import abi

FENCE_BYTES = 4 << 20
"""Of address space, not of memory. It is wide because a parallel loop's threads start far apart."""
MOST_BLOCKS = 4096
"""Linux allows a process 65,530 mappings, and each block takes up to three."""
_HUGE_PAGE_BYTES = 4 << 20  # the size from which NumPy asks for huge pages
_NO_ACCESS = 0

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class FencedMemory:
    def __init__(self) -> None:
        self._blocks: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()

    def allocate(self, size: int, turn: int) -> Memory | None:
        """Zeros, aligned to 64 bytes and less than a page from the fence. None if no mapping can be had."""
        if len(self._blocks) >= MOST_BLOCKS:
            return None
        # Arrays that start at the same offset within a page compete for the same cache sets.
        slack = turn * 448 % mmap.PAGESIZE if size >= mmap.PAGESIZE else 0
        used = abi.align(max(size, 1), 64) + slack
        inner = abi.align(used, mmap.PAGESIZE)
        try:
            block = mmap.mmap(-1, inner + 2 * FENCE_BYTES, flags=mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            return None
        start = ctypes.addressof(ctypes.c_char.from_buffer(block))
        end = start + FENCE_BYTES + inner
        if _mprotect(start, FENCE_BYTES, _NO_ACCESS) or _mprotect(end, FENCE_BYTES, _NO_ACCESS):
            return None
        if size >= _HUGE_PAGE_BYTES:
            with contextlib.suppress(AttributeError, OSError):  # Not every system has them.
                block.madvise(mmap.MADV_HUGEPAGE, FENCE_BYTES, inner)
        self._blocks.add(block)
        return Memory(end - used, size, block)
