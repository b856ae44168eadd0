"""Modules, classes and functions, and what else refers to code."""

import enum
import functools
import gc
import math
import operator
import sys
import types
import weakref
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from ti_flows.state.containers import CLASS, PLAIN_CLASSES, is_sparse_matrix
from ti_flows.state.graph import Node

import ti_runtime as ti
from ti_runtime import tooling

Parts = Mapping[str, Any]
CLOSURE = ".<closure>."
_OURS = ("ti_runtime", "ti_flows")
_BOUND = (types.BuiltinMethodType, types.MethodWrapperType)
_CACHE = type(functools.cache(abs))
_WRAPPERS = {
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.cached_property: ("func",),
    functools.partialmethod: ("func", "args", "keywords"),
    _CACHE: ("__wrapped__",),
}
_PURE_FUNCTIONS = {
    **{f"builtins.{each.__name__}": each for each in (int, float, bool, complex, str, bytes, abs, min, max, sum, len)},
    **{f"numpy.{name}": getattr(np, name) for name in ("mean", "median", "std", "sum", "min", "max", "zeros", "ones")},
    **{f"numpy.{name}": each for name, each in vars(np).items() if isinstance(each, np.ufunc)},
    **{f"numpy.{each.__name__}": each for each in np.sctypeDict.values()},
    **{f"math.{name}": each for name, each in vars(math).items() if isinstance(each, types.BuiltinFunctionType)},
    **{f"operator.{name}": getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "lt", "gt", "neg")},
    **{f"{each.__module__}.{each.__name__}": each for each in PLAIN_CLASSES},
    "numpy.ma.masked": np.ma.masked,
    "numpy.random": vars(np.random.mtrand)["_rand"],
}
"""What a checkpoint may name although the loaded code does not refer to it. None of them can do harm."""
_NAMES = {id(each): name for name, each in _PURE_FUNCTIONS.items()}


class Ownership:
    """The user's code is that of their modules, and of any library that is itself written with the runtime."""

    def __init__(self, modules: Sequence[types.ModuleType]) -> None:
        self._given = {id(vars(module)) for module in modules}
        self._names = {module.__name__ for module in modules}
        self._known: dict[int, tuple[object, bool]] = {}
        self.namespaces = set(self._given)
        """The identities of the globals of the user's functions."""
        self._inner: dict[str, list[tuple[types.CodeType, dict[str, Any]]]] = {}

    def learn(self, functions: Iterable[types.FunctionType]) -> None:
        """Notes the code of the closures and lambdas that the functions of the load can make."""
        pending = deque({id(f.__code__): (f.__code__, f.__globals__) for f in functions}.values())
        seen: set[int] = set()
        while pending:
            outer, namespace = pending.popleft()
            self.namespaces.add(id(namespace))
            for code in outer.co_consts:
                if isinstance(code, types.CodeType) and id(code) not in seen:
                    seen.add(id(code))
                    self._inner.setdefault(_full_name(code, namespace), []).append((code, namespace))
                    pending.append((code, namespace))

    def name_of(self, function: types.FunctionType) -> list[Any] | None:
        """Lambdas share a name, so each is also told by its place among them, and by their number."""
        name = _full_name(function.__code__, function.__globals__)
        codes = [id(code) for code, _ in self._inner.get(name, ())]
        return [name, codes.index(id(function.__code__)), len(codes)] if id(function.__code__) in codes else None

    def closure(self, node: Node, parts: Parts) -> types.FunctionType | None:
        name, index, count = node.about
        if len(self._inner.get(name, ())) != count:
            return None
        code, namespace = self._inner[name][index]
        cells = {step.rpartition(".")[2]: cell for step, cell in parts.items() if step.startswith(CLOSURE)}
        if cells.keys() != set(code.co_freevars):
            return None
        return types.FunctionType(code, namespace, closure=tuple(cells[name] for name in code.co_freevars))

    def has_namespace(self, namespace: Mapping[str, Any]) -> bool:
        if id(namespace) not in self._known:
            is_own = id(namespace) in self._given or (
                str(namespace.get("__name__")).partition(".")[0] not in (*_OURS, "__main__")
                and any(each is ti for each in list(namespace.values()))
            )
            self._known[id(namespace)] = namespace, is_own
        return self._known[id(namespace)][1]

    def has_module(self, module: types.ModuleType) -> bool:
        return self.has_namespace(vars(module))

    def has_class(self, cls: type) -> bool:
        if cls.__module__ in self._names or "_data_oriented" in vars(cls):
            return True
        if isinstance(module := sys.modules.get(cls.__module__), types.ModuleType) and self.has_module(module):
            return True
        # `make_dataclass` says that its classes are of the module `types`.
        return cls.__module__ == "types" and "__dataclass_fields__" in vars(cls)


