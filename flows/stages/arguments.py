"""A job's params, arrays and expressions as the arguments of graphs.

An argument's name says where its value comes from: `u` is an array, `alpha` a param, `alpha:f64` that param where
a second kernel wants another type, and `0.5:f32` or `2 * dx:f32` a literal or an expression. So a graph's own `args`
are enough to bind it, whether it was built here, by the user or in a saved module, and it serves for any values of the
params.
"""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from ti_flows import stepping
from ti_flows.job import Job, expressions
from ti_flows.job.expressions import shape_of
from ti_flows.job.model import MOMENT, canonical, spell
from ti_flows.messages import Where, suggest
from ti_flows.stages.files import convert
from ti_flows.stages.kernels import Kernels
from ti_flows.stages.layouts import ArrayLayout, element_type, type_name

import ti_runtime as ti

Arg, ArgKind = ti.graph.Arg, ti.graph.ArgKind
TEXTURES = (ArgKind.TEXTURE, ArgKind.RWTEXTURE)
NUMBERS = (ArgKind.SCALAR, ArgKind.MATRIX)


@dataclass(frozen=True)
class Use:
    """A graph argument, with the first place in the job that asks for it."""

    arg: Any
    user: str
    where: Where

    @property
    def source(self) -> str:
        return source_of(self.arg)


def source_of(arg: Any) -> str:
    return re.sub(r":[\w ]+$", "", arg.name)


def moments_in(job: Job, text: str) -> set[str]:
    """Which of `step` and `next_stop` an argument takes from the run."""
    return expressions.names(text) & {*MOMENT} - job.known.keys() if job.is_arithmetic(text) else set()


def path_of(job: Job, text: str) -> str | None:
    """The path into the user's code for which an argument stands, unless it is one of the job's own."""
    if text in job.arrays:
        return job.arrays[text].path
    return text if expressions.is_path(text) and not job.is_arithmetic(text) else None


def is_own(job: Job, text: str) -> bool:
    return text in job.arrays or job.is_arithmetic(text)


def is_meant_as_path(job: Job, kernels: Kernels, text: str) -> bool:
    """A lone name that the kernels lack is more likely a mistyped param."""
    path = path_of(job, text)
    return path is not None and (kernels.has(path) or not path.isidentifier() or kernels.is_made_later(path))


def unknown(job: Job, text: str, user: str, where: Where) -> Exception:
    known = [*job.arrays, *job.params, *job.derived]
    if expressions.is_path(text):
        return where.error(f"{user} needs '{text}', which is no array or param of the job.{suggest(text, known)}")
    name = min(expressions.names(text) - {*job.known, *MOMENT} or job.arrays.keys() & expressions.names(text))
    cause = "an array" if name in job.arrays else f"no param of the job.{suggest(name, known)}".removesuffix(".")
    return where.error(f"{user} needs {text}, but arithmetic is on params, and '{name}' is {cause}.")


def require_clock(job: Job, text: str, where: Where) -> None:
    if "next_stop" in moments_in(job, text) and not job.clock:
        raise where.error("next_stop is a value of the clock, and the job has no `clock`.")


