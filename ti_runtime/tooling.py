"""What `ti_flows` needs of the runtime beyond its public surface. It is private to this distribution."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np

from ti_runtime.ad.slopes import NotSmooth, Slope, slope_at
from ti_runtime.ad.supplies import NotFollowed
from ti_runtime.ad.whole_run import gradient_of, supplies_of
from ti_runtime.alias import TAICHI, TaichiFinder
from ti_runtime.arrays.annotations import NdarrayType, RWTextureType, Template, TextureType
from ti_runtime.arrays.dense import Dense
from ti_runtime.arrays.field import Field, NumberField
from ti_runtime.arrays.texture import Texture
from ti_runtime.backends.devices import use_gpu, why_no_cuda
from ti_runtime.backends.protocol import MOST_MEMBERS, Marker
from ti_runtime.base import dtypes
from ti_runtime.base.syntax import parse
from ti_runtime.drawing.loading import loading_a_job
from ti_runtime.frontend.func import Func, PyFunc
from ti_runtime.frontend.kernel import Kernel
from ti_runtime.frontend.parameters import TemplateParameter, Values
from ti_runtime.frontend.recipes import Decorated, Recipe, decorated, plain_function, portable_options, recipe
from ti_runtime.frontend.routine import Routine
from ti_runtime.graph.arg import Arg
from ti_runtime.graph.batched import BatchedGraph, members_of
from ti_runtime.graph.builder import GraphBuilder, Sequential
from ti_runtime.graph.compiled import CompiledGraph
from ti_runtime.graph.fingerprint import Fingerprint
from ti_runtime.graph.lowering import Lowering
from ti_runtime.graph.nodes import first_uses, renamed
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import schedule, walk
from ti_runtime.ir.meaning import SCHEME
from ti_runtime.pieces import (
    COMPANIONS,
    MAKERS,
    field_views,
    fill,
    identity,
    is_array,
    place,
    read_values,
    take_apart,
    write_values,
)
from ti_runtime.runtime import program
from ti_runtime.runtime.aside import JOBS
from ti_runtime.runtime.members import Members
from ti_runtime.runtime.startup import fixed_arch_and_seed
from ti_runtime.runtime.texture import TextureView
from ti_runtime.runtime.transfer import Download
from ti_runtime.runtime.trees import snapshots
from ti_runtime.runtime.trees.members import MemberView
from ti_runtime.runtime.trees.memory import TreeView
from ti_runtime.runtime.trees.snapshots import Packed
from ti_runtime.runtime.view import View
from ti_runtime.values.expr import primitive
from ti_runtime.values.matrix_type import MatrixType, element_of

__all__ = [
    "COMPANIONS",
    "JOBS",
    "MAKERS",
    "MOST_MEMBERS",
    "SCHEME",
    "TAICHI",
    "BatchedGraph",
    "Decorated",
    "Download",
    "Fingerprint",
    "Marker",
    "Members",
    "NotFollowed",
    "NotSmooth",
    "Parameter",
    "Recipe",
    "Slope",
    "TaichiFinder",
    "View",
    "decorated",
    "field_views",
    "fill",
    "fixed_arch_and_seed",
    "gradient_of",
    "identity",
    "is_array",
    "loading_a_job",
    "members_of",
    "parse",
    "place",
    "plain_function",
    "read_values",
    "recipe",
    "slope_at",
    "supplies_of",
    "take_apart",
    "use_gpu",
    "why_no_cuda",
    "write_values",
]


DTYPES = dtypes.BY_NAME


def cuda_available() -> bool:
    return why_no_cuda() is None


def current_program() -> object | None:
    """Only its identity is of use."""
    return program.peek()


def callers_options() -> dict[str, Any]:
    """The arguments of `ti.init` with which kernels compile as they do outside jobs."""
    return portable_options(host.config) if (host := JOBS.host) else {}


def current_options() -> dict[str, Any]:
    """The arguments of `ti.init` that start a program like the current one."""
    config = program.current().config
    return {"arch": config.arch, "random_seed": config.random_seed, **portable_options(config)}


def template_key(value: Any) -> Hashable:
    """A kernel compiles once for all templates that have the same key."""
    key: Hashable = TemplateParameter(program.current(), "", "A template").flatten(value, Values())
    return key


def arch_and_seed() -> tuple[Any, int]:
    config = program.current().config
    return config.arch, config.random_seed


def device_name() -> str:
    return program.current().backend.device_name


def free_memory() -> int:
    with (owner := program.current()).lock:
        return owner.backend.free_memory()


def marker() -> Marker:
    """It comes after every call so far."""
    with (owner := program.current()).lock:
        return owner.backend.marker()


def set_random_seed(seed: int) -> None:
    program.current().set_seed(seed)


def random_state() -> int:
    """The launch number. With the seed it is the whole random state."""
    return program.current().launch_number


def set_random_state(launch_number: int) -> None:
    program.current().launch_number = launch_number


def dtype_named(name: str) -> dtypes.DataType | None:
    return dtypes.BY_NAME.get(name) or {dtype.numpy.name: dtype for dtype in dtypes.ALL}.get(name)


def is_kernel(thing: Any) -> bool:
    return isinstance(thing.__func__ if isinstance(thing, MethodType) else thing, Kernel)


def is_func(thing: Any) -> bool:
    """Whether only a kernel can call it."""
    function = thing.__func__ if isinstance(thing, MethodType) else thing
    return isinstance(function, Func) and not isinstance(function, PyFunc)


def is_field(thing: Any) -> bool:
    return isinstance(thing, Field)


@dataclass(frozen=True)
class Parameter:
    """None stands where the annotation leaves a choice."""

    name: str
    kind: str  # "scalar", "matrix", "ndarray", "texture", "rw_texture", "template" or "other"
    dtype: dtypes.DataType | None = None
    element_shape: tuple[int, ...] | None = None
    ndim: int | None = None


def _parameter(name: str, annotation: Any) -> Parameter:
    if isinstance(annotation, NdarrayType):
        dtype, element = annotation.element()
        return Parameter(name, "ndarray", dtype, None if None in (element or ()) else element, annotation.ndim)
    if isinstance(annotation, TextureType):
        kind = "rw_texture" if isinstance(annotation, RWTextureType) else "texture"
        return Parameter(name, kind, ndim=annotation.num_dimensions)
    if isinstance(annotation, MatrixType) or primitive(annotation):
        return Parameter(name, "matrix" if isinstance(annotation, MatrixType) else "scalar", *element_of(annotation))
    return Parameter(name, "template" if isinstance(annotation, Template) else "other")


def parameters(kernel: Any) -> tuple[Parameter, ...]:
    bound = isinstance(kernel, MethodType)
    annotations = (kernel.__func__ if bound else kernel).annotations
    return tuple(_parameter(name, annotation) for name, annotation in annotations.items())[bound:]


def is_routine(thing: Any) -> bool:
    return isinstance(thing, Routine)


def suited_to(routine: Routine, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Kernel:
    """It takes each operand as an ndarray or as a field, whichever it is given."""
    return routine.suited_to(args, kwargs)[0]


def _lowering(graph: GraphBuilder | CompiledGraph) -> Lowering:
    return graph._lowering if isinstance(graph, CompiledGraph) else Lowering(program.current(), graph._frozen())


def _uses(lowering: Lowering) -> list[schedule.Use]:
    return [node for node in schedule.distinct(lowering.schedule.nodes) if isinstance(node, schedule.Use)]


def append(target: Sequential, graph: GraphBuilder | CompiledGraph, args: Mapping[str, Arg] | None = None) -> None:
    """Appends a graph that need not be compiled. `args` take the place of its own arguments of those names."""
    root = renamed(graph._root if isinstance(graph, CompiledGraph) else graph._frozen(), args or {})
    target._builder._declare(arg for node in first_uses(root) for arg in node.symbolic_args)
    target._children.append(root)


def repeat_long_while(builder: GraphBuilder, body: Sequential, flag: Arg, count: Arg) -> None:
    """As `repeat_while`, for many turns. On a GPU it is quicker, if only the end of a turn changes the flag."""
    builder.seq()._loop(body, count, flag, is_long=True)


def arguments(builder: GraphBuilder) -> Mapping[str, Arg]:
    return builder._args


def check(builder: GraphBuilder) -> None:
    """Raises any error in the kernels' source, without the native compiler."""
    _lowering(builder)