def _full_name(code: types.CodeType, namespace: Mapping[str, Any]) -> str:
    return f"{namespace.get('__name__')}:{code.co_qualname}({', '.join(_positional(code))})"


def _is_special(name: Any) -> bool:
    return type(name) is not str or (name.startswith("__") and name.endswith("__"))


def _variables(namespace: Mapping[str, Any]) -> dict[str, Any]:
    return {f".{name}": value for name, value in list(namespace.items()) if not _is_special(name)}


def describe(thing: Any, own: Ownership) -> Node | None:
    kind = type(thing)
    if id(thing) in _NAMES:
        return Node("named", [_NAMES[id(thing)]])
    if issubclass(kind, types.ModuleType):
        if own.has_module(thing):
            return Node("module", parts=_variables(vars(thing)))
        return Node("named", [vars(thing).get("__name__"), None])
    if issubclass(kind, type):
        return _class(thing, own)
    if kind is types.FunctionType:
        return _function(thing, own)
    if kind is types.CellType:
        try:
            return Node("cell", parts={"": thing.cell_contents})
        except ValueError:
            return Node("cell")
    if isinstance(thing, types.MethodType):
        name, owner = getattr(thing.__func__, "__name__", ""), type(thing.__self__)
        if not own.has_class(owner) and _method_of(owner, name) is thing.__func__:
            return Node("library method", thing.__name__, {".__self__": thing.__self__})
        return Node("method", parts={".__self__": thing.__self__, ".__func__": thing.__func__})
    if kind in _BOUND and not isinstance(thing.__self__, types.ModuleType | type | None):
        return Node("library method", thing.__name__, {".__self__": thing.__self__})
    if kind is functools.partial:
        return Node("partial", parts={".func": thing.func, ".args": thing.args, ".keywords": thing.keywords})
    if kind is weakref.ref:
        return Node("weak reference", parts={"()": thing()})
    if issubclass(kind, enum.Enum):
        return Node("member", thing.value if isinstance(thing, enum.Flag) else thing.name, {CLASS: kind})
    if kind is _CACHE and _remembers_objects(thing, own):
        return Node("unsaveable", ["a cache whose results can be changed", False], {".__wrapped__": thing.__wrapped__})
    if names := _WRAPPERS.get(kind):
        return Node("fixed", [kind.__name__], {f".{name}": getattr(thing, name) for name in names})
    return None


def _remembers_objects(cache: Any, own: Ownership) -> bool:
    """Only the garbage collector can see its results. Numbers and the like can be computed again."""
    held = gc.get_referents(cache)
    held += [each for table in held if type(table) is dict and table is not vars(cache) for each in table.values()]
    return any(tooling.is_array(each) or own.has_class(type(each)) for each in held)


def _is_data(cls: type) -> bool:
    return issubclass(cls, enum.Enum | tuple) or is_sparse_matrix(cls)


def _class(cls: type, own: Ownership) -> Node:
    if not own.has_class(cls):
        return Node("named", [cls.__module__, cls.__qualname__]) if _is_data(cls) else Node("fixed", ["class"])
    if issubclass(cls, enum.Enum):
        return Node("class")
    methods = {f".{name}": each for name, each in vars(cls).items() if _is_handwritten(each, own)}
    return Node("class", parts=_variables(vars(cls)) | methods | {".__bases__": cls.__bases__})


def _is_handwritten(method: Any, own: Ownership) -> bool:
    """Which methods a dataclass is given depends on the version of Python."""
    if type(method) is not types.FunctionType:
        return False
    return own.has_namespace(method.__globals__) and method.__code__.co_filename != "<string>"


