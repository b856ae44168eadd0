"""Gives a job its own copy of Python's and NumPy's global random generators.

Prefect and httpx draw from Python's generator while a job runs. So for that time each function of `random` is replaced
by one that looks at the stack: a call on behalf of the user's code draws from the job's generator, and any other from
the usual one. That also covers a library that draws for the user, and a thread that the user starts.
"""

import random
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np

USUAL: Any = vars(random)["_inst"]
_PLAIN = {name: each for name, each in vars(random).items() if getattr(each, "__self__", None) is USUAL}
_lock = threading.Lock()
_of_namespace: dict[int, random.Random] = {}
"""By the identity of the globals of the user's code, while that code runs."""


def _routed(name: str) -> Callable[..., Any]:
    def draw(*args: Any, **kwargs: Any) -> Any:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            if (generator := _of_namespace.get(id(frame.f_globals))) is not None:
                return getattr(generator, name)(*args, **kwargs)
            frame = frame.f_back
        return _PLAIN[name](*args, **kwargs)

    draw.__name__ = draw.__qualname__ = name
    draw.__module__ = "random"
    return draw


ROUTED = {name: _routed(name) for name in _PLAIN}


class Generators:
    """They start from the states that the global ones have now."""

    def __init__(self) -> None:
        self.python, self.numpy = random.Random(), np.random.RandomState()
        self.python.setstate(USUAL.getstate())
        self.numpy.set_state(np.random.get_state())
        self._depth = 0

    def gather(self) -> None:
        """Brings `numpy` up to date."""
        if self._depth:
            self.numpy.set_state(np.random.get_state())

    def publish(self) -> None:
        """After `numpy` has been changed."""
        if self._depth:
            np.random.set_state(self.numpy.get_state())

    @contextmanager
    def active(self, namespaces: Collection[int]) -> Iterator[None]:
        if self._depth:
            yield
            return
        callers = np.random.get_state()
        self._depth = 1
        try:
            self.publish()
            with _lock:
                _of_namespace.update(dict.fromkeys(namespaces, self.python))
                vars(random).update(ROUTED)
            yield
        finally:
            with _lock:
                for namespace in namespaces:
                    _of_namespace.pop(namespace, None)
                if not _of_namespace:
                    vars(random).update(_PLAIN)
            self.gather()
            self._depth = 0
            np.random.set_state(callers)
