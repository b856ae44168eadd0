"""Any value as Python source that rebuilds it. What is one object in memory is one object in the file."""

import base64
import builtins
import copyreg
import enum
import io
import keyword
import math
import sys
import types
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.job.cells import installed
from ti_flows.job.cells.definitions import THIS_MODULE, Definitions, unwrapped
from ti_flows.job.cells.script import Script
from ti_flows.job.cells.text import CannotCarry
from ti_flows.messages import in_bytes

import ti_runtime as ti
from ti_runtime import tooling

ARRAY_BYTES = 64 << 20
"""Of all the values that the file holds. Zeros take no room."""

_LITERALS = (type(None), bool, int, str, bytes, type(...))
_USUAL_NAMES = {"ti_runtime": "ti", "numpy": "np"}


def is_identifier(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)


class Values:
    def __init__(self, shared: Mapping[int, NDArray[Any]]) -> None:
        """`shared` is the `overlapped` of an earlier try. Such an array is written whole, and its views as views."""
        self.overlapped: dict[int, NDArray[Any]] = {}
        """By id, each array of which several views were written as copies, though they share memory."""
        self._shared = shared
        self.script = Script(self.spell)
        self._definitions = Definitions(self.script, self.spell)
        self._written: dict[int, tuple[object, str]] = {}  # The object is kept, so that its id stays its own.
        self._views: defaultdict[int, list[NDArray[Any]]] = defaultdict(list)
        self._bytes = 0

    def spell(self, value: Any, name: str | None = None) -> str:
        """An expression. Whatever statements it needs are added first, and they call the value `name` if they can."""
        if (text := self._immutable(value)) is not None:
            return text
        if id(value) in self._written:
            return self._written[id(value)][1]
        if public := value is not ti and installed.public_name(value):
            return f"{self.spell(ti)}.{public}"
        if value is THIS_MODULE:
            return f"{self.spell(sys)}.modules[__name__]"
        if isinstance(value, types.ModuleType):
            return self._module(value, name)
        if path := installed.import_path(value):
            return self._imported(value, *path, name)
        if isinstance(value, type):
            name = self._named(value, name, value.__name__)
            self._definitions.define_class(value, name)
            return name
        if function := unwrapped(value):
            name = self._named(value, name, function[1].function.__name__)
            lines = self._definitions.function(*function, name)
            self.script.lines += lines
            self._set_attributes(name, vars(value) if isinstance(value, types.FunctionType) else {})
            return name
        return self._object(value, name)

    def _named(self, value: object, name: str | None, own: str | None = None) -> str:
        if name is None:
            name = self.script.new_name(own, value) if own and is_identifier(own) else self.script.temporary()
        self._written[id(value)] = value, name
        return name

    def _assign(self, value: object, name: str | None, text: str) -> str:
        self.script.add(f"{(name := self._named(value, name))} = {text}")
        return name

    def _listed(self, values: Iterable[Any]) -> str:
        return ", ".join([self.spell(each) for each in values])

    def _entries(self, entries: Iterable[tuple[Any, Any]]) -> str:
        return f"{{{', '.join([f'{self.spell(key)}: {self.spell(value)}' for key, value in entries])}}}"

    def _call(self, maker: Any, *args: Any, **keywords: Any) -> str:
        return self.spell(tooling.Recipe(maker, args, keywords))

    def _immutable(self, value: Any) -> str | None:
        kind = type(value)
        if kind in _LITERALS or (kind is float and math.isfinite(value)):
            return repr(value)
        if kind in (float, complex):
            return self._call(kind, repr(value))
        if kind is tuple:
            return f"({self._listed(value)}{',' * (len(value) == 1)})"
        if isinstance(value, np.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8:
            return self._call(kind, value.item())
        if kind is tooling.Recipe:
            maker, parts = self.spell(value.maker), [self.spell(each) for each in value.args]
            parts += [f"{key}={self.spell(each)}" for key, each in value.keywords.items()]
            return f"{maker}({', '.join(parts)})"
        if isinstance(value, types.MethodType) and not installed.import_path(value):
            if getattr(value.__self__, key := getattr(value, "__name__", ""), None) == value:
                return f"{self.spell(value.__self__)}.{key}"
            return f"{self.spell(types)}.MethodType({self._listed([value.__func__, value.__self__])})"
        if isinstance(value, enum.Enum) and value.name in kind.__members__:
            return f"{self.spell(kind)}.{value.name}"
        return None

    def _module(self, module: types.ModuleType, name: str | None) -> str:
        dotted = module.__name__
        if not installed.is_installed(module):
            raise CannotCarry(f"it holds the module {dotted}, which is not installed. Take from it what is needed")
        name = self._named(module, name, _USUAL_NAMES.get(dotted, dotted.rpartition(".")[2]))
        self.script.add(f"import {dotted}" if name == dotted else f"import {dotted} as {name}")
        return name

    def _imported(self, value: object, module: str, dotted: str, name: str | None) -> str:
        if "." in dotted:
            return f"{self.spell(sys.modules[module])}.{dotted}"
        name = self._named(value, name, dotted)
        if vars(builtins).get(name) is not value:
            self.script.add(f"from {module} import {dotted}{f' as {name}' * (name != dotted)}")
        return name

    def _set_attributes(self, name: str, attributes: dict[str, Any]) -> None:
        for key, value in attributes.items():
            if not key.startswith("__"):
                self.script.add(f"{name}.{key} = {self.spell(value)}")

    def _object(self, value: Any, name: str | None) -> str:
        kind = type(value)
        if kind in (list, dict):
            name = self._assign(value, name, "[]" if kind is list else "{}")  # Its items may lead back to it.
            if value:
                filling = f"+= [{self._listed(value)}]" if kind is list else f"|= {self._entries(value.items())}"
                self.script.add(f"{name} {filling}")
            return name
        if kind in (set, frozenset):  # Their order differs from one process to the next.
            return self._assign(value, name, f"{self.spell(kind)}([{', '.join(sorted(map(self.spell, value)))}])")
        if kind is np.ndarray and not value.dtype.hasobject:
            return self._assign(value, name, self._view_or_copy(value))
        if kind is property:
            return self._assign(value, name, self._call(property, value.fget, value.fset, value.fdel))
        if kind in (staticmethod, classmethod):
            return self._assign(value, name, self._call(kind, value.__func__))
        if kind.__module__.startswith("ti_runtime.") and kind is not ti.graph.Arg:  # which is plain data
            return self._of_runtime(value, name)
        return self._reduced(value, name)

    def _view_or_copy(self, array: NDArray[Any]) -> str:
        base = array
        while isinstance(base.base, np.ndarray):
            base = base.base
        if id(base) in self._shared and array is not base:
            offset = array.ctypes.data - base.ctypes.data
            return self._call(np.ndarray, array.shape, array.dtype, base, offset, array.strides)
        if any(np.shares_memory(array, other) for other in self._views[id(base)]):
            if self._shared or not base.flags.forc:
                raise CannotCarry("it shares memory with another NumPy array that is used. Make one of them a copy")
            self.overlapped[id(base)] = base
        self._views[id(base)].append(array)
        return self._array(array)

    def _array(self, array: NDArray[Any]) -> str:
        if _is_zero(array) and array.dtype.kind in "biufc" and array.flags.c_contiguous:
            return f"{self.spell(np)}.zeros({array.shape}, {array.dtype.str!r})"
        self._bytes += array.nbytes
        if self._bytes > ARRAY_BYTES:
            raise CannotCarry(
                f"with it the values of arrays and fields pass the limit of {in_bytes(ARRAY_BYTES)}. Give large ones "
                "to the job, as an array's `from`"
            )
        np.save(file := io.BytesIO(), array)
        data = self._call(base64.b64decode, base64.b64encode(file.getvalue()))
        return f"{self.spell(np)}.load({self.spell(io)}.BytesIO({data}))"

    def _of_runtime(self, value: Any, name: str | None) -> str:
        try:
            recipe = tooling.recipe(value)
        except ti.TaichiRuntimeError as error:
            raise CannotCarry(str(error).rstrip(".")) from None
        if recipe is None:
            raise CannotCarry(f"a {type(value).__name__} belongs to your own program. Give a function that makes one")
        name = self._assign(value, name, self.spell(recipe))
        for path, contents in recipe.contents.items():
            if not _is_zero(contents):
                self.script.add(f"{name}{path}.from_numpy({self._array(contents)})")
        return name

    def _reduced(self, value: Any, name: str | None) -> str:
        """By the protocol of `copy` and `pickle`."""
        kind = type(value)
        try:
            reducer: Any = copyreg.dispatch_table.get(kind)
            parts = reducer(value) if reducer else value.__reduce_ex__(2)
            maker, args, *rest = parts if isinstance(parts, tuple) else []  # A name could have been imported.
            state, items, entries = (*rest, None, None, None)[:3]
        except Exception:
            raise CannotCarry(f"a {kind.__name__} cannot be copied. Make it where it is used") from None
        if maker.__name__ == "__newobj__":
            name = self._assign(value, name, f"{self.spell(args[0])}.__new__({self._listed(args)})")
        else:
            name = self._assign(value, name, self._call(maker, *args))
        for item in items or ():
            self.script.add(f"{name}.append({self.spell(item)})")
        for key, item in entries or ():
            self.script.add(f"{name}[{self.spell(key)}] = {self.spell(item)}")
        if state is not None and hasattr(value, "__setstate__"):
            self.script.add(f"{name}.__setstate__({self.spell(state)})")
        elif state is not None:
            attributes, slots = state if isinstance(state, tuple) else (state, {})
            if attributes:
                self.script.add(f"{name}.__dict__.update({self._entries(attributes.items())})")
            for key, item in slots.items():
                self.script.add(f"{self.spell(object)}.__setattr__({name}, {key!r}, {self.spell(item)})")
        return name


def _is_zero(array: NDArray[Any]) -> bool:
    """By its bytes, since -0.0 is another value."""
    return not np.ascontiguousarray(array).reshape(-1).view(np.uint8).any()
