"""Finds the text that Python compiled a function from.

That is its file or its notebook cell as a rule. But a file may have been edited since it was loaded, and cell magics
and `python -c` leave no text where Python looks for it. Then each text that may hold it is compiled and compared.
"""

import ast
import dis
import inspect
import io
import linecache
import os
import re
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from types import CodeType, FunctionType
from typing import Any, NamedTuple

_STARTED = time.time()
_VERSIONS: dict[str, list[list[str]]] = {}  # of each file, the lines that were read, the newest last
_MAGICS = re.compile(r"\A(\s*%%.*\n)+")

# A function that `%%timeit` nests in another, or whose cell is compiled piece by piece, differs in these.
_SCOPING = {"COPY_FREE_VARS", "MAKE_CELL", "LOAD_CLOSURE", "BUILD_TUPLE", "MAKE_FUNCTION", "PUSH_NULL", "EXTENDED_ARG"}
_NAMING, _JUMPING = {*dis.hasname, *dis.haslocal, *dis.hasfree}, {*dis.hasjrel, *dis.hasjabs}


class Text(NamedTuple):
    lines: list[str]  # of the whole file or cell; none if they cannot be found
    first: int  # the number of the function's first line
    is_edited: bool = False  # only a later version is to be had


def _outline(code: CodeType) -> Iterator[Any]:
    """What the code does, wherever it stands."""
    for each in dis.get_instructions(code):
        if isinstance(each.argval, CodeType):
            yield from _outline(each.argval)
        elif each.opname not in _SCOPING:
            operand = None if each.opcode in _JUMPING else repr(each.argval)
            yield operand if each.opcode in _NAMING else (each.opname, operand)


def _within(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from (inner, *_within(inner))


@lru_cache(maxsize=8)
def _functions(text: str) -> list[CodeType]:
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
        return list(_within(compile(text, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)))
    return []


def _cells() -> Iterator[str]:
    """The bodies of IPython's cell magics: those that are running, and then those that have run."""
    if not (shell := "IPython" in sys.modules and sys.modules["IPython"].get_ipython()):
        return
    running, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_qualname == "InteractiveShell.run_cell_magic":
            running.append(frame.f_locals["cell"])
    for cell in chain(running, filter(_MAGICS.match, reversed(shell.history_manager.input_hist_raw))):
        if "def" in cell:
            with suppress(SyntaxError):
                yield shell.transform_cell(_MAGICS.sub("", cell))


def _unfiled() -> Iterator[list[str]]:
    commands = sys.orig_argv if sys.argv[:1] == ["-c"] else []
    return (io.StringIO(text, newline=None).readlines() for text in chain(_cells(), commands))


def _may_have_changed(file: str) -> bool:
    try:
        return os.stat(file).st_ctime > _STARTED
    except OSError:
        return file == "<string>"  # which every `exec` is called


def text_of(function: FunctionType) -> Text:
    code = function.__code__
    file, first = code.co_filename, code.co_firstlineno
    linecache.checkcache(file)
    lines, versions = linecache.getlines(file, function.__globals__), _VERSIONS.setdefault(file, [])
    if lines and lines not in versions:
        versions.append(lines)
    if lines and not _may_have_changed(file):
        return Text(lines, first)
    outline = list(_outline(code))
    for candidate in chain([lines], reversed(versions), _unfiled() if file.startswith("<") else ()):
        namesakes = [each for each in _functions("".join(candidate)) if each.co_name == code.co_name]
        for each in sorted(namesakes, key=lambda each: abs(each.co_firstlineno - first)):
            if list(_outline(each)) == outline:
                return Text(candidate, each.co_firstlineno)
    if file.startswith("<"):
        return Text([], first)
    is_in_place = any(
        (each.co_name, each.co_firstlineno) == (code.co_name, first) for each in _functions("".join(lines))
    )
    return Text(lines if is_in_place else [], first, is_edited=bool(lines))
