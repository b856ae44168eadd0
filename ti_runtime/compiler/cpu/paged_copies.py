"""Gives each part of a CPU task a copy of the sparse fields that it scatters into, and sums the copies afterwards.

Sound where `optimize/privatize.py` is. A pool is mostly unused and gives out its lowest blocks first. So only its start
has copies, and the rest keeps its atomics. Each part marks the pages of its copy that it has added to, and only those
are summed, or take memory.
"""

from dataclasses import replace
from functools import reduce
from itertools import groupby

from ti_runtime.base.dtypes import i64, u1, u8
from ti_runtime.compiler.optimize.demote_atomics import demote
from ti_runtime.compiler.optimize.jam import element_key
from ti_runtime.compiler.optimize.privatize import scatter_targets
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import with_blocks
from ti_runtime.ir.trees import TreeSlot

_MOST_BYTES = 256 << 20  # of all copies of one task
_PAGE = 64  # elements
_LINE = 64  # No two parts write to one cache line.


def _for_each_part(name: str, like: ir.Buffer, count: int, length: int) -> ir.Buffer:
    apart = -(-length * like.components // _LINE) * _LINE + _LINE
    layout = ir.Layout((count, length), (apart, like.components))
    return ir.Buffer(name, ir.Kind.TMP, like.dtype, 2, like.element_shape, layout)


class _Copies:
    """All three buffers are zero before and after."""

    def __init__(self, target: ir.Buffer, count: int, most: int) -> None:
        assert target.layout
        self._target, self._count, self._length = target, count, min(target.layout.shape[0], most)
        pages = -(-self._length // _PAGE)
        self._numbers = _for_each_part("copies", target, count, self._length)
        self._marks = _for_each_part("marks", ir.flat_buffer("", ir.Kind.TMP, u8, 1), count, pages)
        self._ends = _for_each_part("ends", ir.flat_buffer("", ir.Kind.TMP, i64, 1), count, 1)  # after the last mark

    def add(self, builder: Builder, adds: list[ir.Atomic], part: ir.Value) -> None:
        """They are all to one element."""
        index = adds[0].place.indices[0].cast(i64)
        with builder.collect() as private:
            page = index.apply("shr", _PAGE.bit_length() - 1)
            with builder.when(builder.load(mark := ir.Place(self._marks, (part, page))).apply("eq", 0, u1)):
                builder.store(mark, ir.const(1))
                builder.update("max", ir.Place(self._ends, (part, ir.ZERO)), page + 1)
            moved = (replace(add, place=ir.Place(self._numbers, (part, index), add.place.component)) for add in adds)
            builder.emit(*demote(tuple(moved)))
        builder.emit(ir.If(index < self._length, tuple(private), tuple(adds)))

    def summing(self, names: tuple[str, ...]) -> ir.LoopTask:
        prologue, body, epilogue = Builder(), Builder(), Builder()
        ends = [ir.Place(self._ends, (ir.const(part), ir.ZERO)) for part in range(self._count)]
        pages = ir.Axis(ir.var(i64), ir.const(0, i64), reduce(lambda a, b: a.apply("max", b), map(prologue.load, ends)))
        first = pages.index * _PAGE
        with body.loop(ir.ZERO, ir.const(self._count), hint=ir.Hint.ROLLED) as part:
            mark = ir.Place(self._marks, (part, pages.index))
            with body.when(body.load(mark).cast(u1)):
                body.store(mark, ir.ZERO)
                with body.loop(first, (first + _PAGE).apply("min", self._length)) as index:
                    for component in map(ir.const, range(self._target.components)):
                        own = ir.Place(self._numbers, (part, index), component)
                        body.update("add", ir.Place(self._target, (index,), component), body.load(own))
                        body.store(own, ir.ZERO)
        for end in ends:
            epilogue.store(end, ir.ZERO)
        return ir.LoopTask(names, (pages,), prologue.finish(), body.finish(), epilogue=epilogue.finish(), ordered=True)


def _redirected(block: ir.Block, copies: dict[ir.Storage, _Copies], part: ir.Value) -> ir.Block:
    builder = Builder()
    for _, group in groupby(block, element_key):
        run = list(group)
        if adds := [each for each in run if isinstance(each, ir.Atomic) and each.place.storage in copies]:
            copies[adds[0].place.storage].add(builder, adds, part)
        else:
            builder.emit(*(with_blocks(s, [_redirected(inner, copies, part) for inner in walk.blocks(s)]) for s in run))
    return builder.finish()


def with_paged_copies(task: ir.LoopTask, part: ir.Value, count: int) -> list[ir.LoopTask] | None:
    """The scattering task, for exactly `count` parts, and those that sum. None if it scatters into no tree."""
    later = walk.buffers(task.epilogue)
    targets = [each for each in scatter_targets(task.body) if isinstance(each.owner, TreeSlot) and each not in later]
    if not targets:
        return None
    most = _MOST_BYTES // (count * sum(each.components * each.dtype.size for each in targets))
    copies: dict[ir.Storage, _Copies] = {target: _Copies(target, count, most) for target in targets}
    scattering = replace(task, body=_redirected(task.body, copies, part), ordered=True)
    return [scattering, *(each.summing(task.names) for each in copies.values())]
