"""Arithmetic on params. It gives what Python would, but any result is a finite real number. Nothing is `eval`ed."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from ti_flows.job.grammar import NAME, QUOTED, BadExpression, Term, parse
from ti_flows.messages import counted, suggest

Value = int | float | tuple["Value", ...]
"""A number, a vector or a matrix."""
Param = Value | str
"""A `str` is text."""

CONSTANTS = {"pi": math.pi}
_EXACT_BITS = 128
"""Larger whole numbers become floats, so that no power or product can take long."""
PATH = rf"{NAME}(?:\.{NAME}|\[\s*(?:-?\d+|{QUOTED})\s*\])*"
_PATH, _NAME = re.compile(PATH), re.compile(NAME)


def _power(base: float, exponent: float) -> float:
    if base == 0 and exponent < 0:
        raise ZeroDivisionError
    if isinstance(base, int) and isinstance(exponent, int) and 0 <= exponent <= _EXACT_BITS:
        return int(base**exponent)
    return math.pow(base, exponent)


_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": _power,
}
_OF_ONE = ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan", "tanh", "floor", "ceil")
FUNCTIONS: dict[str, tuple[Callable[..., Any], int | None]] = {
    **{name: (getattr(math, name), 1) for name in _OF_ONE},
    **{function.__name__: (function, 1) for function in (abs, round, int, float)},
    "atan2": (math.atan2, 2),
    "min": (min, None),
    "max": (max, None),
}
"""With the number of arguments, or None for two or more."""


def shape_of(value: Param) -> tuple[int, ...]:
    return (len(value), *shape_of(value[0])) if isinstance(value, tuple) else ()


def is_path(text: str) -> bool:
    """Whether it is a name, or one with dots and fixed subscripts. `g[0]` is one, and is also an expression."""
    return _PATH.fullmatch(text) is not None


def plain_path(text: str) -> str:
    """Without the spaces within its subscripts."""
    return re.sub(rf"({QUOTED})|\s+", lambda match: match[1] or "", text)


def names(text: str) -> set[str]:
    """The names that an expression takes, or the one with which a path starts."""
    if is_path(text):
        return set(_NAME.findall(text)[:1])
    return {term.word for term in parse(text).terms() if term.kind == "name"}


def checked(text: str) -> str:
    """The canonical text of an expression whose functions exist."""
    whole = parse(text)
    for term in (term for term in whole.terms() if term.kind == "function"):
        if term.word not in FUNCTIONS:
            raise BadExpression(f"there is no function '{term.word[:64]}'.{suggest(term.word[:64], FUNCTIONS)}")
        wanted, given = FUNCTIONS[term.word][1], len(term.parts)
        if given != (wanted or max(given, 2)):
            takes = counted(wanted, "argument") if wanted else "two or more arguments"
            raise BadExpression(f"{term.word} takes {takes}, but is given {given}.")
    return str(whole)


def evaluate(text: str, known: Mapping[str, Param]) -> Param:
    return _value(parse(text), known)


def _value(term: Term, known: Mapping[str, Param]) -> Param:
    if term.kind == "number":
        return term.number
    if term.kind == "name":
        if term.word not in known:
            raise BadExpression(f"'{term.word}' is no param.{suggest(term.word, known)}")
        return known[term.word]
    if term.kind == "list":
        return _vector(term, known)
    if term.kind == "index":
        return _element(term, known)
    numbers = [_number(part, known) for part in term.parts]
    if term.kind == "negative":
        return -numbers[0]
    return _applied(_OPERATORS.get(term.word) or FUNCTIONS[term.word][0], numbers, term)


def _applied(function: Callable[..., Any], numbers: list[float], term: Term) -> float:
    try:
        result: float = function(*numbers)
        if math.isfinite(result):
            return float(result) if isinstance(result, int) and result.bit_length() > _EXACT_BITS else result
    except ZeroDivisionError:
        raise BadExpression(f"{term} is a division by zero.") from None
    except ValueError:
        raise BadExpression(f"{term} has no real value for {' and '.join(map(str, numbers))}.") from None
    except OverflowError:
        pass
    raise BadExpression(f"{term} overflows: it is beyond the largest number, about 1.8e308.")


def _not_text(term: Term, known: Mapping[str, Param]) -> Value:
    if isinstance(value := _value(term, known), str):
        raise BadExpression(f"{term} is the text {value[:60]!r}, and arithmetic takes numbers.")
    return value


def _number(term: Term, known: Mapping[str, Param]) -> float:
    if isinstance(value := _not_text(term, known), tuple):
        raise BadExpression(f"{term} is a list, and arithmetic takes numbers. Take an element, as in {term}[0].")
    return value


def _vector(term: Term, known: Mapping[str, Param]) -> Value:
    items = tuple(_not_text(part, known) for part in term.parts)
    shapes = {shape_of(item) for item in items}
    if len(shapes) != 1 or len(shapes.pop()) > 1:
        raise BadExpression(f"{term} is no vector, nor a matrix with rows of one length.")
    return items


def _element(term: Term, known: Mapping[str, Param]) -> Value:
    items, index = _not_text(term.parts[0], known), _number(term.parts[1], known)
    if not isinstance(items, tuple):
        raise BadExpression(f"{term.parts[0]} is a number, which has no elements.")
    if index != int(index) or not -len(items) <= index < len(items):
        raise BadExpression(f"{index} is not an index of {term.parts[0]}, which has {len(items)} (the first is 0).")
    return items[int(index)]