def prepare(graph: CompiledGraph, args: Mapping[str, Any]) -> None:
    """Checks the arguments and specialises the graph for them. Launches nothing."""
    graph._plan(args)


def fingerprint(graph: GraphBuilder | CompiledGraph) -> Fingerprint:
    """What the graph computes: the same on every arch, and blind to names, lines, prints and `debug`."""
    root = graph._root if isinstance(graph, CompiledGraph) else graph._frozen()
    return Fingerprint(root, _lowering(graph), program.current().config.fast_math)


def draws(graph: GraphBuilder | CompiledGraph) -> bool:
    """Whether some kernel uses random numbers."""
    for kernel in {use.kernel for use in _uses(_lowering(graph))}:
        if isinstance(kernel, ir.Kernel):
            if any(isinstance(each, ir.Call) and each.name == ir.RANDOM for each in walk.statements(kernel.body)):
                return True
        elif kernel.draws:
            return True
    return False


def has_compiled_code(graph: GraphBuilder | CompiledGraph) -> bool:
    """Whether some kernel is hand-written, is a routine or comes from a module."""
    return any(isinstance(use.kernel, schedule.External) for use in _uses(_lowering(graph)))


def field_labels(graph: GraphBuilder | CompiledGraph) -> dict[View, str]:
    """The fields that its code uses, named by the order in which they were made, as stores of scheme 1 name them."""
    labels: dict[View, str] = {}
    lowering = _lowering(graph)
    for slot in dict.fromkeys(slot for use in _uses(lowering) for slot in schedule.fields_of(use.kernel)):
        view = lowering.environment.fields[slot]
        label = view.name
        while label in labels.values():  # Those of loaded modules may have come with a name that is taken.
            label += "_"
        labels[view] = label
    return labels


