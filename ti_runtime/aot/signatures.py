"""Annotations and template values as records, and back."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any, get_args

import numpy as np

from ti_runtime.aot.contents import Constant, Parameter, Type
from ti_runtime.arrays.annotations import NdarrayType, RWTextureType, Template, TextureType
from ti_runtime.arrays.argpack import ArgPackType
from ti_runtime.base import dtypes
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.graph.arg import Arg, ArgKind
from ti_runtime.runtime.formats import Format
from ti_runtime.runtime.view import ArrayType
from ti_runtime.values.expr import primitive
from ti_runtime.values.matrix import Matrix
from ti_runtime.values.matrix_type import MatrixType
from ti_runtime.values.struct import Struct, StructType


def type_record(annotation: Any) -> Type:
    if annotation is Template or isinstance(annotation, Template):
        return Type("template")
    if isinstance(annotation, NdarrayType):
        return Type("ndarray", *annotation.element(), annotation.ndim)
    if isinstance(annotation, TextureType):
        fmt = getattr(annotation, "fmt", None)
        return Type("rw_texture" if fmt else "texture", ndim=annotation.num_dimensions, format=fmt and fmt.name)
    if isinstance(annotation, MatrixType):
        return Type("matrix", annotation.dtype, annotation.shape)
    if isinstance(annotation, StructType | ArgPackType):
        members = tuple((name, type_record(kind)) for name, kind in annotation.members.items())
        return Type("struct" if isinstance(annotation, StructType) else "argpack", members=members)
    if dtype := primitive(annotation):
        return Type("scalar", dtype)
    if items := annotation if isinstance(annotation, tuple | list) else get_args(annotation):
        return Type("tuple", members=tuple(("", type_record(item)) for item in items))
    raise TaichiRuntimeError(f"A module cannot store the type {annotation!r}")


def _element(record: Type) -> Any:
    shape: Any = record.shape
    return MatrixType(shape, record.dtype) if shape else record.dtype


def annotation_of(record: Type) -> Any:
    match record.kind:
        case "template":
            return Template()
        case "ndarray":
            return NdarrayType(_element(record), record.ndim)
        case "scalar" | "matrix":
            return _element(record)
        case "texture":
            return TextureType(record.ndim or 0)
        case "rw_texture":
            return RWTextureType(record.ndim or 0, fmt=Format[record.format or ""])
        case "struct" | "argpack":
            members = {name: annotation_of(member) for name, member in record.members}
            return StructType(members) if record.kind == "struct" else ArgPackType(members)
        case "tuple":
            return tuple(annotation_of(member) for _, member in record.members)
    raise ValueError(f"the type {record.kind!r} is unknown")


def arg_of(name: str, record: Type) -> Arg:
    kind, fmt = ArgKind[record.kind.upper().replace("_", "")], record.format and Format[record.format]
    return Arg(kind, name, _element(record), record.ndim, fmt=fmt)


def key_of(choice: Type) -> Hashable:
    """What the parameter's `flatten` gives for arguments of this type, which leaves nothing open."""
    if choice.kind == "ndarray":
        facts: Any = choice.dtype, choice.ndim, choice.shape, choice.is_wide
        return ArrayType(*facts)
    return tuple(key_of(member) for _, member in choice.members) if choice.kind == "argpack" else None


def settled(declared: Type, key: Any) -> Type:
    """The inverse of `key_of`."""
    if declared.kind == "ndarray":
        return Type("ndarray", key.dtype, key.element_shape, key.ndim, is_wide=key.is_wide)
    if declared.kind == "argpack":
        pairs = zip(declared.members, key, strict=True)
        return Type("argpack", members=tuple((name, settled(member, known)) for (name, member), known in pairs))
    return declared


def is_open(kind: Type) -> bool:
    """Whether it leaves the type of some array to the argument."""
    if kind.kind == "ndarray":
        return None in (kind.dtype, kind.ndim, *(kind.shape or ()))
    return any(is_open(member) for _, member in kind.members)


def has_arrays(kind: Type) -> bool:
    return kind.kind in ("ndarray", "texture", "rw_texture") or any(has_arrays(member) for _, member in kind.members)


def plain(value: Any) -> Any:
    """With Python's numbers for NumPy's, so that either finds the same code."""
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    return value.item() if isinstance(value, np.generic) else value


def constant_record(value: Any, fields: Mapping[str, Any]) -> Constant:
    value = plain(value)
    if value is None or type(value) in (bool, int, float, str):
        return Constant("none" if value is None else type(value).__name__, str(value))
    if isinstance(value, dtypes.DataType):
        return Constant("dtype", value.name)
    if any(value is kind for kind in (bool, int, float)):
        return Constant("type", value.__name__)
    if type(value) in (list, tuple):
        return Constant(type(value).__name__, items=tuple(constant_record(item, fields) for item in value))
    if isinstance(value, Matrix):
        return Constant("matrix", items=(constant_record(value.to_list(), fields),))
    if isinstance(value, Struct):
        return Constant("struct", items=tuple(constant_record((name, value[name]), fields) for name in value._entries))
    for name, field in fields.items():
        if field is value:
            return Constant("field", name)
    raise TaichiRuntimeError(
        f"A module cannot store the value {value!r:.60}: it takes numbers, strings, dtypes, matrices, tuples of those, "
        "and fields that add_field has named. add_kernel(kernel, template_args) can fix a template to any object."
    )


def value_of(record: Constant, fields: Mapping[str, Any]) -> Any:
    items, text = [value_of(item, fields) for item in record.items], record.text
    makers: dict[str, Callable[[], Any]] = {
        "none": lambda: None,
        "bool": lambda: text == "True",
        "int": lambda: int(text),
        "float": lambda: float(text),
        "str": lambda: text,
        "dtype": lambda: dtypes.BY_NAME[text],
        "type": lambda: {"bool": bool, "int": int, "float": float}[text],
        "field": lambda: fields[text],
        "tuple": lambda: tuple(items),
        "list": lambda: items,
        "matrix": lambda: Matrix(*items),
        "struct": lambda: Struct(dict(items)),
    }
    return makers[record.kind]()


def spelled(choice: Type | Constant) -> str:
    """As in the keys of `kernel_tmpls`, and in messages."""
    if isinstance(choice, Constant):
        return f"({' '.join(map(spelled, choice.items))})" if choice.items else choice.text
    if choice.members:
        return f"({' '.join(spelled(member) for _, member in choice.members if key_of(member))})"
    element = "".join(f"[{extent}]" for extent in choice.shape or ())
    return f"{choice.kind}({choice.dtype}{element}, ndim={choice.ndim}{', wide' * choice.is_wide})"


def signature_of(parameters: tuple[Parameter, ...], result: Type | None) -> inspect.Signature:
    declared = [
        inspect.Parameter(each.name, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation_of(each.type))
        for each in parameters
    ]
    return inspect.Signature(declared, return_annotation=annotation_of(result) if result else None)
