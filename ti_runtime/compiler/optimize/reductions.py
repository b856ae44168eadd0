"""Turns atomics that all iterations aim at one place into a private accumulator, and one update in the epilogue.

Sound if the place does not depend on the iteration, the atomics' results are unused, they all use one operation, and
nothing else in the loop may touch that place. Float sums change by rounding, and become reproducible.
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
from ti_runtime.ir.ops import identity
from ti_runtime.ir.rewrite import with_blocks

MOST_REDUCTIONS = 32  # for one task: each takes a register in every thread


def fixed_targets(body: ir.Block, is_fixed: Callable[..., bool]) -> list[list[ir.Atomic]]:
    """Groups of atomics that aim at one fixed place. The body is simplified, so equal indices are the same value."""
    chosen = []
    for found in access.accesses(body).values():
        groups: defaultdict[object, list[access.Access]] = defaultdict(list)
        for each in found:
            match each.statement:
                case ir.Atomic(None, op, place) if is_fixed(*place.indices, place.component):
                    groups[each.buffer, op, place.indices, place.component].append(each)
        for group in list(groups.values())[:MOST_REDUCTIONS]:
            if not access.interfere(group, set(found) - set(group)):
                chosen.append([each.statement for each in group if isinstance(each.statement, ir.Atomic)])
    return chosen[:MOST_REDUCTIONS]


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
        self._neutral = ir.const(identity(op, kept), kept)

    def gather(self, value: ir.Value) -> ir.Atomic:
        value, kept = value.cast(self._dtype), self._neutral.dtype
        if kept is not self._dtype:
            value = ir.select(value.apply("eq", value, u1), _flip(ir.Value("bit_cast", kept, (value,))), self._neutral)
        return ir.Atomic(None, self._op, ir.Place(self.reduction.accumulator), value)

    def apply(self, epilogue: Builder, place: ir.Place) -> None:
        total = self.reduction.total
        # If no iteration reached the atomics, a place chosen by an argument need not exist.
        with epilogue.when(ir.const(1, u1) if _exists(place) else total.apply("ne", self._neutral, u1)):
            if total.dtype is not self._dtype:  # the neutral integer becomes a NaN, which min and max ignore
                total = ir.Value("bit_cast", self._dtype, (_flip(total),))
            epilogue.update(self._op, place, total)


def _redirect(block: ir.Block, gatherings: dict[ir.Statement, _Gathering]) -> ir.Block:
    return tuple(
        replace(gatherings[statement].gather(statement.value), line=statement.line)
        if isinstance(statement, ir.Atomic) and statement in gatherings
        else with_blocks(statement, [_redirect(inner, gatherings) for inner in walk.blocks(statement)])
        for statement in block
    )


def extract_reductions(task: ir.LoopTask, options: Options) -> ir.LoopTask:
    epilogue = Builder()
    reductions = []
    gatherings: dict[ir.Statement, _Gathering] = {}
    for atomics in fixed_targets(task.body, walk.is_uniform):
        gathering = _Gathering(atomics[0].op, atomics[0].value.dtype)
        gathering.apply(epilogue, atomics[0].place)
        reductions.append(gathering.reduction)
        gatherings.update(dict.fromkeys(atomics, gathering))
    body = _redirect(task.body, gatherings)
    return replace(task, body=body, reductions=tuple(reductions), epilogue=epilogue.finish() + task.epilogue)


def _exists(place: ir.Place) -> bool:
    layout = getattr(place.storage, "layout", None)
    if layout is None or any(value.op != "const" for value in (*place.indices, place.component)):
        return False
    return all(0 <= i.attr < n for i, n in zip(place.indices, layout.shape, strict=True))


def start_accumulators(builder: Builder, task: ir.LoopTask) -> None:
    for reduction in task.reductions:
        builder.emit(ir.Declare(reduction.accumulator))
        dtype = reduction.accumulator.dtype
        builder.store(ir.Place(reduction.accumulator), ir.const(identity(reduction.op, dtype), dtype))


def partial_results(task: ir.LoopTask, count: int) -> list[ir.Buffer]:
    """For each reduction, a buffer for what each of `count` blocks or parts gathered."""
    return [ir.flat_buffer("partial", ir.Kind.TMP, reduction.total.dtype, count) for reduction in task.reductions]
