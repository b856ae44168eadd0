"""Annotations, defaults and template values as records, and back."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, get_args

import numpy as np

from ti_runtime import dtypes
from ti_runtime.aot.contents import Constant, Parameter, Type
from ti_runtime.errors import TaichiRuntimeError
from ti_runtime.graph.arg import Arg, ArgKind
from ti_runtime.lang.annotations import NdarrayType, Template
from ti_runtime.lang.expr import primitive
from ti_runtime.lang.matrix import Matrix
from ti_runtime.lang.matrix_type import MatrixType, element_of
from ti_runtime.lang.struct import Struct, StructType


def type_record(annotation: Any) -> Type:
    if annotation is Template or isinstance(annotation, Template):
        return Type("template")
    if isinstance(annotation, NdarrayType):
        element = annotation.dtype
        if element is None or (isinstance(element, MatrixType) and element.given is None):
            return Type("ndarray", None, element.shape if element else None, annotation.ndim)
        return Type("ndarray", *element_of(element), annotation.ndim)
    if isinstance(annotation, MatrixType):
        return Type("matrix", annotation.dtype, annotation.shape)
    if isinstance(annotation, StructType):
        return Type("struct", members=tuple((name, type_record(kind)) for name, kind in annotation.members.items()))
    if dtype := primitive(annotation):
        return Type("scalar", dtype)
    if items := annotation if isinstance(annotation, tuple) else get_args(annotation):
        return Type("tuple", members=tuple(("", type_record(item)) for item in items))
    raise TaichiRuntimeError(f"A module cannot store the type {annotation!r}")


def _element(record: Type) -> Any:
    return MatrixType(record.shape, record.dtype) if record.shape else record.dtype


def annotation_of(record: Type) -> Any:
    match record.kind:
        case "template":
            return Template()
        case "ndarray":
            return NdarrayType(_element(record), record.ndim)
        case "scalar" | "matrix":
            return _element(record)
        case "struct":
            return StructType({name: annotation_of(member) for name, member in record.members})
        case "tuple":
            return tuple(annotation_of(member) for _, member in record.members)
    raise ValueError(f"the type {record.kind!r} is unknown")


def arg_of(name: str, record: Type) -> Arg:
    return Arg(ArgKind[record.kind.upper()], name, _element(record), record.ndim)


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
    element = "".join(f"[{extent}]" for extent in choice.shape or ())
    return f"{choice.kind}({choice.format or choice.dtype}{element}, ndim={choice.ndim})"


def signature_of(
    parameters: tuple[Parameter, ...], result: Type | None, fields: Mapping[str, Any]
) -> inspect.Signature:
    declared = [
        inspect.Parameter(
            each.name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            annotation=annotation_of(each.type),
            default=value_of(each.default, fields) if each.default else inspect.Parameter.empty,
        )
        for each in parameters
    ]
    return inspect.Signature(declared, return_annotation=annotation_of(result) if result else None)
