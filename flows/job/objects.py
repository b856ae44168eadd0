"""Python's values as a job's tree: any mapping or sequence, records, NumPy's numbers and types, and paths."""

import argparse
import dataclasses
import enum
import numbers
import os
from collections.abc import Mapping, MappingView, Sequence, Sized
from datetime import timedelta
from decimal import Decimal
from types import SimpleNamespace
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from ti_flows.job import in_memory, limits
from ti_flows.job.describe import describe
from ti_flows.job.document import NEEDS, Node, too_deep
from ti_flows.job.model import Job
from ti_flows.messages import Where


def from_python(given: object, where: Where, path: tuple[str, ...] = (), *, key: str = "") -> Node:
    """`path` has the keys that lead to the value, from the dotted `key` if it is in an override."""
    if len(path) > limits.DEPTH + 2 * min(path.count(NEEDS), limits.NEEDS_DEPTH):  # A job may hold those it needs.
        raise too_deep(where)
    if held := in_memory.held(given, where, (*filter(None, key.split(".")), *path)):
        return held
    what = ".".join(path) or "the value"
    try:
        value = _plain(given)
    except Exception as error:  # A config object works its values out as they are read, and has errors of its own.
        raise where.error(f"{what} cannot be read: {' '.join(str(error).split())}") from None
    if isinstance(value, dict):
        return Node({name: from_python(item, where, (*path, name), key=key) for name, item in value.items()}, where)
    if isinstance(value, list):
        return Node([from_python(item, where, (*path, str(k)), key=key) for k, item in enumerate(value)], where)
    return Node(None if value is None else str(value), where, is_quoted=isinstance(value, str))


def _plain(value: Any) -> dict[str, Any] | list[Any] | str | float | None:
    """Only the outermost level is converted."""
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Job):  # As an entry of `needs`.
        return describe(value)
    if isinstance(value, Mapping):
        return {str(_plain(key)): value[key] for key in value}
    if isinstance(value, Sequence | MappingView) and not isinstance(value, bytes | bytearray):
        return list(_bounded(value))
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic | int | float)):
        return str(np.dtype(value).name)
    if isinstance(value, type):
        raise ValueError(f"it is the class {value.__name__}, not a value.")
    if isinstance(value, timedelta | np.timedelta64):
        return f"{np.timedelta64(value) / np.timedelta64(1, 's'):f}s"
    if isinstance(value, ZoneInfo):
        return value.key
    if isinstance(value, np.generic) and isinstance(item := value.item(), int | float) and value.dtype.kind != "M":
        return item
    if isinstance(value, numbers.Real | Decimal):
        return float(value)
    if (array := _array(value)) is not None:
        return list(_bounded(array)) if array.ndim else _plain(array[()])
    return _record(value)


def _array(value: Any) -> Any:
    """The values of an array of any library."""
    if isinstance(value, np.generic) or value is np.ma.masked:
        return None
    if isinstance(value, np.ndarray):
        return np.asarray(value) if isinstance(value, np.matrix) else value
    if hasattr(value, "tolist"):
        return np.array(value.tolist(), object)
    return np.asarray(value) if hasattr(value, "__array__") else None


def _record(value: Any) -> dict[str, Any] | str:
    from ti_runtime import tooling  # A job that has only plain values needs no compiler.

    if isinstance(name := getattr(value, "name", None), str) and tooling.dtype_named(name) is value:
        return name
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, SimpleNamespace | argparse.Namespace):
        fields = vars(value)
    else:
        raise ValueError(f"a job holds numbers, text, lists and mappings, not a {type(value).__name__}.")
    return {"from" if name == "from_" else name: item for name, item in fields.items()}


def _bounded(values: Sized) -> Any:
    if len(values) > limits.SWEEP_POINTS:
        raise ValueError(f"a list of {len(values):,} values is longer than the limit of {limits.SWEEP_POINTS:,}.")
    return values
