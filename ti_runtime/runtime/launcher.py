"""Runs a schedule: picks the plan that fits the arrays, compiling it if need be, and launches it.

Calls of kernels, graphs, the code of modules, hand-written CUDA and the runtime's own fills and copies are all
schedules, and each launch of one passes through `Launcher.submit`.
"""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ti_runtime.base.errors import TaichiCompilationError, TaichiRuntimeError
from ti_runtime.compiler.emit.assemble import Assembly
from ti_runtime.compiler.emit.dialects import Dialect
from ti_runtime.compiler.lower.link import Facts
from ti_runtime.compiler.pipeline import compile_schedule
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import External, Schedule, Use, distinct
from ti_runtime.runtime.aliasing import facts_of
from ti_runtime.runtime.environment import Environment
from ti_runtime.runtime.finishing import finish_on_threads
from ti_runtime.runtime.plan import Binding, Launchable, Plan
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.recording.calls import Call, Results
from ti_runtime.runtime.scalars import Packing
from ti_runtime.runtime.staging import staged
from ti_runtime.runtime.view import View

MOST_SPECIALISATIONS = 8  # further shapes share a plan that reads them at run time
_MOST_BINDINGS = 64
_SHARE_FOR_SHADOWS = 0.25  # of the device's free memory

AllFacts = tuple[Facts | None, ...]


def nothing_known(params: Sequence[ir.Param], may_overlap: bool) -> AllFacts:
    """Facts that hold for any shapes."""
    return tuple(Facts(overlap=0 if may_overlap else None) if isinstance(p, ir.Buffer) else None for p in params)


