"""Functions and classes as source.

Only the bodies of functions are copied. Decorators, defaults, bases and the attributes of classes were evaluated when
the cell ran, perhaps from variables that have changed since, so they are written from the objects themselves.
"""

import ast
import builtins
import collections
import dataclasses
import enum
import functools
import types
import typing
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from ti_flows.job.cells.installed import imports_own, is_installed
from ti_flows.job.cells.script import UNSET, Script
from ti_flows.job.cells.text import CannotCarry, FunctionText, Line

import ti_runtime as ti
from ti_runtime import tooling

THIS_MODULE = object()
"""Stands for each of the user's own modules, whose variables all become the file's."""

_INDENT = "    "
_MADE_BY_PYTHON = {
    *("__module__", "__dict__", "__weakref__", "__doc__", "__annotations__", "__slots__", "__slotnames__"),
    *("__orig_bases__", "__parameters__", "__abstractmethods__", "_abc_impl", "__firstlineno__", "_data_oriented"),
    *("__static_attributes__", "__dataclass_fields__", "__dataclass_params__"),
}
_CACHED = type(functools.cache(len))


def is_own_module(thing: object) -> bool:
    return isinstance(thing, types.ModuleType) and not is_installed(thing)


def unwrapped(thing: Any) -> tuple[list[Any], tooling.Decorated] | None:
    """The decorators, outermost first, and the function below them. None if this is no function."""
    if parts := tooling.decorated(thing):
        return [parts.decorator], parts
    if isinstance(thing, types.FunctionType):
        return [], tooling.plain_function(thing)
    decorator: Any = type(thing)
    if decorator in (staticmethod, classmethod):
        inner = thing.__func__
    elif decorator is functools.cached_property:
        inner = thing.func
    elif decorator is _CACHED:
        decorator, inner = tooling.Recipe(functools.lru_cache, keywords=thing.cache_parameters()), thing.__wrapped__
    else:
        return None
    return (below := unwrapped(inner)) and ([decorator, *below[0]], below[1])


def _variable(function: types.FunctionType, name: str) -> tuple[Hashable, Any]:
    """What holds the variable that the function means by this name, and its value."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    if name not in cells:
        return id(function.__globals__), function.__globals__.get(name, vars(builtins).get(name, UNSET))
    try:
        return id(cells[name]), cells[name].cell_contents
    except ValueError:
        return id(cells[name]), UNSET


def _is_own_import(node: ast.Import | ast.ImportFrom) -> bool:
    """Such a module would be missing from the job's identity, and from other machines."""
    if isinstance(node, ast.Import):
        return any(imports_own(each.name) for each in node.names)
    return bool(node.level) or imports_own(node.module or "")


