"""The phases of a job that reaches into Python. Each run of kernels among its entries is still one graph."""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ti_flows import stepping
from ti_flows.job import Job
from ti_flows.job.model import Amount, Call, Every, GraphCall, Item, Repeat, entries, spell
from ti_flows.results import OutlineEntry
from ti_flows.stages import python_calls
from ti_flows.stages.arguments import Use, path_of
from ti_flows.stages.graphs import Graphs, by_parameter, count_of, heading, suited
from ti_flows.stages.kernels import Kernels, users_code
from ti_flows.stages.layouts import ArrayLayout
from ti_flows.stepping.values import as_numpy

import ti_runtime as ti
from ti_runtime import tooling

_MOST_VARIANTS = 64


def _watched_paths(job: Job) -> list[str]:
    return [name for name in (job.clock, job.until and job.until.flag) if name and name not in job.arrays]


def is_driven(job: Job, kernels: Kernels) -> bool:
    """Whether more than the job's arrays and the kernels' fields can have a part in its values."""
    if job.model or any(array.path for array in job.arrays.values()):
        return True
    watched = _watched_paths(job)
    if not all(tooling.is_field(kernels.find(name, "fields")) and not kernels.is_computed(name) for name in watched):
        return True
    called = (kernels.find(item.kernel, "kernels") for item in entries(job.init + job.step) if isinstance(item, Call))
    return any(callable(each) and not tooling.is_kernel(each) for each in called)


class _Stretch:
    """Entries that make one graph. Python may swap what their paths lead to, and each variant has its own."""

    def __init__(
        self, phase: str, items: tuple[Item, ...], job: Job, kernels: Kernels, layouts: Mapping[str, ArrayLayout]
    ) -> None:
        self.phase, self._items, self._kernels = phase, items, kernels
        self.first = self._built(job, layouts)
        self._getters = [kernels.getter(path) for path in self.first.found]
        self._variants = {tuple(map(tooling.template_key, self.first.found.values())): self.first}

    def _built(self, job: Job, layouts: Mapping[str, ArrayLayout]) -> Graphs:
        return Graphs(job, self._kernels, layouts, {self.phase: self._items}, follows=True)

    def key(self) -> tuple[Hashable, ...]:
        return tuple([tooling.template_key(get()) for get in self._getters])

    def variant(self, job: Job, layouts: Mapping[str, ArrayLayout]) -> Graphs:
        return self._variants.get(self.key()) or self._built(job, layouts)


@dataclass(frozen=True)
class _Loop:
    item: Repeat | Every
    body: tuple["_Part", ...]


_Part = Call | _Stretch | _Loop


def _all(parts: tuple[_Part, ...], depth: int = 0) -> Iterator[tuple[int, _Part]]:
    for part in parts:
        yield depth, part
        yield from _all(part.body, depth + 1) if isinstance(part, _Loop) else ()


