"""A job's calls become graphs, and its params and arrays become their arguments.

An argument's name says where its value comes from: `u` is an array, `alpha` a param, `alpha:f64` that param where
a second kernel wants another type, and `0.5:f32` a literal. So a graph's own `args` are enough to bind it, whether it
was built here, by the user or in a saved module, and it serves for any values of the params.
"""

import functools
import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from ti_flows import stepping
from ti_flows.job import Job, calls, limits
from ti_flows.job.describe import plain
from ti_flows.job.model import Argument, Call, GraphCall, Item, Param, Repeat, Value, canonical, shape_of, spell
from ti_flows.messages import Where, counted, suggest
from ti_flows.results import OutlineEntry
from ti_flows.stages.files import convert
from ti_flows.stages.kernels import Kernels, users_code
from ti_flows.stages.layouts import ArrayLayout, element_type, type_name, whole_number

import ti_runtime as ti
from ti_runtime import tooling

Arg, ArgKind = ti.graph.Arg, ti.graph.ArgKind
_TEXTURES = (ArgKind.TEXTURE, ArgKind.RWTEXTURE)


@dataclass(frozen=True)
class ArgumentUse:
    """A graph argument, with the first place in the job that asks for it."""

    arg: Any
    user: str
    where: Where


@dataclass(frozen=True)
class _Line:
    depth: int
    name: str
    args: tuple[Any, ...] | None = None
    kernel: Any = None
    """If the job itself calls it."""


@functools.lru_cache(maxsize=1024)
def _literal(text: str, where: Where) -> Value:
    return calls.literal(text, where)


def source_of(arg: Any) -> str:
    name: str = arg.name.partition(":")[0]
    return name


