"""Objects of other libraries, which are not looked into."""

import argparse
import inspect
import io
import itertools
import logging
import operator
import random
import re
import sys
import threading
import types
import weakref
from collections.abc import Iterator
from concurrent.futures import Executor
from datetime import date, time, tzinfo
from typing import Any

import numpy as np
from ti_flows.state.graph import Node

_STATELESS = (
    logging.Logger, logging.LoggerAdapter, logging.Handler, logging.Formatter, re.Pattern, re.Match, tzinfo, Executor,
    argparse.ArgumentParser, argparse.Action, argparse._ActionsContainer, type(threading.Lock()),
    type(threading.RLock()), types.BuiltinFunctionType, types.GenericAlias, types.UnionType, types.CodeType,
    inspect.Signature, date, time, operator.itemgetter, operator.attrgetter, BaseException,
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
    library = str(kind.__module__).partition(".")[0]
    name = kind.__qualname__ if library == "builtins" else f"{library}.{kind.__qualname__}"
    if kind in weakref.ProxyTypes:  # It passes for an iterator, and what it stands for is held elsewhere.
        return Node("fixed", [name])
    if issubclass(kind, io.IOBase):
        if thing.closed or thing in (sys.stdin, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            return Node("fixed", ["file"])
        if thing.writable():
            return Node("unsaveable", ["a file that is open for writing", False])
        return Node("unsaveable", ["a file that is open for reading", True], note=_position(thing))
    if issubclass(kind, Iterator) and library != "tqdm":
        if (position := _position(thing)) in ("0", inspect.GEN_CLOSED):
            return Node("fixed", ["finished iterator"])
        words = "a generator" if kind is types.GeneratorType else f"an iterator ({name})"
        return Node("unsaveable", [words, True], note=position)
    is_descriptor = kind.__module__ == "builtins" and hasattr(kind, "__get__")
    if (
        is_descriptor
        or issubclass(kind, _STATELESS)
        or library in _STATELESS_MODULES
        or kind.__name__ in _STATELESS_NAMES
    ):
        return Node("fixed", [name])
    is_generator = issubclass(kind, random.Random | np.random.Generator | np.random.RandomState)
    has_state = hasattr(kind, "load_state_dict") or (is_generator and kind is not random.SystemRandom)
    return Node("unsaveable", [f"an object of the type {name}", has_state])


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
