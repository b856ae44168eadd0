"""The exception classes, under Taichi's names, and the source locations that they quote."""

from dataclasses import dataclass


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


@dataclass(frozen=True)
class Location:
    """A span within one line of a user's source. Columns count characters from 0."""

    file: str
    line: int
    function: str
    text: str
    start: int
    end: int

    def __str__(self) -> str:
        margin = "".join(c if c == "\t" else " " for c in self.text[: self.start])
        carets = "^" * max(1, self.end - self.start)
        return f'File "{self.file}", line {self.line}, in {self.function}:\n{self.text}\n{margin}{carets}'


class OutOfScopeError(TaichiRuntimeError, NotImplementedError):
    """The program uses a part of Taichi that is absent here."""


def out_of_scope(feature: str) -> OutOfScopeError:
    return OutOfScopeError(f"{feature}: out of scope for ti_runtime. See docs/compatibility.md for what is supported.")
