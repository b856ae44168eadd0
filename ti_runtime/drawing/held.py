"""Keeps the values that an array had when it was drawn, without reading it if nobody is going to look.

Whatever launches, transfers or frees on a device takes its program's lock first. So while an array is held unread, a
stand-in takes the lock's place, and has the array read before anyone gets the lock. In the usual loop nothing comes
between drawing and `show`, and a frame that nobody looks at is dropped with its arrays unread.
"""

import math
import threading
import weakref
from typing import Any

import numpy as np

from ti_runtime.arrays.field import Field
from ti_runtime.arrays.ndarray import Ndarray
from ti_runtime.arrays.struct_field import StructField
from ti_runtime.arrays.texture import Texture
from ti_runtime.backends.protocol import HostArray
from ti_runtime.runtime import program
from ti_runtime.runtime.losses import warn_of_mask
from ti_runtime.runtime.recording.queue import WATCHER
from ti_runtime.values.trace import require_python_scope


class Held:
    """A field, an ndarray, a texture, or whatever NumPy can make an array of. `what` names it in messages."""

    def __init__(self, source: Any, what: str) -> None:
        require_python_scope("Drawing")
        self.what = what
        self._values: HostArray | None = None
        self._wire: _Tripwire | None = None
        if isinstance(source, StructField):
            raise TypeError(f"{what} must hold numbers, not structs: pass one member of the field")
        self._source: Any = source
        if isinstance(source, Field | Ndarray | Texture):
            typed = source._view if isinstance(source, Texture) else self._source
            self.shape: tuple[int, ...] = typed.shape + typed.element_shape
            self.dtype: np.dtype[Any] = typed.dtype.numpy
            view, owner = vars(source).get("_view"), program.peek()
            # Another library or another program can write without this lock.
            if owner is None or (view and (view.is_exported or view.program is not owner)):
                self.read()
            else:
                self._wire = _Tripwire.of(owner)
                self._wire.held.add(self)
        else:
            self._source, self._values = None, _copy(source, what)
            self.shape, self.dtype = self._values.shape, self._values.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read(self) -> HostArray:
        if self._values is None:
            self._values = np.reshape(self._fetch(), self.shape)
        return self._values

    def _fetch(self) -> HostArray:
        return np.asarray(self._source.to_numpy())

    def let_go(self) -> None:
        """If it is still unread, a later `read` gives what the array holds then."""
        if self._wire:
            self._wire.held.discard(self)

    def first(self, count: int) -> HostArray:
        """So many of its numbers, or its one number so many times."""
        return np.broadcast_to(self.read().ravel()[:count], count)


def _copy(source: Any, what: str) -> HostArray:
    warn_of_mask(source, what)
    if hasattr(source, "is_cuda"):
        source = source.detach().cpu().numpy()
    elif hasattr(source, "__cuda_array_interface__"):
        source = source.get()
    try:
        values = np.array(source.to_numpy() if hasattr(source, "to_numpy") else source)
    except ValueError as error:
        raise ValueError(f"{what} is not an array: {error}") from None
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{what} must hold real numbers, but it is a {type(source).__name__} of {values.dtype}")
    return values


class _Tripwire:
    """Stands for the mutex of a program's queue until the first use."""

    def __init__(self, owner: program.Program) -> None:
        self._owner, self._mutex = owner, owner.queue.mutex
        self.acquire, self.release = self._mutex.acquire, self._mutex.release
        self.held: weakref.WeakSet[Held] = weakref.WeakSet()

    @staticmethod
    def of(owner: program.Program) -> "_Tripwire":
        queue: Any = owner.queue
        if not isinstance(wire := queue.mutex, _Tripwire):
            wire = queue.mutex = _Tripwire(owner)
        return wire

    def __enter__(self) -> None:
        queue: Any = self._owner.queue
        with self._mutex:
            if queue.mutex is self and threading.current_thread().name != WATCHER:
                queue.mutex = self._mutex
                for each in list(self.held) if self._owner.alive else ():
                    each.read()
            self.acquire()

    def __exit__(self, *error: object) -> None:
        self.release()
