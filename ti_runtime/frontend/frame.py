"""One activation of a kernel or a func while it is traced: its names, its open loops, and where its errors are."""

import ast
import builtins
import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, TypeVar

from ti_runtime.base import errors
from ti_runtime.frontend.python_reads import PythonReads
from ti_runtime.frontend.reads import Reads
from ti_runtime.frontend.source import Source
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime.config import Config
from ti_runtime.values import ops, trace

Node = TypeVar("Node", bound=ast.AST)
_OURS = {
    NameError: errors.TaichiNameError,
    TypeError: errors.TaichiTypeError,
    IndexError: errors.TaichiIndexError,
    errors.TaichiRuntimeError: errors.LateCompilationError,
}


class KernelTrace(trace.Trace):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.reads = Reads()
        self.python_reads = PythonReads(self.reads)
        self.frames: list[Frame] = []
        self.speculating = False  # what is traced now will be thrown away
        self.open_calls: dict[Hashable, Callable[[Any], Any] | None] = {}  # of real funcs, with how to recurse
        self.call_depth = ir.ZERO  # of recursion
        self.locate = lambda: self.frames[-1].source.locate(self.frames[-1].node) if self.frames else None

    def line(self) -> ir.Line | None:
        if not self.frames:
            return None
        source, node = self.frames[-1].source, self.frames[-1].node
        return ir.Line(source.file, getattr(node, "lineno", source.tree.lineno))

    def broadcast(self, op: str, *operands: Any) -> Any:
        """A list stands for a vector, and a list of lists for a matrix."""
        return ops.apply(op, *operands)


class Jump(BaseException):
    """Leaves the interpretation of a block at compile time: a static break or continue, or the final return."""

    def __init__(self, kind: type[ast.stmt], value: Any = None) -> None:
        self.kind, self.value = kind, value


@dataclass(frozen=True)
class OpenLoop:
    kind: str  # "static", "serial", "serialized array" or "parallel"
    depth: int  # the trace's, in the loop's body
    leave: ir.Label = field(default_factory=ir.Label)
    skip: ir.Label = field(default_factory=ir.Label)

    def deepened(self) -> "OpenLoop":
        return replace(self, depth=self.depth + 1)


class Frame:
    """`on_early_return` traces a `return` that stands in a run-time branch or loop."""

    def __init__(self, state: KernelTrace, source: Source, on_early_return: Callable[["Frame", Any], None]) -> None:
        self.trace, self.source, self.on_early_return = state, source, on_early_return
        self.depth = state.depth
        self.node: ast.AST = source.tree
        self.loops: list[OpenLoop] = []
        self.in_static = False  # within the brackets of `ti.static`
        self.named_locals: set[ir.Storage] = set()  # those that `:=` declared
        self._scopes: list[dict[str, tuple[Any, str | None]]] = [{}]

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._scopes.append({})
        try:
            yield
        finally:
            self._scopes.pop()

    @contextmanager
    def statically(self) -> Iterator[None]:
        before, self.in_static = self.in_static, True
        try:
            yield
        finally:
            self.in_static = before

    def bind(self, name: str, value: Any, fixed_as: str | None = None) -> None:
        """`fixed_as` says what the name is, if it may not be assigned to."""
        self._scopes[-1][name] = value, fixed_as

    def find(self, name: str) -> tuple[Any, str | None] | None:
        """The function's own name, as it was bound."""
        return next((scope[name] for scope in reversed(self._scopes) if name in scope), None)

    def look_up(self, name: str) -> Any:
        if found := self.find(name):
            return found[0]
        if name in (enclosing := self.source.function.__code__.co_freevars):
            with suppress(ValueError):  # the enclosing function has not set it yet
                return self.trace.reads.enclosing_name(self.source.function, name)
        if name in (global_names := self.source.function.__globals__):
            return self.trace.reads.global_name(self.source.function, name)
        if name in vars(builtins):
            return vars(builtins)[name]
        visible: list[Iterable[str]] = [*self._scopes, enclosing, global_names]
        known = [known for names in visible for known in names]
        hint = "".join(f". Did you mean {close}?" for close in get_close_matches(name, set(known) - {name}, 1, 0.8))
        raise errors.TaichiNameError(f'Name "{name}" is not defined{hint}')

    def warn(self, text: str) -> None:
        """Points at the node that is being traced, once however often that is unrolled."""
        if self.trace.is_news(text):
            warnings.warn_explicit(text, SyntaxWarning, self.source.file, self.source.locate(self.node).line)

    def visit(self, handler: Callable[["Frame", Node], Any], node: Node) -> Any:
        """Runs the handler, and gives any error the place of the innermost node of each frame that it passes."""
        outer, self.node = self.node, node
        try:
            return handler(self, node)
        except Exception as error:
            if getattr(error, "_located_in", None) is self or isinstance(error, RecursionError):
                raise
            raise self._located(error, node) from error.__cause__ if hasattr(error, "_located_in") else error
        finally:
            self.node = outer

    def _located(self, error: Exception, node: ast.AST) -> Exception:
        if isinstance(error, errors.TaichiCompilationError):
            kind, text = type(error), str(error).removeprefix("\n")
        else:
            kind, text = _OURS.get(type(error), errors.TaichiCompilationError), str(error)
            text = text if text.startswith(name := type(error).__name__) else f"{name}: {text}"
            text = re.sub("'(Expr|Ref)'", "'Taichi Expression'", text)
        located = kind(f"\n{self.source.locate(node)}\n{text}")
        located._located_in = self  # type: ignore[attr-defined]
        return located
