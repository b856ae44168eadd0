"""Gives each part of a CPU task its own copy of an array that it scatters into, and sums the copies afterwards.

Sound for an array that the loop only adds to, by atomics whose results are unused. The copies are zero before and
after.
"""

import math
from dataclasses import replace
from functools import reduce
from itertools import product

from ti_runtime.base.dtypes import f16, i32, u1, unsigned
from ti_runtime.compiler.analysis import access
from ti_runtime.compiler.optimize.demote_atomics import demote
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter

_MOST_BYTES = 256 << 20  # of all copies of one array
_STRETCH = 32  # cells
_SUMS_FOR_AN_ATOMIC = 16  # so many numbers of the copies are summed in the time that one contended atomic takes


def scatter_targets(body: ir.Block) -> dict[ir.Buffer, list[ir.Atomic]]:
    """The arrays of known shape for which copies are sound, with the atomics on each."""
    targets = {}
    for found in access.accesses(body).values():
        buffer = found[0].buffer
        adds = [s for each in found if isinstance(s := each.statement, ir.Atomic) and s.op == "add" and not s.result]
        if len(adds) == len(found) and access.is_plain(buffer) and buffer.ndim and buffer.dtype is not f16:
            targets[buffer] = adds
    return targets


def worth_copying(task: ir.LoopTask, points: int, copies: int) -> list[ir.Buffer]:
    chosen = []
    for buffer, adds in scatter_targets(task.body).items():
        assert buffer.layout is not None
        numbers = copies * math.prod(buffer.layout.shape) * buffer.components
        if numbers * buffer.dtype.size <= _MOST_BYTES and numbers <= _SUMS_FOR_AN_ATOMIC * points * len(adds):
            chosen.append(buffer)
    return chosen


class _Redirector(Rewriter):
    def __init__(self, copies: dict[ir.Buffer, ir.Buffer], part: ir.Value) -> None:
        super().__init__()
        self._copies, self._part = copies, part

    def place(self, old: ir.Place) -> ir.Place:
        new = super().place(old)
        copy = self._copies.get(new.storage) if isinstance(new.storage, ir.Buffer) else None
        return ir.Place(copy, (self._part, *new.indices), new.component) if copy else new


def _copies_of(buffer: ir.Buffer, count: int) -> ir.Buffer:
    assert buffer.layout is not None
    one = ir.Layout.packed(buffer.layout.shape, buffer.components)
    apart = -(-one.span(buffer.components) // 64) * 64 + 64  # no two share a cache line, or all their cache sets
    layout = ir.Layout((count, *one.shape), (apart, *one.strides))
    return ir.Buffer("copies", ir.Kind.TMP, buffer.dtype, buffer.ndim + 1, buffer.element_shape, layout)


def _summing(task: ir.LoopTask, buffer: ir.Buffer, copies: ir.Buffer) -> ir.LoopTask:
    """A stretch of cells that nothing was added to is only read, and so stays in the caches that have it."""
    assert copies.layout is not None
    count, *outer, width = copies.layout.shape
    axes = tuple(ir.Axis(ir.var(i32), ir.ZERO, ir.const(extent)) for extent in (*outer, -(-width // _STRETCH)))
    (*row, stretch), builder = (axis.index for axis in axes), Builder()
    bounds, bits = (stretch * _STRETCH, (stretch * _STRETCH + _STRETCH).apply("min", width)), unsigned(buffer.dtype)
    parts, components = [ir.const(k) for k in range(count)], [ir.const(k) for k in range(buffer.components)]
    found = ir.Place(builder.local(bits))
    with builder.loop(*bounds) as column:
        for part, component in product(parts, components):
            number = builder.load(ir.Place(copies, (part, *row, column), component))
            builder.update("or", found, ir.Value("bit_cast", bits, (number,)))
    with builder.when(builder.load(found).cast(u1)), builder.loop(*bounds) as column:
        for component in components:
            places = [ir.Place(copies, (part, *row, column), component) for part in parts]
            total = reduce(ir.Value.__add__, map(builder.load, places))
            builder.update("add", ir.Place(buffer, (*row, column), component), total)
            for place in places:
                builder.store(place, ir.ZERO)
    return ir.LoopTask(task.names, axes, body=builder.finish())


def privatize(task: ir.LoopTask, targets: list[ir.Buffer], part: ir.Value, count: int) -> list[ir.LoopTask] | None:
    """The scattering task, for exactly `count` parts, and those that sum; None if the epilogue needs the sums."""
    if set(targets) & set(walk.buffers(task.epilogue)):
        return None
    copies = {buffer: _copies_of(buffer, count) for buffer in targets}
    body = demote(_Redirector(copies, part).block(task.body), lambda buffer: buffer in copies.values())
    return [replace(task, body=body, ordered=True), *(_summing(task, *pair) for pair in copies.items())]
