"""Assignment in its three forms. The first one to a name declares a variable and fixes its type."""

import ast
from typing import Any

import numpy as np

from ti_runtime.arrays.array_ref import ArrayRef
from ti_runtime.arrays.field import Field
from ti_runtime.base.errors import TaichiSyntaxError, TaichiTypeError
from ti_runtime.frontend.effects import may_change
from ti_runtime.frontend.expressions import BINARY, bind_constants, evaluate, is_static, reach, unpack, value_of
from ti_runtime.frontend.frame import Frame
from ti_runtime.ir import nodes as ir
from ti_runtime.values import variables
from ti_runtime.values.conversion import cast_loosely
from ti_runtime.values.expr import Ref
from ti_runtime.values.matrix_type import MatrixType
from ti_runtime.values.struct import Struct, StructType

_ATOMIC: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
}


def _writable(frame: Frame, target: ast.expr) -> Any:
    root = target
    while isinstance(root, ast.Subscript | ast.Attribute):
        root = root.value
    place = evaluate(frame, target)
    if isinstance(root, ast.Name) and not (
        variables.is_place(place) and (variables.scalars(place) or root is not target)
    ):
        role = found[1] if (found := frame.find(root.id)) else "Global"
        if role:
            raise TaichiSyntaxError(
                f'{role} "{root.id}" is immutable in the kernel. '
                "If you want to change its value, please create a new variable. "
                f"Variable '{ast.unparse(target)}' cannot be assigned."
            )
    return place


def _declares(frame: Frame, name: str, value: Any) -> bool:
    """`_` takes whatever is thrown away, so it starts anew where it cannot hold the value."""
    if (found := frame.find(name)) is None:
        return True
    return name == "_" and not (
        variables.is_place(found[0]) and variables.describe(found[0]) == variables.describe(value)
    )


def _store(frame: Frame, target: ast.expr, value: Any) -> None:
    if isinstance(target, ast.Tuple | ast.List):
        for item, part in unpack(target, value):
            _store(frame, item, part)
    elif isinstance(target, ast.Name) and _declares(frame, target.id, value):
        if isinstance(value, ArrayRef) and value._buffer.kind is ir.Kind.SHARED:
            frame.bind(target.id, value, "A SharedArray")
            return
        if isinstance(value, Field | ArrayRef | str):
            raise TaichiTypeError(
                f"Invalid constant scalar data type: {type(value)}. A variable holds numbers: "
                f"to give this a name, write `{target.id} = ti.static(...)`."
            )
        if isinstance(value, np.ndarray):
            raise TaichiTypeError(
                "Only 0-dimensional numpy array can be used to initialize a scalar expression. "
                "Make a ti.Vector or a ti.Matrix of it."
            )
        frame.bind(target.id, variables.variable(value))
    else:
        place = _writable(frame, target)
        if isinstance(place, Struct) and not isinstance(value, Struct | dict):
            raise TaichiTypeError(f"Only dict or Struct can be assigned to a Struct, not {variables.describe(value)}")
        variables.assign(place, value)


def _bind_static(frame: Frame, target: ast.expr, value: Any) -> None:
    if isinstance(target, ast.Subscript | ast.Attribute):
        raise TaichiSyntaxError("Static assign cannot be used on elements in arrays")
    if any(isinstance(name, ast.Name) and frame.find(name.id) for name in ast.walk(target)):
        raise TaichiSyntaxError("Recreating variables is not allowed")
    bind_constants(frame, target, value, "Static value")


def assign(frame: Frame, node: ast.Assign) -> None:
    get, put = (reach, _bind_static) if is_static(frame, node.value) else (value_of, _store)
    value = get(frame, node.value)
    for target in node.targets:
        put(frame, target, value)


def assign_annotated(frame: Frame, node: ast.AnnAssign) -> None:
    if node.value is None or not isinstance(node.target, ast.Name):
        raise TaichiSyntaxError("An annotated assignment needs a name and a value")
    annotation = evaluate(frame, node.annotation)
    if is_static(frame, node.value):
        return _bind_static(frame, node.target, reach(frame, node.value))
    value = value_of(frame, node.value)
    if isinstance(annotation, MatrixType | StructType):
        value = annotation(value) if isinstance(annotation, MatrixType) else annotation.cast(value)
    else:
        value = cast_loosely(value, annotation)
    if (found := frame.find(node.target.id)) and variables.describe(found[0]) != variables.describe(value):
        raise TaichiSyntaxError("Static assign cannot have type overloading")
    _store(frame, node.target, value)


def assign_augmented(frame: Frame, node: ast.AugAssign) -> None:
    """The target is read before the operand is evaluated, as in Python, unless the update has to be atomic."""
    state, place, op = frame.trace, _writable(frame, node.target), _ATOMIC.get(type(node.op))
    with state.collect() as block:
        operand = value_of(frame, node.value)
    if not (scalars := variables.scalars(place)):
        raise TaichiSyntaxError(f"Variable '{ast.unparse(node.target)}' cannot be assigned: it holds no numbers")
    is_atomic = op and any(isinstance(scalar, Ref) and scalar.is_shared for scalar in scalars)
    before = variables.read(place) if not is_atomic and may_change(block, place) else None
    state.emit(*block)
    if not op:
        old = variables.read(place) if before is None else before
        return variables.assign(place, BINARY[type(node.op)](old, operand))
    if before is not None:
        variables.assign(place, before)  # no other thread sees it, and the update keeps its own casts and checks
    variables.update(op, place, operand)
