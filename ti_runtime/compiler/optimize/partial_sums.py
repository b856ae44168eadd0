"""Sums that are kept as several partial sums, in the components of one variable: its slots."""

from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter


def through_slots(body: ir.Block, slots: dict[ir.Local, ir.Local], slot: ir.Value) -> ir.Block:
    """`body`, gathering into one slot instead of each variable. The slot is read and written once, as vectors need."""
    builder = Builder()
    standins = {local: builder.local(local.dtype) for local in slots}
    for local, standin in standins.items():
        builder.store(ir.Place(standin), builder.load(ir.Place(slots[local], (), slot)))
    builder.emit(*Rewriter(storages=dict(standins.items())).block(body))
    for local, standin in standins.items():
        builder.store(ir.Place(slots[local], (), slot), builder.load(ir.Place(standin)))
    return builder.finish()


def combine_pairwise(builder: Builder, op: str, slots: ir.Local) -> ir.Value:
    """Folds the upper half onto the lower until one slot is left, as a warp does. Their number is a power of two."""
    if slots.components == 1:
        return builder.load(ir.Place(slots))
    total = ir.var(slots.dtype)
    builder.emit(ir.Call((total,), f"ti_fold<ti_op_{op}, {slots.components}>", (), slots))
    return total
