"""The kinds of kernel parameter: how each checks its argument, and what the kernel's body sees of it."""

import inspect
import weakref
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

import numpy as np

from ti_runtime.dtypes import DataType, Number, i32, i64
from ti_runtime.errors import TaichiRuntimeTypeError, TaichiSyntaxError, TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.lang.annotations import NdarrayType, Template
from ti_runtime.lang.array_ref import ArrayRef
from ti_runtime.lang.conversion import scalar_types, value_type
from ti_runtime.lang.expr import Expr, primitive
from ti_runtime.lang.matrix_type import MatrixType, element_of
from ti_runtime.lang.ndarray import Ndarray
from ti_runtime.lang.variables import CompoundType
from ti_runtime.runtime import foreign
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import ArrayType, View

_LARGEST = {16: 65504.0, 32: 3.4028235e38, 64: float("inf")}


class Values(list[Any]):
    """The numbers and views of one launch, one for each parameter of the IR."""

    has_foreign = False


class Parameter(ABC):
    """Made for one program, whose default types it has taken. `label` names it in messages."""

    def __init__(self, program: Program, name: str, label: str) -> None:
        self.program, self.name, self.label = program, name, label

    @abstractmethod
    def flatten(self, value: Any, out: Values) -> Hashable:
        """Checks an argument and appends what a launch needs of it. Returns what the compiled code depends on."""

    @abstractmethod
    def declare(self, key: Any, value: Any, params: list[ir.Param]) -> Any:
        """Appends the parameters of the IR, and returns what the body sees. `key` came from `flatten`."""

    def refusal(self, text: str) -> TaichiRuntimeTypeError:
        return TaichiRuntimeTypeError(f"{self.label} {text}")

    def number(self, value: Any, dtype: DataType) -> Number:
        if isinstance(value, int | np.integer | np.bool_) and not dtype.is_float:
            if dtype.bits != 1 and not dtype.holds(int(value)):
                raise self.refusal(f"is {value}, which is out of range for {dtype}")
            return int(value)
        if not (dtype.is_float and isinstance(value, int | float | np.integer | np.floating | np.bool_)):
            raise self.refusal(
                f"(type={type(value)}) cannot be converted into required type {dtype}: got {value!r:.60}"
            )
        if abs(value) != float("inf") and abs(value.item() if isinstance(value, np.generic) else value) > min(
            _LARGEST[dtype.bits], 1.7976931348623157e308
        ):
            raise self.refusal(f"is {value}, which is out of range for {dtype}")
        return float(value)


class ScalarParameter(Parameter):
    def __init__(self, program: Program, name: str, label: str, dtype: DataType) -> None:
        super().__init__(program, name, label)
        self.dtype = dtype
        self._native: type = float if dtype.is_float else int
        self._low: Any = -_LARGEST[dtype.bits] if dtype.is_float else dtype.limits[0]
        self._high: Any = _LARGEST[dtype.bits] if dtype.is_float else dtype.limits[1]

    def flatten(self, value: Any, out: Values) -> None:
        fits = type(value) is self._native and self._low <= value <= self._high
        out.append(value if fits else self.number(value, self.dtype))

    def declare(self, key: Any, value: Any, params: list[ir.Param]) -> Any:
        params.append(arg := ir.Value("arg", self.dtype, (), self.name))
        return Expr(arg)


class CompoundParameter(Parameter):
    """A matrix or a struct, passed as its scalars."""

    def __init__(self, program: Program, name: str, label: str, kind: CompoundType) -> None:
        super().__init__(program, name, label)
        self.kind, self.dtypes = kind, scalar_types(kind)

    def flatten(self, value: Any, out: Values) -> None:
        try:
            scalars = self.kind._scalars(value)
        except TaichiTypeError as error:
            raise self.refusal(f"has the wrong type: {error}") from None
        out += map(self.number, scalars, self.dtypes)

    def declare(self, key: Any, value: Any, params: list[ir.Param]) -> Any:
        args = [ir.Value("arg", dtype, (), self.name) for dtype in self.dtypes]
        params += args
        return self.kind._build(map(Expr, args))


