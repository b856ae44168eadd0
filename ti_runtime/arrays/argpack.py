"""Argument packs: several kernel arguments, arrays and textures among them, passed as one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ti_runtime.arrays.annotations import NdarrayType, TextureType
from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import InvalidTypeError, TaichiRuntimeTypeError
from ti_runtime.values.expr import NUMBERS, primitive
from ti_runtime.values.matrix_type import MatrixType
from ti_runtime.values.struct import Struct, StructType, given_members


class ArgPack(Struct):
    """The values of one pack. Its members may be changed between calls, and a kernel only reads them."""

    __slots__ = ()

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self._entries:
            raise KeyError(name)
        position = list(self._entries).index(name)
        self._entries[name] = _converted(position, name, self._kind.members[name], value) if self._kind else value


class ArgPackType:
    """What `ti.types.argpack` makes. Calling it with a value for each member makes a pack."""

    def __init__(self, members: Mapping[str, Any]) -> None:
        self._declared = {name: kind() if kind is NdarrayType else kind for name, kind in members.items()}
        for name, kind in self._declared.items():
            by_reference = isinstance(kind, NdarrayType | TextureType | ArgPackType)
            if not (by_reference or primitive(kind) or isinstance(kind, MatrixType | StructType)):
                raise InvalidTypeError(f"Invalid data type {kind!r} for the member {name}")

    @property
    def members(self) -> dict[str, Any]:
        """The type of each member. `int` and `float` follow the program's default types."""
        return {name: primitive(kind) or kind for name, kind in self._declared.items()}

    def __call__(self, *args: Any, **kwargs: Any) -> ArgPack:
        given, members = given_members(self, list(self._declared), args, kwargs), enumerate(self.members.items())
        entries = {name: _converted(k, name, kind, given.get(name)) for k, (name, kind) in members}
        return ArgPack._of(entries, kind=self)

    def cast(self, pack: ArgPack) -> ArgPack:
        self.check_argument(pack, "The argument of cast")
        return self(**pack._entries)

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, ArgPack) and value._entries.keys() == self._declared.keys()

    def check_argument(self, value: Any, name: str) -> None:
        if not self.__instancecheck__(value):
            raise TaichiRuntimeTypeError(f"{name} must be a argument pack, got {type(value)}: it needs {self}")

    def __repr__(self) -> str:
        return f"<ti.ArgPackType {', '.join(f'{name}={kind}' for name, kind in self.members.items())}>"


def _converted(position: int, name: str, kind: Any, value: Any) -> Any:
    accepted: Any = NUMBERS if isinstance(kind, DataType) and kind.is_float else (int, np.integer, np.bool_)
    if value is None or (isinstance(kind, DataType) and not isinstance(value, accepted)):
        raise TaichiRuntimeTypeError(
            f"Argument {position} (type={type(value)}) cannot be converted into required type {kind}: it is for {name}"
        )
    if isinstance(kind, DataType) and kind.is_float:
        return float(value)
    if isinstance(kind, StructType):
        return kind.cast(value)
    return kind(value) if isinstance(kind, MatrixType) else value


def argpack(**members: Any) -> ArgPackType:
    """The type of packs with these members: any kind of kernel parameter but a template."""
    return ArgPackType(members)
