"""Lends host arrays to a GPU for one launch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ti_runtime.dtypes import u8
from ti_runtime.ir.nodes import Layout
from ti_runtime.runtime.aliasing import clusters
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import View


@contextmanager
def staged(program: Program, values: Sequence[Any], written: set[int]) -> Iterator[list[Any]]:
    """Yields the values with copies on the device for host arrays; those that overlap share one copy.

    On leaving, the arrays whose positions are by then in `written` are copied back.
    """
    hosts = {k: value for k, value in enumerate(values) if isinstance(value, View) and value.needs_staging}
    lent = list(values)
    for group in clusters(hosts):
        begin = min(hosts[k].pointer for k in group)
        size = max(hosts[k].pointer + hosts[k].size for k in group) - begin
        memory = program.backend.allocate(size + 16)
        start = memory.pointer + begin % 16
        whole = View(program, None, begin, u8, (), Layout.packed((size,)), on_host=True)
        program.backend.upload(start, whole.host_bytes() if size else np.empty(0))
        for k in group:
            view = hosts[k]
            lent[k] = View(program, memory, start + view.pointer - begin, view.dtype, view.element_shape, view.layout)
    yield lent
    for k in written & hosts.keys():
        if hosts[k].size:
            program.backend.download(hosts[k].host_bytes(), lent[k].pointer)
