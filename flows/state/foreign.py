"""Objects of other libraries, which are not looked into."""

import argparse
import inspect
import io
import itertools
import logging
import operator
import re
import threading
import types
from collections.abc import Iterator
from concurrent.futures import Executor
from datetime import tzinfo
from typing import Any

from ti_flows.state.graph import Node

_STATELESS = (
    logging.Logger, logging.LoggerAdapter, logging.Handler, logging.Formatter, re.Pattern, re.Match, tzinfo, Executor,
    argparse.ArgumentParser, argparse.Action, argparse._ActionsContainer, type(threading.Lock()),
    type(threading.RLock()), types.BuiltinFunctionType, types.GenericAlias, types.UnionType, types.CodeType,
    types.MethodWrapperType, operator.itemgetter, operator.attrgetter, BaseException,
)  # fmt: skip
_STATELESS_MODULES = {"typing", "__future__", "_abc", "abc", "_struct", "dataclasses", "os", "ti_flows", "tqdm", "_csv"}
_STATELESS_NAMES = {
    "ufunc", "_ArrayFunctionDispatcher", "cython_function_or_method", "finfo", "iinfo", "vectorize", "MGridClass",
    "OGridClass", "RClass", "CClass", "IndexExpression", "ListedColormap", "LinearSegmentedColormap", "_tuplegetter",
    "ColormapRegistry", "NotImplementedType",
}  # fmt: skip


def describe(thing: Any) -> Node:
    """As "fixed" if it has no state. Otherwise as "unsaveable", with its words and whether it surely has state."""
    kind = type(thing)
    library = kind.__module__.partition(".")[0]
    name = kind.__qualname__ if library == "builtins" else f"{library}.{kind.__qualname__}"
    if issubclass(kind, io.IOBase):
        if thing.closed or not thing.readable() or not thing.seekable():
            return Node("fixed", ["file"])
        return Node("unsaveable", ["a file that is open for reading", not thing.writable()], note=_position(thing))
    if issubclass(kind, Iterator) and library != "tqdm":
        words = "a generator" if kind is types.GeneratorType else f"an iterator ({name})"
        return Node("unsaveable", [words, True], note=_position(thing))
    is_descriptor = kind.__module__ == "builtins" and hasattr(kind, "__get__")
    if (
        is_descriptor
        or issubclass(kind, _STATELESS)
        or library in _STATELESS_MODULES
        or kind.__name__ in _STATELESS_NAMES
    ):
        return Node("fixed", [name])
    return Node("unsaveable", [f"an object of the type {name}", hasattr(kind, "load_state_dict")])


def _position(thing: Any) -> str | None:
    """A text that changes whenever the iterator advances, if one can be had."""
    kind = type(thing)
    if kind is itertools.count:
        return repr(thing)
    if kind is types.GeneratorType:
        state = inspect.getgeneratorstate(thing)
        return state if state in (inspect.GEN_CREATED, inspect.GEN_CLOSED) else None
    if issubclass(kind, io.IOBase):
        try:
            return str(thing.tell())
        except OSError:  # A text file cannot tell while it is iterated over.
            return None
    return str(thing.__length_hint__()) if kind.__module__ == "builtins" and hasattr(kind, "__length_hint__") else None
