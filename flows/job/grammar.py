"""The grammar of a job's arithmetic: text becomes a tree, and a tree its canonical text.

Python's own parser would not do, because a param may be named `lambda` or `in`.
"""

import functools
import re
from dataclasses import dataclass
from typing import Literal

from ti_flows.job import limits
from ti_flows.job.document import as_number

NAME = r"[^\W\d]\w*"
QUOTED = r"""(?:'[^']*'|"[^"]*")"""
_TOKEN = re.compile(rf"(?:0x\w+|(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:[eE][-+]?\d+)?)|{NAME}|\*\*|//|\S")
_SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(5)
_BINDING = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "//": _PRODUCT, "%": _PRODUCT, "**": _POWER}
_HINTS = {
    "^": "For a power, write **.",
    ",": "A decimal mark is a point, and a list is written [a, b].",
    ".": "Arithmetic takes params and derived names, not paths.",
    "\N{MULTIPLICATION SIGN}": "To multiply, write *.",
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "For text, use straight quotes."),
    "\N{DIVISION SIGN}": "To divide, write /.",
}


class BadExpression(ValueError):
    """It has the cause. The caller knows the file and the line."""


@dataclass(frozen=True)
class Term:
    kind: Literal["number", "name", "negative", "operator", "function", "index", "list"]
    word: str = ""
    """The name, the operator or the function."""
    parts: tuple["Term", ...] = ()
    number: int | float = 0

    def __str__(self) -> str:
        if self.kind == "operator":
            binding = _BINDING[self.word]
            left, right = (_ATOM, _SIGN) if binding == _POWER else (binding, binding + 1)
            return f"{self.parts[0]._within(left)} {self.word} {self.parts[1]._within(right)}"
        if self.kind == "negative":
            return f"-{self.parts[0]._within(_POWER)}"
        if self.kind == "index":
            return f"{self.parts[0]._within(_ATOM)}[{self.parts[1]}]"
        if self.kind in ("function", "list"):
            listed = ", ".join(map(str, self.parts))
            return f"{self.word}({listed})" if self.word else f"[{listed}]"
        return self.word or str(self.number)

    def _within(self, least: int) -> str:
        binding = _BINDING[self.word] if self.kind == "operator" else _SIGN if self.kind == "negative" else _ATOM
        return str(self) if binding >= least else f"({self})"

    def terms(self) -> list["Term"]:
        """This term and all within it."""
        return [self, *(term for part in self.parts for term in part.terms())]


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Term:
    # Spaces do not count, so the canonical text of an expression is never too long where the given one was not.
    tokens = [match[0] for match in _TOKEN.finditer(text.replace("\N{MINUS SIGN}", "-"))]
    if len(tokens) > limits.EXPRESSION_TOKENS:
        raise BadExpression(f"it has more than the limit of {limits.EXPRESSION_TOKENS} numbers, names and signs.")
    parser = _Parser(tokens)
    term = parser.expression(_SUM, 0)
    parser.expect("")
    return term


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self.ahead = ["", *reversed(tokens)]
        """The next token is the last. An empty one marks the end."""

    def take(self, token: str) -> bool:
        if is_next := self.ahead[-1] == token:
            self.ahead.pop()
        return is_next

    def expect(self, token: str) -> None:
        if not self.take(token):
            raise self.unexpected(f"'{token}'" if token else "an operator")

    def unexpected(self, wanted: str) -> BadExpression:
        if not (found := self.ahead[-1]):
            return BadExpression(f"it ends where {wanted} should come.")
        return BadExpression(f"it has '{found[:64]}' where {wanted} should come. {_HINTS.get(found, '')}".strip())

    def expression(self, least: int, depth: int) -> Term:
        """One whose operators bind at least as tightly as `least`."""
        if depth > limits.DEPTH:
            raise BadExpression(f"it is nested more than {limits.DEPTH} levels deep.")
        term = self.signed(depth)
        while (binding := _BINDING.get(self.ahead[-1], -1)) >= least:
            word = self.ahead.pop()
            right = self.expression(_SIGN if binding == _POWER else binding + 1, depth + (binding == _POWER))
            term = Term("operator", word, (term, right))
        return term

    def signed(self, depth: int) -> Term:
        if self.take("+"):
            return self.expression(_POWER, depth + 1)
        if self.take("-"):
            return Term("negative", parts=(self.expression(_POWER, depth + 1),))
        term = self.atom(depth)
        while self.take("["):
            term = Term("index", parts=(term, self.expression(_SUM, depth + 1)))
            self.expect("]")
        return term

    def atom(self, depth: int) -> Term:
        if self.take("("):
            term = self.expression(_SUM, depth + 1)
            self.expect(")")
            return term
        if self.take("["):
            return Term("list", parts=self.listed("]", depth))
        if re.fullmatch(NAME, self.ahead[-1]):
            word = self.ahead.pop()
            return Term("function", word, self.listed(")", depth)) if self.take("(") else Term("name", word)
        if (number := as_number(self.ahead[-1])) is None:
            raise self.unexpected("a name or a finite number")
        self.ahead.pop()
        return Term("number", number=number)

    def listed(self, end: str, depth: int) -> tuple[Term, ...]:
        parts = [self.expression(_SUM, depth + 1)]
        while self.take(",") and self.ahead[-1] != end:
            parts.append(self.expression(_SUM, depth + 1))
        self.expect(end)
        return tuple(parts)
