"""Dataclasses to plain JSON and back, led by their annotations. Nothing in the data chooses what is constructed.

Enums and dtypes go by name. Bytes become files that are named for their contents, and go by that name.
"""

import enum
import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from ti_runtime.base import dtypes

Record = TypeVar("Record")
ADDED = {"added": True}
"""The metadata of a field that is left out while it has its default, so that releases before it read the record."""
_hints = cache(get_type_hints)


def file_name(data: bytes) -> str:
    suffix = ".so" if data.startswith(b"\x7fELF") else ".ptx" if b"\n.target sm_" in data[:1024] else ".bin"
    return hashlib.sha256(data).hexdigest()[:20] + suffix


def _plain(value: Any, files: dict[str, bytes]) -> Any:
    if isinstance(value, enum.Enum | dtypes.DataType):
        return value.name
    if isinstance(value, bytes):
        files[name := file_name(value)] = value
        return name
    if is_dataclass(value):
        stored = (f for f in fields(value) if not (f.metadata == ADDED and getattr(value, f.name) == f.default))
        return {field.name: _plain(getattr(value, field.name), files) for field in stored}
    if isinstance(value, Mapping):
        return {str(key): _plain(item, files) for key, item in value.items()}
    if isinstance(value, tuple | frozenset):
        return [_plain(item, files) for item in (value if isinstance(value, tuple) else sorted(value))]
    return value


def encode(record: Any, files: dict[str, bytes], indent: int | None = None) -> bytes:
    """Adds the record's bytes to `files`."""
    return json.dumps(_plain(record, files), indent=indent, allow_nan=False).encode() + b"\n"


def _expect(data: Any, kind: type) -> Any:
    if type(data) is not kind:
        raise ValueError(f"expected {kind.__name__}, found {data!r:.40}")
    return data


def _typed(kind: Any, data: Any, files: Mapping[str, bytes]) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        failures = []
        for choice in arguments:
            try:
                return _typed(choice, data, files)
            except (ValueError, TypeError, KeyError) as error:
                failures.append(error)
        raise failures[0]
    if origin in (tuple, frozenset):
        items = _expect(data, list)
        kinds = arguments[:1] * len(items) if origin is frozenset or arguments[-1] is ... else arguments
        return origin(_typed(each, item, files) for each, item in zip(kinds, items, strict=True))
    if origin is dict:
        return {arguments[0](key): _typed(arguments[1], item, files) for key, item in _expect(data, dict).items()}
    if kind is bytes:
        return files[_expect(data, str)]
    if kind is dtypes.DataType:
        return dtypes.BY_NAME[_expect(data, str)]
    if issubclass(kind, enum.Enum):
        return kind[_expect(data, str)]
    if hasattr(kind, "__dataclass_fields__"):
        hints = _hints(kind)
        return kind(**{key: _typed(hints[key], item, files) for key, item in _expect(data, dict).items()})
    return _expect(data, kind)


def decode(kind: type[Record], text: bytes, files: Mapping[str, bytes]) -> Record:
    """Raises `ValueError` unless `text` is such a record."""
    try:
        record: Record = _typed(kind, json.loads(text), files)
    except KeyError as error:
        raise ValueError(f"{error} is unknown") from None
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return record
