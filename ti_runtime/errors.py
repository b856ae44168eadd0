"""`ti.errors`: Taichi's exception classes, and our subclasses of them."""

from ti_runtime.base.errors import (
    IndexCountError,
    InvalidTypeError,
    LateCompilationError,
    OutOfScopeError,
    TaichiAssertionError,
    TaichiCompilationError,
    TaichiIndexError,
    TaichiNameError,
    TaichiRuntimeError,
    TaichiRuntimeTypeError,
    TaichiSyntaxError,
    TaichiTypeError,
)

__all__ = [
    "IndexCountError", "InvalidTypeError", "LateCompilationError", "OutOfScopeError", "TaichiAssertionError",
    "TaichiCompilationError", "TaichiIndexError", "TaichiNameError", "TaichiRuntimeError", "TaichiRuntimeTypeError",
    "TaichiSyntaxError", "TaichiTypeError",
]  # fmt: skip
