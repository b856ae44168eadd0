"""What a pass is, and those with which both machines begin."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ti_runtime.base.options import Options
from ti_runtime.compiler.lower.specialise import specialise
from ti_runtime.compiler.optimize.demote_atomics import demote_atomics
from ti_runtime.compiler.optimize.order_axes import order_axes
from ti_runtime.compiler.optimize.reductions import extract_reductions
from ti_runtime.compiler.optimize.row_sums import gather_inner_sums, gather_row_sums, reductions_unless_by_row
from ti_runtime.compiler.optimize.simplify import simplify_task
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import Node, Schedule, with_tasks_replaced


@dataclass(frozen=True)
class Pass:
    name: str
    run: Callable[[Schedule, Options], Schedule]
    is_optimisation: bool = True
    choices: tuple[str, ...] = field(default=(), kw_only=True)
    """Optimisations that it weaves into its own output. They can be skipped like passes."""


def on_each(
    kind: Any, run: Callable[[Any, Options], Node | tuple[Node, ...]]
) -> Callable[[Schedule, Options], Schedule]:
    """A pass over the schedule, from one over each task of this kind."""
    return lambda schedule, options: with_tasks_replaced(schedule, kind, lambda task: run(task, options))


CODE = ir.SerialTask | ir.LoopTask


def for_any_machine(inner_sums: Pass, split_row: Callable[[ir.For], ir.Block]) -> tuple[Pass, ...]:
    """The arguments are the machine's way to sum a long serial loop: for a task, and for one row."""
    return (
        # These choose the order of float sums. They see one kernel at a time, and none of its arguments' shapes.
        Pass("order_axes", on_each(ir.LoopTask, order_axes)),
        Pass("inner_sums", on_each(ir.LoopTask, gather_inner_sums)),
        Pass("demote_atomics", on_each(CODE, demote_atomics)),
        Pass("reductions", on_each(ir.LoopTask, reductions_unless_by_row)),
        inner_sums,
        Pass("specialise", specialise, False),
        # From here on no pass changes a result, except by the order of atomics that are still contended.
        Pass("row_sums", on_each(ir.LoopTask, partial(gather_row_sums, split=split_row))),
        Pass("late_demote_atomics", on_each(ir.LoopTask, demote_atomics)),
        Pass("late_reductions", on_each(ir.LoopTask, extract_reductions)),
        Pass("simplify", on_each(CODE, simplify_task)),
    )
