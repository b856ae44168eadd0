"""Leaves the serial code at the end of a loop to the next launch, in which every warp works it out for itself.

Otherwise the blocks count themselves, and the last one adds up their sums and runs that code, which takes as long as a
launch. Here the next loop gets the results in registers, and its first thread stores them.

Sound if the code has no loops and touches only fixed numbers, and the next loop writes none that the code writes, and
reads those by constant indices. A number that changes during the next launch is read from a copy, made in the first.
Each sum keeps its order.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import pairwise

from ti_runtime.base.dtypes import DataType, i32, u1
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import access, cost, domain
from ti_runtime.compiler.cuda.box import FULL_DEVICE, Box
from ti_runtime.compiler.cuda.lanes import WARP
from ti_runtime.compiler.cuda.map_threads import Gathering, map_threads, split_epilogue, without_epilogue
from ti_runtime.compiler.optimize.reductions import neutral
from ti_runtime.compiler.optimize.simplify import simplify
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter
from ti_runtime.ir.schedule import Node, Repeat, Schedule

_LARGEST_CODE = 120  # statements and values
_MOST_PARTIAL_SUMS = 512  # that each warp reads
_FEWEST_TURNS = 4  # for a repeat's last loop to hand over to its first, which takes one more launch at the end
_THREAD = domain.builtin("threadIdx", 1024)

Number = tuple[ir.Buffer, tuple[int, ...], int]


def _number(place: ir.Place | None) -> Number | None:
    """The one that the place names, if that is fixed and certain to exist."""
    if not (place and isinstance(buffer := place.storage, ir.Buffer) and buffer.layout and buffer.overlap is None):
        return None
    coordinates = zip((*place.indices, place.component), (*buffer.layout.shape, buffer.components), strict=True)
    if all(value.op == "const" and 0 <= value.attr < extent for value, extent in coordinates):
        return buffer, tuple(index.attr for index in place.indices), place.component.attr
    return None


def _place(number: Number) -> ir.Place:
    return ir.Place(number[0], tuple(map(ir.const, number[1])), ir.const(number[2]))


def _temporary(name: str, dtype: DataType) -> ir.Place:
    return ir.Place(ir.flat_buffer(name, ir.Kind.TMP, dtype, 1), (ir.ZERO,))


class _InVariables(Rewriter):
    def __init__(self, variables: dict[Number, ir.Place], values: dict[ir.Value, ir.Value]) -> None:
        super().__init__(values)
        self._variables = variables

    def place(self, old: ir.Place) -> ir.Place:
        number = _number(old)
        return self._variables[number] if number in self._variables else super().place(old)


class _Ending:
    """The epilogue of a loop."""

    def __init__(self, task: ir.LoopTask, options: Options) -> None:
        self._task, self._options = task, options
        found = [each for group in access.accesses(task.epilogue).values() for each in group]
        self._numbers = {number: each for each in found if (number := _number(each.place))}
        self.written = {number: None for each in found if each.writes and (number := _number(each.place))}
        overwritten = {_number(each.place) for each in task.epilogue if isinstance(each, ir.Store)}
        loaded = {_number(each.place) for each in found if not isinstance(each.statement, ir.Store)}
        self._needed = [number for number in self._numbers if number in loaded or number not in overwritten]
        steady = (number for number in self._needed if not self._is_changed(number, task))
        self.copies = {number: _temporary("before", number[0].dtype) for number in steady}
        is_plain = all(
            isinstance(each, ir.Load | ir.Store | ir.Atomic | ir.Declare | ir.If)
            for each in walk.statements(task.epilogue)
        )
        is_short = bool(task.epilogue) and cost.size(task.epilogue) <= _LARGEST_CODE
        self._may_move = is_plain and is_short and all(_number(each.place) for each in found)

    def _meetings(self, number: Number, task: ir.LoopTask) -> list[access.Access]:
        write = [replace(self._numbers[number], writes=True)]
        found = access.accesses(task.prologue + task.body).get(number[0], [])
        return [each for each in found if access.interfere(write, [each])]

    def _is_changed(self, number: Number, task: ir.LoopTask) -> bool:
        return any(each.writes for each in self._meetings(number, task))

    def from_copies(self, taker: ir.LoopTask) -> tuple[Number, ...]:
        return tuple(number for number in self._needed if number in self.written or self._is_changed(number, taker))

    def suits(self, taker: ir.LoopTask) -> bool:
        if not self._may_move or taker is self._task:
            return False
        if self._task.reductions:
            own, other = walk.extents(self._task.axes), walk.extents(taker.axes)
            if not (own and other) or math.prod(other) > FULL_DEVICE:
                return False
            if Box(self._task, own, True).blocks * len(self._task.reductions) > _MOST_PARTIAL_SUMS:
                return False
        meetings = (each for number in self.written for each in self._meetings(number, taker))
        are_plain_loads = all(isinstance(each.statement, ir.Load) and _number(each.place) for each in meetings)
        return are_plain_loads and all(number in self.copies for number in self.from_copies(taker))

    @cached_property
    def mapped(self) -> Gathering:
        return without_epilogue(self._task, self._options)

    def _total(self, builder: Builder, reduction: ir.Reduction, partial: ir.Buffer) -> ir.Value:
        """In the order in which the warps of the loop's last block would take it."""
        blocks, threads = self.mapped.function.parts.attr, self.mapped.function.block_dim
        lane, nothing = _THREAD % WARP, neutral(reduction.op, partial.dtype)
        of_lanes = []
        for warp in range(0, min(blocks, threads), WARP):
            own = nothing
            for first in range(warp, blocks, threads):
                found = builder.load(ir.Place(partial, ((lane + first).apply("min", blocks - 1),)))
                own = own.apply(reduction.op, ir.select(lane + first < blocks, found, nothing))
            of_lanes.append(own)
        total = nothing
        for own in of_lanes:
            total = total.apply(reduction.op, builder.call(f"ti_warp_all_reduce<ti_op_{reduction.op}>", own.dtype, own))
        return total

    def work_out(self, builder: Builder, copied: Sequence[Number], is_due: ir.Value) -> dict[Number, ir.Place]:
        """Gives a variable for each number that it writes. Unless it `is_due`, they hold what is in memory."""
        present = {number: builder.load(_place(number)) for number in self.written}
        variables = {number: ir.Place(builder.local(number[0].dtype)) for number in self._numbers}
        for number in self._needed:
            builder.store(variables[number], builder.load(self.copies[number] if number in copied else _place(number)))
        pairs = zip(self._task.reductions, self.mapped.partials, strict=True)
        totals = {reduction.total: self._total(builder, reduction, partial) for reduction, partial in pairs}
        builder.emit(*_InVariables(variables, totals).block(self._task.epilogue))
        for number, value in present.items():
            builder.store(variables[number], ir.select(is_due, builder.load(variables[number]), value))
        return {number: variables[number] for number in self.written}