def written(graph: GraphBuilder | CompiledGraph) -> frozenset[str | View]:
    """The names of the array arguments, and the views of the fields, that some kernel may write."""
    found: set[str | View] = set()
    lowering = _lowering(graph)
    for use in _uses(lowering):
        stored, passed = schedule.written_by(use.kernel), zip(use.kernel.params, use.args, strict=True)
        found |= {arg.name for param, arg in passed if param in stored and isinstance(arg, ir.Buffer)}
        found |= {lowering.environment.fields[each] for each in stored if isinstance(each, ir.FieldSlot)}
    return frozenset(found)


def view_of(array: Any) -> View:
    """Its memory. Only the identity of that is of use."""
    view: View = array._view
    return view


def is_one_array(thing: Any) -> bool:
    """Whether it is an ndarray, a texture, a field that is no struct, or a packed tree."""
    return isinstance(thing, Dense | Texture | Packed)


def is_in_tree(thing: Any) -> bool:
    """Whether it is a sparse or quantized field. A checkpoint then holds its whole tree, packed."""
    return isinstance(thing, NumberField) and thing._storage.top is not None


def is_packed(array: Any) -> bool:
    """Its values are bytes, of any number."""
    return isinstance(array, Packed | TreeView)


def fits(array: Any, values: np.ndarray[Any, Any]) -> bool:
    """Whether `from_numpy` takes them as they are."""
    return snapshots.fits(array._view, values) if is_packed(array) else layout(array) == (values.shape, values.dtype)


def set_all(array: Any, values: np.ndarray[Any, Any]) -> None:
    """As `from_numpy`, but a sparse field is activated where the values are not zero."""
    if isinstance(view := array._view, MemberView):
        (dense := array_over(View.allocate(view.program, view.dtype, view.shape, view.element_shape))).from_numpy(
            values
        )
        return view.scatter(dense._view)
    array.from_numpy(values)


def first_index(array: Any) -> tuple[int, ...]:
    """Zeros, except for a field with an offset."""
    return (array._origin if isinstance(array, Dense) else None) or (0,) * len(array.shape)


def element_type(array: Any) -> Any:
    view: View = array._view
    return MatrixType(view.element_shape, view.dtype) if view.element_shape else view.dtype


def array_over(view: View) -> Any:
    """An array or a texture that shares this memory."""
    if isinstance(view, TreeView):
        return Packed(view)
    array: Any = Texture.__new__(Texture) if isinstance(view, TextureView) else Dense()
    array._view = view
    return array


def fields_within(field: Field) -> Iterator[tuple[str, Any, View]]:
    """The field itself, or its members and their gradients, where they have memory. Each has the rest of its path."""
    for path, leaf in field._leaves().items():
        if leaf._component is None and leaf._storage._view:
            yield path and f".{path}", leaf, leaf._storage._view
        if isinstance(member := leaf._storage._view, MemberView):
            yield f"{path and f'.{path}'}.tree", leaf, member.tree
        for kind, twin in leaf._storage.twins.items():
            if leaf._component is None and twin._view:
                yield f"{path and f'.{path}'}.{kind}", leaf._companion(kind), twin._view


def layout(array: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and the type of `array.to_numpy()`. A packed tree counts as empty."""
    view: View = array._view
    return ((0,) if is_packed(array) else view.shape + view.element_shape), view.dtype.numpy


def start_download(array: Any) -> Download:
    return Download(array._view)
