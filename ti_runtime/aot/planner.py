"""Compiles a module's plans: kernels and whole graphs, for given arrays and for each kind of machine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise

from ti_runtime.aot import contents, patterns
from ti_runtime.aot.build_records import BuildRecord
from ti_runtime.aot.plans import ArrayRecord, MachineCode, Pattern, PlanRecord
from ti_runtime.aot.substitution import Optimiser
from ti_runtime.aot.target import Machine, machines_for
from ti_runtime.backends.protocol import Compiler
from ti_runtime.compiler.emit.assemble import Assembly
from ti_runtime.compiler.lower.link import Facts
from ti_runtime.compiler.pipeline import compile_schedule
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.schedule import External, Schedule, Use, distinct
from ti_runtime.runtime.config import Arch
from ti_runtime.runtime.environment import Environment
from ti_runtime.runtime.finishing import finish
from ti_runtime.runtime.launcher import AllFacts
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import View

_ANY_MEMORY = 1 << 62  # whether a plan's shadows fit is decided where it runs
_LITTLE_MEMORY = 1 << 16  # bytes of scratch, which any device can spare


def _sums(block: ir.Block, indices: frozenset[ir.Value] = frozenset()) -> Iterator[ir.Atomic]:
    """The atomics whose place does not follow the index of some loop around them. Those loops have these `indices`."""
    for statement in block:
        if isinstance(statement, ir.Atomic) and not indices.issubset(walk.postorder(statement.place.indices)):
            yield statement
        for inner in walk.blocks(statement):
            yield from _sums(inner, indices.union(walk.inner_variables(statement)))


def _has_loops(kernel: ir.Kernel) -> bool:
    return any(isinstance(each, ir.Parallel | ir.For | ir.Forever) for each in walk.statements(kernel.body))


def _needed(compilers: Sequence[Compiler], assemblies: Callable[[Compiler], list[Assembly]]) -> list[Compiler]:
    """Code for more threads serves fewer too, so a compiler is needed only if the next one gives other code."""

    def code(compiler: Compiler) -> object:
        return [(each.build.source, BuildRecord.of(each.build)) for each in assemblies(compiler)]

    if code(compilers[0]) == code(compilers[-1]):  # as for most plans, which then need no look at those between
        return [compilers[-1]]
    return [*(fewer for fewer, more in pairwise(compilers) if code(fewer) != code(more)), compilers[-1]]


class Planner:
    """`code`, `positions` and `regions` are the library's, and must have a kernel before a plan for it is added."""

    def __init__(
        self,
        owner: Program,
        arch: Arch,
        compiler: Compiler,
        code: Sequence[contents.Code],
        positions: patterns.Positions,
        regions: dict[View, int],
    ) -> None:
        self._program, self._arch, self._compiler = owner, arch, compiler
        self._code, self._positions, self._regions = code, positions, regions
        self._plans: dict[tuple[Pattern, tuple[ArrayRecord | None, ...]], PlanRecord] = {}
        self._loaded: dict[Optimiser, None] = {}

    def add_general(self, kernel: ir.Kernel | External, environment: Environment) -> None:
        """Code for any overlap cannot gather a sum that goes into an array, and so rounds it otherwise than source.

        Such a kernel also gets code for any shapes in which those arrays are apart from the others.
        """
        if isinstance(kernel, External):
            self._loaded.update((each, None) for each in environment.optimisers if isinstance(each, Optimiser))
            return
        arrays = [param for param in kernel.params if isinstance(param, ir.Buffer)]
        sums = [each for each in _sums(kernel.body) if isinstance(each.place.storage, ir.Buffer)]
        apart = {each.place.storage for each in sums}.intersection(arrays)
        if apart and len(arrays) > 1 and any(each.value.dtype.is_float for each in sums):
            facts = tuple(Facts(overlap=None if p in apart else 0) if p in arrays else None for p in kernel.params)
            self._add(Schedule.of_call(kernel), environment, facts, [Machine({}, [self._compiler])])

    def add(self, schedule: Schedule, environment: Environment, facts: AllFacts) -> None:
        """Does nothing where some shape is not known, or there is nothing to gain."""
        uses = [node for node in distinct(schedule.nodes) if isinstance(node, Use)]
        kernels = [use.kernel for use in uses if isinstance(use.kernel, ir.Kernel)]
        # Loaded kernels cannot be compiled again, and a plan with their general code would hide their own plans.
        if environment.optimisers or not kernels or any(known and not known.layout for known in facts):
            return
        if schedule.nodes != (uses[0],) or _has_loops(kernels[0]):
            self._add(schedule, environment, facts, machines_for(self._program, self._arch, self._compiler))

    def _add(self, whole: Schedule, environment: Environment, facts: AllFacts, machines: Sequence[Machine]) -> None:
        pattern, params = patterns.pattern_of(whole.nodes, self._positions)
        schedule, facts = Schedule(params, whole.nodes), patterns.facts_among(params, whole, facts)
        arrays = tuple(ArrayRecord.of(known) if known else None for known in facts)
        if self._compiler.dialect.options.optimize and (pattern, arrays) not in self._plans:
            assemblies: Callable[..., list[Assembly]] = cache(partial(self._assemblies, schedule, facts))
            choices = tuple(
                self._compiled(machine.caps, compiler, assembly, environment)
                for machine in machines
                for compiler in _needed(machine.compilers, assemblies)
                for assembly in assemblies(compiler)
            )
            self._plans[pattern, arrays] = PlanRecord(pattern, arrays, choices)

    def _assemblies(self, schedule: Schedule, facts: AllFacts, compiler: Compiler) -> list[Assembly]:
        """With all the shadows that it can use and, if it does use some, without them for a device that is full."""
        kernels = (node.kernel for node in distinct(schedule.nodes) if isinstance(node, Use))
        builds = {k: self._code[self._positions[k]].build.restore() for k in kernels if isinstance(k, External)}
        if len(schedule.nodes) == 1 and isinstance(schedule.nodes[0], Use):  # It must serve calls too.
            return [compile_schedule(schedule, facts, compiler.dialect, as_kernel=True, builds=builds)]
        ample = type(compiler.dialect)(replace(compiler.dialect.options, spare_memory=_ANY_MEMORY))
        best = compile_schedule(schedule, facts, ample, as_kernel=False, builds=builds)
        if best.build.tmp_size < _LITTLE_MEMORY:
            return [best]
        frugal = compile_schedule(schedule, facts, compiler.dialect, as_kernel=False, builds=builds)
        return [best, frugal] if frugal.build.tmp_size < best.build.tmp_size else [best]

    def _compiled(
        self, caps: dict[str, int], compiler: Compiler, assembly: Assembly, environment: Environment
    ) -> MachineCode:
        roots = tuple(self._regions[environment.fields[slot]] for slot in assembly.roots)
        build = BuildRecord.of(finish(assembly, compiler))
        return MachineCode(caps, compiler.dialect.options.threads, build, roots)

    def _carried_over(self, optimiser: Optimiser) -> Iterator[PlanRecord]:
        """The plans of a loaded module whose kernels are all in this one."""
        codes = {old: self._positions[each] for each, old in optimiser.positions.items() if each in self._positions}
        for plan in optimiser.plans:
            if codes.keys() >= set(patterns.codes_in(plan.pattern)):
                choices = tuple(
                    replace(choice, roots=tuple(self._regions[optimiser.views[root]] for root in choice.roots))
                    for choice in plan.choices
                )
                yield PlanRecord(patterns.renumbered(plan.pattern, codes), plan.arrays, choices)

    def plans(self) -> tuple[PlanRecord, ...]:
        return *self._plans.values(), *(plan for each in self._loaded for plan in self._carried_over(each))
