"""Runs a stretch of small tasks, with its repeats, in one launch of one block. A barrier stands where a launch did.

Sound because a barrier shows each thread what the others have written, and each sum keeps the order of its own launch.

Several blocks would serve larger tasks, but a barrier among them takes as long as a launch that starts early.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, takewhile

from ti_runtime.base.dtypes import u1
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import access, cost, domain
from ti_runtime.compiler.cuda.box import Box
from ti_runtime.compiler.cuda.lanes import WARP
from ti_runtime.compiler.optimize.reductions import neutral, start_accumulators
from ti_runtime.compiler.optimize.simplify import simplify
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter
from ti_runtime.ir.schedule import Node, Repeat, Schedule

Code = ir.SerialTask | ir.LoopTask

_MOST_THREADS, _MOST_THREADS_OF_A_MEMBER = 1024, 256
# The operations that one processor does in the time of a launch. A launch with a reduction takes twice as long, and
# the members of an ensemble keep the other processors busy.
_WORK_OF_A_LAUNCH, _WORK_OF_A_MEMBER = 120_000, 1_200_000
_FOR_A_POINT, _FOR_AN_ATOMIC = 8, 128  # operations
_MOST_CODE = 3000
_MOST_SUMMING_WARPS = 2048  # Their totals lie in shared memory.
_BARRIER = ir.Call((), "__syncthreads")


def _points(task: Code) -> int:
    return math.prod(walk.extents(task.axes) or (0,)) if isinstance(task, ir.LoopTask) else 1


def _box(task: ir.LoopTask) -> Box:
    return Box(task, walk.extents(task.axes) or (), jams=False)


def _summing_warps(task: Code) -> int:
    if isinstance(task, ir.SerialTask) or not task.reductions:
        return 0
    box = _box(task)
    return len(task.reductions) * box.blocks * box.block_dim // WARP


def _tasks(nodes: Sequence[Node]) -> Iterator[Code]:
    for node in nodes:
        yield from [node] if isinstance(node, Code) else _tasks(node.body) if isinstance(node, Repeat) else ()


def _is_small(node: Node, options: Options) -> bool:
    most_work = _WORK_OF_A_MEMBER if options.for_members else _WORK_OF_A_LAUNCH
    if isinstance(node, Repeat):  # How often a loop ends with its flag set is counted outside of kernels.
        is_plain = not node.divisor and (node.is_long or not node.flag)
        return is_plain and bool(node.body) and all(_is_small(each, options) for each in node.body)
    if not isinstance(node, Code) or not 0 < _points(node) <= most_work // _FOR_A_POINT:
        return False
    code = walk.whole(node)
    is_by_lane = any(isinstance(each, ir.For) and each.hint is ir.Hint.BY_LANE for each in walk.statements(code))
    if is_by_lane or any(buffer.is_texture for buffer in walk.buffers(code)):
        return False
    if isinstance(node, ir.SerialTask):
        return True
    atomics = sum(
        isinstance(s, ir.Atomic) and isinstance(s.place.storage, ir.Buffer) for s in walk.statements(node.body)
    )
    work = _points(node) * (
        cost.on_gpu(node.body, options.compute_capability) + _FOR_A_POINT + _FOR_AN_ATOMIC * atomics
    )
    return work <= 2 * most_work and _box(node).blocks <= WARP if node.reductions else work <= most_work


def _with_constants_loaded_first(task: ir.LoopTask) -> ir.LoopTask:
    """Such as the seed of its random numbers. A thread has many points here, and the compiler cannot move a load."""
    written = {access.region(each) for each in walk.written(task.body) if isinstance(each, ir.Buffer)}
    loads = [
        each
        for each in takewhile(lambda statement: not walk.blocks(statement), task.body)
        if isinstance(each, ir.Load) and isinstance(each.place.storage, ir.Buffer)
        if walk.is_uniform(*walk.operands(each)) and access.region(each.place.storage) not in written
    ]
    return replace(task, prologue=(*task.prologue, *loads), body=tuple(s for s in task.body if s not in loads))


def _over_a_warp(builder: Builder, reduction: ir.Reduction, own: ir.Value) -> ir.Value:
    return builder.call(f"ti_warp_all_reduce<ti_op_{reduction.op}>", own.dtype, own)


class _Phases:
    """The code of one block of so many threads."""

    def __init__(self, threads: int) -> None:
        self._threads, self._thread = threads, domain.builtin("threadIdx", threads)

    def of(self, nodes: Sequence[Node]) -> ir.Block:
        builder = Builder()
        for node in nodes:
            if isinstance(node, Repeat):
                builder.emit(*self._repeat(node))
                continue
            assert isinstance(node, Code)
            task = Rewriter().task(node)
            # Each is simplified apart, since what was in memory before a barrier need not be there after it.
            for phase in self._loop(task) if isinstance(task, ir.LoopTask) else [self._alone(task.body)]:
                builder.emit(*simplify(phase), _BARRIER)
        return builder.finish()

    def _alone(self, block: ir.Block) -> ir.Block:
        return (ir.If(self._thread < 1, block),)

    def _repeat(self, repeat: Repeat) -> ir.Block:
        builder, end = Builder(), ir.Label()
        with builder.loop(ir.ZERO, repeat.count, hint=ir.Hint.ROLLED):
            if repeat.flag:
                is_clear = builder.load(ir.Place(repeat.flag, (ir.ZERO,) * repeat.flag.ndim)).apply("eq", 0, u1)
                builder.emit(_BARRIER, ir.If(is_clear, (ir.Exit(end),)))  # All have read it before any changes it.
            builder.emit(*self.of(repeat.body))
        return (ir.Scope(end, builder.finish()),) if repeat.flag else builder.finish()

    def _loop(self, task: ir.LoopTask) -> list[ir.Block]:
        builder, task = Builder(), _with_constants_loaded_first(task)
        builder.emit(*task.prologue)
        if task.reductions:
            return self._reducing(builder, task)
        with builder.loop(self._thread, ir.const(_points(task)), self._threads) as point:
            builder.emit(*Rewriter(domain.indices_at(task.axes, point)).block(task.body))
        return [builder.finish(), self._alone(task.epilogue)] if task.epilogue else [builder.finish()]

    def _reducing(self, builder: Builder, task: ir.LoopTask) -> list[ir.Block]:
        """Warps take the places of those of the task's own launch. Then each lane of the first is one of its blocks."""
        box = _box(task)
        warps, tables = box.block_dim // WARP, {}
        with builder.loop(self._thread, ir.const(box.blocks * box.block_dim), self._threads) as thread:
            start_accumulators(builder, task)
            box.emit(builder, thread // box.block_dim, thread % box.block_dim)
            for reduction in task.reductions:
                total = _over_a_warp(builder, reduction, builder.load(ir.Place(reduction.accumulator)))
                table = ir.flat_buffer("warps", ir.Kind.SHARED, total.dtype, box.blocks * warps)
                tables[reduction] = replace(table, owner=table)
                with builder.when(thread % WARP < 1):
                    builder.store(ir.Place(tables[reduction], (thread // WARP,)), total)
        ending, totals, block = Builder(), {}, self._thread.apply("min", box.blocks - 1)
        with ending.when(self._thread < WARP):
            for reduction, table in tables.items():
                own = nothing = neutral(reduction.op, table.dtype)
                for warp in range(warps):
                    own = own.apply(reduction.op, ending.load(ir.Place(table, (block * warps + warp,))))
                own = ir.select(self._thread < box.blocks, own, nothing)
                totals[reduction.total] = _over_a_warp(ending, reduction, own)
            ending.emit(*self._alone(Rewriter(totals).block(task.epilogue)))
        return [builder.finish(), ending.finish()]


def _as_one(nodes: tuple[Node, ...], most_threads: int) -> ir.MappedTask | None:
    tasks, size = [], 0
    for task in _tasks(nodes):
        tasks.append(task)
        if (size := size + cost.size(walk.whole(task))) > _MOST_CODE:
            return None
    if nodes == (tasks[0],) or sum(map(_summing_warps, tasks)) > _MOST_SUMMING_WARPS:
        return None
    threads = min(most_threads, -(-max(map(_points, tasks)) // WARP) * WARP)
    main = _BARRIER, *_Phases(threads).of(nodes)  # All threads have passed a `guard` before any can change it.
    function = ir.Function(main, parts=ir.const(1), block_dim=threads, has_phases=True)
    names = tuple(dict.fromkeys(name for task in tasks for name in task.names))
    return ir.MappedTask(names, (), (function,))


def persist(schedule: Schedule, options: Options) -> Schedule:
    most_threads = _MOST_THREADS_OF_A_MEMBER if options.for_members else _MOST_THREADS
    is_small, notes = cache(lambda node: _is_small(node, options)), dict[str, None]()

    @cache
    def sequence(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        out: list[Node] = []
        for are_small, group in groupby(nodes, is_small):
            run = tuple(group)
            if are_small and (task := _as_one(run, most_threads)):
                notes[f"One launch of one block runs small tasks of {walk.title(task)}."] = None
                out.append(task)
            else:
                out += (replace(each, body=sequence(each.body)) if isinstance(each, Repeat) else each for each in run)
        return tuple(out)

    nodes = sequence(schedule.nodes)
    return replace(schedule, nodes=nodes, notes=(*schedule.notes, *notes))
