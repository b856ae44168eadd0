"""Assignment in its three forms. The first one to a name declares a variable and fixes its type."""

import ast
from typing import Any

from ti_runtime.errors import TaichiSyntaxError
from ti_runtime.frontend.expressions import BINARY, bind_constants, evaluate, unpack, value_of
from ti_runtime.frontend.frame import Frame
from ti_runtime.lang import variables
from ti_runtime.lang.conversion import convert
from ti_runtime.lang.static import static

_ATOMIC: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
}


def is_static(frame: Frame, node: ast.expr) -> bool:
    """Whether the node is a call of `ti.static`, under any name."""
    if not isinstance(node, ast.Call):
        return False
    root = node.func
    while isinstance(root, ast.Attribute):
        root = root.value
    if not isinstance(root, ast.Name) or frame.find(root.id):  # evaluating anything else could write IR
        return False
    return evaluate(frame, node.func) is static


def _writable(frame: Frame, target: ast.expr) -> Any:
    root = target
    while isinstance(root, ast.Subscript | ast.Attribute):
        root = root.value
    place = evaluate(frame, target)
    if isinstance(root, ast.Name) and not all(hasattr(scalar, "place") for scalar in variables.scalars(place)):
        role = found[1] if (found := frame.find(root.id)) else "Global"
        if role:
            raise TaichiSyntaxError(
                f'{role} "{root.id}" is immutable in the kernel. To change it, copy it to a new variable.'
            )
    return place


def _store(frame: Frame, target: ast.expr, value: Any) -> None:
    if isinstance(target, ast.Tuple | ast.List):
        for item, part in unpack(target, value):
            _store(frame, item, part)
    elif isinstance(target, ast.Name) and not frame.find(target.id):
        frame.bind(target.id, variables.variable(value))
    else:
        variables.assign(_writable(frame, target), value)


def assign(frame: Frame, node: ast.Assign) -> None:
    if not is_static(frame, node.value):
        value = value_of(frame, node.value)
        for target in node.targets:
            _store(frame, target, value)
        return
    value = evaluate(frame, node.value)
    for target in node.targets:
        if isinstance(target, ast.Subscript | ast.Attribute):
            raise TaichiSyntaxError("Static assign cannot be used on elements in arrays")
        if any(isinstance(name, ast.Name) and frame.find(name.id) for name in ast.walk(target)):
            raise TaichiSyntaxError("Recreating variables is not allowed")
        bind_constants(frame, target, value, "Static value")


def assign_annotated(frame: Frame, node: ast.AnnAssign) -> None:
    if node.value is None or not isinstance(node.target, ast.Name):
        raise TaichiSyntaxError("An annotated assignment needs a name and a value")
    value = convert(value_of(frame, node.value), evaluate(frame, node.annotation))
    if (found := frame.find(node.target.id)) and variables.describe(found[0]) != variables.describe(value):
        raise TaichiSyntaxError("Static assign cannot have type overloading")
    _store(frame, node.target, value)


def assign_augmented(frame: Frame, node: ast.AugAssign) -> None:
    place, operand = _writable(frame, node.target), value_of(frame, node.value)
    if op := _ATOMIC.get(type(node.op)):
        variables.update(op, place, operand)
    else:
        variables.assign(place, BINARY[type(node.op)](variables.read(place), operand))
