"""`ti.simt.block`. A block is `block_dim` consecutive iterations of a parallel loop."""

from typing import Any

from ti_runtime.arrays.array_ref import ArrayRef
from ti_runtime.base.dtypes import i32
from ti_runtime.base.errors import TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.values import trace
from ti_runtime.values.cooperation import as_vote, together
from ti_runtime.values.expr import plain
from ti_runtime.values.loops import global_thread_idx
from ti_runtime.values.matrix_type import element_of

__all__ = [
    "SharedArray",
    "global_thread_idx",
    "mem_sync",
    "sync",
    "sync_all_nonzero",
    "sync_any_nonzero",
    "sync_count_nonzero",
    "thread_idx",
]


def sync() -> None:
    """Waits for the block's other threads, and sees what they have written."""
    together("block.sync", None)


def sync_all_nonzero(predicate: Any) -> Any:
    return together("block.sync_all_nonzero", i32, as_vote(predicate))


def sync_any_nonzero(predicate: Any) -> Any:
    return together("block.sync_any_nonzero", i32, as_vote(predicate))


def sync_count_nonzero(predicate: Any) -> Any:
    return together("block.sync_count_nonzero", i32, as_vote(predicate))


def mem_sync() -> None:
    """The block's threads see this one's earlier writes before they see its later ones. It does not wait."""
    together("block.mem_sync", None)


def thread_idx() -> Any:
    return together("block.thread_idx", i32)


def SharedArray(shape: Any, dtype: Any) -> ArrayRef:
    """An array for each block, which begins with any values."""
    trace.current("SharedArray")
    sizes = tuple(map(plain, shape if isinstance(shape, tuple | list) else (shape,)))
    if not all(isinstance(size, int) and size > 0 for size in sizes):
        raise TaichiTypeError(f"The shape of a SharedArray must be positive constants, not {shape!r}")
    number, element = element_of(dtype)
    components = ir.Layout.packed(element).span(1)
    layout = ir.Layout.packed(sizes, components)
    # Shared buffers are told apart by their owners.
    owner = ir.flat_buffer("shared", ir.Kind.SHARED, number, 1)
    return ArrayRef(ir.Buffer("shared", ir.Kind.SHARED, number, len(sizes), element, layout, owner=owner), sizes)
