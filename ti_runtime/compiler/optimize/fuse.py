"""Merges neighbouring tasks, within and across kernels, and moves repeats inside tasks.

Serial code can always join the epilogue of the task before it. Two loops become one if
- the first task's epilogue and the second loop touch nothing in common that either writes, so they can change places;
- every region that one loop writes and the other touches is owned, in the same way, by the iterations of both;
- their domains are equal, or are constant boxes that nearly coincide. Each body is then guarded by its own box;
- neither changes the order of the other's float sums.
A repeat of a single task moves inside its loop if the task could be fused with itself. On a GPU, where each launch
counts, a loop also passes a task with which it has nothing in common, in order to meet the loop after that.
"""

import math
from dataclasses import replace
from functools import reduce

from ti_runtime.base.dtypes import u1
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import access, cost
from ti_runtime.compiler.optimize.reductions import MOST_REDUCTIONS
from ti_runtime.compiler.optimize.simplify import Simplifier
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import Rewriter
from ti_runtime.ir.schedule import Node, Repeat, Schedule
from ti_runtime.ir.walk import title

Fusable = ir.SerialTask | ir.LoopTask

_LARGEST_TASK = 1500  # beyond this, registers run out sooner than memory traffic is saved
_MOST_MERGES = 256  # distinct ones in a graph: each is code to compile
_ENOUGH_POINTS = 1 << 20  # so many keep a machine busy however a sum cuts them
_MOST_WASTE = 1.25  # points of a common domain for each point of the smaller


def _same(a: ir.Value, b: ir.Value) -> bool:
    """Whether two bounds are certain to be equal. One that comes from memory may have changed."""
    if a.op in ("arg", "var"):
        return a is b and a.op == "arg"
    return (a.op, a.dtype, a.attr) == (b.op, b.dtype, b.attr) and all(map(_same, a.args, b.args))


def _common_domain(first: ir.LoopTask, second: ir.LoopTask) -> tuple[ir.Axis, ...] | None:
    if [axis.index.dtype for axis in first.axes] != [axis.index.dtype for axis in second.axes]:
        return None
    if all(map(_same, walk.bounds(first.axes), walk.bounds(second.axes))):
        return first.axes
    boxes = [walk.extents(task.axes) for task in (first, second)]
    if boxes[0] is None or boxes[1] is None:
        return None
    hull = tuple(
        ir.Axis(a.index, min(a.begin, b.begin, key=lambda v: v.attr), max(a.end, b.end, key=lambda v: v.attr))
        for a, b in zip(first.axes, second.axes, strict=True)
    )
    smaller = min(math.prod(boxes[0]), math.prod(boxes[1]))
    return hull if math.prod(walk.extents(hull) or ()) <= _MOST_WASTE * smaller else None


def _on_domain(task: ir.LoopTask, axes: tuple[ir.Axis, ...]) -> ir.LoopTask:
    """A fresh copy of `task` whose body runs on the indices of `axes`, where they are within its own."""
    task = Rewriter().task(task)
    tests, indices = [], {}
    for own, common in zip(task.axes, axes, strict=True):
        indices[own.index] = common.index
        if own.begin.op == "const" and own.begin.attr != common.begin.attr:
            tests.append(common.index >= own.begin)
        if own.end.op == "const" and own.end.attr != common.end.attr:
            tests.append(common.index < own.end)
    body = Rewriter(indices).block(task.body)
    if tests:
        body = (ir.If(reduce(lambda a, b: a.apply("and", b, u1), tests), body),)
    return replace(task, axes=axes, body=body)


def _name(region: access.Region) -> str:
    return f"`{region.name}`" if isinstance(region, ir.Buffer) else "arguments that overlap"


def _texture_obstacle(first: Fusable, second: Fusable) -> str | None:
    """Within one launch, a GPU's texture cache does not see what is stored."""
    earlier, later = (access.accesses(walk.whole(task)) for task in (first, second))
    for region in access.conflicts(earlier, later):
        if any(each.buffer.is_texture for each in earlier[region]):
            return f"one writes the texture {_name(region)}, which the other uses"
    return None


def _vector_obstacle(first: Fusable, second: ir.LoopTask) -> str | None:
    """The CPU's compiler cannot tell such a store from the loads after it, and would vectorise neither loop."""
    later = access.accesses(second.body)
    for region, found in access.accesses(first.body).items() if isinstance(first, ir.LoopTask) else ():
        if region in later and any(each.writes and each.place and each.place.component.op != "const" for each in found):
            return f"the first picks a component of {_name(region)} at run time, so together they would not vectorise"
    return None


def _serial_part(task: Fusable) -> ir.Block:
    return task.body if isinstance(task, ir.SerialTask) else task.epilogue


def _obstacle(first: Fusable, second: ir.LoopTask) -> str | None:
    """Why the loop `second` cannot join `first`."""
    later = access.accesses(second.prologue + second.body)
    for region in access.conflicts(access.accesses(_serial_part(first)), later):
        return f"it depends on serial code before it, through {_name(region)}"
    if isinstance(first, ir.SerialTask):
        return None
    if _common_domain(first, second) is None:
        return "their loops cover different ranges"
    earlier = access.accesses(first.prologue + first.body)
    for region in access.conflicts(earlier, later):
        if not access.is_owned((earlier[region], first.axes), (later[region], second.axes)):
            return f"different iterations may touch the same element of {_name(region)}"
    if len(first.reductions + second.reductions) > MOST_REDUCTIONS:
        return "together they have too many reductions"
    return _order_obstacle(first, second) or _order_obstacle(second, first)


