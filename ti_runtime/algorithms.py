"""`ti.algorithms`: sorting, prefix sums and Fourier transforms. Each is called or dispatched as a kernel is."""

from typing import Any

from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.frontend.routine import routine

__all__ = ["PrefixSumExecutor", "fft", "ifft", "irfft", "parallel_sort", "prefix_sum", "rfft"]

_FROM_AND_TO = ("source", False), ("target", False)

parallel_sort = routine(
    "parallel_sort",
    "Sorts `keys` into rising order, and moves any `values` with them.",
    (("keys", False), ("values", False)),
)
prefix_sum = routine("prefix_sum", "Replaces each number by the sum up to and with it.", (("numbers", False),))
fft = routine("fft", "The Fourier transform of complex numbers, over all axes.", _FROM_AND_TO)
ifft = routine("ifft", "The inverse of `fft`.", _FROM_AND_TO)
rfft = routine(
    "rfft", "The Fourier transform of real numbers. The last axis of n has n // 2 + 1 entries.", _FROM_AND_TO
)
irfft = routine("irfft", "The inverse of `rfft`.", _FROM_AND_TO)


class PrefixSumExecutor:
    """Replaces each of an array's first `length` numbers by the sum up to and with it."""

    def __init__(self, length: int) -> None:
        if length < 1:
            raise ValueError(f"length must be positive, not {length}")
        self._length = int(length)

    def run(self, input_arr: Any) -> None:
        shape: tuple[int, ...] = getattr(input_arr, "shape", ())
        if len(shape) == 1 and shape[0] < self._length:
            raise TaichiRuntimeError(f"The field has {shape[0]} numbers, fewer than the length {self._length}")
        prefix_sum._with(length=self._length)(input_arr)


def __dir__() -> list[str]:
    return __all__
