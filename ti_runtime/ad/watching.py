"""What `Tape` and `FwdMode` share: while one is open, every launch and every write from Python passes through it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ti_runtime.ad.boxes import BoxSet
from ti_runtime.ad.companions import companion_of, storage_of
from ti_runtime.arrays.field import NumberField
from ti_runtime.arrays.ndarray import Ndarray
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.compiler.transform.regions import Box
from ti_runtime.runtime import program
from ti_runtime.runtime.recording.calls import Results
from ti_runtime.runtime.view import View
from ti_runtime.values.trace import require_python_scope


def memory_of(array: Any) -> tuple[View, int | None]:
    """The view that kernels know the array by, and which of its components the array is, if it is only one."""
    return (array._storage.view(), array._component) if isinstance(array, NumberField) else (array._view, None)


class Watcher(ABC):
    _kind: str  # "grad" or "dual"

    def __init__(self) -> None:
        self._program: program.Program | None = None
        self._touched = BoxSet()  # what has a derivative, and a kernel has read or written
        self._is_paused = False

    def _open(self) -> None:
        require_python_scope(name := type(self).__name__)
        if (owner := program.current()).watcher:
            raise TaichiRuntimeError(f"A {name} cannot be opened within a {type(owner.watcher).__name__}")
        self._program, owner.watcher = owner, self
        owner.forget_shortcuts()

    def _close(self) -> None:
        assert self._program
        self._program.watcher = None

    @contextmanager
    def _paused(self) -> Iterator[None]:
        before, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = before

    def _companion(self, array: Any) -> View | None:
        if isinstance(array, Ndarray):
            return array.grad._view if array.grad is not None and self._kind == "grad" else None
        return companion_of(array._storage if isinstance(array, NumberField) else storage_of(array._view), self._kind)

    def before_write(self, array: Any, index: Box | None, component: int | None, source: Any, numbers: Any) -> None:
        """Python sets one element, or else all: to `numbers`, which are constants, or to those of the array `source`.

        An element that no kernel has touched is an input still, so to set it cuts nothing.
        """
        view, own = memory_of(array)
        box = (None,) * len(view.shape) if index is None else index
        changes = None if self._is_paused else self._companion(array)
        if index is not None and not self._touched.meets(view, box):
            changes = None
        origin = self._companion(source) if changes and source is not None else None
        if origin and (own is not None or memory_of(source)[1] is not None):
            raise TaichiRuntimeError("copy_from of one component of a matrix field has no derivative: use a kernel")
        if changes:
            self._touched.add(view, box)
        if origin:
            self._touched.add(memory_of(source)[0], box)
        if not (origin and origin is changes):
            self._overwrite(view, box, component if own is None else own, changes, origin)

    def before_deactivation(self, tree: View) -> None:  # noqa: B027
        """Of all the cells of a node."""

    def _overwrite(  # noqa: B027
        self, view: View, box: Box, component: int | None, changes: View | None, origin: View | None
    ) -> None:
        """`changes` and `origin` are the companions of what is written and of what it is copied from."""

    @abstractmethod
    def launch(self, kernel: Any, args: tuple[Any, ...], instance: Any, values: Any) -> Results: ...

    @abstractmethod
    def call_replaced(self, function: Any, run: Callable[[], Any], args: tuple[Any, ...], kwargs: Any) -> Any:
        """`function` has its own `grad`, and `run` calls what it decorates."""
