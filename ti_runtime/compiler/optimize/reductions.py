"""Turns atomics that all iterations aim at one place into a private accumulator, and one update in the epilogue.

Sound if the place does not depend on the iteration, the atomics' results are unused, they all use one operation, and
nothing else in the loop may touch that place. An argument that overlaps it is no obstacle if each iteration is done
with that argument first: the iterations might all have waited there. Float sums change by rounding, and become
reproducible. Each iteration gathers its own term, and hands it to the accumulator once, at the top level of the body.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from ti_runtime.base.dtypes import DataType, f16, f32, f64, i32, i64, u1
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import access
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.ops import ATOMICS, identity
from ti_runtime.ir.rewrite import with_blocks

MOST_REDUCTIONS = 32  # for one task: each takes a register in every thread


def _may_follow(block: ir.Block, group: set[ir.Statement]) -> set[ir.Statement]:
    """The statements that may run after one of `group`, in one run of the block."""
    later: set[ir.Statement] = set()
    begun = False
    for statement in block:
        inside = set(walk.statements((statement,)))
        if not begun and inside.isdisjoint(group):
            continue
        if begun or not isinstance(statement, ir.If | ir.Scope):
            later |= inside
        else:
            later.update(*(_may_follow(inner, group) for inner in walk.blocks(statement)))
        begun = True
    return later


def _obstacles(group: list[access.Access], found: list[access.Access], body: ir.Block) -> list[access.Access]:
    """Of the other accesses to its region, those that keep the group's atomics from waiting for the loop's end."""
    buffer, atomics = group[0].buffer, {each.statement for each in group}
    rest = [each for each in found if each.statement not in atomics]
    if all(each.buffer is buffer for each in rest):
        return rest
    later = _may_follow(body, atomics)
    if any(isinstance(statement, ir.Invoke) for statement in later):  # its code may stand anywhere
        return rest

    def commutes(other: access.Access) -> bool:
        match other.statement, group[0].statement:
            case ir.Atomic(None, op), ir.Atomic(_, own):
                return op == own and other.buffer.dtype is buffer.dtype
        return False

    return [each for each in rest if each.buffer is buffer or (each.statement in later and not commutes(each))]


def fixed_targets(body: ir.Block, is_fixed: Callable[..., bool], to_the_end: bool = False) -> list[list[ir.Atomic]]:
    """Groups of atomics that aim at one fixed place. The body is simplified, so equal indices are the same value.

    `to_the_end` says that the body is that of a parallel loop, whose iterations can wait for each other.
    """
    chosen = []
    for found in access.accesses(body).values():
        groups: defaultdict[object, list[access.Access]] = defaultdict(list)
        for each in found:
            match each.statement:
                case ir.Atomic(None, op, place) if op in ATOMICS and is_fixed(*place.indices, place.component):
                    groups[each.buffer, op, place.indices, place.component].append(each)
        for group in list(groups.values())[:MOST_REDUCTIONS]:
            if not access.interfere(group, _obstacles(group, found, body) if to_the_end else set(found) - set(group)):
                chosen.append([each.statement for each in group if isinstance(each.statement, ir.Atomic)])
    return chosen[:MOST_REDUCTIONS]


def neutral(op: str, dtype: DataType) -> ir.Value:
    return ir.const(identity(op, dtype), dtype)


def _flip(bits: ir.Value) -> ir.Value:
    """Maps a float's bits to an integer that sorts as the float does, and back."""
    return bits.apply("xor", bits.apply("shr", bits.dtype.bits - 1) & bits.dtype.limits[1])