class Driven:
    """It has the same methods as `Graphs`, for checking and describing a job."""

    def __init__(self, job: Job, kernels: Kernels, layouts: Mapping[str, ArrayLayout]) -> None:
        self._job, self._kernels, self._layouts = job, kernels, layouts
        followed = [*_watched_paths(job), *(array.path for array in job.arrays.values() if array.path)]
        self.step_is_graph = not any(map(self._needs_host, followed)) and all(
            self._suits_graph(item, counts_steps=True) for item in job.step
        )
        self._phases = {"init": self._parts("init", job.init), "step": self._parts("step", job.step)}
        parts = [part for each in self._phases.values() for _, part in _all(each)]
        self._stretches = [part.first for part in parts if isinstance(part, _Stretch)]
        self._calls = [part for part in parts if isinstance(part, Call)]
        self._loops = [part.item for part in parts if isinstance(part, _Loop)]
        self.baked = {name: value for each in self._stretches for name, value in each.baked.items()}
        sizes = [size for array in job.arrays.values() if array.path for size in array.shape or ()]
        for amount in (*(python_calls.amounts_of(job.model) if job.model else ()), *sizes):
            self.baked |= {name: job.params[name] for name in job.params_in(amount)}
        # A kernel captures Python's values when it is traced, so one that follows Python must wait for its turn.
        leading = itertools.takewhile(lambda part: not isinstance(part, Call), parts)
        self._early = [part.first for part in leading if isinstance(part, _Stretch) and not self._loops]
        for graphs in self._early:
            graphs.trace()
        self.runs_python = len(self._early) < len(parts) or not self.step_is_graph
        self.capped: Counter[str] = Counter()
        self.graphs: list[stepping.Graph] = []
        """Those that have been bound."""

    def _needs_host(self, path: str) -> bool:
        """Whether it must be followed at the very moment of its use. A graph's paths are followed before it starts."""
        return self._kernels.is_computed(path) or self._kernels.is_made_later(path)

    def _takes_from_host(self, item: Call | GraphCall) -> bool:
        paths = (path_of(self._job, given) for given in item.arguments if isinstance(given, str))
        return any(map(self._needs_host, filter(None, paths)))

    def _suits_graph(self, item: Item, *, counts_steps: bool) -> bool:
        """If `counts_steps`, the device knows the step's number."""
        if isinstance(item, GraphCall):
            return not self._takes_from_host(item)
        if isinstance(item, Call):
            return self._can_dispatch(item)
        path = path_of(self._job, item.flag) if isinstance(item, Repeat) and item.flag else None
        if path and (self._needs_host(path) or not isinstance(self._kernels.find(path, "fields"), ti.Ndarray)):
            return False
        inner = (self._suits_graph(each, counts_steps=counts_steps) for each in item.body)
        return (counts_steps or isinstance(item, Repeat)) and all(inner)

    def _can_dispatch(self, call: Call) -> bool:
        """A graph takes less than a kernel does: no structs, and no NumPy arrays."""
        if not tooling.is_kernel(kernel := self._kernels.find(call.kernel, "kernels")):
            return False
        with users_code(self._kernels, call.where):
            given_to = by_parameter(call, tooling.parameters(suited(kernel, call, self._job, self._kernels)))
        may_be_replaced = self._kernels.is_computed(call.kernel) or self._kernels.is_assigned(call.kernel)
        if may_be_replaced or self._takes_from_host(call):
            return False
        for parameter, given in given_to:
            path = path_of(self._job, given) if isinstance(given, str) else None
            if not (path and self._kernels.has(path)) or parameter.kind in ("scalar", "matrix"):
                continue
            found = self._kernels.find(path, "fields")
            is_array = ArrayLayout.of(found) is not None
            if (parameter.kind == "ndarray" and tooling.is_field(found)) or (
                parameter.kind == "template" and isinstance(found, ti.Ndarray)
            ):
                wanted, kind = ("a template", "an ndarray") if is_array else ("an ndarray", "a field")
                raise call.where.error(f"'{parameter.name}' of {call.kernel} is {wanted}, but {path} is {kind}.")
            if parameter.kind == "other" or found is None or is_array == (parameter.kind == "template"):
                return False
        return True

    def _parts(self, phase: str, items: tuple[Item, ...]) -> tuple[_Part, ...]:
        counts_steps, parts = phase == "init" or self.step_is_graph, list[_Part]()
        for suits, group in itertools.groupby(items, lambda item: self._suits_graph(item, counts_steps=counts_steps)):
            run = tuple(group)
            if suits:
                parts.append(_Stretch(phase, run, self._job, self._kernels, self._layouts))
                continue
            for item in run:
                if isinstance(item, GraphCall):
                    parts.append(_Stretch(phase, (item,), self._job, self._kernels, self._layouts))
                elif isinstance(item, Call):
                    python_calls.check(item, self._job, self._kernels)
                    parts.append(item)
                else:
                    parts.append(_Loop(item, self._parts(phase, item.body)))
        return tuple(parts)

    def check(self, job: Job, layouts: Mapping[str, ArrayLayout]) -> None:
        for graphs in self._stretches:
            graphs.check(job, layouts)
        for call in self._calls:
            python_calls.check(call, job, self._kernels)
        for loop in self._loops:
            count_of(job, loop)

    def taken(self) -> set[Amount]:
        return self._taken_by(self._phases["init"]) | self.taken_after_init()

    def taken_after_init(self) -> set[Amount]:
        return self._taken_by((*self._phases["step"], *filter(None, [self._job.model])))

    @staticmethod
    def _taken_by(parts: tuple[_Part, ...]) -> set[Amount]:
        taken: set[Amount] = set()
        for _, part in _all(parts):
            if isinstance(part, Call):
                taken |= python_calls.amounts_of(part)
            elif isinstance(part, _Stretch):
                taken |= part.first.taken()
            else:
                taken.add(part.item.count)
                taken |= {part.item.flag} if isinstance(part.item, Repeat) and part.item.flag else set()
        return taken

    def uses(self) -> list[Use]:
        return [use for each in self._stretches for use in each.uses()]

    def whole_graphs(self) -> dict[str, Graphs]:
        """By phase, for a job that runs no Python."""
        return {phase: graphs for graphs in self._early for phase in graphs.graphs}

    def integers(self) -> set[str]:
        counts = {loop.count for loop in self._loops if isinstance(loop.count, str)} & self._job.params.keys()
        return counts.union(*(each.integers() for each in self._stretches))

    def stop_precision(self) -> float:
        return max((each.stop_precision() for each in self._stretches), default=0.0)

    def outline(self, job: Job, layouts: Mapping[str, ArrayLayout]) -> Iterator[OutlineEntry]:
        for phase, parts in {"model": tuple(filter(None, [job.model])), **self._phases}.items():
            for depth, part in _all(parts):
                if isinstance(part, _Stretch):
                    yield from part.first.outline(job, layouts, depth)
                elif isinstance(part, _Loop):
                    yield OutlineEntry(phase, depth, heading(part.item))
                else:
                    shown = [*map(spell, part.args), *(f"{name}={spell(value)}" for name, value in part.keywords)]
                    yield OutlineEntry(phase, depth, part.kernel, tuple(shown), is_python=True)

    def prepare(self, job: Job, arrays: Mapping[str, Any]) -> str:
        """Compile the graphs that no Python comes before. Gives what the compiler says of them."""
        said = []
        for graphs in self._early:
            for bound in (graphs.bound(phase, job, arrays) for phase in graphs.graphs):
                said.append(bound.graph.once().explain(bound.args_at(1, 1.0)))
        return "\n".join([*said, "Kernels that Python calls, or that follow it, compile when they first run."])

    def action(
        self, phase: str, job: Job, layouts: Mapping[str, ArrayLayout], arrays: Mapping[str, Any]
    ) -> stepping.Action:
        """A step that is one graph is given as that, so ask for it only when `init` has run."""

        def bind(graphs: Graphs) -> stepping.BoundGraph:
            self.graphs += {*graphs.graphs.values()} - {*self.graphs}
            return graphs.bound(phase, job, arrays)

        def of_stretch(stretch: _Stretch) -> stepping.Action:
            # A variant keeps its key's objects alive.
            variants: dict[Hashable, tuple[Graphs, stepping.BoundGraph]] = {}

            def run(step: int, next_stop: float) -> None:
                if (key := stretch.key()) not in variants:
                    if len(variants) == _MOST_VARIANTS:
                        raise stepping.RunFailed(
                            f"the templates of kernels in `{phase}` have had {_MOST_VARIANTS} different values, "
                            "and each is compiled. Pass what changes as an ordinary argument"
                        )
                    variants[key] = (graphs := stretch.variant(job, layouts)), bind(graphs)
                try:
                    variants[key][1](step, next_stop)
                except ti.TaichiCompilationError as error:
                    raise stepping.RunFailed(f"a kernel does not compile.\n{str(error).strip()}") from None

            return run

        def of_part(part: _Part) -> stepping.Action:
            if isinstance(part, _Loop):
                return self._looped(part.item, _in_turn([of_part(each) for each in part.body]), job, arrays)
            if isinstance(part, _Stretch):
                return of_stretch(part)
            return _in_this_program(python_calls.bound(part, job, self._kernels, arrays), part)

        match self._phases[phase]:
            case (_Stretch() as whole,) if phase == "step" and self.step_is_graph:
                return bind(whole.variant(job, layouts))
            case parts:
                return _in_turn([of_part(part) for part in parts])

    def _looped(
        self, item: Repeat | Every, body: stepping.Action, job: Job, arrays: Mapping[str, Any]
    ) -> stepping.Action:
        count, flag = count_of(job, item), item.flag if isinstance(item, Repeat) else None
        if isinstance(item, Every):
            return lambda step, next_stop: step % count == 0 and body(step, next_stop)
        path = flag and path_of(job, flag)
        get = self._kernels.getter(path) if path else lambda: arrays[flag or ""]

        def is_set() -> bool:
            return not flag or bool(as_numpy(get()).flat[0])

        def run(step: int, next_stop: float) -> None:
            for _ in range(count):
                if not is_set():
                    return
                body(step, next_stop)
            if flag and count and is_set():
                self.capped[flag] += 1

        return run


def _in_this_program(action: stepping.Action, call: Call) -> stepping.Action:
    """Another program would have neither the job's device and seed, nor its options after a resume."""
    program = tooling.current_program()

    def run(step: int, next_stop: float) -> None:
        action(step, next_stop)
        if tooling.current_program() is not program:
            raise stepping.RunFailed(
                f"{call.kernel} called ti.init or ti.reset, which ends the job's program. "
                "Only the kernels' file, as it loads, and the call under `model` may do so"
            )

    return run


def _in_turn(actions: list[stepping.Action]) -> stepping.Action:
    def run(step: int, next_stop: float) -> None:
        for action in actions:
            action(step, next_stop)

    return actions[0] if len(actions) == 1 else run
