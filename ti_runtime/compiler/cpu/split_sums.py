"""Splits the float sums of an innermost serial loop over 16 partial sums, so that the loop can vectorise.

Turn k of each whole group of 16 adds to partial sum k. Those are combined pairwise, and the turns that are left over
then add to the result one by one. The order depends on the number of turns alone. It needs `fast_math`.
"""

from dataclasses import replace

from ti_runtime.base.dtypes import i32, i64
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import domain
from ti_runtime.compiler.analysis.carried import float_sums
from ti_runtime.compiler.optimize.partial_sums import combine_pairwise, through_slots
from ti_runtime.compiler.optimize.searches import is_search
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.ops import EXACT
from ti_runtime.ir.rewrite import CodeTask, Rewriter, with_blocks

GROUP = 16


def _can_vectorise(loop: ir.For) -> bool:
    statements = list(walk.statements(loop.body))
    labels = {s.label for s in statements if isinstance(s, ir.Scope)}
    return loop.step == 1 and not any(
        isinstance(s, ir.For | ir.Forever | ir.Atomic | ir.Call | ir.Invoke | ir.Recursion)
        or (isinstance(s, ir.Exit) and s.label not in labels)
        for s in statements
    )


def run_groups(
    builder: Builder,
    loop: ir.For,
    slots: dict[ir.Local, ir.Local],
    first: ir.Value,
    last: ir.Value,
    are_whole: bool,
    hint: ir.Hint = ir.Hint.ROLLED,
) -> None:
    """Runs these groups of the loop's turns. A group becomes one vector operation, and the slots stay in a register."""
    axis = loop.axis
    with builder.loop(first, last) as group:
        start = axis.begin + group * GROUP
        turns = ir.const(GROUP) if are_whole else (domain.extent(axis) - group * GROUP).apply("min", GROUP).cast(i32)
        with builder.loop(ir.ZERO, turns, hint=hint) as slot:
            index = ir.Value("add", start.dtype, (start, slot.cast(start.dtype)), EXACT)
            builder.emit(*through_slots(Rewriter({axis.index: index}).block(loop.body), slots, slot))


def split_loop(loop: ir.For) -> ir.Block:
    axis = loop.axis
    if 0 < walk.known_turns(axis) < GROUP or not _can_vectorise(loop) or not (sums := float_sums(loop)):
        return (loop,)
    builder, groups = Builder(), domain.extent(axis) // GROUP
    with builder.when(groups >= 1):
        slots = {local: builder.local(local.dtype, GROUP) for local in sums}
        run_groups(builder, loop, slots, ir.const(0, i64), groups, are_whole=True)
        for local in sums:
            builder.update("add", ir.Place(local), combine_pairwise(builder, "add", slots[local]))
    builder.emit(replace(loop, axis=replace(axis, begin=axis.begin + groups * GROUP), hint=ir.Hint.SCALAR))
    return builder.finish()


def _split(block: ir.Block, is_in_loop: bool = False) -> ir.Block:
    """A search through several lists is left to `sift`: its lists are short, and most of their entries add nothing."""
    out: list[ir.Statement] = []
    for statement in block:
        is_deeper = is_in_loop or isinstance(statement, ir.For)
        statement = with_blocks(statement, [_split(inner, is_deeper) for inner in walk.blocks(statement)])
        if isinstance(statement, ir.For) and not (is_in_loop and is_search(statement)):
            out += split_loop(statement)
        else:
            out.append(statement)
    return tuple(out)


def split_sums(task: CodeTask, options: Options) -> CodeTask:
    return replace(task, body=_split(task.body)) if options.fast_math else task
