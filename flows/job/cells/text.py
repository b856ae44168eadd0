"""The text of one function, found in its cell or file and edited without moving any of its lines."""

import ast
import dis
import functools
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from ti_flows.messages import Where

from ti_runtime import tooling


class CannotCarry(Exception):
    """The message is a clause that says why."""


class Line(NamedTuple):
    text: str
    origin: Where | None = None
    """Where the user wrote it."""


@functools.lru_cache(maxsize=16)
def _tree(text: str) -> ast.Module:
    return tooling.parse(text)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


def _start(node: Any) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _end(node: Any) -> tuple[int, int]:
    return node.end_lineno, node.end_col_offset


def _shown(file: str) -> str:
    """A cell is named as tracebacks name it."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return " ".join(shell.compile.format_code_name(file) or [file]) if shell else file


class FunctionText:
    """A `def` without its decorators, or a lambda."""

    def __init__(self, parts: tooling.Decorated) -> None:
        self._code, text = parts.function.__code__, parts.text
        self._file = _shown(self._code.co_filename)
        if text.is_edited:
            raise CannotCarry(f"{self._file} has been edited since {self._code.co_name} was loaded. Load it again")
        self._lines = [line.rstrip("\r\n").encode() for line in text.lines]  # The tree counts bytes.
        self.node = self._find(_tree("".join(text.lines)), text.first)
        self.where = Where(self._file, self.node.lineno)
        self._edits: dict[tuple[tuple[int, int], tuple[int, int]], str] = {}

    def _find(self, tree: ast.Module, first: int) -> ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda:
        lambdas = []
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == self._code.co_name:
                if first == min(each.lineno for each in (node, *node.decorator_list)):
                    return node
            elif isinstance(node, ast.Lambda) and self._code.co_name == "<lambda>" and node.lineno == first:
                lambdas.append(node)
        # Several may share a line. The function's is the innermost whose body holds all of its instructions.
        shift = first - self._code.co_firstlineno
        work = (each for each in dis.get_instructions(self._code) if each.opname != "RETURN_VALUE")
        spans = [each.positions for each in work if each.positions and each.positions.end_col_offset]
        places = [((span.lineno or 0) + shift, span.col_offset or 0) for span in spans]
        for node in reversed(lambdas):
            if len(lambdas) == 1 or (places and all(_start(node.body) <= at < _end(node.body) for at in places)):
                return node
        raise CannotCarry(f"the source of {self._code.co_name} cannot be read. Define it in a file or a notebook")

    def body(self) -> Iterator[ast.AST]:
        for statement in [self.node.body] if isinstance(self.node, ast.Lambda) else self.node.body:
            yield from ast.walk(statement)

    def outer_names(self) -> set[str]:
        """Those that it takes from its module or its closure. A kernel also reads its variables' annotations."""
        codes = list(_codes(self._code))
        steps = (each for code in codes for each in dis.get_instructions(code))
        named = {each.argval for each in steps if each.opname.endswith("_GLOBAL") or each.opname == "LOAD_NAME"}
        annotations = (node.annotation for node in self.body() if isinstance(node, ast.AnnAssign))
        annotated = {node.id for each in annotations for node in ast.walk(each) if isinstance(node, ast.Name)}
        return named | {*self._code.co_freevars} | (annotated - self.local_names())

    def local_names(self) -> set[str]:
        """Of the function, and of any function or comprehension within it."""
        return {name for code in _codes(self._code) for name in (*code.co_varnames, *code.co_cellvars)}

    def replace(self, node: ast.expr | ast.stmt, text: str) -> None:
        start, end = _start(node), _end(node)
        if isinstance(node, ast.Name) and self._lines[start[0] - 1][start[1] : end[1]].decode() != node.id:
            raise CannotCarry(f"two different things are called {node.id}. Rename one")  # It is in an f-string.
        padding = "\n" * (end[0] - start[0])
        self._edits[start, end] = f"({text}{padding})" if padding else text

    def lines(self, name: str, indent: str) -> list[Line]:
        """As a definition of `name`."""
        (first, column), last = _start(self.node), _end(self.node)
        lines = self._lines[: last[0]]
        lines[-1] = lines[-1][: last[1]]
        for (start, end), text in sorted(self._edits.items(), reverse=True):
            joined = lines[start[0] - 1][: start[1]] + text.encode() + lines[end[0] - 1][end[1] :]
            lines[start[0] - 1 : end[0]] = joined.split(b"\n")
        margin, head = lines[first - 1][:column].decode(), lines[first - 1][column:].decode()
        rest = [line.decode() for line in lines[first:]]
        if isinstance(self.node, ast.Lambda):
            made = [f"{indent}{name} = ({head}", *rest]
            made[-1] += ")"
        else:
            keyword, _, after = head.partition("def")
            strings = (node for node in ast.walk(self.node) if isinstance(node, ast.Constant | ast.JoinedStr))
            quoted = {number for node in strings for number in range(node.lineno + 1, _end(node)[0] + 1)}
            made = [f"{indent}{keyword}def{after.replace(self.node.name, name, 1)}"] + [
                line if number in quoted or not line.strip() else indent + line.removeprefix(margin)
                for number, line in enumerate(rest, first + 1)
            ]
        return [Line(text, Where(self._file, number)) for number, text in enumerate(made, first)]
