"""Taichi's import paths. What they name is defined in the layers below."""

from ti_runtime.lang import (
    argpack,
    enums,
    exception,
    expr,
    field,
    impl,
    matrix,
    misc,
    names,
    ndarray,
    ops,
    paths,
    snode,
    struct,
    texture,
    util,
)

__all__ = [
    "argpack", "enums", "exception", "expr", "field", "impl", "matrix", "misc", "ndarray", "ops", "snode", "struct",
    "texture", "util",
]  # fmt: skip


def __getattr__(name: str) -> object:
    """`ti.lang` repeats the names of `ti`, except those that its modules hide."""
    if name in names.__all__:
        return getattr(names, name)
    if name in paths.LATE:
        return paths.load(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
