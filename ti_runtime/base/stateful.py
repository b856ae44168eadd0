"""What a checkpoint needs to know of a library's object that is no array."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self


class Stateful:
    """Unless a class says otherwise, its state is all its attributes, and it is made again without its constructor."""

    _path: ClassVar[str]  # of the class, within `ti`
    _derived: ClassVar[tuple[str, ...]] = ()  # cached properties, which are worked out again

    def _about(self) -> list[Any]:
        """What never changes in it, fit for JSON. `_blank` gets it."""
        return []

    @classmethod
    def _blank(cls, *about: Any) -> Self:
        return cls.__new__(cls)

    def _state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._derived}

    def _restore(self, state: Mapping[str, Any]) -> None:
        vars(self).clear()
        vars(self).update(state)