class Arguments:
    """Those of the graphs that are made from one list of calls. If `follows`, they may be paths."""

    def __init__(self, job: Job, kernels: Kernels, layouts: Mapping[str, ArrayLayout], *, follows: bool) -> None:
        self._job, self._kernels, self._layouts, self._follows = job, kernels, layouts, follows
        self.uses: dict[str, Use] = {}

    def number(self, text: str, dtype: Any, element: tuple[int, ...], user: str, where: Where) -> Any:
        kind = ArgKind.MATRIX if element else ArgKind.SCALAR
        taken = self.uses.get(text)
        free = text.isidentifier() and (not taken or _type(taken.arg) == type_name(dtype, element))
        name = text if free else f"{text}:{type_name(dtype, element)}"
        return self.use(Arg(kind, name, element_type(dtype, element)), user, where)

    def array(
        self, name: str, wanted: Any, user: str, where: Where, *, texture: bool = False, writes: bool = False
    ) -> Any:
        """`wanted` is a kernel's parameter or a graph's argument, or None."""
        layout = _checked(name, self.layout(name, user, where), wanted, texture, user, where)
        ndim = len(layout.shape)
        if not layout.texture:
            arg = Arg(ArgKind.NDARRAY, name, element_type(layout.dtype, layout.element), ndim=ndim)
            return self.use(arg, user, where)
        kind = ArgKind.RWTEXTURE if writes else ArgKind.TEXTURE
        if name in self.uses and self.uses[name].arg.kind != kind:
            name = f"{name}:{kind.name.lower()}"
        return self.use(Arg(kind, name, ndim=ndim, **({"fmt": layout.texture} if writes else {})), user, where)

    def like(self, arg: Any, text: str, user: str, where: Where) -> Any:
        """An argument of the same type, whose value `text` gives."""
        if arg.kind in NUMBERS:
            return self.number(text, arg.dtype, tuple(arg.element_shape), user, where)
        return self.array(text, arg, user, where, texture=arg.kind in TEXTURES, writes=arg.kind == ArgKind.RWTEXTURE)

    def use(self, arg: Any, user: str, where: Where) -> Any:
        use = Use(arg, user, where)
        self._check(use, self._job, self._layouts)
        self.uses.setdefault(arg.name, use)
        return arg

    def _path(self, text: str, user: str, where: Where) -> str | None:
        """Refuses a name that is nobody's."""
        path = path_of(self._job, text)
        if not (is_own(self._job, text) or (self._follows and is_meant_as_path(self._job, self._kernels, text))):
            raise unknown(self._job, text, user, where)
        return path

    def layout(
        self, text: str, user: str, where: Where, layouts: Mapping[str, ArrayLayout] | None = None
    ) -> ArrayLayout | None:
        if path := self._path(text, user, where):
            return ArrayLayout.of(self._kernels.follow(path, where))
        return (layouts or self._layouts).get(text)

    def _check(self, use: Use, job: Job, layouts: Mapping[str, ArrayLayout]) -> None:
        layout = self.layout(use.source, use.user, use.where, layouts)
        if use.arg.kind not in NUMBERS:
            _checked(use.source, layout, use.arg, use.arg.kind in TEXTURES, use.user, use.where)
        elif layout:
            raise use.where.error(f"{use.user} is {_type(use.arg)}, but '{use.source}' is an array.")
        elif not path_of(job, use.source):
            require_clock(job, use.source, use.where)
            number_for(use, job, 1, 1.0)

    def check(self, job: Job, layouts: Mapping[str, ArrayLayout]) -> None:
        """With these params, which may be those of another point of the sweep."""
        for use in self.uses.values():
            self._check(use, job, layouts)

    def bound(
        self, graph: stepping.Graph, names: list[str], job: Job, arrays: Mapping[str, Any]
    ) -> stepping.BoundGraph:
        """`names` are the graph's arguments. The step loop supplies those that the job does not."""
        fixed: dict[str, Any] = {}
        varying: dict[str, stepping.Action] = {}
        uses = {name: self.uses[name] for name in names if name in self.uses}
        for name, use in uses.items():
            if path := path_of(job, use.source):
                varying[name] = self._kernels.follower(path)
            elif use.source in arrays:
                fixed[name] = arrays[use.source]
            elif moments_in(job, use.source):
                varying[name] = _at_each_moment(use, job)
            else:
                fixed[name] = number_for(use, job)
        takes_step = any("step" in moments_in(job, use.source) for use in uses.values())
        return stepping.BoundGraph(graph, fixed, varying, takes_step)

    def shown(self, arg: Any, job: Job, layouts: Mapping[str, ArrayLayout]) -> str:
        if not isinstance(arg, Arg):
            return spell(canonical(arg)) if isinstance(arg, int | float | tuple | str) else type(arg).__name__
        use = self.uses[arg.name]
        if arg.kind not in NUMBERS:
            return f"{use.source}: {self.layout(use.source, use.user, use.where, layouts)}"
        is_fixed = expressions.names(use.source) and not (path_of(job, use.source) or moments_in(job, use.source))
        is_fixed = is_fixed and job.params_in(use.source).isdisjoint(job.varied)
        return f"{use.source}: {_type(arg)}" + (f" = {number_for(use, job)}" if is_fixed else "")

    def stop_precision(self) -> float:
        """The epsilon of the coarsest float as which a kernel takes `next_stop`."""
        uses = (use for use in self.uses.values() if "next_stop" in moments_in(self._job, use.source))
        return max((float(np.finfo(use.arg.dtype.numpy).eps) for use in uses if use.arg.dtype.is_float), default=0.0)


def _at_each_moment(use: Use, job: Job) -> stepping.Action:
    if use.source == "step":
        return lambda step, _: step
    if use.source == "next_stop" and use.arg.dtype.is_float:
        return lambda _, next_stop: next_stop
    return functools.partial(number_for, use, job)


def number_for(use: Use, job: Job, step: int = 0, next_stop: float = 0.0) -> Any:
    """The checked value of a number, a vector or a matrix."""
    arg, source, dtype = use.arg, use.source, np.dtype(use.arg.dtype.numpy)
    is_param = source in job.params
    value = job.params[source] if is_param else job.evaluate(source, use.where, {"step": step, "next_stop": next_stop})
    is_literal = not expressions.names(source)
    what = f"{source} (see {job.where(f'params.{source}')})" if is_param else "the argument" if is_literal else source
    if isinstance(value, str):
        raise use.where.error(f"{use.user} is {_type(arg)}, but {what} is the text {value[:60]!r}.")
    if shape_of(value) != tuple(arg.element_shape or ()):
        raise use.where.error(f"{use.user} is {_type(arg)}, but {what} is {spell(value)}.")
    exact = np.asarray(value)
    exact = exact.astype(float) if exact.dtype == object else exact
    if not is_param and dtype.kind in "iu" and exact.dtype.kind == "f" and np.allclose(exact, exact.round(), 1e-12, 0):
        exact = exact.round()  # Arithmetic leaves noise in the last digits.
    typed = convert(np.asarray(exact), dtype, f"{use.user} is {_type(arg)}, but {what}", use.where)
    return (exact.astype(float) if typed.dtype.kind == "f" else typed).tolist()


def _type(arg: Any) -> str:
    return type_name(arg.dtype, tuple(arg.element_shape or ()))


def _checked(name: str, layout: ArrayLayout | None, wanted: Any, texture: bool, user: str, where: Where) -> ArrayLayout:
    """What `wanted` leaves open is None."""
    kind = "a texture" if texture else "an array"
    if layout is None or bool(layout.texture) != texture:
        raise where.error(f"{user} is {kind}, but '{name}' is {layout or 'a param or a number'}.")
    if wanted is not None and wanted.ndim is not None and wanted.ndim != len(layout.shape):
        raise where.error(f"{user} has rank {wanted.ndim}, but '{name}' has rank {len(layout.shape)}: {layout}.")
    if texture or wanted is None:
        return layout
    if wanted.dtype is not None and wanted.dtype != layout.dtype:
        raise where.error(f"{user} has dtype {wanted.dtype.name}, but '{name}' has dtype {layout.dtype.name}.")
    if wanted.element_shape is not None and tuple(wanted.element_shape) != layout.element:
        raise where.error(
            f"{user} has element: {list(wanted.element_shape)}, but '{name}' has element: {list(layout.element)}."
        )
    return layout
