"""Casting a value to the type that an annotation names."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from ti_runtime.dtypes import DataType
from ti_runtime.errors import TaichiTypeError
from ti_runtime.lang import arithmetic
from ti_runtime.lang.expr import is_scalar, primitive, require_primitive
from ti_runtime.lang.variables import CompoundType, describe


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


@dataclass(frozen=True)
class _Tuple(CompoundType):
    items: tuple[CompoundType, ...]

    def _members(self) -> list[tuple[DataType, tuple[int, ...]]]:
        return [member for item in self.items for member in item._members()]

    def _build(self, scalars: Iterator[Any]) -> Any:
        return tuple(item._build(scalars) for item in self.items)

    def _scalars(self, value: Any) -> list[Any]:
        if not isinstance(value, tuple | list) or len(value) != len(self.items):
            raise TaichiTypeError(f"expected a tuple of {len(self.items)}, got {describe(value)}")
        return [scalar for item, part in zip(self.items, value, strict=True) for scalar in item._scalars(part)]


def value_type(annotation: Any) -> CompoundType | None:
    """The annotation as a type whose values are copied, if it is one: a scalar, matrix, struct or tuple."""
    if isinstance(annotation, CompoundType):
        return annotation
    if get_origin(annotation) is tuple or isinstance(annotation, tuple):
        items = [value_type(item) for item in (get_args(annotation) or annotation)]
        return None if None in items else _Tuple(tuple(filter(None, items)))
    return _Scalar(annotation) if primitive(annotation) else None


def scalar_types(kind: CompoundType) -> list[DataType]:
    return [dtype for dtype, shape in kind._members() for _ in range(math.prod(shape))]


def convert(value: Any, annotation: Any) -> Any:
    if (kind := value_type(annotation)) is None:
        raise TaichiTypeError(f"Invalid data type {annotation!r}")
    return kind._build(map(arithmetic.cast, kind._scalars(value), scalar_types(kind)))
