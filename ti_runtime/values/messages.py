"""`print`, the text of `assert`, and the three ways to format a string in a kernel."""

import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ti_runtime.base.dtypes import DataType, f16, f32, f64, format_number, u1
from ti_runtime.base.errors import TaichiSyntaxError, TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.values import trace
from ti_runtime.values.expr import Expr, dtype_of, is_scalar
from ti_runtime.values.matrix import Matrix
from ti_runtime.values.struct import Struct
from ti_runtime.values.variables import scalars

_PRINTF = r"([-+ #0]*)(\d*)(\.\d+)?(?:hh|h|ll|l|L)?"
_C_SPEC = re.compile(_PRINTF + "([diuoxXaAeEfFgG]?)")
_BRIEF = {f16: ".4g", f32: ".7g", f64: ".15g"}
_PERCENT = re.compile(f"%({_PRINTF}[a-zA-Z%])")


@dataclass(frozen=True, eq=False)
class Text:
    """A formatted string whose values are known only at run time: (value, format spec) pairs."""

    pieces: tuple[tuple[Any, str], ...]

    def __add__(self, other: Any) -> "Text":
        return Text((*self.pieces, (other, "")))

    def __radd__(self, other: Any) -> "Text":
        return Text(((other, ""), *self.pieces))


def is_dynamic(value: Any) -> bool:
    """Whether any part of the value is known only at run time."""
    return isinstance(value, Text) or any(isinstance(scalar, Expr) for scalar in scalars(value))


def _python_spec(spec: str, dtype: DataType) -> str:
    """Taichi's specs are those of C's printf. Any other is taken as Python's."""
    refusal = TaichiTypeError(f"'{spec}' doesn't match '{dtype}'.")
    if spec[-1:] in tuple("cspn"):
        raise TaichiTypeError(f"conversion '{spec[-1]}' is not supported.")
    if match := _C_SPEC.fullmatch(spec):
        flags, width, precision, letter = match.groups("")
        if letter not in ("aAeEfFgG" if dtype.is_float else "di" if dtype.is_signed or dtype is u1 else "uoxX"):
            raise refusal
        if dtype.is_float:
            letter, precision = letter or "f", precision or (".12" if dtype is f64 else "")
        elif precision:  # the least number of digits
            flags, width, precision = flags + "0", str(max(int(precision[1:]), int(width or 0))), ""
        sign = "+" if "+" in flags else " " * (" " in flags)
        padding = "0" * ("0" in flags and "-" not in flags)
        letter = "d" if letter in ("i", "u") else letter
        spec = f"{'<' * ('-' in flags)}{sign}{'#' * ('#' in flags)}{padding}{width}{precision}{letter}"
    try:
        format_number(0.0 if dtype.is_float else 0, spec)
    except ValueError:
        raise refusal from None
    return spec


def _pieces(value: Any, spec: str, briefly: bool = False) -> Iterator[str | tuple[ir.Value, str]]:
    if isinstance(value, Text):
        for piece in value.pieces:
            yield from _pieces(*piece, briefly)
    elif is_scalar(value):
        dtype = dtype_of(value)
        spec = _python_spec(_BRIEF.get(dtype, spec) if briefly and spec in ("", "f") else spec, dtype)
        if isinstance(value, Expr):
            yield value.value, spec
        else:
            yield format_number(dtype.convert(value) if dtype.is_float else int(value), spec)
    elif isinstance(value, Matrix | list | tuple | np.ndarray):
        yield "["
        for position, item in enumerate(value):
            yield ", " if position else ""
            yield from _pieces(item, spec, briefly)
        yield "]"
    elif isinstance(value, Struct):
        yield "{"
        for position, (name, member) in enumerate(value._entries.items()):
            yield f"{', ' if position else ''}{name!r}: "
            yield from _pieces(member, spec, briefly)
        yield "}"
    else:
        yield format(value, spec)


def compose(*values: Any, briefly: bool = False) -> tuple[ir.Message, list[ir.Value]]:
    """`briefly` drops the trailing zeros of floats that have no precision."""
    pieces = [piece for value in values for piece in _pieces(value, "", briefly)]
    parts = tuple(piece if isinstance(piece, str) else (piece[0].dtype.name, piece[1]) for piece in pieces)
    return ir.Message(parts), [piece[0] for piece in pieces if not isinstance(piece, str)]


def formatted(value: Any, spec: str) -> str | Text:
    """One field of a format string. A constant number without a spec reads as it does in Python."""
    if is_dynamic(value) or isinstance(value, Matrix | Struct):
        return Text(((value, spec),))
    return "".join(map(str, _pieces(value, spec))) if spec and is_scalar(value) else format(value, spec)


def joined(parts: list[str | Text]) -> str | Text:
    texts = [part for part in parts if isinstance(part, str)]
    return "".join(texts) if len(texts) == len(parts) else Text(tuple((part, "") for part in parts))


def format_method(template: str, *args: Any, **kwargs: Any) -> str | Text:
    """`template.format(...)`."""
    formatter = string.Formatter()
    fields = list(formatter.parse(template))
    names = [name for _, name, _, _ in fields if name is not None]
    wanted = max([names.count(""), *(int(name) + 1 for name in names if name.isdigit())])
    if wanted != len(args) and all(name.isalnum() or not name for name in names):
        raise TaichiSyntaxError(f"Expected {wanted} positional argument(s), but received {len(args)} instead.")
    for name in names:
        if name.isidentifier() and name not in kwargs:
            raise TaichiSyntaxError(f"Keyword '{name}' not found.")
    for name in kwargs.keys() - {re.split(r"[.\[]", name)[0] for name in names}:
        raise TaichiSyntaxError(f"Keyword '{name}' not used.")
    parts: list[str | Text] = []
    automatic = map(str, range(wanted))
    for literal, field, spec, _ in fields:
        parts.append(literal)
        if field is not None:
            parts.append(formatted(formatter.get_field(field or next(automatic), args, kwargs)[0], spec or ""))
    return joined(parts)


def percent(template: str, operand: Any) -> str | Text:
    """`template % operand`."""
    if not is_dynamic(operand):
        return str(template % operand)
    values = list(operand) if isinstance(operand, tuple) else [operand]
    matches = list(_PERCENT.finditer(template))
    if (wanted := sum(match[1] != "%" for match in matches)) != len(values):
        raise TaichiSyntaxError(f"The format string takes {wanted} value(s), but {len(values)} were given")
    parts: list[str | Text] = []
    end = 0
    for match in matches:
        spec = match[1][:-1] if match[1][-1] in "sr" else match[1]
        parts += [template[end : match.start()], "%" if spec == "%" else formatted(values.pop(0), spec)]
        end = match.end()
    return joined([*parts, template[end:]])


def print_in_kernel(*values: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
    separated = [part for position, value in enumerate(values) for part in (sep if position else "", value)]
    trace.current().report(ir.LOG, *compose(*separated, end))
