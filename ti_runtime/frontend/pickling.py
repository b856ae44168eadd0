"""Lets a kernel or a func be pickled just as a plain function would be.

`pickle` takes a function by name. cloudpickle, and so joblib, loky and Dask, takes it by value if the other process
could not import it. An object cannot tell which is asking, so it hands over two plain functions that are named as its
own attributes. By name they lead to the other process's own kernel. By value the first makes an empty one and the
second fills it, in two steps because a kernel's globals may lead back to it.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, SupportsIndex

from ti_runtime.frontend.source import Source


class _Box:
    """Holds `value`, but its pickled copy holds what `travelling` gives."""

    def __init__(self, value: Any, travelling: Callable[[], Any] = lambda: None) -> None:
        self.value, self._travelling = value, travelling

    def __reduce__(self) -> tuple[Any, ...]:
        return _Box, (self._travelling(),)


def _arrive(identity: Callable[[], Any]) -> Any:
    found = identity()
    return object.__new__(found) if isinstance(found, type) else found


class PickledAsFunction:
    source: Source

    def _stand_in(self, attribute: str, travelling: Callable[[], Any]) -> Callable[[], Any]:
        box, function = _Box(self, travelling), self.source.function

        def stand_in() -> Any:
            return box.value

        stand_in.__module__, stand_in.__qualname__ = function.__module__, f"{function.__qualname__}.{attribute}"
        return stand_in

    @cached_property
    def _identity(self) -> Callable[[], Any]:
        return self._stand_in("_identity", lambda: type(self))

    @cached_property
    def _contents(self) -> Callable[[], Any]:
        left_behind = {"_identity", "_contents", "_compiled", "_set_aside", "_exports"}
        return self._stand_in("_contents", lambda: {k: v for k, v in vars(self).items() if k not in left_behind})

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if int(protocol) < 4:  # which spell a dotted name by pickling what it is an attribute of
            return self.source.function.__qualname__
        return _arrive, (self._identity,), self._contents

    def __setstate__(self, contents: Callable[[], Any]) -> None:
        if isinstance(attributes := contents(), dict):
            vars(self).update(attributes)
