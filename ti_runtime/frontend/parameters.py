"""Kernel parameters for values and templates: how each checks its argument, and what the body sees of it."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Hashable
from types import MethodType
from typing import Any

import numpy as np

from ti_runtime.arrays.ndarray import Ndarray
from ti_runtime.base.dtypes import DataType, Number
from ti_runtime.base.errors import TaichiRuntimeTypeError, TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime.program import Program
from ti_runtime.values.conversion import scalar_types
from ti_runtime.values.expr import Expr, plain
from ti_runtime.values.matrix import Matrix
from ti_runtime.values.matrix_type import MatrixType
from ti_runtime.values.struct import Struct
from ti_runtime.values.variables import CompoundType


class Values(list[Any]):
    """The numbers and views of one launch, one for each parameter of the IR."""

    has_foreign = False
    owners: tuple[tuple[int, Any], ...] = ()  # each ndarray and tensor that has a gradient, with its position


class Parameter(ABC):
    """Made for one program, whose default types it has taken. `label` names it in messages."""

    position: int | None = None  # among those of a kernel, not counting `self`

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
            text = f"(type={type(value)}) cannot be converted into required type {dtype}"
            if self.position is None:
                raise self.refusal(f"{text}: got {value!r:.60}")
            raise TaichiRuntimeTypeError(f"Argument ({self.position},) {text}. {self.label} is {value!r:.60}.")
        if abs(dtype.convert(plain(value))) == float("inf") != abs(plain(value)):
            raise self.refusal(f"is {value}, which is out of range for {dtype}")
        return float(value)


class ScalarParameter(Parameter):
    def __init__(self, program: Program, name: str, label: str, dtype: DataType) -> None:
        super().__init__(program, name, label)
        self.dtype = dtype
        self._plain, self._low, self._high = dtype.plain_numbers

    def flatten(self, value: Any, out: Values) -> None:
        fits = type(value) in self._plain and self._low <= value <= self._high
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
        if isinstance(value, Struct) and value._kind not in (self.kind, None) and not isinstance(value, self.kind):  # type: ignore[arg-type]
            raise self.refusal(f"of {value._kind} cannot be converted into required type {self.kind}")
        try:
            scalars = self.kind._scalars(value)
        except TaichiTypeError as error:
            raise self.refusal(f"(type={type(value)}) cannot be converted into required type: {error}") from None
        out += map(self.number, scalars, self.dtypes)

    def declare(self, key: Any, value: Any, params: list[ir.Param]) -> Any:
        args = [ir.Value("arg", dtype, (), self.name) for dtype in self.dtypes]
        params += args
        return self.kind._build(map(Expr, args))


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
        if isinstance(value, Matrix):
            return value._shape, self.flatten(value._parts(), out)
        if isinstance(value, Struct):
            return *value._entries, self.flatten([*value._parts(), *value._methods.values()], out)
        if isinstance(value, MethodType):  # a new object each time that it is looked up
            return self.flatten((value.__func__, value.__self__), out)
        return value if isinstance(value, MatrixType) else Identity(value)

    def declare(self, key: Any, value: Any, params: list[ir.Param]) -> Any:
        return value