class _Handover:
    """From one loop to the next. It `wraps` if those are the last and the first of one repeat."""

    def __init__(self, ending: _Ending, taker: ir.LoopTask, wraps: bool) -> None:
        self.ending, self._copied = ending, ending.from_copies(taker)
        self._has_turned = _temporary("has_turned", i32) if wraps else None

    def give(self, builder: Builder) -> list[ir.Store]:
        """Loads what is to be copied. One thread is to make the stores, after the loop."""
        stores = [ir.Store(self.ending.copies[number], builder.load(_place(number))) for number in self._copied]
        return [*stores, ir.Store(self._has_turned, ir.const(1))] if self._has_turned else stores

    def take(self, builder: Builder) -> dict[Number, ir.Place]:
        is_due = builder.load(self._has_turned).cast(u1) if self._has_turned else ir.const(1, u1)
        return self.ending.work_out(builder, self._copied, is_due)

    def after_the_repeat(self, names: tuple[str, ...]) -> ir.MappedTask:
        assert self._has_turned
        clear = ir.If(_THREAD < 1, (ir.Store(self._has_turned, ir.ZERO),))
        function = _with_duties(ir.Function((), parts=ir.const(1), block_dim=WARP), self, None)
        return ir.MappedTask(names, (), (replace(function, main=(*function.main, clear)),))


def _with_duties(function: ir.Function, taken: _Handover | None, given: _Handover | None) -> ir.Function:
    """All loads come first, so that a thread waits for them together with those of the loop."""
    builder, loop = Builder(), Builder()
    variables = taken.take(builder) if taken else {}
    stores = given.give(loop) if given else []
    is_first = (_THREAD < 1) & (domain.builtin("blockIdx", function.parts.attr) < 1)
    loop.emit(*function.main, ir.If(is_first, tuple(stores)))
    builder.emit(*_InVariables(variables, {}).block(loop.finish()))
    with builder.when(is_first):
        for number, variable in variables.items():
            builder.store(_place(number), builder.load(variable))
    return replace(function, main=simplify(builder.finish()))


def hand_over(schedule: Schedule, options: Options) -> Schedule:
    if options.for_members:  # Their launches are long, and each warp's work would count.
        return schedule
    ending_of, notes = cache(lambda task: _Ending(task, options)), dict[str, None]()

    def handover(giver: Node, taker: Node, wraps: bool) -> _Handover | None:
        if not (isinstance(giver, ir.LoopTask) and isinstance(taker, ir.LoopTask) and ending_of(giver).suits(taker)):
            return None
        notes[f"{walk.title(taker)} takes over the serial code of {walk.title(giver)}."] = None
        return _Handover(ending_of(giver), taker, wraps)

    between = cache(lambda giver, taker: handover(giver, taker, False))

    @cache
    def changed(node: Node, taken: _Handover | None, given: _Handover | None) -> tuple[Node, ...]:
        if isinstance(node, Repeat):
            is_long = node.count.op != "const" or node.count.attr >= _FEWEST_TURNS
            around = handover(node.body[-1], node.body[0], True) if node.body and is_long and not node.flag else None
            last = [around.after_the_repeat(getattr(node.body[-1], "names", ()))] if around else []
            return replace(node, body=sequence(node.body, around)), *last
        if not (isinstance(node, ir.LoopTask) and (taken or given)):
            return (node,)
        loop, *rest = (node,) if given else split_epilogue(node, options)
        assert isinstance(loop, ir.LoopTask)
        first, *later = (given.ending.mapped.function,) if given else map_threads(loop, options).functions
        return ir.MappedTask(node.names, node.axes, (_with_duties(first, taken, given), *later)), *rest

    def sequence(nodes: tuple[Node, ...], around: _Handover | None = None) -> tuple[Node, ...]:
        handovers = pairwise([around, *(between(*pair) for pair in pairwise(nodes)), around])
        return tuple(piece for node, pair in zip(nodes, handovers, strict=False) for piece in changed(node, *pair))

    nodes = sequence(schedule.nodes)
    return replace(schedule, nodes=nodes, notes=(*schedule.notes, *notes))