class _Gathering:
    """One reduction. Float extremes are gathered as integers, which compilers vectorise without assuming NaN away."""

    def __init__(self, op: str, dtype: DataType) -> None:
        self._op, self._dtype = op, f32 if dtype is f16 else dtype
        as_integer = dtype.is_float and op in ("min", "max")
        kept = {f32: i32, f64: i64}[self._dtype] if as_integer else self._dtype
        self.reduction = ir.Reduction(op, ir.Local(kept), ir.var(kept))
        self._neutral, self._term = neutral(op, kept), ir.Local(kept)

    def begin_iteration(self, body: Builder) -> None:
        body.emit(ir.Declare(self._term))
        # A compiler may leave out the addition of -0.0, and not that of 0.0.
        is_sum = self.reduction.rounds and self._op == "add"
        body.store(ir.Place(self._term), ir.const(-0.0, self._dtype) if is_sum else self._neutral)

    def end_iteration(self, body: Builder) -> None:
        body.emit(ir.Atomic(None, self._op, ir.Place(self.reduction.accumulator), body.load(ir.Place(self._term))))

    def gather(self, body: Builder, value: ir.Value) -> None:
        value, kept = value.cast(self._dtype), self._neutral.dtype
        if kept is not self._dtype:
            value = ir.select(value.apply("eq", value, u1), _flip(ir.Value("bit_cast", kept, (value,))), self._neutral)
        body.update(self._op, ir.Place(self._term), value)

    def apply(self, epilogue: Builder, place: ir.Place) -> None:
        total = self.reduction.total
        # If no iteration reached the atomics, a place chosen by an argument need not exist.
        with epilogue.when(_exists(place).apply("or", total.apply("ne", self._neutral, u1))):
            if total.dtype is not self._dtype:  # the neutral integer becomes a NaN, which min and max ignore
                total = ir.Value("bit_cast", self._dtype, (_flip(total),))
            epilogue.update(self._op, place, total)


def _redirect(block: ir.Block, gatherings: dict[ir.Statement, _Gathering]) -> ir.Block:
    builder = Builder()
    for statement in block:
        if isinstance(statement, ir.Atomic) and statement in gatherings:
            gatherings[statement].gather(builder, statement.value)
        else:
            builder.emit(with_blocks(statement, [_redirect(inner, gatherings) for inner in walk.blocks(statement)]))
    return builder.finish()


def extract_reductions(task: ir.LoopTask, options: Options) -> ir.LoopTask:
    groups = fixed_targets(task.body, walk.is_uniform, to_the_end=True)[: MOST_REDUCTIONS - len(task.reductions)]
    if not groups:
        return task
    gatherings = [_Gathering(first.op, first.value.dtype) for first, *_ in groups]
    body, epilogue = Builder(), Builder()
    for gathering in gatherings:
        gathering.begin_iteration(body)
    body.emit(
        *_redirect(task.body, {atomic: g for g, group in zip(gatherings, groups, strict=True) for atomic in group})
    )
    for gathering, group in zip(gatherings, groups, strict=True):
        gathering.end_iteration(body)
        gathering.apply(epilogue, group[0].place)
    reductions = (*task.reductions, *(gathering.reduction for gathering in gatherings))
    return replace(task, body=body.finish(), reductions=reductions, epilogue=epilogue.finish() + task.epilogue)


def _exists(place: ir.Place) -> ir.Value:
    """True only where the place is certain to lie within its array."""
    buffer, inside = place.storage, ir.const(1, u1)
    if not isinstance(buffer, ir.Buffer) or any(value.op != "const" for value in (*place.indices, place.component)):
        return ir.const(0, u1)
    for axis, index in enumerate(place.indices):
        inside &= (index >= 0) & (index.cast(i64) < ir.Value("extent", i64, (), (buffer, axis)))
    return inside


def start_accumulators(builder: Builder, task: ir.LoopTask) -> None:
    for reduction in task.reductions:
        builder.emit(ir.Declare(reduction.accumulator))
        builder.store(ir.Place(reduction.accumulator), neutral(reduction.op, reduction.accumulator.dtype))


def partial_results(task: ir.LoopTask, count: int) -> list[ir.Buffer]:
    """For each reduction, a buffer for what each of `count` blocks or parts gathered."""
    return [ir.flat_buffer("partial", ir.Kind.TMP, reduction.total.dtype, count) for reduction in task.reductions]
