"""The error for what has no derivative."""

import linecache

from ti_runtime.base.errors import LateCompilationError
from ti_runtime.ir import nodes as ir


def located(kernel: str, statement: ir.Statement) -> str:
    if not statement.line:
        return f"In {kernel}:"
    file, number = statement.line
    return f'File "{file}", line {number}, in {kernel}:\n{linecache.getline(file, number).rstrip()}'.rstrip()


def refusal(kernel: str, statement: ir.Statement, reason: str) -> LateCompilationError:
    return LateCompilationError(f"\n{located(kernel, statement)}\nKernel {kernel} cannot be differentiated: {reason}")


def name_of(storage: ir.Storage) -> str:
    return storage.name if isinstance(storage, ir.Buffer) else "a variable"