def _order_obstacle(task: ir.LoopTask, other: ir.LoopTask) -> str | None:
    """The float sums of `task` keep their order, so the joint loop has to be laid onto the machine as `task` is."""
    if any(isinstance(s, ir.For) and s.hint is ir.Hint.BY_LANE for s in walk.statements(task.body)):
        return f"warps share the inner loop of {title(task)}"
    if not task.has_float_reductions:
        return None
    shape = walk.extents(task.axes)
    if shape != walk.extents(_common_domain(task, other) or ()):
        return f"a wider range would change the order of the sum in {title(task)}"
    if other.weight > task.weight and (other.has_float_reductions or math.prod(shape or ()) < _ENOUGH_POINTS):
        return f"the sum in {title(task)} is cut into pieces that are too large for the other loop"
    return None


class _Fuser:
    def __init__(self, on_cpu: bool, largest: int = _LARGEST_TASK) -> None:
        self._on_cpu, self._largest = on_cpu, largest
        self._merged: dict[tuple[Fusable, Fusable], Fusable | None] = {}
        self._repeats: dict[Repeat, tuple[Node, ...]] = {}
        self._merges = 0
        self.notes: dict[str, None] = {}

    def sequence(self, nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        out: list[Node] = []
        for node in nodes:
            for piece in self._repeat(node) if isinstance(node, Repeat) else (node,):
                last = out[-1] if out else None
                if isinstance(last, Fusable) and isinstance(piece, Fusable) and (merged := self.merge(last, piece)):
                    out[-1] = merged
                elif not self._on_cpu and (merged := self._merge_past(*out[-2:], piece)):
                    out[-2:] = out[-1], merged
                else:
                    out.append(piece)
        return tuple(out)

    def _merge_past(self, *nodes: Node) -> Fusable | None:
        match nodes:
            case (ir.LoopTask() as first, ir.LoopTask() | ir.SerialTask() as between, ir.LoopTask() as second):
                are_tied = access.conflicts(*(access.accesses(walk.whole(task)) for task in (first, between)))
                return None if are_tied or _obstacle(first, second) else self.merge(first, second)
        return None

    def _repeat(self, node: Repeat) -> tuple[Node, ...]:
        if node not in self._repeats:
            body = self.sequence(node.body)
            absorbed = self._absorb(body[0], node.count) if len(body) == 1 and node.flag is None else None
            self._repeats[node] = (absorbed or replace(node, body=body),) if body else ()
        return self._repeats[node]

    def _absorb(self, task: Node, count: ir.Value) -> Fusable | None:
        if not isinstance(task, Fusable) or _texture_obstacle(task, task):
            return None
        turns = ir.Axis(ir.var(count.dtype), ir.const(0, count.dtype), count)
        if isinstance(task, ir.SerialTask):
            return replace(task, body=(ir.For(turns, task.body),))
        if reason := "it ends with serial code" if task.epilogue else _obstacle(task, task):
            self.notes[f"The repeat stays outside {title(task)}: {reason}."] = None
            return None
        self.notes[f"The repeat moves inside {title(task)}."] = None
        return replace(task, body=(ir.For(turns, task.body),))

    def merge(self, first: Fusable, second: Fusable) -> Fusable | None:
        if (first, second) not in self._merged:
            reason = _texture_obstacle(first, second)
            if not reason and isinstance(second, ir.LoopTask):
                reason = _obstacle(first, second) or (_vector_obstacle(first, second) if self._on_cpu else None)
            if not reason and self._merges >= _MOST_MERGES:
                reason = f"the graph has used its {_MOST_MERGES} fusions"
            if not reason and _too_large(first, second, self._largest):
                reason = "together they would be too large"
            if reason:
                self.notes[f"{title(second)} does not fuse with {title(first)}: {reason}."] = None
            self._merged[first, second] = None if reason else self._join(first, second)
        return self._merged[first, second]

    def _join(self, first: Fusable, second: Fusable) -> Fusable:
        self._merges += 1
        names, simplifier = tuple(dict.fromkeys(first.names + second.names)), Simplifier()
        if isinstance(second, ir.SerialTask):
            serial = _serial_part(first) + Rewriter().block(second.body)
            if isinstance(first, ir.SerialTask):
                return simplifier.task(ir.SerialTask(names, serial))
            return simplifier.task(replace(first, names=names, epilogue=serial))
        if isinstance(first, ir.SerialTask):
            second = Rewriter().task(second)
            return simplifier.task(replace(second, names=names, epilogue=first.body + second.epilogue))
        axes = _common_domain(first, second) or ()
        first, second = _on_domain(first, axes), _on_domain(second, axes)
        summing = [each for each in (first, second) if each.has_float_reductions]
        joined = ir.LoopTask(
            names,
            axes,
            first.prologue + second.prologue,
            first.body + second.body,
            first.reductions + second.reductions,
            first.epilogue + second.epilogue,
            first.block_dim or second.block_dim,
            weight=max(each.weight for each in summing or (first, second)),
        )
        return simplifier.task(joined)


def _too_large(first: Fusable, second: Fusable, largest: int) -> bool:
    pairs = [(_serial_part(first), _serial_part(second))]
    if isinstance(first, ir.LoopTask) and isinstance(second, ir.LoopTask):
        pairs.append((first.body, second.body))
    return any(a and b and cost.size(a + b) > largest for a, b in pairs)


def fused(first: Fusable, second: Fusable, largest: int) -> Fusable | None:
    """The two as one task for a GPU, if they may be."""
    return _Fuser(False, largest).merge(first, second)


def fuse(schedule: Schedule, options: Options) -> Schedule:
    fuser = _Fuser(on_cpu=not options.compute_capability)
    nodes = fuser.sequence(schedule.nodes)
    return replace(schedule, nodes=nodes, notes=(*schedule.notes, *fuser.notes))
