"""A decorated function's syntax tree, annotations and enclosing names."""

import ast
import inspect
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from ti_runtime.base.errors import Location, TaichiCompilationError, TaichiSyntaxError, within_recursion_limit
from ti_runtime.base.syntax import parse
from ti_runtime.frontend.source_text import text_of


def _defining_locals(function: Callable[..., Any]) -> dict[str, Any]:
    """Those of the running scope that defined the function: postponed annotations may name them."""
    frame: Any = sys._getframe()
    while frame and not any(constant is function.__code__ for constant in frame.f_code.co_consts):
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}


class Source:
    def __init__(self, function: Callable[..., Any]) -> None:
        function = inspect.unwrap(function)  # as in Taichi, a decorator below ours has no effect
        if not inspect.isfunction(function):
            raise TaichiSyntaxError(f"Only a function defined with `def` can be a kernel or a func, not {function!r}")
        code = function.__code__
        self.function: Callable[..., Any] = function
        self.name, self.file = function.__name__, code.co_filename
        self._lines, self._first, self._is_edited = text_of(function)  # now, as the file may be edited later
        postponed = any(isinstance(annotation, str) for annotation in function.__annotations__.values())
        try:
            self.signature = inspect.signature(
                function, eval_str=postponed, locals=_defining_locals(function) if postponed else None
            )
        except NameError as error:
            raise TaichiSyntaxError(f"Cannot evaluate the annotations of {self.name}: {error}") from None

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """With the globals that annotate its variables: its bytecode does not name those, so cloudpickle omits them."""
        names: list[str] = []
        with suppress(TaichiCompilationError):  # the other process reports it, if it calls the function
            annotations = [node.annotation for node in ast.walk(self.tree) if isinstance(node, ast.AnnAssign)]
            names = [node.id for each in annotations for node in ast.walk(each) if isinstance(node, ast.Name)]
        scope, code = self.function.__globals__, self.function.__code__
        needed = {name: scope[name] for name in names if name in scope and name not in code.co_varnames}
        return {name: value for name, value in vars(self).items() if name != "tree"}, needed

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        vars(self).update(state[0])
        for name, value in state[1].items():
            self.function.__globals__.setdefault(name, value)

    @cached_property
    def receiver(self) -> str | None:
        """The first parameter, if it takes the object that the function is called on."""
        first = next(iter(self.signature.parameters), None)
        in_class = self.function.__qualname__.split(".")[-2:-1] not in ([], ["<locals>"])
        decorators = self.tree.decorator_list if in_class and first != "self" else []
        is_static = any(getattr(decorator, "id", "") == "staticmethod" for decorator in decorators)
        return first if first == "self" or (in_class and not is_static) else None

    @cached_property
    def tree(self) -> ast.FunctionDef:
        first = self._first
        if len(self._lines) < first:
            advice = (
                "it has been edited since it was loaded" if self._is_edited else "define it in a file or a notebook"
            )
            raise TaichiCompilationError(f"The source of {self.name} cannot be read from {self.file}: {advice}")
        if self._is_edited:
            text = f"{self.name} was edited after its file was loaded, and is compiled as edited. Load the file again."
            warnings.warn_explicit(text, UserWarning, self.file, first)
        block = "".join(inspect.getblock(self._lines[first - 1 :]))
        indented = block[0] in " \t"
        with within_recursion_limit(self.name):
            node = parse("if 1:\n" * indented + block).body[0]
        node = node.body[0] if isinstance(node, ast.If) else node
        if not isinstance(node, ast.FunctionDef):
            raise TaichiSyntaxError(
                f"Only a function defined with `def` can be a kernel or a func: {self.file}, line {first}"
            )
        return ast.increment_lineno(node, first - 1 - indented)

    def text(self, node: ast.expr) -> str:
        """The expression, for a message."""
        try:
            return ast.unparse(node)
        except RecursionError:
            return f"the expression on line {node.lineno}"

    def locate(self, node: ast.AST) -> Location:
        """Of a loop, a branch or a definition, only the head is shown."""
        first, start = getattr(node, "lineno", self.tree.lineno), getattr(node, "col_offset", 0)
        last, end = getattr(node, "end_lineno", first), getattr(node, "end_col_offset", None)
        if isinstance(node, ast.For | ast.While | ast.If | ast.FunctionDef) and last > first:
            last, end = max(first, node.body[0].lineno - 1), None
        spans = []
        for line in range(first, last + 1):
            raw = self._lines[line - 1].rstrip().encode()  # the tree counts bytes
            cuts = None, start if line == first else len(raw) - len(raw.lstrip()), end if line == last else None
            text, before, through = (raw[:cut].decode(errors="ignore").replace("\t", "    ") for cut in cuts)
            spans.append((text, len(before), len(through)))
        return Location(self.file, first, self.name, tuple(spans))
