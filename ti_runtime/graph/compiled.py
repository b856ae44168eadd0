"""A graph that is ready to run."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

from ti_runtime.base.errors import TaichiRuntimeError, within_recursion_limit
from ti_runtime.frontend.parameters import Values
from ti_runtime.graph.arg import Arg, ArgKind
from ti_runtime.graph.checks import Checks
from ti_runtime.graph.lowering import Lowering
from ti_runtime.graph.nodes import Dispatch, Node, flattened
from ti_runtime.graph.stepwise import call_kernels
from ti_runtime.ir.schedule import Use, distinct, fields_of
from ti_runtime.runtime import hosted, program
from ti_runtime.runtime.launcher import Launcher, nothing_known
from ti_runtime.runtime.plan import Plan
from ti_runtime.runtime.shortcuts import MISSED, Shortcuts


class CompiledGraph:
    def __init__(self, root: Node) -> None:
        self._program, self._root = program.current(), root
        self._checks = Checks(self._program, root)
        self._lowering = Lowering(self._program, root)
        self._captures = [captures.check for captures in self._lowering.captures if captures.watched]
        self._latest = self._launcher(self._lowering)
        self._launchers = {frozenset[str](): self._latest}
        dtypes = {name: arg.dtype if arg.kind is ArgKind.SCALAR else None for name, arg in self.args.items()}
        self._shortcuts, self._arity = Shortcuts(self._program, dtypes, self._checks._counts), len(dtypes)
        self._has_lost_fields = False
        self._latest.check_compiles()
        self._program.resources.add(self)

    @property
    def args(self) -> Mapping[str, Arg]:
        """What a run needs, by name."""
        return MappingProxyType(self._lowering.args)

    @cached_property
    def dispatches(self) -> tuple[Dispatch, ...]:
        """In order, with each Sequential written out. The body of a loop counts once."""
        return tuple(flattened(self._root))

    @property
    def _name(self) -> str:
        kernels = list(dict.fromkeys(captures.kernel for captures in self._lowering.captures))
        return f"the graph of {', '.join(kernels[:8])}{', ...' * (len(kernels) > 8)}"

    def _launcher(self, lowering: Lowering) -> Launcher:
        return Launcher(self._program, self._name, lowering.schedule, lowering.environment, as_kernel=False)

    def _checked(self, args: Mapping[str, Any]) -> tuple[Launcher, Values]:
        self._program.require_alive("The graph")
        if self._has_lost_fields:
            raise TaichiRuntimeError("The graph uses a field whose SNode tree has been destroyed")
        values, wide = self._checks.flatten(args)
        if len(args) != len(self._lowering.args):
            self._checks.warn_of_unused(args)
        if wide not in self._launchers:
            self._launchers[wide] = self._launcher(Lowering(self._program, self._root, wide))
        self._latest = self._launchers[wide]
        return self._latest, values

    def run(self, args: Mapping[str, Any]) -> None:
        """Checks the arguments of every dispatch, and then launches them all. A refused run changes nothing."""
        if self._program.watcher:
            self._checked(args)
            return call_kernels(self._root, self._checks, args)
        is_complete = type(args) is dict and len(args) == self._arity
        try:
            if is_complete and self._shortcuts.launch(args) is not MISSED:
                return
        except KeyError:  # a name is missing, and the checks say which
            pass
        for check in self._captures:
            check()
        with self._program.lock:
            launcher, values = self._checked(args)
            if values.has_foreign:
                launcher.run_foreign(values)
                return
            launcher.run(values)
            if is_complete and len(self._launchers) == 1:
                self._shortcuts.remember(launcher, args, values, self._captures)

    def gradient(self, of: Any, wrt: Any, memory: int | None = None) -> Any:
        """The derivatives of the one number that a run leaves in `of`, by what each of `wrt` held at its start.

        Each is the name of an argument, or a field. `memory` bounds the bytes that it takes beside the arguments.
        """
        from ti_runtime.graph.gradients.gradient import Gradient  # Most programs take none, and need not load it.

        with self._program.lock, within_recursion_limit("The gradient of the graph"):
            self._program.require_alive("The graph")
            return Gradient(self, of, wrt, memory)

    def capped_loops(self) -> dict[str, int]:
        """By flag, how often a `repeat_while` has used all its turns and left the flag set, over all runs so far."""
        with self._program.lock:
            self._program.require_alive("The graph")
            return dict(sum((launcher.capped_loops() for launcher in self._launchers.values()), Counter[str]()))

    def _plan(self, args: Mapping[str, Any] | None) -> Plan:
        """The plan for these arguments, or else that of the last run."""
        with self._program.lock:
            self._program.require_alive("The graph")
            if args is not None:
                launcher, values = self._checked(args)
                launcher.prepare(values)
            launcher = self._latest
            return launcher.latest or launcher.plan(nothing_known(launcher.schedule.params, may_overlap=False))

    def explain(self, args: Mapping[str, Any] | None = None) -> str:
        """The tasks that run, and why those that stayed apart did not fuse: for `args`, else for the last run's."""
        plan = self._plan(args)
        return "\n".join(plan.build.notes + hosted.notes(plan.executable))

    def source(self, args: Mapping[str, Any] | None = None) -> str:
        """The generated C++ or CUDA: for `args`, else for the last run's."""
        return self._plan(args).build.source

    def _forget_fields(self, views: set[object]) -> None:
        uses = (node for node in distinct(self._lowering.schedule.nodes) if isinstance(node, Use))
        fields = self._lowering.environment.fields
        self._has_lost_fields |= any(fields[slot] in views for use in uses for slot in fields_of(use.kernel))

    def _release(self) -> None:
        self._launchers.clear()
