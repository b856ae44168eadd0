"""Lowers sparse and quantized fields to pools, masks, lists and words, all of them ordinary buffers."""

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.trees import TreeBuffer


def lower_trees(kernel: ir.Kernel) -> ir.Kernel:
    slots = dict.fromkeys(buffer.slot for buffer in walk.buffers(kernel.body) if isinstance(buffer, TreeBuffer))
    if not slots:
        return kernel
    from ti_runtime.compiler.trees.lower import lower  # Most programs have no trees, and need not load it.

    return lower(kernel, list(slots))
