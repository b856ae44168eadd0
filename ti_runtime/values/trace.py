"""The state of the kernel that this thread is tracing."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ti_runtime.base.dtypes import DataType, u1
from ti_runtime.base.errors import Location, TaichiSyntaxError
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.runtime import program
from ti_runtime.runtime.config import Config
from ti_runtime.runtime.logs import LOGGER
from ti_runtime.runtime.view import View


@dataclass(frozen=True)
class LoopHints:
    """What `ti.loop_config` asks of the next loop."""

    serialize: bool = False
    block_dim: int | None = None


class Trace(Builder, ABC):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.depth = 0  # of run-time loops and branches; only a loop at depth 0 is parallel
        self.in_parallel = False
        self.shared_locals: set[ir.Local] = set()  # declared outside any parallel loop
        self.hints = LoopHints()
        self.abort = ir.ABORT  # where a failed check goes
        self.locate: Callable[[], Location | None] = lambda: None  # of what is being traced
        self.iteration: ir.Value | None = None  # the number of the current one, of the enclosing parallel loop
        self._warned: set[tuple[str, Location | None]] = set()
        self.fields: dict[View, ir.Buffer] = {}
        self.gradients: dict[ir.Buffer, ir.Buffer] = {}  # the `.grad` of each array argument that has been asked for it
        self.factorisations: list[ir.Factorisation] = []
        self._body = self._blocks[0]  # of the innermost run-time loop or branch
        self._stops: list[tuple[list[ir.Statement], ir.Buffer, int | None]] = []

    @abstractmethod
    def broadcast(self, op: str, *operands: Any) -> Any:
        """An operation between an `Expr` and a list. What a list means in a kernel is for the front end to say."""

    def local(self, dtype: DataType, components: int = 1) -> ir.Local:
        local = super().local(dtype, components)
        if not self.in_parallel:
            self.shared_locals.add(local)
        return local

    @contextmanager
    def nest(self, parallel: bool = False) -> Iterator[list[ir.Statement]]:
        """Collects the body of a run-time loop or branch."""
        was_parallel, outer = self.in_parallel, self._body
        self.depth, self.in_parallel = self.depth + 1, self.in_parallel or parallel
        try:
            with self.collect() as self._body:
                yield self._body
        finally:
            self.depth, self.in_parallel, self._body = self.depth - 1, was_parallel, outer

    def stop_gradient(self, buffer: ir.Buffer, component: int | None) -> None:
        """For the whole of the innermost run-time loop or branch, or else of the kernel."""
        self._stops.append((self._body, buffer, component))

    def stopped(self) -> frozenset[ir.Value]:
        return frozenset(
            each.result
            for body, buffer, component in self._stops
            for each in walk.statements(tuple(body))
            if isinstance(each, ir.Load) and each.place.storage is buffer
            if component in (None, each.place.component.attr)
        )

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For code whose loops must not use up what `ti.loop_config` asked of the next loop."""
        hints, self.hints = self.hints, LoopHints()
        try:
            yield
        finally:
            self.hints = hints

    def field(self, view: View, name: str) -> ir.Buffer:
        """The buffer through which this kernel uses the memory of a field."""
        view.program.require_current(f"The field {name}")
        if view not in self.fields:
            ndim = len(view.shape)
            self.fields[view] = ir.Buffer(
                name, ir.Kind.FIELD, view.dtype, ndim, view.element_shape, view.layout, owner=view.slot
            )
        return self.fields[view]

    def tree(self, view: View, part: ir.Buffer) -> ir.Buffer:
        """Notes that this kernel uses a node or a field of the tree whose memory is `view`."""
        view.program.require_current(f"The field {part.name}")
        self.fields.setdefault(view, part)
        return part

    def is_news(self, text: str) -> bool:
        """True once for each place in the source, however often that is unrolled."""
        news = (key := (text, self.locate())) not in self._warned
        self._warned.add(key)
        return news

    def warn(self, text: str) -> None:
        if self.is_news(text):
            LOGGER.warning("%s\n%s", self.locate(), text)

    def require(self, condition: ir.Value, message: ir.Message, values: Sequence[ir.Value]) -> None:
        """Unless `condition` holds, the iteration stops and the launch raises `TaichiAssertionError`."""
        with self.when(ir.Value("not", u1, (condition,))):
            self.report(ir.FAULT, message, values)
            self.emit(ir.Exit(self.abort))


class _Active(threading.local):
    trace: Trace | None = None


active = _Active()
_DEFAULTS = Config()  # never changed: `ti.cfg` hands out a copy while there is no program


def current(what: str = "This function") -> Trace:
    if active.trace is None:
        raise TaichiSyntaxError(f"{what} cannot be called in Python-scope: use it in a @ti.kernel or a @ti.func")
    return active.trace


def require_python_scope(what: str) -> None:
    if active.trace is not None:
        raise TaichiSyntaxError(f"{what} cannot be called in Taichi-scope: use it outside kernels and funcs")


@contextmanager
def tracing(trace: Trace | None) -> Iterator[None]:
    before, active.trace = active.trace, trace
    try:
        yield
    finally:
        active.trace = before


def settings() -> Config:
    """Those of the trace, else of the program, else the defaults."""
    source = active.trace or program.peek()
    return source.config if source else _DEFAULTS
