"""What a kernel computes, as a hash that is the same whether it has IR or came from a module."""

import hashlib
from typing import Any

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.printer import kernel_text
from ti_runtime.ir.schedule import Precompiled


def fields_of(kernel: ir.Kernel | Precompiled) -> list[Any]:
    """The view of each field that it uses."""
    if isinstance(kernel, Precompiled):
        return list(kernel.roots)
    return list(dict.fromkeys(buffer.owner for buffer in walk.buffers(kernel.body) if buffer.kind is ir.Kind.FIELD))


def meaning_of(kernel: ir.Kernel | Precompiled) -> str:
    if isinstance(kernel, Precompiled):
        return kernel.meaning
    return hashlib.sha256(repr([kernel_text(kernel), *(view.name for view in fields_of(kernel))]).encode()).hexdigest()