class Graphs:
    """The builders for `init` and `step`. If `looped`, a run of the second takes as many steps as it is told to."""

    def __init__(self, job: Job, kernels: Kernels, layouts: Mapping[str, ArrayLayout], *, looped: bool = True) -> None:
        self.job, self.kernels, self.layouts = job, kernels, layouts
        self.uses: dict[str, ArgumentUse] = {}
        self.baked: dict[str, Param] = {}
        """Params whose values are part of the graphs."""
        self.counts: set[str] = set()
        self.lines: dict[str, list[_Line]] = {}
        self.builders: dict[str, Any] = {}
        phases = {phase: items for phase, items in {"init": job.init, "step": job.step}.items() if items}
        # The user's graphs go first, because the names of their arguments cannot change.
        self.named = {item.name: self._graph(item) for items in phases.values() for item in _graph_items(items)}
        for phase, items in phases.items():
            builder = self.builders[phase] = ti.graph.GraphBuilder()
            body = builder.create_sequential()
            self.lines[phase] = list(self._add(builder, body, items, 0))
            if phase == "step" and looped:
                builder.repeat(body, Arg(ArgKind.SCALAR, stepping.COUNT, ti.i32))
            else:
                builder.append(body)
            with users_code(kernels, job.where(phase)):
                tooling.check(builder)

    def _add(self, builder: Any, target: Any, items: tuple[Item, ...], depth: int) -> Iterator[_Line]:
        for item in items:
            if isinstance(item, Call):
                kernel, args = self._call(item)
                with users_code(self.kernels, item.where):
                    target.dispatch(kernel, *args)
                yield _Line(depth, item.kernel, args, kernel)
            elif isinstance(item, GraphCall):
                _, graph = self.named[item.name]
                with users_code(self.kernels, item.where):
                    target.append(graph)
                yield _Line(depth, f"graph {item.name}")
                for dispatch in dict.fromkeys(graph.dispatches):
                    yield _Line(depth + 1, dispatch.kernel_name, tuple(dispatch.symbolic_args))
            else:
                assert isinstance(item, Repeat)
                body = builder.create_sequential()
                turns = f"while {item.flag}, at most {item.count}" if item.flag else item.count
                yield _Line(depth, f"repeat {turns}")
                yield from self._add(builder, body, item.body, depth + 1)
                self._loop(target, body, item)

    def _loop(self, target: Any, body: Any, item: Repeat) -> None:
        count = item.count
        if isinstance(count, str):
            self.counts.add(count)
            count = self._number_arg(count, ti.i32, (), "repeat", item.where)
        if item.flag and (self.layouts[item.flag].host_dtype.kind not in "iub" or self.layouts[item.flag].texture):
            raise item.where.error(
                f"repeat_while needs an array of integers, but {item.flag} is {self.layouts[item.flag]}."
            )
        with users_code(self.kernels, item.where):
            if item.flag:
                target.repeat_while(body, self._array_arg(item.flag, "repeat_while", item.where), count)
            else:
                target.repeat(body, count)

    def _graph(self, item: GraphCall) -> tuple[str, Any]:
        """The graph, and its name in a saved module, which holds the values that were built into it."""
        name = item.name
        if saved := next((each for each in self.kernels.all("graphs") if each.startswith(f"{name}(")), None):
            name = self._built_with(name, [n for n in re.findall(r"(\w+)=", saved) if n in self.job.params])
        graph = self.kernels.find(name, "graphs")
        if graph is None:
            known = self.kernels.all("graphs")
            raise item.where.error(f"the kernels have no graph '{name}'.{suggest(name, known)}")
        if tooling.is_kernel(graph):
            raise item.where.error(f"'{item.name}' is a kernel, not a graph. Call it: {item.name}(...).")
        with users_code(self.kernels, item.where):
            if inspect.isroutine(graph):
                wanted = [param for param in inspect.signature(graph).parameters if param in self.job.params]
                name, graph = self._built_with(name, wanted), graph(**{n: plain(self.job.params[n]) for n in wanted})
            if isinstance(graph, ti.graph.GraphBuilder):
                graph = graph.compile()
        if not isinstance(graph, ti.graph.CompiledGraph):
            raise item.where.error(f"'{item.name}' gives a {type(graph).__name__}, not a graph.")
        for arg in graph.args.values():
            self._use(arg, f"the graph {item.name}", item.where)
        return name, graph

    def _built_with(self, name: str, params: list[str]) -> str:
        return f"{name}({', '.join(f'{n}={spell(canonical(self._bake(n)))}' for n in params)})" if params else name

    def _bake(self, name: str) -> Param:
        return self.baked.setdefault(name, self.job.params[name])

    def _call(self, call: Call) -> tuple[Any, tuple[Any, ...]]:
        kernel = self.kernels.find(call.kernel, "kernels")
        if not tooling.is_kernel(kernel):
            cause = f"unknown kernel '{call.kernel}'" if kernel is None else f"'{call.kernel}' is not a @ti.kernel"
            raise call.where.error(f"{cause}.{suggest(call.kernel, self.kernels.all('kernels'))}")
        with users_code(self.kernels, call.where):
            parameters = tooling.parameters(kernel)
        names = [parameter.name for parameter in parameters]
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
        return kernel, tuple(self._argument(call, parameter, given[parameter.name]) for parameter in parameters)

    def _argument(self, call: Call, parameter: Any, given: Argument) -> Any:
        user, where = f"'{parameter.name}' of {call.kernel}", call.where
        if parameter.kind == "template" and given not in self.job.arrays:
            if not isinstance(given, str) or given in self.job.params:
                return self._bake(given) if isinstance(given, str) else given
            if (found := self.kernels.find(given, "fields")) is not None:
                return found
        if isinstance(given, str):
            self._check_known(given, user, where)
        if parameter.kind in ("scalar", "matrix"):
            return self._number_arg(spell(given), parameter.dtype, tuple(parameter.element_shape or ()), user, where)
        if parameter.kind not in ("ndarray", "texture", "rw_texture"):
            raise where.error(
                f"a job cannot pass {spell(given)} as {user}. Annotate it as an ndarray, texture or number."
            )
        texture = parameter.kind != "ndarray"
        _check_array(spell(given), self.layouts.get(spell(given)), parameter, texture, user, where)
        return self._array_arg(str(given), user, where, writes=parameter.kind == "rw_texture")

    def _check_known(self, name: str, user: str, where: Where) -> None:
        known = [*self.job.arrays, *self.job.params]
        if name not in known:
            raise where.error(f"{user} needs '{name}', which is no array or param of the job.{suggest(name, known)}")

    def _number_arg(self, text: str, dtype: Any, element: tuple[int, ...], user: str, where: Where) -> Any:
        kind = ArgKind.MATRIX if element else ArgKind.SCALAR
        taken = self.uses.get(text)
        free = text.isidentifier() and (not taken or _type(taken.arg) == type_name(dtype, element))
        name = text if free else f"{text}:{type_name(dtype, element)}"
        return self._use(Arg(kind, name, element_type(dtype, element)), user, where)

    def _array_arg(self, name: str, user: str, where: Where, *, writes: bool = False) -> Any:
        layout = self.layouts[name]
        ndim = len(layout.shape)
        if not layout.texture:
            arg = Arg(ArgKind.NDARRAY, name, element_type(layout.dtype, layout.element), ndim=ndim)
            return self._use(arg, user, where)
        kind = ArgKind.RWTEXTURE if writes else ArgKind.TEXTURE
        if name in self.uses and self.uses[name].arg.kind != kind:
            name = f"{name}:{kind.name.lower()}"
        return self._use(Arg(kind, name, ndim=ndim, **({"fmt": layout.texture} if writes else {})), user, where)

    def _use(self, arg: Any, user: str, where: Where) -> Any:
        use = ArgumentUse(arg, user, where)
        self._value(use, self.job, self.layouts)
        self.uses.setdefault(arg.name, use)
        return arg

    def _value(self, use: ArgumentUse, job: Job, layouts: Mapping[str, ArrayLayout]) -> Any:
        """The checked value of a number, a vector or a matrix. For an array, its layout."""
        arg, source = use.arg, source_of(use.arg)
        if source.isidentifier():
            self._check_known(source, use.user, use.where)
        if arg.kind not in (ArgKind.SCALAR, ArgKind.MATRIX):
            _check_array(source, layouts.get(source), arg, arg.kind in _TEXTURES, use.user, use.where)
            return layouts[source]
        if source in layouts:
            raise use.where.error(f"{use.user} is {_type(arg)}, but '{source}' is an array.")
        value = job.params[source] if source.isidentifier() else _literal(source, use.where)
        what = f"{source} (see {job.where(f'params.{source}')})" if source.isidentifier() else "the argument"
        if shape_of(value) != tuple(arg.element_shape or ()):
            raise use.where.error(f"{use.user} is {_type(arg)}, but {what} is {spell(value)}.")
        exact = np.asarray(value)
        exact = exact.astype(float) if exact.dtype == object else exact
        typed = convert(exact, np.dtype(arg.dtype.numpy), f"{use.user} is {_type(arg)}, but {what}", use.where)
        return (exact.astype(float) if typed.dtype.kind == "f" else typed).tolist()

    def values(self, job: Job, layouts: Mapping[str, ArrayLayout]) -> dict[str, Any]:
        """Each argument's value under these params, which may be those of another point of the sweep."""
        for name in self.counts:
            whole_number(job, name, "the count of a loop", 0, limits.COUNT)
        return {name: self._value(use, job, layouts) for name, use in self.uses.items()}

    def bind(self, graph: Any, values: Mapping[str, Any], arrays: Mapping[str, Any]) -> dict[str, Any]:
        names = [name for name in graph.args if name in values]
        return {n: arrays[source_of(graph.args[n])] if isinstance(values[n], ArrayLayout) else values[n] for n in names}

    def add_to(self, module: Any) -> None:
        """Put in a `ti.aot.Module` all that this job, or one that says `{graph: step}`, would ask of it."""
        for line in (line for lines in self.lines.values() for line in lines if line.kernel):
            names = [parameter.name for parameter in tooling.parameters(line.kernel)]
            with module.add_kernel_template(line.kernel, name=line.name) as template:
                template.instantiate(**dict(zip(names, line.args or (), strict=True)))
        for name, graph in (self.builders | dict(self.named.values())).items():
            module.add_graph(name, graph)

    def taken(self) -> set[str]:
        """The params and arrays that some call, graph or loop takes."""
        return {*self.baked, *(source_of(use.arg) for use in self.uses.values())}

    def integers(self) -> set[str]:
        numbers = [use.arg for use in self.uses.values() if source_of(use.arg) in self.job.params]
        return {source_of(arg) for arg in numbers if np.dtype(arg.dtype.numpy).kind != "f"}

    def outline(self, values: Mapping[str, Any]) -> tuple[OutlineEntry, ...]:
        return tuple(
            OutlineEntry(phase, line.depth, line.name, line.args and tuple(_shown(arg, values) for arg in line.args))
            for phase, lines in self.lines.items()
            for line in lines
        )