class Launcher:
    """`values` are always numbers and views, already checked, one for each parameter of the schedule."""

    def __init__(
        self, program: Program, name: str, schedule: Schedule, environment: Environment, as_kernel: bool
    ) -> None:
        self.program, self.name, self.schedule, self._as_kernel = program, name, schedule, as_kernel
        self.environment, self.packing = environment, Packing(schedule.params)
        arrays = {k: param for k, param in enumerate(schedule.params) if isinstance(param, ir.Buffer)}
        self._arrays = list(arrays)
        self._textures = {k for k, param in arrays.items() if param.kind is not ir.Kind.NDARRAY}
        self._plans: dict[AllFacts, Plan] = {}
        self._bindings: dict[tuple[str, ...], Binding] = {}
        self.latest: Plan | None = None

    def _require_runnable(self) -> None:
        for node in distinct(self.schedule.nodes):
            if isinstance(node, Use) and isinstance(node.kernel, External) and node.kernel.refusal:
                raise TaichiCompilationError(node.kernel.refusal)

    def assemble(self, facts: AllFacts, dialect: Dialect) -> Assembly:
        schedule, as_kernel, builds = self.schedule, self._as_kernel, self.environment.builds
        for optimiser in self.environment.optimisers:
            schedule, more = optimiser(schedule, facts)
            builds = {**builds, **more}
        assembly = compile_schedule(schedule, facts, dialect, as_kernel, by_value=as_kernel, builds=builds)
        if schedule.notes and not as_kernel:
            return replace(assembly, build=replace(assembly.build, notes=assembly.build.notes + schedule.notes))
        return assembly

    def check_compiles(self) -> None:
        """Makes plain source, so that any error in a kernel shows now. The rest waits until the arrays are known."""
        facts, compiler = nothing_known(self.schedule.params, may_overlap=False), self.program.backend.compiler
        if self._arrays or self.environment.optimisers:  # A module's graph takes no scratch memory until it runs.
            self._require_runnable()
            plain = type(compiler.dialect)(replace(compiler.dialect.options, optimize=False))
            if self.assemble(facts, plain).build.source:
                compiler.require_working()
        else:
            self.plan(facts)

    def dialect_now(self) -> Dialect:
        """The device's, with the memory that a plan may take at this moment."""
        dialect = self.program.backend.compiler.dialect
        spare = 0 if self._as_kernel else int(_SHARE_FOR_SHADOWS * self.program.backend.free_memory())
        return type(dialect)(replace(dialect.options, spare_memory=spare))

    def compile(self, facts: AllFacts) -> Plan:
        self._require_runnable()
        is_external = self._as_kernel and bool(self.environment.builds)  # its builds are ready
        compiler = self.program.backend.compiler
        assembly = self.assemble(facts, self.dialect_now())
        if is_external and (loaded := [plan for plan in self._plans.values() if plan.build is assembly.build]):
            return loaded[0]
        roots = [self.environment.fields[slot] for slot in assembly.roots]
        build = assembly.build if is_external else finish_on_threads(assembly, compiler)
        return Plan(self.program, self.name, build, roots)

    def plan(self, facts: AllFacts) -> Plan:
        with self.program.lock:
            if facts not in self._plans and (len(self._plans) >= MOST_SPECIALISATIONS):
                facts = tuple(known and replace(known, layout=None) for known in facts)
            if facts not in self._plans and len(self._plans) >= 2 * MOST_SPECIALISATIONS:
                overlaps = facts != nothing_known(self.schedule.params, may_overlap=False)
                facts = nothing_known(self.schedule.params, overlaps)
            if facts not in self._plans:
                start = time.perf_counter()
                plan = self._plans[facts] = self.compile(facts)
                plan.compile_seconds = time.perf_counter() - start
            self.latest = self._plans[facts]
            return self.latest

    def capped_loops(self, plans: Sequence[Plan] = ()) -> Counter[str]:
        """By the name of each flag, how often a loop ended with it still set: in these plans, or in its own."""
        counts: Counter[str] = Counter()
        for plan in plans or self._plans.values():
            for position, count in plan.capped_loops():
                flag = self.schedule.params[position]
                assert isinstance(flag, ir.Buffer)
                counts[flag.name] += count
        return counts

    def facts_of(self, values: Sequence[Any]) -> AllFacts:
        facts = facts_of({k: values[k] for k in self._arrays}, self._textures)
        return tuple(map(facts.get, range(len(values))))

    def bind(self, values: Sequence[Any]) -> Binding:
        """For views that are on the device. The caller holds the program's lock."""
        key = tuple([values[k].token for k in self._arrays])
        binding = self._bindings.get(key)
        if binding is None:
            binding = Binding(self.plan(self.facts_of(values)), values, self.packing)
            binding.call = self._as_call(binding.plan, [values[k] for k in self._arrays])
            if len(self._bindings) >= _MOST_BINDINGS:
                del self._bindings[next(iter(self._bindings))]
            self._bindings[key] = binding
        return binding

    def _as_call(self, plan: Plan, arrays: Sequence[View]) -> Call | None:
        """None for what is never recorded: graphs, compiled code, and kernels that print, check or use textures."""
        match self.schedule.nodes:
            case (Use(ir.Kernel() as kernel),) if self._as_kernel and not self.program.why_not_recording:
                speaks = plan.has_messages and (kernel.traced or kernel).messages  # A full pool is reported later.
                if not (speaks or self._textures or any(view.foreign for view in arrays)):
                    fields = {slot: view.footprint for slot, view in self.environment.fields.items()}
                    footprints = [view.footprint for view in arrays]
                    return Call(kernel, footprints, fields, plan.compile_seconds, self.program.queue.policy.at_once)
        return None

    def bind_call(self, values: Sequence[Any]) -> tuple[Binding, Call | None]:
        """As `bind`, for the program's own arrays, and with the call if it may wait in the queue."""
        binding = self.bind(values)
        for k in self._arrays:
            if values[k].is_exported:  # Others may look at it at any time.
                return binding, None
        return binding, binding.call

    def call(self, values: Sequence[Any]) -> Results:
        """As `run`, for an ordinary call of a kernel, which may wait in the queue."""
        with self.program.queue.mutex:
            if not self.program.alive:
                self.program.require_alive(self.name)
            binding, call = self.bind_call(values)
            return self.program.queue.submit(call, self.packing.pack(values), partial(self.launch, binding), values)

    def launch(self, binding: Binding, scalars: bytes) -> Results:
        if scalars != binding.scalars:
            binding.fill(scalars)
        return self.submit(binding)

    def submit(self, binding: Launchable) -> Results:
        """The one door to the device. The arguments are checked and in `binding`, and the caller holds the lock."""
        self.latest = plan = binding.plan
        binding.launch()
        return plan.outcome() if plan.has_outcome else None

    def run(self, values: Sequence[Any]) -> Results:
        """Launches on the program's own arrays."""
        with self.program.lock:
            if not self.program.alive:
                self.program.require_alive(self.name)
            return self.launch(self.bind(values), self.packing.pack(values))

    def run_foreign(self, values: Sequence[Any]) -> Results:
        """As `run`, where some arrays belong to another library: they may be on the host, or read-only."""
        written: set[int] = set()
        with self.program.lock, staged(self.program, values, written) as placed:
            self.program.require_alive(self.name)
            binding = self._bind_foreign(values, placed)
            written.update(binding.plan.build.written)
            return self.launch(binding, self.packing.pack(placed))

    def prepare(self, values: Sequence[Any]) -> None:
        """Checks the arrays, ours or not, and makes their plan the `latest`. It launches nothing."""
        with self.program.lock, staged(self.program, values, set()) as placed:
            self.latest = self._bind_foreign(values, placed).plan

    def _bind_foreign(self, values: Sequence[Any], placed: Sequence[Any]) -> Binding:
        """`placed` are the `values` as they lie on the device."""
        binding = self.bind(placed)
        for k in binding.plan.build.written:
            if isinstance(values[k], View) and values[k].read_only:
                name = getattr(self.schedule.params[k], "name", k)
                raise TaichiRuntimeError(f"Argument {name} is read-only, but {self.name} writes to it")
        return binding
