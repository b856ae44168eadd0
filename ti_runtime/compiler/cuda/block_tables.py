"""Gives each block of GPU threads its own copy, in shared memory, of a small array that a loop scatters into.

Sound for an array that the loop only adds to, by atomics whose results are unused.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ti_runtime.base.dtypes import u1
from ti_runtime.compiler.analysis.domain import unravel
from ti_runtime.compiler.optimize.privatize import scatter_targets
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter

_MOST_BYTES = 24 << 10  # leaves room for eight blocks on a multiprocessor of the largest devices
_FEWEST_ADDS = 4  # for each number of each copy, to pay for clearing and sending it


class BlockTables:
    """`task` is the given one, aimed at the copies."""

    def __init__(self, task: ir.LoopTask, blocks: int, optimize: bool) -> None:
        self.copies: dict[ir.Storage, ir.Buffer] = {}
        room, points = _MOST_BYTES, math.prod(walk.extents(task.axes) or (0,))
        for buffer, adds in scatter_targets(task.body).items() if optimize else ():
            assert buffer.layout is not None
            # It claims no alignment, which keeps vector atomics away: shared memory has none.
            layout = ir.Layout.packed(buffer.layout.shape, buffer.components)
            size = layout.span(buffer.components) * buffer.dtype.size
            pays = size * blocks * _FEWEST_ADDS <= points * len(adds) * buffer.dtype.size
            if pays and size <= room and buffer.dtype.size >= 4 and all(_spreads(add, task) for add in adds):
                self.copies[buffer] = replace(buffer, kind=ir.Kind.SHARED, layout=layout, owner=buffer)
                room -= size
        self.task = replace(task, body=Rewriter(storages=dict(self.copies)).block(task.body)) if self.copies else task

    def _places(self, builder: Builder, thread: ir.Value, threads: int) -> Iterator[tuple[ir.Place, ir.Place]]:
        """Within loops in which the block's threads share them: each number of an array, and of its copy."""
        for buffer, copy in self.copies.items():
            assert copy.layout is not None
            with builder.loop(thread, ir.const(copy.layout.span(copy.components)), threads, ir.Hint.ROLLED) as flat:
                *indices, component = unravel(flat, [*copy.layout.shape, copy.components])
                yield ir.Place(buffer, tuple(indices), component), ir.Place(copy, tuple(indices), component)

    @contextmanager
    def in_use(self, builder: Builder, thread: ir.Value, threads: int) -> Iterator[None]:
        """Clears the copies before what is emitted within, and adds them to the arrays after it."""
        barrier = [ir.Call((), "__syncthreads")] * bool(self.copies)
        for _, copy in self._places(builder, thread, threads):
            builder.store(copy, ir.ZERO)
        builder.emit(*barrier)
        yield
        builder.emit(*barrier)
        for place, copy in self._places(builder, thread, threads):
            total = builder.load(copy)
            with builder.when(total.apply("ne", 0, u1)):
                builder.atomic("add", place, total)


def _spreads(add: ir.Atomic, task: ir.LoopTask) -> bool:
    """Whether neighbouring threads may aim at different numbers. In shared memory, those that do not take turns."""
    outer = {axis.index for axis in task.axes[:-1]}
    return any(value.op == "var" and value not in outer for value in walk.postorder(add.place.indices))
