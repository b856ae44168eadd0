"""Every pass, in the order in which it runs, for both back ends.

Three variables of the environment serve to look into it. Each takes names from this file, with commas between:

    TI_PRINT_PASSES    prints the IR after these passes, or after `all`
    TI_VERIFY_PASSES   checks the IR's rules after these passes, or after `all`
    TI_SKIP_PASSES     leaves out these optimisations
"""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from types import MappingProxyType
from typing import Any

from ti_runtime.base.errors import TaichiRuntimeError, within_recursion_limit
from ti_runtime.base.options import Options
from ti_runtime.compiler import abi
from ti_runtime.compiler.cpu.partition import CHOICES, partition
from ti_runtime.compiler.cpu.split_sums import split_loop, split_sums
from ti_runtime.compiler.cpu.wavefronts import sweep_wavefronts
from ti_runtime.compiler.cuda.alternate import alternate
from ti_runtime.compiler.cuda.batch_accesses import batch_accesses
from ti_runtime.compiler.cuda.guard_turns import guard_turns
from ti_runtime.compiler.cuda.hand_over import hand_over
from ti_runtime.compiler.cuda.hide_constants import hide_constants
from ti_runtime.compiler.cuda.lanes import imitate_lanes, mark_lane_sums, marked, spread_over_lanes
from ti_runtime.compiler.cuda.map_threads import map_threads, split_epilogue, unroll_inner_loops
from ti_runtime.compiler.cuda.map_tiles import map_tiles
from ti_runtime.compiler.cuda.one_colour import take_one_colour
from ti_runtime.compiler.cuda.pack_scatters import pack_scatters
from ti_runtime.compiler.cuda.persist import persist
from ti_runtime.compiler.cuda.quick_roots import quick_roots
from ti_runtime.compiler.cuda.read_ahead import read_ahead
from ti_runtime.compiler.cuda.rotate import rotate
from ti_runtime.compiler.cuda.sift import sift
from ti_runtime.compiler.cuda.streams.passes import stream_chains
from ti_runtime.compiler.cuda.time_tiles import tile_time
from ti_runtime.compiler.emit.assemble import Assembly, assemble
from ti_runtime.compiler.emit.dialects import Dialect
from ti_runtime.compiler.emit.outline import outline
from ti_runtime.compiler.lower.link import Facts, link
from ti_runtime.compiler.lower.specialise import specialise
from ti_runtime.compiler.optimize.demote_atomics import demote_atomics
from ti_runtime.compiler.optimize.fuse import fuse
from ti_runtime.compiler.optimize.line_up import line_up
from ti_runtime.compiler.optimize.order_axes import order_axes
from ti_runtime.compiler.optimize.reductions import extract_reductions
from ti_runtime.compiler.optimize.row_sums import gather_inner_sums, gather_row_sums, reductions_unless_by_row
from ti_runtime.compiler.optimize.simplify import simplify_kernel, simplify_task
from ti_runtime.compiler.optimize.split_locals import split_locals
from ti_runtime.compiler.tiling.recompute import recompute_temporaries
from ti_runtime.compiler.trees import lower_trees
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.printer import kernel_text, schedule_text
from ti_runtime.ir.schedule import External, Node, Schedule, Use, with_tasks_replaced
from ti_runtime.ir.verifier import InvalidIRError, verify, verify_schedule

Observer = Callable[[str, Schedule], None]
"""Is given the name of each pass that has run, and what it made."""


@dataclass(frozen=True)
class Pass:
    name: str
    run: Callable[[Schedule, Options], Schedule]
    is_optimisation: bool = True
    choices: tuple[str, ...] = field(default=(), kw_only=True)
    """Optimisations that it weaves into its own output. They can be skipped like passes."""


def _on(kind: Any, run: Callable[[Any, Options], Node | tuple[Node, ...]]) -> Callable[[Schedule, Options], Schedule]:
    """A pass over the schedule, from one over each task of this kind."""
    return lambda schedule, options: with_tasks_replaced(schedule, kind, lambda task: run(task, options))


_CODE = ir.SerialTask | ir.LoopTask

# These run once for each kernel, as soon as it has been traced.
KERNEL_PASSES = (("split_locals", split_locals), ("simplify_kernel", simplify_kernel), ("lower_trees", lower_trees))


def _for_any_machine(inner_sums: Pass, split_row: Callable[[ir.For], ir.Block]) -> tuple[Pass, ...]:
    """The arguments are the machine's way to sum a long serial loop: for a task, and for one row."""
    return (
        # These choose the order of float sums. They see one kernel at a time, and none of its arguments' shapes.
        Pass("order_axes", _on(ir.LoopTask, order_axes)),
        Pass("inner_sums", _on(ir.LoopTask, gather_inner_sums)),
        Pass("demote_atomics", _on(_CODE, demote_atomics)),
        Pass("reductions", _on(ir.LoopTask, reductions_unless_by_row)),
        inner_sums,
        Pass("specialise", specialise, False),
        # From here on no pass changes a result, except by the order of atomics that are still contended.
        Pass("row_sums", _on(ir.LoopTask, partial(gather_row_sums, split=split_row))),
        Pass("late_demote_atomics", _on(ir.LoopTask, demote_atomics)),
        Pass("late_reductions", _on(ir.LoopTask, extract_reductions)),
        Pass("simplify", _on(_CODE, simplify_task)),
    )


