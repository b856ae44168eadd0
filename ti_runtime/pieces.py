"""Takes the runtime's objects apart and puts them together again, for checkpoints. `tooling` is its only user."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import ti_runtime
from ti_runtime.arrays import declare
from ti_runtime.arrays.argpack import ArgPack, ArgPackType
from ti_runtime.arrays.field import Field, MatrixField, NumberField, ScalarField, number_field
from ti_runtime.arrays.ndarray import MatrixNdarray, Ndarray, ScalarNdarray, VectorNdarray
from ti_runtime.arrays.saved_trees import restore_member
from ti_runtime.arrays.snode import SNode, axes, root
from ti_runtime.arrays.struct_field import StructField
from ti_runtime.arrays.texture import Texture
from ti_runtime.base.dtypes import BY_NAME
from ti_runtime.base.stateful import Stateful
from ti_runtime.frontend.pickling import PickledAsFunction
from ti_runtime.runtime import program, transfer
from ti_runtime.runtime.formats import Format
from ti_runtime.runtime.trees import snapshots
from ti_runtime.runtime.trees.members import MemberView
from ti_runtime.runtime.trees.memory import TreeView
from ti_runtime.runtime.view import View
from ti_runtime.values.matrix import HostCell, Matrix
from ti_runtime.values.matrix_type import MatrixType
from ti_runtime.values.struct import Struct, StructType

COMPANIONS = (".grad", ".dual")
Parts = Mapping[str, Any]


@dataclass(frozen=True)
class Pieces:
    kind: str
    """A key of `MAKERS`, or "fixed" for code and types, which cannot be made again."""
    about: list[Any] = field(default_factory=list)
    """What never changes in it, fit for JSON. That of an array begins with its shape, type and element's shape."""
    parts: dict[str, Any] = field(default_factory=dict)
    """The objects that it refers to, by the rest of their paths."""
    view: View | None = None
    placing: list[Any] | None = None
    """Of a field: its axes from the slowest to the fastest in memory, and the companions that it needs. If it is
    sparse or quantized, its tree and its position there follow, and `view` is the tree's."""


def identity(thing: Any) -> int:
    """Two objects can stand for the whole of one field."""
    return id(thing._storage if type(thing) in (ScalarField, MatrixField) and thing._component is None else thing)


def is_array(thing: Any) -> bool:
    return issubclass(type(thing), Field | Ndarray | Texture)


def field_views() -> list[View]:
    """The memory of every field of the program that is still alive."""
    views = [each for each in list(program.current().resources) if isinstance(each, View)]
    return sorted((view for view in views if view.name and not view.is_component), key=lambda view: view.name)


def take_apart(thing: Any) -> Pieces:
    if isinstance(thing, Matrix):
        cells = {f"[{index}]": cell for index, cell in enumerate(thing._cells)}
        return Pieces("matrix", [list(thing._shape), thing._dtype and thing._dtype.name], cells)
    if isinstance(thing, Struct):
        members = {f".{name}": member for name, member in thing._entries.items()}
        extras = {".<methods>": thing._methods or None, ".<type>": thing._kind}
        return Pieces("struct", [list(thing._entries), isinstance(thing, ArgPack)], members | extras)
    if isinstance(thing, HostCell):
        return _live_cell(thing)
    if isinstance(thing, StructField):
        members = {f".{name}": member for name, member in thing._fields.items()}
        return Pieces("struct field", [list(thing._fields)], members | {".<methods>": thing._methods or None})
    if isinstance(thing, NumberField):
        return _field(thing)
    if isinstance(thing, SNode) and thing._tree and (inside := _field_of_tree(thing)):
        return Pieces("snode", [thing._tree[1]], {".<field>": inside})
    if isinstance(thing, Ndarray | Texture) and thing._view.program is program.peek():
        view = thing._view
        about = [list(view.shape), view.dtype.name, list(view.element_shape)]
        if isinstance(thing, Texture):
            return Pieces("texture", [*about, thing.fmt.name], view=view)
        return Pieces("ndarray", about, {".grad": thing.grad} if thing.grad is not None else {}, view)
    if isinstance(thing, Stateful):
        state = {f".{name}": value for name, value in thing._state().items()}
        return Pieces("stateful", [thing._path, *thing._about()], state)
    if isinstance(thing, StructType):
        return Pieces("fixed", ["struct type"], {".<methods>": thing.methods})
    if isinstance(thing, PickledAsFunction) and "__wrapped__" in vars(thing):
        return Pieces("fixed", ["kernel or func"], {".__wrapped__": vars(thing)["__wrapped__"]})
    return Pieces("fixed", [type(thing).__name__])


def _field_of_tree(node: SNode) -> NumberField | None:
    """The first that is still alive."""
    return next(map(number_field, node._top._storages()), None)


