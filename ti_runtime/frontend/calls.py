"""Calls in kernels. Python's built-ins get their kernel meaning; anything else is simply called, at compile time."""

import ast
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import TaichiSyntaxError, TaichiTypeError
from ti_runtime.values import ops
from ti_runtime.values.expr import Expr, is_scalar, plain
from ti_runtime.values.loops import Range
from ti_runtime.values.matrix import Matrix
from ti_runtime.values.messages import is_dynamic, print_in_kernel

_MATH = {"sqrt", "exp", "log", "pow", "sin", "cos", "tan", "asin", "acos", "atan2", "tanh", "floor", "ceil"}


def _range(*args: Any) -> Any:
    if not 1 <= len(args) <= 3:
        raise TaichiSyntaxError(f"Range should have 1 or 2 arguments, or 3 with a step, found {len(args)}")
    if all(isinstance(plain(arg), int) for arg in args):
        return range(*args)
    return Range(0, args[0]) if len(args) == 1 else Range(*args)


def _conversion(kind: type) -> Callable[[Any], Any]:
    return lambda value: ops.cast(value, kind) if isinstance(value, Expr | Matrix) else kind(value)


def _extremum(ours: Callable[..., Any]) -> Callable[..., Any]:
    def extremum(*args: Any) -> Any:
        return ours(*args[0]) if len(args) == 1 and isinstance(args[0], list | tuple | range) else ours(*args)

    return extremum


def _quantifier(builtin: Callable[[Any], bool]) -> Callable[[Any], Any]:
    return lambda values: (
        getattr(Matrix(values), builtin.__name__)() if isinstance(values, Matrix | list | tuple) else values != 0
    )


_BUILTINS: dict[Any, Callable[..., Any]] = {
    range: _range,
    print: print_in_kernel,
    round: lambda *args: ops.round(*args) if is_dynamic(args) or isinstance(args[0], Matrix) else round(*args),
    min: _extremum(ops.min),
    max: _extremum(ops.max),
    **{kind: _conversion(kind) for kind in (int, float, bool)},
    **{builtin: _quantifier(builtin) for builtin in (any, all)},
}
_BY_IDENTITY = {id(builtin): ours for builtin, ours in _BUILTINS.items()}


def _may_be_cell(node: ast.AST) -> bool:
    """A constant that comes from a matrix or a func is a Python number here, but no literal in Taichi."""
    is_swizzle = isinstance(node, ast.Attribute) and node.attr in set("xyzwrgbastpq")
    return is_swizzle or isinstance(node, ast.Call | ast.Subscript)


def construct(dtype: DataType, args: list[Any], nodes: Sequence[ast.expr]) -> Any:
    """`ti.f32(x)` casts a value, but only gives a literal a type of its own kind."""
    if len(args) != 1:
        raise TaichiSyntaxError("A primitive type can only decorate a single expression.")
    if not is_scalar(args[0]):
        raise TaichiSyntaxError("A primitive type cannot decorate an expression with a compound type. Use `ti.cast`.")
    number = plain(args[0])
    if type(number) is (int if dtype.is_float else float) and not any(map(_may_be_cell, ast.walk(nodes[0]))):
        given, wanted = ("Integer", "integer") if dtype.is_float else ("Floating-point", "floating-point")
        raise TaichiTypeError(
            f"{given} literals must be annotated with a {wanted} type. For type casting, use `ti.cast`."
        )
    if isinstance(number, int) and not dtype.is_float and not dtype.holds(number):
        raise TaichiTypeError(f"Integer literal {number} exceeded the range of specified dtype: {dtype}")
    return ops.cast(args[0], dtype)


def is_foreign(function: Any) -> bool:
    """Whether it is neither ours nor built into Python, so that a user may wrongly expect it to run on the device."""
    function = getattr(function, "__func__", function)
    if isinstance(function, np.ufunc):
        return True
    if isinstance(function, BuiltinFunctionType) and not isinstance(function.__self__, ModuleType):
        return type(function.__self__).__module__ != "builtins"
    return isinstance(function, FunctionType | BuiltinFunctionType) and (
        str(function.__module__).partition(".")[0] not in ("builtins", "ti_runtime")
    )


def call(function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    try:
        return _BY_IDENTITY.get(id(function), function)(*args, **keywords)
    except TypeError as error:
        library = "numpy" if isinstance(function, np.ufunc) else getattr(function, "__module__", None)
        name = getattr(function, "__name__", "<lambda>")
        if library not in ("math", "numpy") or not is_dynamic(args):
            if type(error) is TypeError and name != "<lambda>":
                error.args = (f"TypeError when calling `{name}`: {error}.",)
            raise
        ours = name.replace("arc", "a")
        hint = f"\nDid you mean to use `ti.{ours}` instead of `{library}.{name}`?" * (ours in _MATH)
        raise TaichiTypeError(
            f"TypeError when calling `{name}`: must be real number, not Taichi Expression.{hint}"
        ) from error
