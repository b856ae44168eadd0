"""Takes a kernel, and then a schedule, through the passes.

Three variables of the environment serve to look into it. Each takes names of passes, with commas between:

    TI_PRINT_PASSES    prints the IR after these passes, or after `all`
    TI_VERIFY_PASSES   checks the IR's rules after these passes, or after `all`
    TI_SKIP_PASSES     leaves out these optimisations
"""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from types import MappingProxyType
from typing import TYPE_CHECKING

from ti_runtime.base.errors import TaichiRuntimeError, within_recursion_limit
from ti_runtime.base.options import Options
from ti_runtime.compiler import abi
from ti_runtime.compiler.emit.assemble import Assembly, assemble
from ti_runtime.compiler.emit.dialects import Dialect
from ti_runtime.compiler.emit.outline import outline
from ti_runtime.compiler.lower.link import Facts, link
from ti_runtime.compiler.optimize.simplify import simplify_kernel
from ti_runtime.compiler.optimize.split_locals import split_locals
from ti_runtime.compiler.trees import lower_trees
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.printer import kernel_text, schedule_text
from ti_runtime.ir.schedule import External, Schedule, Use
from ti_runtime.ir.verifier import InvalidIRError, verify, verify_schedule

if TYPE_CHECKING:
    from ti_runtime.compiler.passes.common import Pass

Observer = Callable[[str, Schedule], None]
"""Is given the name of each pass that has run, and what it made."""


# These run once for each kernel, as soon as it has been traced.
KERNEL_PASSES = (("split_locals", split_locals), ("simplify_kernel", simplify_kernel), ("lower_trees", lower_trees))


def passes_of(machine: str) -> tuple[tuple["Pass", ...], tuple["Pass", ...]]:
    """Those that arrange, and those that map. They are many, so they are loaded at their first use."""
    if machine == "cpu":
        from ti_runtime.compiler.passes import cpu

        return cpu.ARRANGING, cpu.MAPPING
    from ti_runtime.compiler.passes import cuda

    return cuda.ARRANGING, cuda.MAPPING


def _every_pass() -> list["Pass"]:
    return [each for machine in ("cpu", "cuda") for passes in passes_of(machine) for each in passes]


@cache
def names() -> frozenset[str]:
    return frozenset(["trace", *dict(KERNEL_PASSES), "link", *(each.name for each in _every_pass())])


@cache
def optimisations() -> frozenset[str]:
    return frozenset(name for each in _every_pass() for name in (*[each.name] * each.is_optimisation, *each.choices))


def _named_by(variable: str, choices: Callable[[], frozenset[str]]) -> frozenset[str]:
    if not (given := frozenset(os.environ.get(variable, "").replace(",", " ").split())):
        return given
    if unknown := given - (known := choices()) - {"all"}:
        raise TaichiRuntimeError(f"{variable} names {min(unknown)}, and takes all or {', '.join(sorted(known))}")
    return known if "all" in given else given


def _watch(name: str, subject: ir.Kernel | Schedule) -> None:
    if name in _named_by("TI_PRINT_PASSES", names):
        text = kernel_text(subject) if isinstance(subject, ir.Kernel) else schedule_text(subject)
        print(f"== after {name}\n{text}", file=sys.stderr)
    if name in _named_by("TI_VERIFY_PASSES", names):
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
    return replace(kernel, traced=traced, rounds_like=traced.rounds_like)


def _through(passes: Iterable["Pass"], schedule: Schedule, options: Options, observe: Observer) -> Schedule:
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
    options = replace(dialect.options, skipped=dialect.options.skipped | _named_by("TI_SKIP_PASSES", optimisations))
    linked = link(schedule, facts, options.fast_math, keep_results=as_kernel)
    observe("link", linked)
    arranging, mapping = passes_of(dialect.machine)
    arranged = _through(arranging, linked, options, observe)
    mapped = _through(mapping, arranged, options, observe)
    notes = *outline(arranged.nodes), *(mapped.notes if options.optimize else ["Optimisation is off."])
    return assemble(schedule, replace(mapped, notes=notes), dialect, as_kernel, by_value, builds)