class ArrayParameter(Parameter):
    """What is None is left to the argument."""

    def __init__(self, program: Program, name: str, label: str, annotation: NdarrayType) -> None:
        super().__init__(program, name, label)
        self.ndim, self.dtype, self.element_shape = annotation.ndim, None, None
        if isinstance(annotation.dtype, MatrixType) and annotation.dtype.given is None:
            self.element_shape = annotation.dtype.shape
        elif annotation.dtype is not None:
            self.dtype, self.element_shape = element_of(annotation.dtype)
        self._accepted: set[ArrayType] = set()

    def mismatch(self, given: ArrayType) -> tuple[str, Any, Any] | None:
        """The property, what is wanted and what is given."""
        checks = [
            ("element_shape", self.element_shape, given.element_shape),
            ("ndim", self.ndim, given.ndim),
            ("dtype", self.dtype, given.dtype),
        ]
        return next(((what, wanted, got) for what, wanted, got in checks if wanted is not None and wanted != got), None)

    def check(self, given: ArrayType) -> None:
        if wrong := self.mismatch(given):
            what, wanted, got = wrong
            raise self.refusal(f"needs an ndarray with {what}={wanted}, but got one with {what}={got}")

    def flatten(self, value: Any, out: Values) -> ArrayType:
        view = value._view if isinstance(value, Ndarray) else self._foreign(value, out)
        if view.program is not self.program:
            view.program.require_alive(self.label)
        if view.type not in self._accepted:
            self.check(view.type)
            self._accepted.add(view.type)
        out.append(view)
        return view.type

    def _foreign(self, value: Any, out: Values) -> View:
        try:
            array = foreign.adopt(value)
            view = array.view(self.program, min(len(self.element_shape or ()), len(array.shape))) if array else None
        except ValueError as error:
            raise ValueError(f"{self.label}: {error}") from None
        if view is None:
            raise self.refusal(f"(type={type(value)}) cannot be converted into required type ndarray")
        out.has_foreign = True
        return view

    def declare(self, key: ArrayType, value: Any, params: list[ir.Param]) -> Any:
        params.append(buffer := ir.Buffer(self.name, ir.Kind.NDARRAY, key.dtype, key.ndim, key.element_shape))
        extents = (ir.Value("extent", i64 if key.is_wide else i32, (), (buffer, axis)) for axis in range(key.ndim))
        return ArrayRef(buffer, tuple(map(Expr, extents)))


class Identity:
    """An object as a key, without keeping it alive. Unlike a weak reference, it compares by identity."""

    __slots__ = ("_hash", "target")

    def __init__(self, value: Any) -> None:
        self._hash = id(value)
        try:
            self.target: Any = weakref.ref(value)
        except TypeError:
            self.target = lambda: value

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and self._hash == other._hash and self.target() is other.target()


class TemplateParameter(Parameter):
    def flatten(self, value: Any, out: Values) -> Any:
        if isinstance(value, Ndarray | np.ndarray):
            raise self.refusal(
                "is an array. Ndarray shouldn't be passed in via `ti.template()`: "
                "annotate it with `ti.types.ndarray()`."
            )
        if isinstance(value, int | float | str | np.generic) or value is None:
            return type(value), repr(value)
        if isinstance(value, list | tuple):
            return type(value), *(self.flatten(item, out) for item in value)
        if hasattr(value, "_parts"):
            return type(value), getattr(value, "_shape", None), self.flatten(value._parts(), out)
        return value if isinstance(value, MatrixType) else Identity(value)

    def declare(self, key: Any, value: Any, params: list[ir.Param]) -> Any:
        return value


def kind_of(function: str, position: int, declared: inspect.Parameter) -> Any:
    """The annotation in its normal form. A kernel's first parameter may be a bare `self`."""
    if declared.kind not in (declared.POSITIONAL_ONLY, declared.POSITIONAL_OR_KEYWORD):
        raise TaichiSyntaxError(
            f"Taichi kernels do not support variable or keyword-only parameters: `{declared}` of {function}"
        )
    annotation = declared.annotation
    if annotation is declared.empty:
        if position or declared.name != "self":
            raise TaichiSyntaxError(
                f"Taichi kernels parameters must be type annotated: `{declared.name}` of {function}"
            )
        return Template()
    annotation = annotation() if annotation is Template or annotation is NdarrayType else annotation
    if not (isinstance(annotation, Template | NdarrayType) or value_type(annotation)):
        raise TaichiSyntaxError(
            f"Invalid type annotation (argument {position}) of Taichi kernel {function}: {annotation!r}"
        )
    return annotation


def parameter_for(program: Program, name: str, label: str, annotation: Any) -> Parameter:
    if isinstance(annotation, Template):
        return TemplateParameter(program, name, label)
    if isinstance(annotation, NdarrayType):
        return ArrayParameter(program, name, label, annotation)
    if dtype := primitive(annotation):
        return ScalarParameter(program, name, label, dtype)
    kind = value_type(annotation)
    assert kind is not None
    return CompoundParameter(program, name, label, kind)
