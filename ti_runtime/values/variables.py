"""Reading, declaring and assigning values of any shape: scalars, aggregates, and Python containers of them."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Self

from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import TaichiSyntaxError, TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.values import trace
from ti_runtime.values.expr import Expr, Ref, dtype_of, is_scalar


class Aggregate(ABC):
    """A value made of others, such as a matrix."""

    __slots__ = ()

    @abstractmethod
    def _parts(self) -> list[Any]: ...

    @abstractmethod
    def _with_parts(self, parts: list[Any]) -> Self: ...

    @abstractmethod
    def _aligned(self, value: Any) -> list[Any]:
        """What each part gets when `value` is assigned to the whole."""

    def _declared(self) -> Self:
        """New variables, not yet set, of the same shape and types."""
        return self._with_parts([declare_like(part) for part in self._parts()])


class CompoundType(ABC):
    """The type of an aggregate, as annotations spell it."""

    @abstractmethod
    def _members(self) -> list[tuple[DataType, tuple[int, ...]]]:
        """The type and the shape of each scalar or matrix within, in order."""

    @abstractmethod
    def _build(self, scalars: Iterator[Any]) -> Any:
        """A value of this type, from as many of the scalars as it takes."""

    @abstractmethod
    def _scalars(self, value: Any) -> list[Any]:
        """The inverse of `_build`, without casts. Raises `TaichiTypeError` if the value has another shape."""


def transform(value: Any, function: Callable[[Any], Any]) -> Any:
    """`value` with `function` applied to each scalar within. Anything else stays as it is."""
    if is_scalar(value):
        return function(value)
    if isinstance(value, Aggregate):
        return value._with_parts([transform(part, function) for part in value._parts()])
    return _map_items(value, lambda item: transform(item, function))


def _items(value: Any) -> list[Any]:
    return list(value.values()) if type(value) is dict else list(value) if type(value) in (list, tuple) else []


def _map_items(value: Any, function: Callable[[Any], Any]) -> Any:
    """A container in which nothing changes stays the same object, so that Python code can still add to it."""
    items = [function(item) for item in _items(value)]
    if all(map(operator.is_, items, _items(value))):
        return value
    return dict(zip(value, items, strict=True)) if type(value) is dict else type(value)(items)


def scalars(value: Any) -> list[Any]:
    if is_scalar(value):
        return [value]
    parts = value._parts() if isinstance(value, Aggregate) else _items(value)
    return [scalar for part in parts for scalar in scalars(part)]


def is_place(value: Any) -> bool:
    """Whether every scalar within can be assigned to."""
    return all(isinstance(scalar, Ref) for scalar in scalars(value))


def read(value: Any) -> Any:
    """What `value` holds now, whatever is stored into its places later."""
    return transform(value, lambda scalar: Expr(scalar.value) if isinstance(scalar, Ref) else scalar)


def declare_like(value: Any) -> Any:
    if is_scalar(value):
        return Ref(ir.Place(trace.current().local(dtype_of(value))))
    if isinstance(value, Aggregate):
        return value._declared()
    return _map_items(value.copy() if type(value) in (list, dict) else value, declare_like)


def pairs(target: Any, value: Any) -> Iterator[tuple[Ref, Any]]:
    """Each place of `target`, with the scalar of `value` that goes there."""
    if isinstance(target, Ref):
        if not is_scalar(value):
            raise TaichiTypeError(f"cannot assign '{describe(value)}' to '{target.dtype}'")
        yield target, value
    elif isinstance(target, Aggregate):
        for part, given in zip(target._parts(), target._aligned(value), strict=True):
            yield from pairs(part, given)
    elif type(target) in (list, tuple):
        if not isinstance(value, list | tuple) or len(value) != len(target):
            raise TaichiTypeError(f"cannot assign '{describe(value)}' to a sequence of {len(target)}")
        for item, given in zip(target, value, strict=True):
            yield from pairs(item, given)
    elif type(target) is dict and type(value) is dict and target.keys() == value.keys():
        for key, item in target.items():
            yield from pairs(item, value[key])
    elif target is not value or is_scalar(target):
        raise TaichiSyntaxError("This cannot be assigned to: it is neither a variable nor an element of an array")


def assign(target: Any, value: Any) -> None:
    for place, scalar in pairs(target, read(value)):
        place.store(scalar)


def variable(value: Any) -> Any:
    """New variables that start as copies of `value`."""
    value = read(value)
    target = declare_like(value)
    assign(target, value)
    return target


def update(op: str, target: Any, value: Any) -> Any:
    """The atomic operation on each place of `target`. Returns what was there."""
    if is_scalar(target) and not is_scalar(value):
        kinds = f"'{describe(target)}' and '{describe(value)}'"
        raise TaichiTypeError(f"unsupported operand type(s) for 'atomic_{op}': {kinds}")
    before = iter([place.update(op, scalar) for place, scalar in pairs(target, read(value))])
    return transform(target, lambda _: next(before))


def describe(value: Any) -> str:
    """The type of a value, for messages."""
    if is_scalar(value):
        return str(dtype_of(value))
    return value._describe() if hasattr(value, "_describe") else type(value).__name__


def require_truth(value: Any, construct: str) -> None:
    """As in Taichi, a float or a matrix is neither true nor false."""
    if isinstance(value, Aggregate):
        advice = "Consider using `.any()` or `.all()`."
    elif is_scalar(value) and dtype_of(value).is_float:
        advice = f"Consider using `{construct} x != 0` instead of `{construct} x` for float values."
    else:
        return
    raise TaichiTypeError(f"`{construct}` conditions must be an integer; found {describe(value)}. {advice}")
