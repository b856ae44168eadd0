"""Puts a loaded module's plans in the place of the stretches of a schedule that they were compiled from.

A stretch may stand anywhere: it can be a call, a whole graph, or part of a graph that was built after loading. This is
sound if it has the plan's kernels and loops, and its arrays have the layouts and the overlaps that the plan assumes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ti_runtime.aot import patterns, target
from ti_runtime.aot.plans import ArrayRecord, MachineCode, PlanRecord, RepeatRecord
from ti_runtime.compiler import abi
from ti_runtime.compiler.lower.link import Facts
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import External, Node, Repeat, Schedule, Use, distinct
from ti_runtime.runtime.environment import declare_external
from ti_runtime.runtime.launcher import AllFacts
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import View

_SHARE_OF_MEMORY = 0.25  # of what is free, the most that a plan's scratch arrays may take, as from source


def _mismatch(wanted: ArrayRecord, known: Facts, has_twin: bool) -> str:
    """How an array differs from what a plan assumes of it, if it does. One that `has_twin` is a later argument too."""
    if not wanted.layout:
        is_apart = not has_twin and known.same_as is None and known.overlap is None
        return "" if is_apart or wanted.overlap is not None else "overlaps another"
    ours, theirs = wanted.layout, known.layout
    if theirs is None:
        return f"has a shape that is not known, and the optimised code is for {ours.shape}"
    if theirs.shape != ours.shape:
        return f"has the shape {theirs.shape}, and the optimised code is for {ours.shape}"
    if theirs.alignment % ours.alignment or replace(theirs, alignment=ours.alignment) != ours.restore():
        return "has other strides or another alignment than the optimised code is for"
    if (known.overlap, known.same_as) != (wanted.overlap, wanted.same_as):
        return "overlaps the other arrays otherwise than it does in the optimised code"
    return ""


def _why_unfit(plan: PlanRecord, args: Sequence[ir.Param], facts: AllFacts) -> str:
    twins = {known.same_as for known in facts if known}
    for k, (arg, wanted, known) in enumerate(zip(args, plan.arrays, facts, strict=True)):
        if wanted and known and isinstance(arg, ir.Buffer) and (how := _mismatch(wanted, known, k in twins)):
            return f"{arg.name} {how}"
    return ""


class Optimiser:
    """It is a `runtime.environment.Optimiser`. The loader enters each kernel in `positions` as it declares it."""

    def __init__(self, owner: Program, plans: Sequence[PlanRecord], views: Sequence[View]) -> None:
        self._program, self.views = owner, views
        self.plans = sorted(plans, key=lambda plan: (plan.is_general, -len(plan.pattern)))
        self.positions: dict[ir.Kernel | External, int] = {}
        self._caps = target.present_caps(owner)
        # Restored once, so that a launcher knows a build that it has loaded already.
        self._builds = {id(choice): choice.build.restore() for plan in plans for choice in plan.choices}
        if not all(0 <= root < len(views) for plan in plans for choice in plan.choices for root in choice.roots):
            raise ValueError("optimised code refers to a field that the module lacks")

    def __call__(self, schedule: Schedule, facts: AllFacts) -> tuple[Schedule, Mapping[External, abi.Build]]:
        substitution = _Substitution(self, schedule, facts)
        nodes = substitution.sequence(schedule.nodes)
        return replace(schedule, nodes=nodes, notes=schedule.notes + substitution.notes(nodes)), substitution.builds

    def code_for_this_machine(self, plan: PlanRecord) -> MachineCode | str:
        """Or else why there is none."""
        backend, reason = self._program.backend, "the optimised code is for no machine"
        threads = backend.compiler.dialect.options.threads
        for choice in plan.choices:
            if missing := target.missing_caps(choice.caps, self._caps):
                reason = f"the optimised code needs {', '.join(missing)}, which this machine lacks"
            elif threads > choice.most_threads:
                reason = f"the optimised code is for at most {choice.most_threads} threads"
            elif (size := choice.build.tmp_size) and size > _SHARE_OF_MEMORY * backend.free_memory():
                reason = f"the optimised code needs {size:,} bytes of scratch memory, and too little is free"
            else:
                return choice
        return reason

    def declare(self, name: str, code: MachineCode, args: Sequence[ir.Param]) -> tuple[External, abi.Build]:
        build = self._builds[id(code)]
        return declare_external(name, args, build, [self.views[root] for root in code.roots], meaning="")[0], build


class _Substitution:
    """For one schedule and one run's arrays."""

    def __init__(self, optimiser: Optimiser, schedule: Schedule, facts: AllFacts) -> None:
        self._optimiser, self._schedule, self._facts = optimiser, schedule, facts
        self.builds: dict[External, abi.Build] = {}
        self._uses: dict[tuple[int, tuple[ir.Param, ...]], Use | str] = {}
        self._repeats: dict[Repeat, Repeat] = {}
        self._optimised: list[list[str]] = []  # the notes on each plan that is used
        self._general = dict(optimiser.positions)  # the kernels that are for any shapes
        self._reasons: dict[int, str] = {}  # why no plan serves a kernel, by its position

    def sequence(self, nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        out: list[Node] = []
        start = 0
        while start < len(nodes):
            length, node = self._at(nodes, start)
            out.append(node)
            start += length
        return tuple(out)

    def _at(self, nodes: tuple[Node, ...], start: int) -> tuple[int, Node]:
        """How many nodes to take from `start` on, and what to put in their place."""
        node = nodes[start]
        for plan in (each for each in self._optimiser.plans if len(each.pattern) <= len(nodes) - start):
            if use := self._in_place_of(plan, nodes[start : start + len(plan.pattern)]):
                return len(plan.pattern), use
            # A repeat of a graph that is one repeat has become one longer repeat.
            match plan.pattern, node:
                case (RepeatRecord(_, turns, None, None),), Repeat(_, ir.Value("const", attr=count), None) if (
                    count % turns == 0
                ):
                    if use := self._in_place_of(plan, [replace(node, count=ir.const(turns))]):
                        return 1, Repeat((use,), ir.const(count // turns))
        if isinstance(node, Repeat) and node not in self._repeats:
            self._repeats[node] = replace(node, body=self.sequence(node.body))
        return 1, self._repeats[node] if isinstance(node, Repeat) else node

    def _in_place_of(self, plan: PlanRecord, nodes: Sequence[Node]) -> Use | None:
        if (args := patterns.match(plan.pattern, nodes, self._optimiser.positions)) is None:
            return None
        if (id(plan), args) not in self._uses:
            self._uses[id(plan), args] = self._use(plan, args, nodes)
        if isinstance(found := self._uses[id(plan), args], Use):
            return found
        if not plan.is_general:
            self._reasons = dict.fromkeys(patterns.codes_in(plan.pattern), found) | self._reasons
        return None

    def _use(self, plan: PlanRecord, args: tuple[ir.Param, ...], nodes: Sequence[Node]) -> Use | str:
        """Or else why the plan does not serve."""
        unfit = _why_unfit(plan, args, patterns.facts_among(args, self._schedule, self._facts))
        if isinstance(code := unfit or self._optimiser.code_for_this_machine(plan), str):
            return code
        if plan.is_general:
            assert isinstance(nodes[0], Use)
            kernel, build = self._optimiser.declare(nodes[0].kernel.name, code, args)
            self._general[kernel] = next(patterns.codes_in(plan.pattern))
        else:
            kernel, build = self._optimiser.declare(f"optimised code {len(self._optimised) + 1}", code, args)
            caps = "".join(f", with {name}={level}" for name, level in code.caps.items())
            heading = f"The module has {kernel.name} for these arrays{caps}:"
            self._optimised.append([heading, *(f"  {line}" for line in build.notes)])
        self.builds[kernel] = build
        return Use(kernel, args)

    def notes(self, nodes: Sequence[Node]) -> tuple[str, ...]:
        """`nodes` are what `sequence` made."""
        general: dict[str, dict[str, None]] = {}
        for use in (node for node in distinct(nodes) if isinstance(node, Use) and node.kernel in self._general):
            reason = self._reasons.get(self._general[use.kernel], "it has no optimised code for this order of kernels")
            general.setdefault(reason, {})[use.kernel.name] = None
        lines = [f"The module's general code runs {', '.join(names)}: {reason}." for reason, names in general.items()]
        return *(line for each in self._optimised for line in each), *lines
