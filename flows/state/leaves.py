"""Values that have no identity, as text of the form `type:value`. Equal texts mean the same type and the same bits."""

import ast
import json
import logging
import os
import re
import struct
import types
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
from ti_flows.state.generators import ROUTED, USUAL

import ti_runtime as ti
from ti_runtime import tooling

_DEEPEST = 4
"""Of tuples in tuples. Deeper ones are nodes."""
_ROUTED_NAMES = {function: name for name, function in ROUTED.items()}
_MatrixType: Any = type(ti.math.vec2)
_DEFAULT_TYPES = {"int": int, "float": float}
_SINGLE = {"None": None, "True": True, "False": False, "Ellipsis": Ellipsis}


def dtype_text(dtype: np.dtype[Any]) -> str:
    return dtype.str if dtype.names is None else repr(np.lib.format.dtype_to_descr(dtype))


def dtype_from(text: str) -> np.dtype[Any]:
    described: Any = ast.literal_eval(tooling.parse(text, "eval")) if text.startswith("[") else text
    dtype = np.lib.format.descr_to_dtype(described)
    if dtype.hasobject:
        raise ValueError("bytes cannot hold objects")
    return dtype


def _float(value: float) -> str:
    return repr(value) if value == value else f"nan {struct.pack('>d', value).hex()}"


def _read_float(text: str) -> float:
    return struct.unpack(">d", bytes.fromhex(text[4:]))[0] if text.startswith("nan ") else float(text)


def _moment(value: datetime | time) -> str | None:
    return f"{value.fold}{value.isoformat()}" if value.tzinfo is None or type(value.tzinfo) is timezone else None


def _numpy(value: np.generic) -> str | None:
    if value.dtype.hasobject:
        return None
    # Where long and long long have the same size, only the character tells their types apart.
    dtype = value.dtype.char if value.dtype.char in "qQ" else dtype_text(value.dtype)
    return f"numpy:{value.tobytes().hex()} {dtype}"


def _read_numpy(text: str) -> Any:
    data, _, dtype = text.partition(" ")
    return np.ndarray((), dtype_from(dtype), bytearray.fromhex(data))[()]


_SIMPLE: dict[type, tuple[Callable[[Any], str | None], Callable[[str], Any]]] = {
    int: (lambda n: str(n) if n.bit_length() <= 64 else hex(n), lambda text: int(text, 0)),
    float: (_float, _read_float),
    str: (str, str),
    complex: (lambda z: f"{_float(z.real)},{_float(z.imag)}", lambda text: complex(*map(_read_float, text.split(",")))),
    bytes: (bytes.hex, bytes.fromhex),
    Decimal: (str, Decimal),
    date: (date.isoformat, date.fromisoformat),
    datetime: (_moment, lambda text: datetime.fromisoformat(text[1:]).replace(fold=int(text[0]))),
    time: (_moment, lambda text: time.fromisoformat(text[1:]).replace(fold=int(text[0]))),
    PosixPath: (str, PosixPath),
    PurePosixPath: (str, PurePosixPath),
    PureWindowsPath: (str, PureWindowsPath),
    type(ti.f32): (lambda dtype: dtype.name, tooling.DTYPES.__getitem__),
    logging.Logger: (lambda logger: logger.name, logging.getLogger),
}
_COMPOUND: dict[type, tuple[Callable[[Any], Any], Callable[[list[Any]], Any]]] = {
    tuple: (lambda items: items, tuple),
    frozenset: (lambda items: items, frozenset),
    range: (lambda r: (r.start, r.stop, r.step), lambda items: range(*items)),
    slice: (lambda s: (s.start, s.stop, s.step), lambda items: slice(*items)),
    _MatrixType: (
        lambda kind: (kind.shape, kind.given.__name__ if kind.given in _DEFAULT_TYPES.values() else kind.given),
        lambda items: _MatrixType(items[0], _DEFAULT_TYPES.get(items[1], items[1])),
    ),
    re.Pattern: (lambda pattern: (pattern.pattern, pattern.flags), lambda items: re.compile(*items)),
    Fraction: (Fraction.as_integer_ratio, lambda items: Fraction(*items)),
    timedelta: (lambda t: (t.days, t.seconds, t.microseconds), lambda items: timedelta(*items)),
}
_READERS = {kind.__name__: read for kind, (_, read) in _SIMPLE.items()}
_READERS |= {"": _SINGLE.__getitem__, "numpy": _read_numpy, "dtype": dtype_from, "random": ROUTED.__getitem__}
_BUILDERS = {kind.__name__: build for kind, (_, build) in _COMPOUND.items()}


def encode(value: Any, depth: int = 0) -> str | None:
    """None if it is not such a value."""
    kind = type(value)
    if simple := _SIMPLE.get(kind):
        return None if (text := simple[0](value)) is None else f"{kind.__name__}:{text}"
    if value is None or kind is bool or value is Ellipsis:
        return f":{value}"
    if compound := _COMPOUND.get(kind):
        items = []
        for each in compound[0](value):
            if depth == _DEEPEST or (item := encode(each, depth + 1)) is None:
                return None
            items.append(item)
        return f"{kind.__name__}:{json.dumps(sorted(items) if kind is frozenset else items)}"
    if kind is types.FunctionType:
        return f"random:{_ROUTED_NAMES[value]}" if value in _ROUTED_NAMES else None
    if kind in (types.MethodType, types.BuiltinMethodType):
        return f"random:{value.__name__}" if value.__self__ is USUAL and value.__name__ in ROUTED else None
    if issubclass(kind, np.generic):
        return _numpy(value)
    return f"dtype:{dtype_text(value)}" if issubclass(kind, np.dtype) and not value.hasobject else None


def decode(leaf: str) -> Any:
    kind, _, text = leaf.partition(":")
    if kind in _BUILDERS:
        return _BUILDERS[kind]([decode(item) for item in json.loads(text)])
    return _READERS[kind](text)


def holds(leaf: str, test: Callable[[str, str], bool]) -> bool:
    """Whether it, or a value within it, passes a test of its type and its text."""
    kind, _, text = leaf.partition(":")
    return any(holds(item, test) for item in json.loads(text)) if kind in _BUILDERS else test(kind, text)


def is_absolute_path(kind: str, text: str) -> bool:
    return kind in ("str", "PosixPath", "PurePosixPath") and os.path.isabs(text)


def is_random_function(kind: str, text: str) -> bool:
    return kind == "random"
