"""`ti.algorithms`: sorting and prefix sums, in place on one-dimensional fields."""

import math
from typing import Any

from ti_runtime.arrays.annotations import NdarrayType, Template
from ti_runtime.arrays.field import ScalarField
from ti_runtime.arrays.ndarray import ndarray
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.frontend.kernel import kernel
from ti_runtime.values.loops import loop_config
from ti_runtime.values.static import static

__all__ = ["PrefixSumExecutor", "parallel_sort"]

_Field: Any = Template
_Array: Any = NdarrayType


def _span(field: Any, role: str, scalar: bool = True) -> tuple[int, int]:
    """The first index and the length."""
    if not hasattr(field, "snode") or len(field.shape) != 1 or (scalar and not isinstance(field, ScalarField)):
        raise TaichiRuntimeError(f"{role} must be a one-dimensional {'scalar ' * scalar}field, not {field!r:.80}")
    ((begin, end),) = field._loop_bounds()
    return begin, end - begin


@kernel
def _compare_exchange(
    keys: _Field, values: _Field, paired: _Field, first_key: int, first_value: int, mask: int
) -> None:
    for i in range(keys.shape[0]):
        j = i ^ mask
        if i < j < keys.shape[0] and keys[first_key + j] < keys[first_key + i]:
            keys[first_key + i], keys[first_key + j] = keys[first_key + j], keys[first_key + i]
            if static(paired):
                values[first_value + i], values[first_value + j] = values[first_value + j], values[first_value + i]


def parallel_sort(keys: Any, values: Any = None) -> None:
    """Sorts `keys` into rising order, and moves `values` with them. Equal keys may change places."""
    first_key, count = _span(keys, "keys")
    first_value, length = (0, count) if values is None else _span(values, "values", scalar=False)
    if length != count:
        raise TaichiRuntimeError(f"There are {count} keys, but {length} values")
    # A bitonic network in which every comparison points the same way, so that it takes any length.
    for level in range(1, (count - 1).bit_length() + 1):
        for mask in ((1 << level) - 1, *(1 << bit for bit in reversed(range(level - 1)))):
            _compare_exchange(keys, values, values is not None, first_key, first_value, mask)


@kernel
def _scan(field: _Field, totals: _Array, first: int, length: int, chunk: int) -> None:
    for part in totals:
        total = totals.dtype(0)
        for i in range(first + part * chunk, first + min((part + 1) * chunk, length)):
            total += field[i]
            field[i] = total
        totals[part] = total
    loop_config(serialize=True)
    for part in range(1, totals.shape[0]):
        totals[part] = totals[part] + totals[part - 1]
    for i in range(chunk, length):
        field[first + i] = field[first + i] + totals[i // chunk - 1]


class PrefixSumExecutor:
    """Replaces each of a field's first `length` numbers by the sum up to and with it."""

    def __init__(self, length: int) -> None:
        if length < 1:
            raise ValueError(f"length must be positive, not {length}")
        self._length = length

    def run(self, input_arr: Any) -> None:
        first, available = _span(input_arr, "The input of a prefix sum")
        if available < self._length:
            raise TaichiRuntimeError(f"The field has {available} numbers, fewer than the length {self._length}")
        chunk = math.isqrt(self._length)
        _scan(input_arr, ndarray(input_arr.dtype, -(-self._length // chunk)), first, self._length, chunk)


def __dir__() -> list[str]:
    return __all__
