"""A graph that is ready to run."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

from ti_runtime.frontend.parameters import Values
from ti_runtime.graph.arg import Arg
from ti_runtime.graph.checks import Checks
from ti_runtime.graph.lowering import Lowering
from ti_runtime.graph.nodes import Dispatch, Node, flattened
from ti_runtime.lang.ndarray import Ndarray
from ti_runtime.runtime import program
from ti_runtime.runtime.launcher import Launcher, nothing_known
from ti_runtime.runtime.plan import Binding, Plan


@dataclass(frozen=True, slots=True)
class _Verdict:
    """That these very objects passed the checks. None of them can change in a way that the checks would see."""

    names: tuple[str, ...]
    identities: tuple[int, ...]
    holders: list[Any]  # keep the identities true: the numbers themselves, and weak references that void the verdict
    binding: Binding


class CompiledGraph:
    def __init__(self, root: Node) -> None:
        self._program, self._root = program.current(), root
        self._checks = Checks(self._program, root)
        self._lowering = Lowering(self._program, root)
        self._captures = [captures for captures in self._lowering.captures if captures.watched]
        self._latest = Launcher(self._program, self._name, self._lowering.schedule, as_kernel=False)
        self._launchers = {frozenset[str](): self._latest}
        self._verdict: list[_Verdict] = []  # at most one
        self._latest.plan(nothing_known(self._lowering.schedule.params, may_overlap=False))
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

    def _checked(self, args: Mapping[str, Any]) -> tuple[Launcher, Values]:
        self._program.require_alive("The graph")
        values, wide = self._checks.flatten(args)
        if len(args) != len(self._lowering.args):
            self._checks.warn_of_strangers(args)
        if wide not in self._launchers:
            schedule = Lowering(self._program, self._root, wide).schedule
            self._launchers[wide] = Launcher(self._program, self._name, schedule, as_kernel=False)
        self._latest = self._launchers[wide]
        return self._latest, values

    def run(self, args: Mapping[str, Any]) -> None:
        """Checks the arguments of every dispatch, and then launches them all. A refused run changes nothing."""
        for captures in self._captures:
            captures.check()
        with self._program.lock:
            for verdict in self._verdict:
                if (
                    type(args) is dict
                    and tuple(map(id, args.values())) == verdict.identities
                    and tuple(args) == verdict.names
                ):
                    return verdict.binding.launch()
            self._verdict.clear()
            launcher, values = self._checked(args)
            if values.has_foreign:
                launcher.run_foreign(values)
                return
            binding = launcher.bind(values)
            binding.fill(values)
            binding.launch()
            if binding.plan.has_outcome:
                binding.plan.outcome()
            elif len(args) == len(self._lowering.args):
                self._remember(args, binding)

    def _remember(self, args: Mapping[str, Any], binding: Binding) -> None:
        verdict, holders = self._verdict, []

        def void(_: object) -> None:
            verdict.clear()

        for value in args.values():
            if type(value) not in (int, float) and not isinstance(value, Ndarray):
                return
            holders.append(value if type(value) in (int, float) else weakref.ref(value, void))
        verdict.append(_Verdict(tuple(args), tuple(map(id, args.values())), holders, binding))

    def _plan(self, args: Mapping[str, Any] | None) -> Plan:
        """The plan for these arguments, or else that of the last run."""
        with self._program.lock:
            self._program.require_alive("The graph")
            if args is not None:
                launcher, values = self._checked(args)
                launcher.run_foreign(values, launch=False)
            assert self._latest.latest is not None
            return self._latest.latest

    def explain(self, args: Mapping[str, Any] | None = None) -> str:
        """The tasks that run, and why those that stayed apart did not fuse: for `args`, else for the last run's."""
        return "\n".join(self._plan(args).build.notes)

    def source(self, args: Mapping[str, Any] | None = None) -> str:
        """The generated C++ or CUDA: for `args`, else for the last run's."""
        return self._plan(args).build.source

    def _release(self) -> None:
        self._verdict.clear()
        self._launchers.clear()