def _field(thing: NumberField) -> Pieces:
    storage = thing._storage
    if storage.program is not program.peek() or storage.obstacle:
        return Pieces("fixed", ["field that cannot be used"])
    if thing._component is not None:
        return Pieces("component", [thing._component], {".<whole>": number_field(storage)})
    view = storage.view() if storage.is_placed else None
    offset = storage.origins[0] if view else None
    about = [view and list(view.shape), storage.dtype.name, list(storage.element_shape), offset and list(offset)]
    companions = {f".{kind}": thing._companion(kind) for kind in storage.twins}
    placing: list[Any] = [thing._loop_order() if view else None, dict(storage.companions)]
    if isinstance(view, MemberView):
        words = json.loads(json.dumps(view.tree.tree.words()))
        return Pieces("field", about, companions, view.tree, [*placing, [view.tree.name, words, view.position]])
    return Pieces("field", about, companions, view, placing)


def _live_cell(cell: Any) -> Pieces:
    """Its index is kept and not its address, since an array that is made again may have other strides."""
    array, (address, component) = cell.get.func.__self__, cell.get.args
    view = array._view
    rest = address * view.components if isinstance(view, MemberView) else (address - view.pointer) // view.dtype.size
    index = [0] * len(view.shape)
    for stride, axis in sorted(((stride, axis) for axis, stride in enumerate(view.layout.strides)), reverse=True):
        if view.shape[axis] > 1:
            index[axis], rest = divmod(rest, stride)
    return Pieces("live cell", [index, component], {".<array>": array})


def _make_live_cell(about: list[Any], parts: Parts) -> Any:
    array, (index, component) = parts[".<array>"], about
    live = array._live(tuple(at + first for at, first in zip(index, array._origin or [0] * len(index), strict=True)))
    return live._cells[component] if isinstance(live, Matrix) else live


def _make_field(about: list[Any], parts: Parts) -> Any:
    dtype, element = BY_NAME[about[1]], tuple(about[2])
    return declare.field(MatrixType(element, dtype) if element else dtype)


def _make_ndarray(about: list[Any], parts: Parts) -> Any:
    shape, dtype, element = about
    kind: Any = (ScalarNdarray, VectorNdarray, MatrixNdarray)[len(element)]
    return kind(*element, BY_NAME[dtype], shape)


def _make_struct_field(about: list[Any], parts: Parts) -> Any:
    return StructField({name: parts[f".{name}"] for name in about[0]}, parts[".<methods>"] or {})


MAKERS: dict[str, Callable[[list[Any], Parts], Any]] = {
    "matrix": lambda about, _: Matrix._of(tuple(about[0]), [], about[1] and BY_NAME[about[1]]),
    "struct": lambda about, _: (ArgPack if about[1] else Struct)._of({}),
    "live cell": _make_live_cell,
    "struct field": _make_struct_field,
    "component": lambda about, parts: parts[".<whole>"]._scalar_fields[about[0]],
    "snode": lambda about, parts: parts[".<field>"]._view.snodes[about[0]],
    "field": _make_field,
    "ndarray": _make_ndarray,
    "stateful": lambda about, _: attrgetter(about[0])(ti_runtime)._blank(*about[1:]),
    "texture": lambda about, _: Texture(Format[about[3]], about[0]),
}
"""Live cells, struct fields, components and SNodes are made of their parts. Others are made empty, and then filled."""


def fill(thing: Any, about: list[Any], parts: Parts) -> None:
    if isinstance(thing, Matrix):
        thing._cells = list(parts.values())
    elif isinstance(thing, Struct):
        thing._entries = {name: parts[f".{name}"] for name in about[0]}
        thing._methods = parts.get(".<methods>") or {}
        thing._kind = kind if isinstance(kind := parts.get(".<type>"), StructType | ArgPackType) else None
    elif isinstance(thing, StructField):
        for name in about[0]:
            setattr(thing, name, parts[f".{name}"])
    elif isinstance(thing, Ndarray):
        thing.grad = parts.get(".grad")
    elif isinstance(thing, Stateful):
        thing._restore({step[1:]: part for step, part in parts.items()})


def place(thing: NumberField, about: list[Any], placing: list[Any]) -> None:
    """Gives a field the place that it had, if it has none."""
    order, companions, *in_tree = placing
    thing._storage.companions |= companions
    if in_tree and not any(thing._storage.leaves):
        restore_member(thing._storage, in_tree[0], about[3])
    elif about[0] is not None and not thing._storage.is_placed:
        node, shape = root, about[0]
        if order and order != sorted(order):
            for axis in order:
                node = node.dense(axes(axis), shape[axis])
        else:
            node, thing._storage.has_layout = root.dense(axes(*range(len(shape))), shape), False
        node.place(thing, offset=about[3])


def read_values(view: View) -> Any:
    return snapshots.pack(view) if isinstance(view, TreeView) else transfer.to_numpy(view.readable())


def write_values(array: Any, data: Any) -> None:
    """From the bytes of what `read_values` gave. One field of a tree has them for all, and the others have none."""
    view = array._view
    if isinstance(view, MemberView):
        return snapshots.unpack(view.tree, data) if data.size else None
    values = data.view(view.dtype.numpy).reshape(view.shape + view.element_shape)
    if isinstance(array, Texture):
        view.load(values)
    else:
        transfer.from_numpy(view, values)
