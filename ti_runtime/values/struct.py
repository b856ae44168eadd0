"""Structs: named members that are scalars, matrices or other structs. One class serves both Python and kernels."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, Self

from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import InvalidTypeError, TaichiSyntaxError, TaichiTypeError
from ti_runtime.base.quantized import QuantType, as_computed
from ti_runtime.runtime import program
from ti_runtime.values import arithmetic
from ti_runtime.values.expr import Ref, is_scalar, plain, primitive
from ti_runtime.values.matrix import HostCell, Matrix, is_sequence
from ti_runtime.values.matrix_type import MatrixType
from ti_runtime.values.variables import Aggregate, CompoundType, assign, describe, read, scalars

_NO_METHODS: Mapping[str, Any] = MappingProxyType({})
# The keys under which `to_dict` keeps what is not a member.
_METHODS, _RANKS = "__struct_methods", "__matrix_ndim"


def _member(value: Any) -> Any:
    """A copy of the value, in the form that a struct holds it."""
    if isinstance(value, Struct):
        return value._with_parts([*map(_member, value._parts())])
    if isinstance(value, Mapping):
        return Struct(value)
    return Matrix(value) if is_sequence(value) else read(plain(value))


class Struct(Aggregate):
    """A member hides a method or a property of the same name."""

    __slots__ = ("_entries", "_kind", "_methods")
    _kind: Any  # the type that made it, if one did
    _entries: dict[str, Any]
    _methods: Mapping[str, Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if args and (kwargs or len(args) > 1 or not isinstance(args[0], Mapping)):
            raise TaichiSyntaxError(
                "Custom structs need to be initialized using either dictionary or keyword arguments"
            )
        given = dict(args[0]) if args else kwargs
        given.pop(_RANKS, None)
        self._methods, self._kind = given.pop(_METHODS, _NO_METHODS), None
        self._entries = {name: _member(value) for name, value in given.items()}

    @classmethod
    def _of(cls, entries: dict[str, Any], methods: Mapping[str, Any] = _NO_METHODS, kind: Any = None) -> Self:
        """Takes the members as they are: places stay places, and `HostCell`s make a live view."""
        made = object.__new__(cls)
        made._entries, made._methods, made._kind = entries, methods, kind
        return made

    def _parts(self) -> list[Any]:
        return [part.get() if isinstance(part, HostCell) else part for part in self._entries.values()]

    def _with_parts(self, parts: list[Any]) -> Self:
        return self._of(dict(zip(self._entries, parts, strict=True)), self._methods)

    def _aligned(self, value: Any) -> list[Any]:
        if is_scalar(value):
            return [value] * len(self._entries)
        return _by_name(self._entries, value)

    def _describe(self) -> str:
        return f"struct{{{', '.join(f'{name}: {describe(self[name])}' for name in self._entries)}}}"

    def __getitem__(self, name: str) -> Any:
        found = self._entries[name]
        return found.get() if isinstance(found, HostCell) else found

    def __setitem__(self, name: str, value: Any) -> None:
        old = self._entries[name]
        if isinstance(old, HostCell):
            old.put(value)
        elif any(isinstance(scalar, Ref) for scalar in scalars(old)):
            assign(old, value)
        elif isinstance(old, Struct):
            for inner, part in zip(old._entries, old._aligned(_member(value)), strict=True):
                old[inner] = part
        elif isinstance(old, Matrix):
            old[(slice(None),) * old.ndim] = value
        elif is_scalar(old) and not is_scalar(value):
            raise TaichiTypeError(
                f"A number is expected when assigning struct members, not {describe(value)} for {name}"
            )
        else:
            self._entries[name] = plain(value)

    def __getattribute__(self, name: str) -> Any:
        own = object.__getattribute__
        if name not in Struct.__slots__ and not name.startswith("__"):
            if name in own(self, "_entries"):
                return self[name]
            if (method := own(self, "_methods").get(name)) is not None:
                return method.__get__(self, type(self)) if hasattr(method, "__get__") else method
        return own(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Struct.__slots__:
            object.__setattr__(self, name, value)
        elif name in self._entries:
            self[name] = value
        else:
            raise AttributeError(f"The struct has no member '{name}', only {', '.join(self._entries)}")

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parts())

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, ({name: _member(self[name]) for name in self._entries}, dict(self._methods))

    def __deepcopy__(self, memo: object) -> Any:
        return _member(self)

    @property
    def keys(self) -> list[str]:
        return list(self._entries)

    @property
    def entries(self) -> dict[str, Any]:
        return {name: self[name] for name in self._entries}

    @property
    def items(self) -> Any:
        return {name: self[name] for name in self._entries}.items()

    @property
    def methods(self) -> dict[str, Any]:
        return dict(self._methods)

    def to_dict(self, include_methods: bool = False, include_ndim: bool = False) -> dict[str, Any]:
        """Nested dictionaries, lists and numbers, from which `ti.Struct` makes the struct again."""
        members = {name: self[name] for name in self._entries}
        result: dict[str, Any] = {}
        for name, part in members.items():
            if isinstance(part, Struct):
                part = Struct.to_dict(part, include_methods, include_ndim)
            result[name] = part.to_list() if isinstance(part, Matrix) else part
        if include_methods:
            result[_METHODS] = dict(self._methods)
        if include_ndim:
            result[_RANKS] = {name: part.ndim for name, part in members.items() if isinstance(part, Matrix)}
        return result

    def __repr__(self) -> str:
        return str(Struct.to_dict(self))

    @staticmethod
    def field(members: Mapping[str, Any], methods: Mapping[str, Any] = _NO_METHODS, *args: Any, **kwargs: Any) -> Any:
        """A field of structs, with one field for each member."""
        return StructType(members, methods).field(*args, **kwargs)


def _by_name(names: Mapping[str, Any], value: Any) -> list[Any]:
    """The members of a struct or a dictionary that must have exactly these names."""
    if not isinstance(value, Struct | Mapping):
        raise TaichiTypeError(f"expected a struct with the members {', '.join(names)}, got {describe(value)}")
    given = value._entries if isinstance(value, Struct) else value
    if given.keys() != names.keys():
        raise TaichiTypeError(f"Member mismatch between structs {list(names)}, {list(given)}")
    return [value[name] for name in names]


def given_members(kind: Any, names: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a constructor by name. Taichi drops those that fit no member, so they only draw a warning."""
    given = dict(zip(names, args, strict=False))
    named = {name: value for name, value in kwargs.items() if name in names and name not in given}
    if dropped := [*(f"number {k + 1}" for k in range(len(names), len(args))), *sorted(kwargs.keys() - named.keys())]:
        warnings.warn(f"{kind} has no member left for these arguments, and ignores them: {dropped}", stacklevel=3)
    return given | named


