"""A job's calls of kernels and graphs become graphs."""

import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from ti_flows import stepping
from ti_flows.job import Job, limits
from ti_flows.job.model import (
    Amount,
    Argument,
    Call,
    Constant,
    Every,
    GraphCall,
    Item,
    Param,
    Repeat,
    canonical,
    entries,
    plain,
    spell,
)
from ti_flows.messages import Where, counted, suggest
from ti_flows.results import OutlineEntry
from ti_flows.stages import modules
from ti_flows.stages.arguments import Arguments, Use, moments_in, path_of, unknown
from ti_flows.stages.kernels import Kernels, Kind, users_code
from ti_flows.stages.layouts import ArrayLayout
from ti_flows.stepping import watching

import ti_runtime as ti
from ti_runtime import tooling


@dataclass(frozen=True)
class _Line:
    depth: int
    name: str
    args: tuple[Any, ...] | None = None
    kernel: Any = None
    """If the job itself calls it."""
    saved_as: str = ""


def heading(item: Repeat | Every) -> str:
    if isinstance(item, Every):
        return f"every {item.count}"
    return f"repeat while {item.flag}, at most {item.count}" if item.flag else f"repeat {item.count}"


def count_of(job: Job, item: Repeat | Every) -> int:
    use, least = ("every", 1) if isinstance(item, Every) else ("the count of a loop", 0)
    return job.whole(item.count, use, item.where, least, limits.COUNT)


def by_parameter(call: Call, parameters: tuple[Any, ...]) -> list[tuple[Any, Argument]]:
    """Each parameter of a kernel, with what the call gives it."""
    names, call = [parameter.name for parameter in parameters], call.for_kernel()
    given = dict(zip(names, call.args, strict=False))
    for name, value in call.keywords:
        if name not in names:
            raise call.where.error(f"{call.kernel} has no parameter '{name}'.{suggest(name, names)}")
        if name in given:
            raise call.where.error(f"{call.kernel} is given '{name}' twice.")
        given[name] = value
    if (count := len(call.args) + len(call.keywords)) != len(names):
        raise call.where.error(
            f"{call.kernel} takes {counted(len(names), 'argument')} ({', '.join(names)}), but is given {count}."
        )
    return [(parameter, given[parameter.name]) for parameter in parameters]


def _operand(given: Argument, job: Job, kernels: Kernels) -> Any:
    """What an argument leads to, as far as that is known before the run."""
    path = path_of(job, given) if isinstance(given, str) else None
    return kernels.find(path, "fields") if path and kernels.has(path) and not kernels.is_computed(path) else given


def suited(kernel: Any, call: Call, job: Job, kernels: Kernels) -> Any:
    """A routine has a form for each choice of its operands between ndarrays and fields."""
    if not tooling.is_routine(kernel):
        return kernel
    keywords = {name: _operand(each, job, kernels) for name, each in call.keywords}
    return tooling.suited_to(kernel, [_operand(each, job, kernels) for each in call.args], keywords)


def _form_name(call: Call, job: Job, kernels: Kernels) -> str:
    """The name of that form in a saved module."""
    kinds = ("field" if tooling.is_field(_operand(each, job, kernels)) else "ndarray" for each in call.arguments)
    return f"{call.kernel}({', '.join(kinds)})"