def _function(function: types.FunctionType, own: Ownership) -> Node:
    wrapped = {".__wrapped__": vars(function)["__wrapped__"]} if "__wrapped__" in vars(function) else {}
    if not own.has_namespace(function.__globals__):
        return Node("fixed", ["function"], wrapped)
    code, defaults = function.__code__, function.__defaults__ or ()
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    given = dict(zip(_positional(code)[::-1], defaults[::-1], strict=False)) | (function.__kwdefaults__ or {})
    parts = {f"{CLOSURE}{name}": cell for name, cell in cells.items()}
    parts |= {f".<default>.{name}": value for name, value in given.items()}
    return Node("function", parts=parts | _variables(vars(function)) | wrapped)


def _positional(code: types.CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount]


def _set_variables(thing: Any, parts: Parts) -> None:
    namespace = vars(thing)
    wanted = {step[1:]: value for step, value in parts.items() if step[1] != "<" and not _is_special(step[1:])}
    for name in [name for name in namespace if name not in wanted and not _is_special(name)]:
        type.__delattr__(thing, name) if isinstance(thing, type) else namespace.pop(name)
    for name, value in wanted.items():
        if not isinstance(thing, type):
            namespace[name] = value
        elif name not in namespace or namespace[name] is not value:
            type.__setattr__(thing, name, value)


def _fill_class(thing: Any, node: Node, parts: Parts) -> None:
    if not issubclass(thing, enum.Enum):
        _set_variables(thing, parts)


def _fill_function(thing: Any, node: Node, parts: Parts) -> None:
    _set_variables(thing, parts)
    given = {step.rpartition(".")[2]: value for step, value in parts.items() if step.startswith(".<default>.")}
    thing.__defaults__ = tuple(given.pop(name) for name in _positional(thing.__code__) if name in given) or None
    thing.__kwdefaults__ = given or None


def _fill_cell(thing: Any, node: Node, parts: Parts) -> None:
    thing.cell_contents = parts.get("")
    if "" not in parts:
        del thing.cell_contents


def _find(node: Node, parts: Parts) -> Any:
    """Among what this process has imported already."""
    if len(node.about) == 1:
        return _PURE_FUNCTIONS.get(node.about[0], NotImplemented)
    module, name = node.about
    found: Any = sys.modules.get(module)
    if name is None:
        return NotImplemented if found is None else found
    for each in name.split("."):
        found = getattr(found, "__dict__", {}).get(each)
    return found if isinstance(found, type) and _is_data(found) else NotImplemented


def _member(node: Node, parts: Parts) -> Any:
    cls = parts[CLASS]
    if issubclass(cls, enum.Flag):
        try:
            return cls(node.about)
        except ValueError:
            return NotImplemented
    return cls.__members__.get(node.about, NotImplemented)


def _method_of(cls: type, name: str) -> Any:
    found = next((vars(owner)[name] for owner in cls.__mro__ if name in vars(owner)), None)
    is_compiled = type(found).__name__ in ("method_descriptor", "wrapper_descriptor", "cython_function_or_method")
    return found if is_compiled or type(found) is types.FunctionType else None


def _library_method(node: Node, parts: Parts) -> Any:
    method = _method_of(type(parts[".__self__"]), node.about)
    return NotImplemented if method is None else method.__get__(parts[".__self__"])


def _fill_partial(thing: Any, node: Node, parts: Parts) -> None:
    thing.__setstate__((parts[".func"], parts[".args"], parts[".keywords"], vars(thing)))


def _method(_: Any, parts: Mapping[str, Any]) -> Any:
    """A kernel binds its `grad` too."""
    function, owner = parts[".__func__"], parts[".__self__"]
    return function.__get__(owner) if hasattr(function, "grad") else types.MethodType(function, owner)


KINDS: dict[str, tuple[Any, Any]] = {
    "named": (_find, None),
    "module": (None, lambda thing, _, parts: _set_variables(thing, parts)),
    "class": (None, _fill_class),
    "function": (None, _fill_function),
    "closure": (None, _fill_function),
    "cell": (lambda *_: types.CellType(), _fill_cell),
    "method": (_method, None),
    "library method": (_library_method, None),
    "partial": (lambda _, parts: functools.partial(parts[".func"]), _fill_partial),
    "weak reference": (lambda _, parts: weakref.ref(set() if parts["()"] is None else parts["()"]), None),
    "member": (_member, None),
}
"""How each is made from its node and its parts, and how it is filled. NotImplemented means that it was not found."""