class StructType(CompoundType):
    """What `ti.types.struct` and `ti.dataclass` make. Calling it makes a struct, with zeros for what is left out."""

    _value_class = Struct

    def __init__(self, members: Mapping[str, Any], methods: Mapping[str, Any] = _NO_METHODS) -> None:
        self._declared, self.methods = dict(members), dict(methods)
        for name, kind in members.items():
            if not (primitive(kind) or isinstance(kind, MatrixType | StructType | QuantType)):
                raise InvalidTypeError(f"Invalid data type {kind!r} for the member {name}")

    @property
    def members(self) -> dict[str, Any]:
        """The type of each member. `int` and `float` follow the program's default types."""
        return {name: primitive(kind) or as_computed(kind) for name, kind in self._declared.items()}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        names = list(self._declared)
        if len(args) == 1 and not kwargs and self._is_whole(args[0]):
            return self.cast(args[0])
        return self.cast(dict.fromkeys(names, 0) | given_members(self, names, args, kwargs))

    def _is_whole(self, value: Any) -> bool:
        """Whether a lone argument is the struct itself, and not its first member."""
        first = next(iter(self._declared.values()), None)
        return isinstance(value, Struct | Mapping) and not isinstance(first, StructType)

    def cast(self, struct: Any) -> Any:
        """A copy with this type's methods, and each member converted. A scalar for the whole fills it."""
        members, entries = self.members, {}
        parts = [struct] * len(members) if is_scalar(struct) else _by_name(members, struct)
        for (name, kind), part in zip(members.items(), parts, strict=True):
            if isinstance(kind, DataType):
                entries[name] = arithmetic.cast(part, kind)
            elif isinstance(kind, StructType) and (is_scalar(struct) or not is_scalar(part)):
                entries[name] = kind.cast(part)
            else:
                entries[name] = kind(part)
        return self._value_class._of(entries, self.methods, self)

    def filled_with_scalar(self, value: Any) -> Any:
        return self.cast(value)

    def __instancecheck__(self, value: Any) -> bool:
        if not isinstance(value, Struct) or list(value._entries) != list(self._declared):
            return False
        if isinstance(value._kind, StructType) and value._kind._members() != self._members():
            return False
        return all(_is_of(part, kind) for part, kind in zip(value._parts(), self.members.values(), strict=True))

    def __getattr__(self, name: str) -> Any:
        if (method := self.__dict__.get("methods", {}).get(name)) is None:
            raise AttributeError(f"The struct type has no attribute '{name}'")
        return method.__get__(None, self) if hasattr(method, "__get__") else method

    def _members(self) -> list[tuple[DataType, tuple[int, ...]]]:
        kinds = self.members.values()
        return [each for kind in kinds for each in ([(kind, ())] if isinstance(kind, DataType) else kind._members())]

    def _build(self, scalars: Iterator[Any]) -> Any:
        entries = {
            name: kind._build(scalars) if isinstance(kind, CompoundType) else next(scalars)
            for name, kind in self._declared.items()
        }
        return self._value_class._of(entries, self.methods, self)

    def _scalars(self, value: Any) -> list[Any]:
        found = []
        for (name, kind), part in zip(self._declared.items(), _by_name(self._declared, value), strict=True):
            if not isinstance(kind, CompoundType) and not is_scalar(part):
                raise TaichiTypeError(f"expected a number for the member {name}, got {describe(part)}")
            found += kind._scalars(part) if isinstance(kind, CompoundType) else [part]
        return found

    def __repr__(self) -> str:
        return f"<ti.StructType {', '.join(f'{name}={kind}' for name, kind in self.members.items())}>"

    def field(self, *args: Any, **kwargs: Any) -> Any:
        return program.current().arrays.struct_field(self, *args, **kwargs)


def _is_of(value: Any, kind: Any) -> bool:
    if isinstance(kind, StructType):
        return kind.__instancecheck__(value)
    if isinstance(kind, MatrixType):
        return isinstance(value, Matrix) and value.get_shape() == kind.shape and _is_of(value._parts()[0], kind.dtype)
    if hasattr(value, "dtype") and isinstance(value.dtype, DataType):
        return value.dtype is kind
    return is_scalar(value) and (kind.is_float or not isinstance(value, float))


def struct(**members: Any) -> StructType:
    """The type of structs with these members, in this order."""
    return StructType(members, members.pop(_METHODS, _NO_METHODS))


def dataclass(cls: type) -> StructType:
    """Makes a struct type of a class: its annotations are the members, and its functions and funcs the methods."""
    caller = inspect.currentframe()
    scope = caller.f_back.f_locals if caller and caller.f_back else None
    members = inspect.get_annotations(cls, locals=scope, eval_str=True)
    if any(name in vars(cls) for name in members):
        raise TaichiSyntaxError("Default value in @dataclass is not supported.")
    methods = {
        name: method
        for base in reversed(cls.__mro__[:-1])
        for name, method in vars(base).items()
        if not name.startswith("__")
    }
    return StructType(members, methods)
