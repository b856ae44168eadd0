"""Parses Python, whatever finalizers and other threads do meanwhile."""

import ast
import gc
import os
import threading
from typing import Literal, overload

_LOCK = threading.RLock()
os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


@overload
def parse(source: str | bytes) -> ast.Module: ...
@overload
def parse(source: str | bytes, mode: Literal["eval"]) -> ast.Expression: ...
def parse(source: str | bytes, mode: str = "exec") -> ast.AST:
    """As `ast.parse`, with the garbage collector paused.

    Some versions of CPython 3.11 keep one count of the depth for all trees that are being built. A collection in the
    midst of one runs finalizers and lets other threads in, and if any of them parses, the first raises `SystemError`.
    """
    with _LOCK:
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            return ast.parse(source, mode=mode)  # noqa: TID251
        finally:
            if was_enabled:
                gc.enable()
