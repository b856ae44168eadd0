"""Casting a value to the type that an annotation names."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import TaichiTypeError
from ti_runtime.values import arithmetic, ops, trace
from ti_runtime.values.expr import dtype_of, is_scalar, primitive, require_primitive
from ti_runtime.values.variables import CompoundType, describe, is_place


@dataclass(frozen=True)
class _Scalar(CompoundType):
    given: Any

    def _members(self) -> list[tuple[DataType, tuple[int, ...]]]:
        return [(require_primitive(self.given), ())]

    def _build(self, scalars: Iterator[Any]) -> Any:
        return next(scalars)

    def _scalars(self, value: Any) -> list[Any]:
        if not is_scalar(value):
            raise TaichiTypeError(f"expected {require_primitive(self.given)}, got {describe(value)}")
        return [value]


class _Results(tuple[Any, ...]):
    """What a kernel returns for a tuple annotation. Taichi gives a list, so this equals one too."""

    def __eq__(self, other: object) -> bool:
        return tuple(self) == (tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


@dataclass(frozen=True)
class _Tuple(CompoundType):
    items: tuple[CompoundType, ...]

    def _members(self) -> list[tuple[DataType, tuple[int, ...]]]:
        return [member for item in self.items for member in item._members()]

    def _build(self, scalars: Iterator[Any]) -> Any:
        values = tuple(item._build(scalars) for item in self.items)
        return values if trace.active.trace else _Results(values)

    def _scalars(self, value: Any) -> list[Any]:
        if not isinstance(value, tuple | list) or len(value) != len(self.items):
            count = f" of {len(value)}" if isinstance(value, tuple | list) else ""
            raise TaichiTypeError(f"expected a tuple of {len(self.items)}, got {describe(value)}{count}")
        return [scalar for item, part in zip(self.items, value, strict=True) for scalar in item._scalars(part)]


def value_type(annotation: Any) -> CompoundType | None:
    """The annotation as a type whose values are copied, if it is one: a scalar, matrix, struct or tuple."""
    if isinstance(annotation, CompoundType):
        return annotation
    if get_origin(annotation) is tuple or isinstance(annotation, tuple | list):
        items = [value_type(item) for item in (get_args(annotation) or annotation)]
        return None if None in items else _Tuple(tuple(filter(None, items)))
    return _Scalar(annotation) if primitive(annotation) else None


def scalar_types(kind: CompoundType) -> list[DataType]:
    return [dtype for dtype, shape in kind._members() for _ in range(math.prod(shape))]


def convert(value: Any, annotation: Any) -> Any:
    if (kind := value_type(annotation)) is None:
        raise TaichiTypeError(f"Invalid data type {annotation!r}")
    return kind._build(map(arithmetic.cast, kind._scalars(value), scalar_types(kind)))


def require_returnable(value: Any, kind: CompoundType) -> None:
    """A float that is returned alone is cast to an integer, but one within a matrix or a struct is not."""
    if isinstance(kind, _Tuple):
        for part, item in zip(value, kind.items, strict=True):
            require_returnable(part, item)
    elif not isinstance(kind, _Scalar):
        for given, wanted in zip(map(dtype_of, kind._scalars(value)), scalar_types(kind), strict=True):
            if given.is_float and not wanted.is_float:
                raise TaichiTypeError(
                    f"Return (type={given}) cannot be converted into required type {wanted}. Cast it first."
                )


def cast_loosely(value: Any, annotation: Any) -> Any:
    """As a `ti.func` treats its annotations: a primitive type casts each scalar, and a compound one changes nothing."""
    kind = value_type(annotation)
    if isinstance(kind, _Scalar) and value is not None:
        return ops.cast(value, kind.given)
    if isinstance(kind, _Tuple) and isinstance(value, tuple | list) and len(value) == len(kind.items):
        return tuple(map(cast_loosely, value, kind.items))
    return value


@dataclass(frozen=True)
class Reference:
    """`ti.ref(type)`: the function's assignments to this parameter change the caller's variable."""

    tp: Any

    def check_argument(self, value: Any, name: str) -> None:
        if (kind := value_type(self.tp)) is None:
            raise TaichiTypeError(f"Invalid data type {self.tp!r}")
        if not is_place(value) or [scalar.dtype for scalar in kind._scalars(value)] != scalar_types(kind):
            raise TaichiTypeError(f"{name} is a ti.ref({self.tp}), so it needs a variable of that type")