# The rest run for each plan. First `link` cuts each kernel into tasks, fixes how each float operation rounds, turns
# random draws into arithmetic, and binds the tasks to the arrays of one run. Then these decide what is launched.
ARRANGING = {
    "cpu": (
        *_for_any_machine(Pass("split_sums", _on(_CODE, split_sums)), split_loop),
        Pass("fuse", fuse),
        Pass("wavefronts", sweep_wavefronts),
        Pass("line_up", _on(ir.LoopTask, line_up)),
    ),
    "cuda": (
        *_for_any_machine(Pass("mark_lane_sums", _on(ir.LoopTask, mark_lane_sums)), marked),
        Pass("pack_scatters", _on(ir.LoopTask, pack_scatters)),
        Pass("fuse", fuse),
        Pass("streams", stream_chains),
        Pass("time_tiles", tile_time),
        Pass("recompute", recompute_temporaries),
        Pass("rotate", rotate),
        Pass("line_up", _on(ir.LoopTask, line_up)),
        Pass("batch_accesses", _on(_CODE, batch_accesses)),
        Pass("alternate", alternate),
    ),
}

# These lay each task onto the machine. Afterwards all tasks are `MappedTask`s, which the emitter turns into C++.
MAPPING = {
    "cpu": (Pass("partition", _on(_CODE, partition), False, choices=CHOICES),),
    "cuda": (
        Pass("one_colour", _on(ir.LoopTask, take_one_colour)),
        Pass("persist", persist),
        Pass("lanes", _on(ir.LoopTask, spread_over_lanes)),
        Pass("imitate_lanes", _on(ir.LoopTask, imitate_lanes), False),
        Pass("sift", _on(ir.LoopTask, sift)),
        Pass("read_ahead", _on(ir.LoopTask, read_ahead)),
        Pass("unroll", _on(ir.LoopTask, unroll_inner_loops)),
        Pass("quick_roots", _on(ir.LoopTask, quick_roots)),
        Pass("hand_over", hand_over),
        Pass("split_epilogue", _on(ir.LoopTask, split_epilogue), False),
        Pass("map_tiles", _on(ir.TiledTask, map_tiles), False),
        Pass("map_threads", _on(_CODE, map_threads), False, choices=("block_tables", "jam")),
        Pass("hide_constants", _on(ir.MappedTask, hide_constants), False),
        Pass("guard_turns", guard_turns),
    ),
}

_PASSES = [each for passes in (*ARRANGING.values(), *MAPPING.values()) for each in passes]
NAMES = frozenset(["trace", *dict(KERNEL_PASSES), "link", *(each.name for each in _PASSES)])
OPTIMISATIONS = frozenset(name for each in _PASSES for name in (*[each.name] * each.is_optimisation, *each.choices))


def _named_by(variable: str, known: frozenset[str]) -> frozenset[str]:
    names = frozenset(os.environ.get(variable, "").replace(",", " ").split())
    if unknown := names - known - {"all"}:
        raise TaichiRuntimeError(f"{variable} names {min(unknown)}, and takes all or {', '.join(sorted(known))}")
    return known if "all" in names else names


def _watch(name: str, subject: ir.Kernel | Schedule) -> None:
    if name in _named_by("TI_PRINT_PASSES", NAMES):
        text = kernel_text(subject) if isinstance(subject, ir.Kernel) else schedule_text(subject)
        print(f"== after {name}\n{text}", file=sys.stderr)
    if name in _named_by("TI_VERIFY_PASSES", NAMES):
        try:
            verify(subject.body) if isinstance(subject, ir.Kernel) else verify_schedule(subject)
        except InvalidIRError as error:
            raise InvalidIRError(f"After {name}: {error}") from None


def prepare_kernel(traced: ir.Kernel) -> ir.Kernel:
    """The kernel in the form that schedules hold."""
    kernel = traced
    _watch("trace", kernel)
    for name, run in KERNEL_PASSES:
        kernel = run(kernel)
        _watch(name, kernel)
    verify(kernel.body)
    return replace(kernel, traced=traced)


def _through(passes: Iterable[Pass], schedule: Schedule, options: Options, observe: Observer) -> Schedule:
    for each in passes:
        if not each.is_optimisation or options.runs(each.name):
            schedule = each.run(schedule, options)
            observe(each.name, schedule)
    return schedule


@within_recursion_limit("A kernel or a graph")
def compile_schedule(
    schedule: Schedule,
    facts: tuple[Facts | None, ...],
    dialect: Dialect,
    as_kernel: bool,
    by_value: bool = False,
    observe: Observer = _watch,
    builds: Mapping[External, abi.Build] = MappingProxyType({}),
) -> Assembly:
    """If `as_kernel`, the schedule is one use of a kernel, whose results are kept.

    `builds` has the code of each external kernel.
    """
    match schedule.nodes:
        case (Use(External() as kernel),) if as_kernel:
            return Assembly(builds[kernel], kernel.fields)
    options = replace(dialect.options, skipped=dialect.options.skipped | _named_by("TI_SKIP_PASSES", OPTIMISATIONS))
    linked = link(schedule, facts, options.fast_math, keep_results=as_kernel)
    observe("link", linked)
    arranged = _through(ARRANGING[dialect.machine], linked, options, observe)
    mapped = _through(MAPPING[dialect.machine], arranged, options, observe)
    notes = *outline(arranged.nodes), *(mapped.notes if options.optimize else ["Optimisation is off."])
    return assemble(schedule, replace(mapped, notes=notes), dialect, as_kernel, by_value, builds)
