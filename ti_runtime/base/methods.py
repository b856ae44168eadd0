"""Methods that have a gradient."""

from functools import partial
from types import MethodType
from typing import Any


class BoundMethod(partial[Any]):
    """As Python's own, which it passes for, except that its `grad` is bound to the object too."""

    __slots__ = ()
    __class__ = MethodType  # type: ignore[assignment]

    @property
    def __func__(self) -> Any:
        return self.func

    @property
    def __self__(self) -> Any:
        return self.args[0]

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__

    @property
    def grad(self) -> Any:
        return (rule := self.__func__.grad) and partial(rule, self.__self__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MethodType) and other.__func__ == self.func and other.__self__ is self.__self__

    def __hash__(self) -> int:
        return hash(MethodType(self.func, self.__self__))

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.__self__, self.__func__.__name__)

    def __repr__(self) -> str:
        return repr(MethodType(self.func, self.__self__))
