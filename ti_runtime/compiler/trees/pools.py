"""What a pool needs between loops: its retired blocks are zeroed and freed, and a lack of blocks is reported."""

from collections.abc import Collection

from ti_runtime.base.dtypes import i64, u1
from ti_runtime.compiler.trees import layout as words
from ti_runtime.compiler.trees.cells import Cells, is_block, retire
from ti_runtime.compiler.trees.layout import Level, TreeLayout, exhaustion
from ti_runtime.compiler.trees.lists import parallel
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder


def _recycle(builder: Builder, level: Level) -> None:
    count, free = builder.load(level.word(words.RETIRED)), builder.load(level.word(words.FREE))
    arrays = [array for array in level.pool.arrays if array.role != "scratch"]
    for length in dict.fromkeys(array.length for array in arrays):
        with parallel(builder, count, ir.const(length, i64)) as (position, offset):
            index = builder.load(level.retired_block(position)).cast(i64) * length + offset
            for array in (array for array in arrays if array.length == length):
                if array.level:
                    with builder.when(is_block(child := builder.load(array.at(index)))):
                        retire(builder, array.level, child)
                for component in range(array.components):
                    builder.store(array.at(index, component), ir.ZERO)
    with parallel(builder, count) as (position,):
        builder.store(level.free_block(free + position), builder.load(level.retired_block(position)))
    builder.store(level.word(words.FREE), free + count)
    builder.store(level.word(words.RETIRED), ir.ZERO)


def recycle(builder: Builder, layout: TreeLayout, retiring: Collection[Level]) -> None:
    """At the top level of a kernel. All blocks below a retired one go with it."""
    for level in layout.pointers:
        if any(each in retiring for each in level.path):
            _recycle(builder, level)


def _report(builder: Builder, flag: ir.Place, text: str) -> None:
    with builder.when(builder.load(flag).cast(u1)):
        builder.store(flag, ir.ZERO)
        builder.report(ir.FAULT, ir.Message((text,)), ())


def report_losses(builder: Builder, cells: Cells, has_retired: bool) -> None:
    """At the end of a kernel. A pool with a block for each cell runs out only while some are retired."""
    layout = cells.layout
    for level in cells.allocating:
        if level.pool.capacity < layout.most_blocks(level):
            advice = "Give ti.init() a larger sparse_memory_GB."
        elif has_retired:
            advice = "A block that a loop deactivates serves again only after that loop: divide the loop."
        else:
            continue
        _report(builder, level.word(words.EXHAUSTED), f"{exhaustion(layout, level)} Writes were lost. {advice}")
    for level in cells.appending:
        text = f"A list of the SNode {layout.tree.title(level.node)} is full, so what was appended to it was lost."
        _report(builder, level.word(words.OVERFLOWED), text)