class Definitions:
    def __init__(self, script: Script, spell: Callable[[Any], str]) -> None:
        self._script, self._spell = script, spell

    def function(self, decorators: list[Any], parts: tooling.Decorated, name: str, indent: str = "") -> list[Line]:
        text = FunctionText(parts)
        heads = [each if isinstance(each, str) else self._spell(each) for each in decorators]
        self._edit_signature(text, parts)
        self._edit_body(text, parts.function, is_in_class=bool(indent))
        lines = text.lines(name, indent)
        if isinstance(text.node, ast.Lambda):
            return [*lines, *(Line(f"{indent}{name} = {head}({name})") for head in reversed(heads))]
        return [Line(""), *(Line(f"{indent}@{head}", text.where) for head in heads), *lines, Line("")]

    def _edit_signature(self, text: FunctionText, parts: tooling.Decorated) -> None:
        given, function = text.node.args, parts.function
        for node, value in zip(reversed(given.defaults), reversed(function.__defaults__ or ()), strict=False):
            text.replace(node, self._spell(value))
        for parameter, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
            if default:
                text.replace(default, self._spell((function.__kwdefaults__ or {})[parameter.arg]))
        listed = (*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg)
        annotations = {each.arg: each.annotation for each in listed if each}
        for name, annotation in {**annotations, "return": getattr(text.node, "returns", None)}.items():
            if annotation is None:
                continue
            if parts.decorator is None:  # Python does nothing with it, and it may name what the file lacks.
                if not isinstance(annotation, ast.Constant):
                    text.replace(annotation, repr(ast.unparse(annotation)))
            elif not self._keeps_meaning(annotation, function):
                found = parts.signature.parameters.get(name)
                text.replace(annotation, self._spell(found.annotation if found else parts.signature.return_annotation))

    def _keeps_meaning(self, annotation: ast.expr, function: types.FunctionType) -> bool:
        """Whether it can stay as it was typed, because it names only the runtime, which is then imported."""
        names = [node.id for node in ast.walk(annotation) if isinstance(node, ast.Name)]
        return bool(names) and all(_variable(function, name)[1] is ti and self._spell(ti) == name for name in names)

    def _edit_body(self, text: FunctionText, function: types.FunctionType, *, is_in_class: bool) -> None:
        outer, local = text.outer_names() - {"__name__", "__class__"}, text.local_names()
        nodes = sorted(
            (node for node in text.body() if isinstance(node, ast.expr | ast.stmt)),
            key=lambda node: (node.lineno, node.col_offset),
        )
        above = {id(node.value): node for node in nodes if isinstance(node, ast.Attribute)}

        def named(name: str) -> str:
            owner, value = _variable(function, name)
            reason = f"{function.__name__} ({text.where}) uses {name}"
            new = self._script.variable(owner, name, THIS_MODULE if is_own_module(value) else value, reason)
            if new != name and name in local:
                raise CannotCarry(f"two different things are called {name}. Rename one")
            return new

        for node in nodes:
            if isinstance(node, ast.Name) and node.id in outer:
                new, found = named(node.id), _variable(function, node.id)[1]
                if is_own_module(found):
                    self._edit_path(text, node, new, found, above)
                elif new != node.id:
                    text.replace(node, new)
            elif isinstance(node, ast.Global | ast.Nonlocal) and not outer.isdisjoint(node.names):
                if not local.isdisjoint(node.names):
                    raise CannotCarry(f"{text.where} has several variables called {' or '.join(node.names)}")
                text.replace(node, f"global {', '.join(map(named, node.names))}")
            elif isinstance(node, ast.Import | ast.ImportFrom) and _is_own_import(node):
                raise CannotCarry(f"`{ast.unparse(node)}` imports your own code. Import it outside the function")
            elif isinstance(node, ast.Call) and not is_in_class and ast.unparse(node) == "super()":
                text.replace(node, f"super({named('__class__')}, {function.__code__.co_varnames[0]})")

    def _edit_path(
        self, text: FunctionText, start: ast.Name, name: str, found: Any, above: dict[int, ast.Attribute]
    ) -> None:
        """In `config.n`, where `config` is one of the user's modules."""
        node: ast.Name | ast.Attribute = start
        while is_own_module(found):
            if id(node) not in above:
                raise CannotCarry(
                    f"{text.where} passes the module {found.__name__} around. Name its variables, as in {start.id}.NAME"
                )
            node, scope = above[id(node)], vars(found)
            found = scope.get(node.attr, UNSET)
        assert isinstance(node, ast.Attribute)
        new = self._script.variable(id(scope), node.attr, found, f"{text.where} uses {ast.unparse(node)}")
        if (path := f"{name}.{new}") != ast.unparse(node):
            text.replace(node, path)

    def define_class(self, cls: type, name: str) -> None:
        decorators = [ti.data_oriented] * ("_data_oriented" in vars(cls))
        bases: list[Any] = [base for base in cls.__bases__ if base not in (object, typing.Generic)]
        members = {key: value for key, value in vars(cls).items() if not _is_generated(cls, key, value)}
        body: list[str] = []
        if issubclass(cls, enum.Enum):
            body = [f"{key} = {self._spell(member.value)}" for key, member in cls.__members__.items()]
        elif bases == [tuple] and "_fields" in vars(cls):
            defaults = {"defaults": tuple(vars(cls)["_field_defaults"].values())}
            bases = [tooling.Recipe(collections.namedtuple, (name, vars(cls)["_fields"]), defaults)]
        elif options := vars(cls).get("__dataclass_params__"):
            chosen = {key: getattr(options, key) for key in ("init", "repr", "eq", "order", "unsafe_hash", "frozen")}
            decorators.append(tooling.Recipe(dataclasses.dataclass, keywords=chosen))  # type: ignore[arg-type]
            body = list(self._dataclass_fields(cls))
        elif "__slots__" in vars(cls):
            body = [f"__slots__ = {self._spell(vars(cls)['__slots__'])}"]
        lines, later = [Line(_INDENT + each) for each in body], {}
        for key, value in members.items():
            if methods := self._methods(cls, key, value):
                lines += methods
            else:
                later[key] = value
        heads = [self._spell(base) for base in bases]
        if type(cls) not in (type, *map(type, cls.__bases__)):
            heads.append(f"metaclass={self._spell(type(cls))}")
        top = [*(f"@{self._spell(each)}" for each in decorators), f"class {name}({', '.join(heads)}):"]
        self._script.lines += [*map(Line, ["", *top]), *(lines or [Line(f"{_INDENT}pass")])]
        for key, value in later.items():
            self._script.add(f"{name}.{key} = {self._spell(value)}")

    def _methods(self, cls: type, key: str, value: Any) -> list[Line]:
        """The lines of an attribute that was defined in the body of the class, and otherwise none."""
        roles: dict[Any, Any] = {None: value}
        if type(value) is property:
            roles = {property: value.fget, f"{key}.setter": value.fset, f"{key}.deleter": value.fdel}
        found = []
        for role, method in roles.items():
            if method is not None:
                below = unwrapped(method)
                if not (below and below[1].function.__code__.co_qualname.rpartition(".")[0] == cls.__qualname__):
                    return []
                found.append(([role] * (role is not None) + below[0], below[1]))
        return [line for decorators, parts in found for line in self.function(decorators, parts, key, _INDENT)]

    def _dataclass_fields(self, cls: Any) -> Iterator[str]:
        real = {each.name for each in dataclasses.fields(cls)}
        for name in vars(cls).get("__annotations__", ()):
            each = cls.__dataclass_fields__.get(name)
            if each and (name in real or "InitVar" in str(each.type)):
                keys = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")
                options = {key: getattr(each, key) for key in keys if getattr(each, key) is not dataclasses.MISSING}
                kind = self._spell(object if name in real else dataclasses.InitVar)
                yield f"{name}: {kind} = {self._spell(tooling.Recipe(dataclasses.field, keywords=options))}"


def _is_generated(cls: type, key: str, value: Any) -> bool:
    """Whether defining the class again makes this attribute again."""
    if key in _MADE_BY_PYTHON or isinstance(value, types.MemberDescriptorType):
        return True
    is_tuple = cls.__bases__ == (tuple,) and "_fields" in vars(cls)
    if is_tuple or issubclass(cls, enum.Enum):
        made = (*vars(cls).get("_fields", ()), *getattr(cls, "__members__", ()))
        could_be = key.startswith("_") or key in made
    else:
        could_be = "__dataclass_params__" in vars(cls) and key.startswith("__")
    below = unwrapped(value) if could_be else None
    return could_be and not (below and below[1].function.__code__.co_qualname.startswith(f"{cls.__qualname__}."))
