"""The exception classes, under Taichi's names, and the source locations that they quote."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, zip_longest
from textwrap import wrap

_WIDTH = 80
_OWN_FRAMES = 1000  # that the compiler may use beyond Python's recursion limit; few enough for a thread's stack


class TaichiCompilationError(Exception):
    """A kernel cannot be compiled."""


class TaichiSyntaxError(TaichiCompilationError, SyntaxError):
    """A kernel uses a construct that the language lacks, or uses one in the wrong place."""


class TaichiNameError(TaichiCompilationError, NameError):
    """A kernel uses a name that is not defined."""


class TaichiIndexError(TaichiCompilationError, IndexError):
    """A kernel indexes with the wrong number of indices, or with a constant that is out of range."""


class TaichiTypeError(TaichiCompilationError, TypeError):
    """A kernel applies an operation to a value of the wrong type."""


class TaichiRuntimeError(RuntimeError):
    """A launch or a transfer failed, or was refused."""


class TaichiAssertionError(TaichiRuntimeError, AssertionError):
    """An `assert` or a bounds check failed in a kernel under `debug=True`."""


class TaichiRuntimeTypeError(TaichiRuntimeError, TypeError):
    """A kernel or a graph was given an argument of the wrong type."""


class LateCompilationError(TaichiCompilationError, TaichiRuntimeError):
    """A fault in a kernel that Taichi reports as a run-time error, so that programs may catch either class."""


class IndexCountError(TaichiIndexError, AssertionError):
    """Python gave a field or a matrix the wrong number of indices. Taichi asserts here, and programs catch that."""


class InvalidTypeError(TaichiTypeError, ValueError):
    """Shapes that differ, or something that is no type. In Python's scope, Taichi raises `ValueError` for these."""


@dataclass(frozen=True)
class Location:
    """A span of a user's source: the text of each line from `line` on, and its columns, in characters from 0."""

    file: str
    line: int
    function: str
    spans: tuple[tuple[str, int, int], ...]

    def __str__(self) -> str:
        rows = [f'File "{self.file}", line {self.line}, in {self.function}:']
        for text, start, end in self.spans:
            carets = " " * start + "^" * (end - start)
            # Carets keep their meaning on a folded line only if they mark all of it.
            if len(text) > _WIDTH and end - start == len(text.lstrip()):
                rows += chain.from_iterable(zip_longest(wrap(text, _WIDTH), wrap(carets, _WIDTH), fillvalue=""))
            else:
                rows += [text, carets]
        return "\n".join(rows)


@contextmanager
def within_recursion_limit(subject: str) -> Iterator[None]:
    """For tracing and for the passes, which recurse into nested code."""
    sys.setrecursionlimit(sys.getrecursionlimit() + _OWN_FRAMES)
    try:
        yield
    except RecursionError:
        raise TaichiSyntaxError(
            f"{subject} is nested too deeply for Python's recursion limit. Give parts of a long expression names of "
            "their own, nest fewer branches and funcs, or raise the limit with sys.setrecursionlimit."
        ) from None
    finally:
        sys.setrecursionlimit(sys.getrecursionlimit() - _OWN_FRAMES)


class OutOfScopeError(TaichiRuntimeError, NotImplementedError):
    """The program uses a part of Taichi that is absent here."""


def out_of_scope(feature: str) -> OutOfScopeError:
    return OutOfScopeError(f"{feature}: out of scope for ti_runtime. See docs/compatibility.md for what is supported.")