class Graphs:
    """A graph for each phase, which makes one pass over its entries. If `follows`, any argument may be a path."""

    def __init__(
        self,
        job: Job,
        kernels: Kernels,
        layouts: Mapping[str, ArrayLayout],
        phases: Mapping[str, tuple[Item, ...]],
        *,
        follows: bool = False,
    ) -> None:
        self._job, self._kernels, self._phases = job, kernels, phases
        self.arguments = Arguments(job, kernels, layouts, follows=follows)
        self.baked: dict[str, Param] = {}
        """Params whose values are part of the graphs."""
        self.found: dict[str, Any] = {}
        """By path, the kernels, graphs and templates of the user's code that are part of them."""
        self._amounts: set[str] = set()
        self._lines: dict[str, list[_Line]] = {}
        self.graphs: dict[str, stepping.Graph] = {}
        # The user's graphs go first, because the names of their arguments cannot change.
        named = (item for items in phases.values() for item in entries(items) if isinstance(item, GraphCall))
        self._named = {item: self._graph(item) for item in named}
        for phase, items in phases.items():
            builder = ti.graph.GraphBuilder()
            self._lines[phase] = list(self._add(builder, builder.seq(), items, 0))
            self.graphs[phase] = stepping.Graph(builder)

    def trace(self) -> None:
        """Raises any error in the kernels' source. They capture Python's values as those are now."""
        for phase, graph in self.graphs.items():
            with users_code(self._kernels, self._job.where(phase)):
                tooling.check(graph.builder)

    def _add(self, builder: Any, target: Any, items: tuple[Item, ...], depth: int) -> Iterator[_Line]:
        for item in items:
            if isinstance(item, Call):
                kernel, args = self._call(item)
                with users_code(self._kernels, item.where):
                    target.dispatch(kernel, *args)
                form = _form_name(item, self._job, self._kernels) if tooling.is_routine(kernel) else item.kernel
                yield _Line(depth, item.kernel, args, kernel, form)
            elif isinstance(item, GraphCall):
                yield from self._append(target, item, depth)
            else:
                body = builder.create_sequential()
                yield _Line(depth, heading(item))
                yield from self._add(builder, body, item.body, depth + 1)
                if isinstance(item, Repeat):
                    self._repeat(target, body, item)
                else:
                    is_turn = modules.is_turn(self._kernels)
                    target.dispatch(is_turn, watching.CONTROL, watching.DUE, self._count_arg(item))
                    target.repeat_while(body, watching.DUE, 1)

    def _count_arg(self, item: Repeat | Every) -> Any:
        count_of(self._job, item)
        return self.arguments.number(spell(item.count), ti.i32, (), "repeat", item.where)

    def _repeat(self, target: Any, body: Any, item: Repeat) -> None:
        count = self._count_arg(item) if isinstance(item.count, str) else count_of(self._job, item)
        if not item.flag:
            target.repeat(body, count)
            return
        layout = self.arguments.layout(item.flag, "repeat_while", item.where)
        if layout is None or layout.host_dtype.kind not in "iub" or layout.texture:
            raise item.where.error(f"repeat_while needs an array of integers, but {item.flag} is {layout}.")
        with users_code(self._kernels, item.where):
            target.repeat_while(body, self.arguments.array(item.flag, None, "repeat_while", item.where), count)

    def _find(self, path: str, kind: Kind) -> Any:
        if (found := self._kernels.find(path, kind)) is not None:
            self.found[path] = found
        return found

    def _graph(self, item: GraphCall) -> tuple[str, Any]:
        """The graph, and its name in a saved module, which holds the values that were built into it."""
        name, given, built_in = item.name, {name: spell(value) for name, value in item.given}, {}
        if saved := next((each for each in self._kernels.all("graphs") if each.startswith(f"{name}(")), None):
            built_in = self._built_in(re.findall(r"(\w+)=", saved), given, item.where)
        graph = self._find(_saved_name(name, built_in), "graphs")
        if graph is None:
            known = self._kernels.all("graphs")
            raise item.where.error(f"the kernels have no graph '{_saved_name(name, built_in)}'.{suggest(name, known)}")
        if tooling.is_kernel(graph):
            raise item.where.error(f"'{name}' is a kernel, not a graph. Call it: {name}(...).")
        with users_code(self._kernels, item.where):
            if inspect.isroutine(graph):
                built_in = self._built_in(list(inspect.signature(graph).parameters), given, item.where)
                graph = graph(**{param: plain(value) for param, value in built_in.items()})
            if isinstance(graph, ti.graph.GraphBuilder):
                graph = graph.compile()
        if not isinstance(graph, ti.graph.CompiledGraph):
            raise item.where.error(f"'{name}' gives a {type(graph).__name__}, not a graph.")
        for extra in sorted(given.keys() - graph.args.keys() - built_in.keys()):
            raise item.where.error(f"the graph {name} has no argument '{extra}'.{suggest(extra, graph.args)}")
        for arg in graph.args.values():
            if arg.kind is ti.graph.ArgKind.SPARSE_MATRIX_BUILDER:
                advice = "Run the graph from a Python function."
                raise item.where.error(f"a job cannot pass the builder '{arg.name}' of the graph {name}. {advice}")
            if arg.name not in given and not arg.name.startswith(watching.PRIVATE):
                self.arguments.use(arg, f"the graph {name}", item.where)
        return _saved_name(name, built_in), graph

    def _built_in(self, names: list[str], given: Mapping[str, str], where: Where) -> dict[str, Param]:
        """The values with which a function makes a graph."""
        known = {*self._job.params, *self._job.derived, *given}
        return {name: self._bake(given.get(name, name), where) for name in names if name in known}

    def _bake(self, text: str, where: Where) -> Param:
        job = self._job
        if not job.is_arithmetic(text):
            raise unknown(job, text, "a template", where)
        if moments_in(job, text):
            raise where.error(f"{text} changes as the run goes on, so it cannot be built into a kernel or a graph.")
        self._amounts.add(text)
        self.baked |= {name: job.params[name] for name in job.params_in(text)}
        return job.params[text] if text in job.params else job.evaluate(text, where)

    def _append(self, target: Any, item: GraphCall, depth: int) -> Iterator[_Line]:
        _, graph = self._named[item]
        others = {
            name: self.arguments.like(graph.args[name], spell(value), f"'{name}' of the graph {item.name}", item.where)
            for name, value in item.given
            if name in graph.args
        }
        with users_code(self._kernels, item.where):
            tooling.append(target, graph, others)
        yield _Line(depth, f"graph {item.name}")
        for dispatch in dict.fromkeys(graph.dispatches):
            args = (others.get(arg.name, arg) for arg in dispatch.symbolic_args)
            yield _Line(depth + 1, dispatch.kernel_name, tuple(a for a in args if a.name in self.arguments.uses))

    def _call(self, call: Call) -> tuple[Any, tuple[Any, ...]]:
        saved = self._kernels.all("kernels") if self._kernels.is_saved else {}
        kernel = (saved and saved.get(_form_name(call, self._job, self._kernels))) or self._find(call.kernel, "kernels")
        if not tooling.is_kernel(kernel):
            raise self._kernels.not_callable(call.kernel, call.where)
        kernel = suited(kernel, call, self._job, self._kernels)
        with users_code(self._kernels, call.where):
            parameters = tooling.parameters(kernel)
        return kernel, tuple(self._argument(call, *pair) for pair in by_parameter(call, parameters))

    def _argument(self, call: Call, parameter: Any, given: Argument) -> Any:
        user, where, job = f"'{parameter.name}' of {call.kernel}", call.where, self._job
        is_jobs_array = isinstance(given, str) and given in job.arrays and not job.arrays[given].path
        if parameter.kind == "template" and not is_jobs_array:
            return self._template(given, user, where)
        if not isinstance(given, Constant):
            if parameter.kind in ("scalar", "matrix"):
                element = tuple(parameter.element_shape or ())
                return self.arguments.number(spell(given), parameter.dtype, element, user, where)
            if parameter.kind in ("ndarray", "texture", "rw_texture"):
                texture, writes = parameter.kind != "ndarray", parameter.kind == "rw_texture"
                return self.arguments.array(spell(given), parameter, user, where, texture=texture, writes=writes)
        advice = "Only a template takes text." if isinstance(given, Constant) else _ANNOTATE
        raise where.error(f"a job cannot pass {spell(given)} as {user}. {advice}")

    def _template(self, given: Argument, user: str, where: Where) -> Any:
        if not isinstance(given, str):
            return given.value if isinstance(given, Constant) else given
        job, path = self._job, path_of(self._job, given)
        # The kernels' file may have a `pi` or a `step` of its own.
        if (path or given not in {*job.params, *job.derived}) and self._kernels.has(path or given):
            return self._find(path or given, "fields")
        if path and not path.isidentifier():
            self._kernels.follow(path, where)
        if not job.is_arithmetic(given):
            raise unknown(job, given, user, where)
        return self._bake(given, where)

    def check(self, job: Job, layouts: Mapping[str, ArrayLayout]) -> None:
        """All that depends on the params, which may be those of another point of the sweep."""
        for item in (item for items in self._phases.values() for item in entries(items)):
            if isinstance(item, Repeat | Every):
                count_of(job, item)
        self.arguments.check(job, layouts)

    def bound(self, phase: str, job: Job, arrays: Mapping[str, Any]) -> stepping.BoundGraph:
        graph = self.graphs[phase]
        return self.arguments.bound(graph, list(tooling.arguments(graph.builder)), job, arrays)

    def add_to(self, module: Any) -> None:
        """Put in a `ti.aot.Module` all that this job, or one that says `{graph: step}`, would ask of it."""
        for line in (line for lines in self._lines.values() for line in lines if line.kernel):
            names = [parameter.name for parameter in tooling.parameters(line.kernel)]
            with module.add_kernel_template(line.kernel, name=line.saved_as) as template:
                template.instantiate(**dict(zip(names, line.args or (), strict=True)))
        builders = {phase: graph.builder for phase, graph in self.graphs.items()}
        for name, graph in (builders | dict(self._named.values())).items():
            module.add_graph(name, graph)

    def taken(self) -> set[Amount]:
        """The arrays, params and expressions that some call, graph or loop takes."""
        return {*self._amounts, *(use.source for use in self.arguments.uses.values())}

    def taken_after_init(self) -> set[Amount]:
        """All of those but the ones that are only arguments of `init`."""
        if "step" not in self.graphs:
            return set()
        names, uses = tooling.arguments(self.graphs["step"].builder), self.arguments.uses
        return {*self._amounts, *(uses[name].source for name in names if name in uses)}

    def uses(self) -> list[Use]:
        return list(self.arguments.uses.values())

    def integers(self) -> set[str]:
        numbers = [use for use in self.arguments.uses.values() if use.source in self._job.params]
        return {use.source for use in numbers if np.dtype(use.arg.dtype.numpy).kind != "f"}

    def stop_precision(self) -> float:
        return self.arguments.stop_precision()

    def outline(self, job: Job, layouts: Mapping[str, ArrayLayout], depth: int = 0) -> Iterator[OutlineEntry]:
        for phase, lines in self._lines.items():
            for line in lines:
                shown = line.args and tuple(self.arguments.shown(arg, job, layouts) for arg in line.args)
                yield OutlineEntry(phase, depth + line.depth, line.name, shown)


_ANNOTATE = "Annotate it as an ndarray, texture or number."


def _saved_name(name: str, built_in: Mapping[str, Param]) -> str:
    values = ", ".join(f"{param}={spell(canonical(value))}" for param, value in built_in.items())
    return f"{name}({values})" if built_in else name
