"""Paths into the user's objects, such as `model.levels[1].u`. They are parsed, and never run."""

import ast
import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from ti_flows.messages import counted, suggest

import ti_runtime as ti
from ti_runtime import tooling

_LONGEST = 1000


class NoSuchPath(Exception):
    """Its message names the part of the path at which it went wrong."""

    def __init__(self, message: str, name: object = None) -> None:
        super().__init__(message)
        self.name = name
        """The variable, attribute or key that is missing."""


@dataclass(frozen=True)
class Path:
    text: str
    root: str
    steps: tuple[tuple[bool, Any], ...]
    """Whether each is an attribute, and its name or key."""

    @classmethod
    def parse(cls, text: str) -> "Path":
        steps: list[tuple[bool, Any]] = []
        if len(text) > _LONGEST:
            raise NoSuchPath(f"a path may have {_LONGEST:,} characters at most.")
        try:
            node = tooling.parse(text.strip(), "eval").body
            while isinstance(node, ast.Attribute | ast.Subscript):
                steps.append((True, node.attr) if isinstance(node, ast.Attribute) else (False, _key(node.slice)))
                node = node.value
            if isinstance(node, ast.Name):
                return cls(text, node.id, tuple(reversed(steps)))
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            pass
        raise NoSuchPath(f"'{text}' is not a path, such as model.u, levels[1].u or fields['u'].")

    def get(self, roots: Mapping[str, object]) -> Any:
        return self._follow(roots, self.steps)

    def getter(self, roots: Mapping[str, object]) -> Callable[[], Any]:
        """As `get`, and quick enough to be called in every step."""
        if not self.steps or not all(is_attribute for is_attribute, _ in self.steps):
            return functools.partial(self.get, roots)
        root, follow = self.root, operator.attrgetter(".".join(name for _, name in self.steps))

        def get() -> Any:
            try:
                return follow(roots[root])
            except (AttributeError, KeyError):
                pass
            return self.get(roots)  # This says what is missing.

        return get

    def is_computed(self, roots: Mapping[str, object]) -> bool:
        """Whether following it runs the user's code or reads the device, so that kernels can change where it leads."""
        thing = self._follow(roots, ())
        for count, (is_attribute, key) in enumerate(self.steps, 1):
            is_stored = _is_stored(thing, key) if is_attribute else isinstance(thing, list | tuple | dict | np.ndarray)
            if _is_live(thing) or not is_stored:
                return True
            thing = self._follow(roots, self.steps[:count])
        return _is_live(thing)

    def set(self, roots: Any, value: object) -> None:
        """Replaces what the path names, which must exist. A lone name is replaced in `roots`."""
        self.get(roots)
        owner = self._follow(roots, self.steps[:-1]) if self.steps else roots
        is_attribute, key = self.steps[-1] if self.steps else (False, self.root)
        try:
            if is_attribute:
                setattr(owner, key, value)
            else:
                owner[key] = value
        except (AttributeError, TypeError) as error:
            raise NoSuchPath(f"'{self.text}' cannot be set: {error}.") from None

    def _follow(self, roots: Mapping[str, object], steps: tuple[tuple[bool, Any], ...]) -> Any:
        try:
            thing: Any = roots[self.root]
        except KeyError:
            raise NoSuchPath(
                f"nothing is named '{self.root}'.{suggest(self.root, _public(roots))}", self.root
            ) from None
        for count, (is_attribute, key) in enumerate(steps):
            try:
                thing = getattr(thing, key) if is_attribute else thing[key]
            except (AttributeError, LookupError, TypeError) as error:
                if is_attribute and isinstance(inspect.getattr_static(thing, key, None), property):
                    raise  # The fault is in the user's property, and its traceback says where.
                raise NoSuchPath(self._why(count, thing, error), key) from None
        return thing

    def _why(self, count: int, thing: Any, error: Exception) -> str:
        is_attribute, key = self.steps[count]
        before = self.root + "".join(f".{key}" if dotted else f"[{key!r}]" for dotted, key in self.steps[:count])
        if is_attribute:
            return f"'{before}' has no attribute '{key}'.{suggest(key, _public(dir(thing)))}"
        if isinstance(thing, Mapping):
            return f"'{before}' has no key {key!r}.{suggest(str(key), map(str, thing))}"
        if isinstance(error, IndexError) and isinstance(thing, Sized):
            return f"'{before}' has no item {key!r}: it has {counted(len(thing), 'item')}."
        return f"'{before}' has no item {key!r}: {error}."


def _is_live(thing: Any) -> bool:
    """A vector or a struct that was taken from a field reads that field whenever it is used."""
    if not isinstance(thing, ti.Matrix | ti.Struct):
        return False
    parts = tooling.take_apart(thing).parts.values()
    return any(_is_live(part) or tooling.take_apart(part).kind == "live cell" for part in parts)


def _is_stored(thing: Any, name: str) -> bool:
    """The runtime's own properties, such as `grad` and the members of a field of structs, only look things up."""
    if type(thing).__module__.partition(".")[0] == "ti_runtime":
        return True
    return not isinstance(inspect.getattr_static(thing, name, property()), property)


def _key(node: ast.expr) -> Any:
    key = ast.literal_eval(node)
    hash(key)
    return key


def _public(names: Any) -> list[str]:
    return [name for name in names if not name.startswith("_")]
