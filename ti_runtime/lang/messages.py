"""`print` and the text of `assert` in kernels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ti_runtime.errors import TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.lang import trace
from ti_runtime.lang.expr import Expr, as_value, dtype_of, is_scalar, plain
from ti_runtime.lang.matrix import Matrix


@dataclass(frozen=True, eq=False)
class Text:
    """A formatted string whose values are known only at run time: (value, format spec) pairs."""

    pieces: tuple[tuple[Any, str], ...]


def _pieces(value: Any, spec: str) -> Iterator[str | tuple[ir.Value, str]]:
    if isinstance(value, Text):
        for piece in value.pieces:
            yield from _pieces(*piece)
    elif is_scalar(value):
        is_float = dtype_of(value).is_float
        try:
            text = format(
                plain(value) + 0 if not isinstance(value, Expr) else 0.0 if is_float else 0, spec or "f" * is_float
            )
        except ValueError as error:
            raise TaichiTypeError(f"The format '{spec}' does not suit {dtype_of(value)}: {error}") from None
        yield (as_value(value), spec) if isinstance(value, Expr) else text
    elif isinstance(value, Matrix | list | tuple):
        yield "["
        for position, item in enumerate(value):
            yield ", " if position else ""
            yield from _pieces(item, spec)
        yield "]"
    else:
        yield format(value, spec)


def compose(*values: Any) -> tuple[ir.Message, list[ir.Value]]:
    pieces = [piece for value in values for piece in _pieces(value, "")]
    parts = tuple(piece if isinstance(piece, str) else (piece[0].dtype.name, piece[1]) for piece in pieces)
    return ir.Message(parts), [piece[0] for piece in pieces if not isinstance(piece, str)]


def print_in_kernel(*values: Any, sep: str = " ", end: str = "\n") -> None:
    separated = [part for position, value in enumerate(values) for part in (sep if position else "", value)]
    trace.current().report(ir.LOG, *compose(*separated, end))
