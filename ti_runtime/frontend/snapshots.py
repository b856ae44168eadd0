"""Remembers a value that a kernel captured, in a form that is quick to compare and keeps no array alive."""

import reprlib
import weakref
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import PurePath
from typing import Any

import numpy as np

from ti_runtime.base.dtypes import DataType
from ti_runtime.values.matrix_type import MatrixType

_CONSTANTS = (Number, np.generic, str, bytes, type(None), Enum, DataType, MatrixType, range, np.dtype, PurePath)
# What is larger is not compared at every launch. Either takes a few microseconds.
_MOST_BYTES, _MOST_ITEMS = 1 << 15, 1 << 11


@dataclass(frozen=True)
class Snapshot:
    """`test` is Python that is true if `{value}` is as it was. In it, `{kept}` stands for `kept`."""

    test: str
    kept: Any
    shown: str | None = None  # for a message


def is_constant(value: Any) -> bool:
    return isinstance(value, _CONSTANTS) and not isinstance(value, np.void)  # a record is a view of its array


def same(now: Any, before: Any) -> bool:
    """Equality for what `plain_copy` takes, in which NaN equals itself."""
    if is_constant(before):
        return is_constant(now) and bool(now == before or (now != now and before != before))
    if isinstance(before, list | tuple):
        if type(now) is type(before) and now == before:
            return True
        return isinstance(now, list | tuple) and len(now) == len(before) and all(map(same, now, before))
    if isinstance(before, dict):
        return isinstance(now, dict) and list(now) == list(before) and same([*now.values()], [*before.values()])
    return isinstance(now, set | frozenset) and now == before


def plain_copy(value: Any) -> tuple[Any, int]:
    """A copy of nested containers of constants, and how many those are. Raises `TypeError` for anything else."""
    if is_constant(value):
        return value, 1
    if not isinstance(value, list | tuple | set | frozenset | dict):
        raise TypeError(type(value))
    items = [*map(plain_copy, value.values() if isinstance(value, dict) else value)]
    copies, count = [copy for copy, _ in items], sum(count for _, count in items)
    if isinstance(value, dict):
        return dict(zip(value, copies, strict=True)), count
    return (copies if isinstance(value, list) else tuple(copies) if isinstance(value, tuple) else set(copies)), count


def show(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic) and value.size <= 6:
        value = value.tolist()
    return reprlib.repr(value) if isinstance(value, str | list | tuple | dict | set) else f"{value!r:.80}"


class _Rationed:
    """Compares a large value at the launches 1, 2, 4, 8 and so on, and from `longest_wait` on at that interval.

    Another object in its place is compared at once.
    """

    def __init__(self, test: Callable[[Any], bool], longest_wait: int) -> None:
        self._test, self._longest_wait = test, longest_wait
        self._seen, self._launches, self._due = 0, 0, 0

    def __call__(self, value: Any) -> bool:
        base = getattr(value, "base", None)  # a view, such as `table.T`, is a new object each time
        seen = id(value if base is None else base)
        if seen != self._seen or self._launches >= self._due:
            if not self._test(value):
                return False
            self._seen, self._due = seen, self._launches + min(self._launches, self._longest_wait)
        self._launches += 1
        return True


def _checksum(array: Any) -> tuple[Any, ...]:
    """A copy would double the memory that a large table takes."""
    return array.shape, array.dtype, zlib.crc32(np.ravel(np.ma.filled(array), "K").data), array.flags.f_contiguous


def _has_numbers(before: np.ndarray[Any, Any], now: Any) -> bool:
    return np.array_equal(now, before, equal_nan=before.dtype.kind in "fc") and not np.ma.is_masked(now)


def of_elements(array: np.ndarray[Any, Any], shown: str | None = None) -> Snapshot:
    """Equal bytes are quick to see. Equal numbers, as of another type, are no change either."""
    test = (
        "{value}.tobytes() == {kept}[0] and {value}.shape == {kept}[1] and {value}.dtype == {kept}[2] "
        "or {kept}[3]({value})"
    )
    return Snapshot(test, (array.tobytes(), array.shape, array.dtype, partial(_has_numbers, np.array(array))), shown)


def of_array(array: np.ndarray[Any, Any]) -> Snapshot:
    if array is np.ma.masked:  # which has no bytes to give
        return of_identity(array)
    if array.nbytes <= _MOST_BYTES:
        return of_elements(array, show(array) if array.size <= 6 else None)
    before = _checksum(array)
    return Snapshot("{kept}({value})", _Rationed(lambda now: _checksum(now) == before, array.nbytes >> 10))


def of_plain(value: Any) -> Snapshot:
    """Raises `TypeError` unless the value is a constant, or containers of constants."""
    copy, count = plain_copy(value)
    if count > _MOST_ITEMS:
        return Snapshot("{kept}({value})", _Rationed(lambda now: same(now, copy), count >> 6))
    if type(copy) in (list, tuple):  # as `same` begins, without the call
        test = "type({value}) is type({kept}) and {value} == {kept} or same({value}, {kept})"
        return Snapshot(test, copy, show(copy) if count <= 6 else None)
    return Snapshot("{value} is {kept} or same({value}, {kept})", copy, show(copy) if count <= 4 else None)


def of_identity(value: Any) -> Snapshot:
    try:
        return Snapshot("{value} is {kept}() is not None", weakref.ref(value))
    except TypeError:
        return Snapshot("{value} is {kept} or ({value} == {kept}) is True", value)
