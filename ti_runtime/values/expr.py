"""Scalars in a kernel: values, and the places that hold them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ti_runtime.base import dtypes
from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import InvalidTypeError, TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import pair
from ti_runtime.ir.ops import CAS
from ti_runtime.values import trace
from ti_runtime.values.operations import OPERATIONS, build

NUMBERS = (int, float, np.integer, np.floating, np.bool_)


class _Unsigned:
    """As an annotation: the unsigned type as wide as the default integer."""

    def __reduce__(self) -> str:
        return "UNSIGNED"


UNSIGNED = _Unsigned()


def _forward(op: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._operate(op, self, other)


def _reflected(op: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._operate(op, other, self)


class Operators(ABC):
    """Python's operators, by the names of `values.operations`."""

    __slots__ = ()
    __array_priority__ = 1000  # makes NumPy's numbers and arrays leave the operation to us

    @abstractmethod
    def _operate(self, op: str, *operands: Any) -> Any: ...

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __mul__, __rmul__ = _forward("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _forward("truediv"), _reflected("truediv")
    __floordiv__, __rfloordiv__ = _forward("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _forward("mod"), _reflected("mod")
    __pow__, __rpow__ = _forward("pow"), _reflected("pow")
    __and__, __rand__ = _forward("and"), _reflected("and")
    __or__, __ror__ = _forward("or"), _reflected("or")
    __xor__, __rxor__ = _forward("xor"), _reflected("xor")
    __lshift__, __rlshift__ = _forward("shl"), _reflected("shl")
    __rshift__, __rrshift__ = _forward("sar"), _reflected("sar")
    __lt__, __gt__ = _forward("lt"), _reflected("lt")
    __le__, __ge__ = _forward("le"), _reflected("le")
    __eq__, __ne__ = _forward("eq"), _forward("ne")
    __hash__ = object.__hash__

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __neg__(self) -> Any:
        return self._operate("neg", self)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self._operate("abs", self)

    def __invert__(self) -> Any:
        return self._operate("invert", self)


class Expr(Operators):
    """A scalar that is known only when the kernel runs."""

    __slots__ = ("_value",)
    __array_ufunc__ = None

    def __init__(self, value: ir.Value) -> None:
        self._value = value

    @property
    def value(self) -> ir.Value:
        return self._value

    @property
    def dtype(self) -> DataType:
        return self._value.dtype

    def _operate(self, op: str, *operands: Any) -> Any:
        if all(is_scalar(operand) or operand is None or isinstance(operand, str) for operand in operands):
            return operate(op, *operands)  # which refuses all but scalars
        is_listed = any(isinstance(operand, list | tuple) for operand in operands)
        return trace.current().broadcast(op, *operands) if is_listed else NotImplemented

    def __bool__(self) -> bool:
        raise TaichiTypeError("This value is known only at run time, but a compile-time constant is needed here")

    def __index__(self) -> int:
        return int(bool(self))

    def __repr__(self) -> str:
        return f"<ti.Expr {self.dtype}>"


class Ref(Expr):
    """A variable or an array element. Each use of `value` reads it anew."""

    __slots__ = ("place",)

    def __init__(self, place: ir.Place) -> None:
        self.place = place

    @property
    def value(self) -> ir.Value:
        return trace.current().load(self.place)

    @property
    def dtype(self) -> DataType:
        return self.place.storage.dtype

    @property
    def is_shared(self) -> bool:
        """Whether other threads can see the place."""
        state, storage = trace.current(), self.place.storage
        return isinstance(storage, ir.Buffer) or (state.in_parallel and storage in state.shared_locals)

    def _note_truncation(self, action: str, value: Any) -> None:
        if not self.dtype.is_float and dtype_of(value).is_float:
            trace.current().warn(f"{action} may lose precision: {self.dtype} <- {dtype_of(value)}")

    def store(self, value: Any) -> None:
        self._note_truncation("Assign", value)
        fits = isinstance(value, int) and not self.dtype.is_float and self.dtype.holds(value)
        trace.current().store(self.place, ir.const(value, self.dtype) if fits else as_value(value))
        wraps = not self.dtype.is_float and self.dtype.bits > 1
        if wraps and isinstance(value, int | np.integer) and not self.dtype.holds(int(value)):
            trace.current().warn(f"Assign loses precision: {value} is out of range for {self.dtype}, and wraps")

    def update(self, op: str, value: Any) -> Expr:
        """Combines `value` into the place, atomically if other threads can see it, and returns what was there."""
        state, operand = trace.current(), as_value(value).cast(self.dtype)
        if op in ("and", "or", "xor") and self.dtype.is_float:
            raise TaichiTypeError(
                f"unsupported operand type(s) for 'atomic_bit_{op}': '{self.dtype}' and '{dtype_of(value)}'"
            )
        self._note_truncation(f"Atomic {op}", value)
        if op == "sub":
            op, operand = "add", ir.Value("neg", self.dtype, (operand,))
        if self.is_shared:
            return Expr(state.atomic(op, self.place, operand))
        return Expr(state.update(op, self.place, operand))

    def _typed(self, value: Any) -> ir.Value:
        """A constant keeps all the bits that the place has room for."""
        self._note_truncation("Atomic cas", value)
        number = plain(value)
        fits = isinstance(number, float) if self.dtype.is_float else type(number) is int and self.dtype.holds(number)
        return ir.const(number, self.dtype) if fits else as_value(value).cast(self.dtype)

    def compare_and_swap(self, expected: Any, desired: Any) -> Expr:
        state, operand = trace.current(), pair(self._typed(expected), self._typed(desired))
        return Expr((state.atomic if self.is_shared else state.update)(CAS, self.place, operand))


class Components(Sequence[Ref]):
    """The places of one variable or array element. Each is made when asked for, as an element may be very wide."""

    def __init__(self, storage: ir.Storage, indices: tuple[ir.Value, ...] = ()) -> None:
        self._storage, self._indices = storage, indices

    def __len__(self) -> int:
        return self._storage.components

    def __getitem__(self, key: Any) -> Any:
        return Ref(ir.Place(self._storage, self._indices, ir.const(range(len(self))[key])))


def is_scalar(value: Any) -> bool:
    return isinstance(value, (Expr, *NUMBERS))


def plain(value: Any) -> Any:
    """A NumPy number as Python's own."""
    return value.item() if isinstance(value, np.generic) else value


def primitive(annotation: Any) -> DataType | None:
    """The primitive type that `annotation` stands for: ours, Python's `int`, `float` or `bool`, or NumPy's."""
    if isinstance(annotation, DataType):
        return annotation
    if annotation is int or annotation is float:
        return trace.settings().default_ip if annotation is int else trace.settings().default_fp
    if annotation is UNSIGNED:
        return trace.settings().default_up
    if annotation is bool:
        return dtypes.u1
    if isinstance(annotation, np.dtype) or (isinstance(annotation, type) and issubclass(annotation, np.generic)):
        return dtypes.BY_NUMPY.get(np.dtype(annotation))
    return None


def require_primitive(annotation: Any) -> DataType:
    if (dtype := primitive(annotation)) is None:
        raise InvalidTypeError(f"Invalid data type {annotation!r}")
    return dtype


def dtype_of(value: Any) -> DataType:
    if isinstance(value, Expr):
        return value.dtype
    if not isinstance(value, NUMBERS):
        raise TaichiTypeError(f"Invalid constant scalar data type: {type(value)}")
    if isinstance(value, bool | np.bool_):
        return dtypes.u1
    return trace.settings().default_fp if isinstance(value, float | np.floating) else trace.settings().default_ip


def as_value(value: Any) -> ir.Value:
    """A scalar in the IR. Literals take the default types."""
    if isinstance(value, Expr):
        return value.value
    dtype, number = dtype_of(value), plain(value)
    if not dtype.is_float and not dtype.holds(number):
        raise TaichiTypeError(
            f"Integer literal {number} exceeded the range of default_ip: {dtype}, please specify the dtype via e.g. "
            f"`ti.{'i' if number < 0 else 'u'}64({number})` or set a different `default_ip` in `ti.init()`"
        )
    return ir.const(number, dtype)


def operate(op: str, *operands: Any) -> Any:
    """The operation of that name on numbers and `Expr`s. Python evaluates it if all are numbers."""
    operation = OPERATIONS[op]
    refused = operation.symbol and op != "logical_not" and trace.active.trace and float in map(type, operands)
    if all(isinstance(operand, NUMBERS) for operand in operands) and not refused:
        return operation.python(*map(plain, operands))
    return Expr(build(op, [as_value(operand) for operand in operands]))


def as_condition(value: Any) -> ir.Value:
    return as_value(value).cast(dtypes.u1)
