"""Borrows other libraries' arrays for one launch. Those that are not on the program's device are copied there."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ti_runtime.backends.devices import gpu_exchange
from ti_runtime.backends.interop import ForeignArray
from ti_runtime.base.dtypes import u8
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.ir.nodes import Layout
from ti_runtime.runtime.aliasing import clusters
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import View


def _move(program: Program, away: ForeignArray, pointer: int, size: int, here: int, inwards: bool) -> None:
    """Copies between `here` and `pointer`, which is on the device of `away`."""
    if not size:
        return
    backend = program.backend
    if away.ordinal is not None:
        backend.synchronize()
        gpu_exchange().move(away.ordinal, *((here, pointer) if inwards else (pointer, here)), size)
        return
    data = View(program, None, pointer, u8, (), Layout.packed((size,)), on_host=True).host_bytes()
    if inwards:
        backend.upload(here, data)
    else:
        backend.download(data, here)


def _require_apart(borrowed: dict[int, ForeignArray]) -> None:
    """A rearranged copy would not see what is written to its original through another argument."""
    arrays = {k: array.base if array.original is None else array.original for k, array in borrowed.items()}
    for k in (k for k, array in borrowed.items() if array.original is not None):
        others = (array for other, array in arrays.items() if other != k and isinstance(array, np.ndarray))
        if any(np.may_share_memory(arrays[k], array) for array in others):
            raise TaichiRuntimeError("An array of matrices in Fortran order cannot overlap another argument")


@contextmanager
def staged(program: Program, values: Sequence[Any], written: set[int]) -> Iterator[list[Any]]:
    """Yields the values with copies on the device for arrays that are elsewhere; those that overlap share one copy.

    On leaving, the arrays whose positions are by then in `written` are copied back.
    """
    borrowed = {k: value.foreign for k, value in enumerate(values) if isinstance(value, View) and value.foreign}
    away = {k: values[k] for k in borrowed if values[k].needs_staging}
    _require_apart(borrowed)
    placed = list(values)
    for array in borrowed.values():
        array.begin()
    for group in clusters(away):
        begin = min(away[k].pointer for k in group)
        size = max(away[k].pointer + away[k].size for k in group) - begin
        memory = program.backend.allocate(size + 16)
        start = memory.pointer + begin % 16
        _move(program, borrowed[group[0]], begin, size, start, inwards=True)
        for k in group:
            view = away[k]
            pointer = start + view.pointer - begin
            placed[k] = View(program, memory, pointer, view.dtype, view.element_shape, view.layout)
    try:
        yield placed
    finally:  # a failed assertion comes after the launch
        for k, array in borrowed.items():
            if k in written and k in away:
                _move(program, array, away[k].pointer, away[k].size, placed[k].pointer, inwards=False)
            array.end(program.backend, k in written)