def _graph_items(items: tuple[Item, ...]) -> Iterator[GraphCall]:
    for item in items:
        if isinstance(item, GraphCall):
            yield item
        elif isinstance(item, Repeat):
            yield from _graph_items(item.body)


def _type(arg: Any) -> str:
    return type_name(arg.dtype, tuple(arg.element_shape or ()))


def _shown(arg: Any, values: Mapping[str, Any]) -> str:
    if not isinstance(arg, Arg):
        return spell(canonical(arg)) if isinstance(arg, int | float | tuple) else type(arg).__name__
    value, source = values[arg.name], source_of(arg)
    if isinstance(value, ArrayLayout):
        return f"{source}: {value}"
    return f"{source}: {_type(arg)} = {value}" if source.isidentifier() else f"{source}: {_type(arg)}"


def _check_array(name: str, layout: ArrayLayout | None, wanted: Any, texture: bool, user: str, where: Where) -> None:
    """`wanted` is a kernel's parameter or a graph's argument. What it leaves open is None."""
    kind = "a texture" if texture else "an array"
    if layout is None or bool(layout.texture) != texture:
        raise where.error(f"{user} is {kind}, but '{name}' is {layout or 'a param or a number'}.")
    if wanted.ndim is not None and wanted.ndim != len(layout.shape):
        raise where.error(f"{user} has rank {wanted.ndim}, but '{name}' has rank {len(layout.shape)}: {layout}.")
    if texture:
        return
    if wanted.dtype is not None and wanted.dtype != layout.dtype:
        raise where.error(f"{user} has dtype {wanted.dtype.name}, but '{name}' has dtype {layout.dtype.name}.")
    if wanted.element_shape is not None and tuple(wanted.element_shape) != layout.element:
        raise where.error(
            f"{user} has element: {list(wanted.element_shape)}, but '{name}' has element: {list(layout.element)}."
        )
