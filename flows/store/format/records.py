"""Records as JSON. A record is a frozen dataclass, and its annotations say what its JSON must hold."""

import dataclasses
import functools
import json
import math
import sys
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

T = TypeVar("T")
NOT_STORED = {"stored": False}
"""The metadata of a field that stays out of the JSON."""


class Malformed(ValueError):
    """The text is not such a record. The caller knows which file it was, and what can be done."""


class TooNew(Exception):
    def __init__(self, format: int) -> None:
        self.format = format


def finite(number: float | None) -> float | None:
    """JSON has no NaN, and a clock that has become one must not keep a run from recording its failure."""
    return float(number) if number is not None and math.isfinite(number) else None


def dumps(record: object) -> str:
    def as_object(value: Any) -> dict[str, Any]:
        return {name: getattr(value, name) for name in _fields(value.__class__)}

    return json.dumps(record, default=as_object, allow_nan=False, separators=(",", ":"))


def loads(kind: type[T], text: bytes | str, *, newest_format: int | None = None) -> T:
    """A field that has a default may be absent, as it is from records that were written before it was added.

    An unknown field is refused: it may be a known one with a damaged name, whose default would be untrue.
    """
    try:
        value = json.loads(text)
        if newest_format is not None:
            found = _convert(int, _convert(dict[str, Any], value, "", "").get("format"), "format", "")
            if found > newest_format:
                raise TooNew(found)
        record: T = _convert(kind, value, "", "")
    except (ValueError, RecursionError) as error:
        raise Malformed(str(error)) from None
    return record


@functools.cache
def _fields(kind: Any) -> dict[str, tuple[Any, bool]]:
    """The annotation of each field that is stored, and whether the field is required."""
    hints = typing.get_type_hints(kind)
    return {
        each.name: (hints[each.name], each.default is each.default_factory is dataclasses.MISSING)
        for each in dataclasses.fields(kind)
        if each.metadata != NOT_STORED
    }


def _convert(kind: Any, value: Any, path: str, module: str) -> Any:
    """`path` leads to the value, and `module` knows the names that its annotation quotes."""
    if kind is Any or kind is type(value) or (kind is float and type(value) is int):
        return value
    if isinstance(kind, typing.ForwardRef | str):
        return _convert(getattr(sys.modules[module], getattr(kind, "__forward_arg__", str(kind))), value, path, module)
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union) and type(value) in parts:  # A sweep has thousands of such values.
        return value
    if origin is tuple and parts[0] is str and isinstance(value, list) and all(type(item) is str for item in value):
        return tuple(value)
    if origin is Literal and value in parts:
        return value
    if origin is tuple and isinstance(value, list):
        return tuple(_convert(parts[0], item, f"{path}[{k}]", module) for k, item in enumerate(value))
    if origin in (Mapping, dict) and isinstance(value, dict):
        return {key: _convert(parts[1], item, f"{path}.{key}", module) for key, item in value.items()}
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _record(kind, value, path)
    for choice in parts if origin in (types.UnionType, typing.Union) else ():
        try:
            return _convert(choice, value, path, module)
        except Malformed:
            continue
    raise Malformed(f"{path.lstrip('.') or 'it'} cannot be {json.dumps(value)[:40]}")


def _record(kind: Any, given: dict[str, Any], path: str) -> Any:
    fields = _fields(kind)
    for name in given.keys() - fields.keys():
        raise Malformed(f"{path}.{name} is unknown".lstrip("."))
    for name, (_, is_required) in fields.items():
        if is_required and name not in given:
            raise Malformed(f"{path}.{name} is missing".lstrip("."))
    return kind(**{key: _convert(fields[key][0], given[key], f"{path}.{key}", kind.__module__) for key in given})
