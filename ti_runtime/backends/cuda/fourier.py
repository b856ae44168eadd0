"""Fourier transforms by cuFFT, through CuPy's plans.

CuPy's own functions take plans from a cache, which may drop one that a captured graph still uses. These keep theirs,
and write straight into the target.
"""

import math
import weakref
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from ti_runtime.backends.cuda import missing_library

_MOST_AXES = 3  # of one plan


class Plans:
    """Equal transforms share a plan and its work area, as they all take turns on one stream."""

    def __init__(self) -> None:
        try:
            self.cufft = cupy.cuda.cufft
        except ImportError as error:
            raise missing_library("A Fourier transform", "cuFFT", error) from None
        self._alive: weakref.WeakValueDictionary[tuple[Any, ...], _Plan] = weakref.WeakValueDictionary()

    def get(self, *arguments: Any) -> "_Plan":
        if (plan := self._alive.get(arguments)) is None:
            plan = self._alive[arguments] = _Plan(self.cufft.PlanNd(*arguments))
        return plan


class _Plan:
    """CuPy's class allows no weak reference."""

    def __init__(self, plan: Any) -> None:
        self.run = plan.fft


class _Pass:
    """One plan's transform. Operands that do not lie as the plan needs go through copies."""

    def __init__(
        self, plans: Plans, kind: str, shapes: Sequence[tuple[int, ...]], dtype: np.dtype[Any], axes: tuple[int, ...]
    ) -> None:
        """`kind` is "C2C", "R2C" or "C2R". `shapes` are of the source and the target, and `dtype` is complex."""
        others = tuple(axis for axis in range(len(shapes[0])) if axis not in axes)
        batch = math.prod(shapes[0][axis] for axis in others)
        is_interleaved = bool(others) and len(axes) > 1 and axes == tuple(range(len(axes)))
        self._order = axes + others if is_interleaved else others + axes
        self._back = tuple(self._order.index(axis) for axis in range(len(self._order)))
        self._shape = tuple(shapes[1][axis] for axis in self._order)
        self._dtype, self._alignment = np.finfo(dtype).dtype if kind == "C2R" else dtype, dtype.itemsize
        given, made = (tuple(shape[axis] for axis in axes) for shape in shapes)
        layouts = [(sizes, batch, 1) if is_interleaved else (sizes, 1, math.prod(sizes)) for sizes in (given, made)]
        name = kind if dtype == np.complex64 else kind.replace("C", "Z").replace("R", "D")
        code = getattr(plans.cufft, f"CUFFT_{name}")
        self._plan = plans.get(max(given, made), *layouts[0], *layouts[1], code, batch, "C", -1, None)

    def _suits(self, array: Any) -> bool:
        return bool(array.flags.c_contiguous) and not array.data.ptr % self._alignment

    def run(self, source: Any, target: Any, direction: int) -> Any:
        given = source.transpose(self._order)
        if not self._suits(given):
            given = given.copy()
        made = None if target is None else target.transpose(self._order)
        if made is not None and self._suits(made) and (source is target or not cupy.may_share_memory(given, made)):
            self._plan.run(given, made, direction)
            return target
        self._plan.run(given, made := cupy.empty(self._shape, self._dtype), direction)
        return made.transpose(self._back)


class GpuTransform:
    """A `Transform` of `backends/protocol.py`."""

    def __init__(
        self, plans: Plans, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], axes: tuple[int, ...]
    ) -> None:
        self._is_inverse, self._is_real = name.startswith("i"), name.endswith("rfft")
        self._direction = plans.cufft.CUFFT_INVERSE if self._is_inverse else plans.cufft.CUFFT_FORWARD
        self._scale = 1 / math.prod(shape[axis] for axis in axes)
        axes = (*sorted(axes[:-1]), axes[-1]) if self._is_real else tuple(sorted(axes))
        modes = tuple(n // 2 + 1 if self._is_real and axis == axes[-1] else n for axis, n in enumerate(shape))
        first, *rest = (axes[max(0, end - _MOST_AXES) : end] for end in range(len(axes), 0, -_MOST_AXES))
        kind = "C2C" if not self._is_real else "C2R" if self._is_inverse else "R2C"
        dtype = np.result_type(dtype, np.complex64)
        passes = [_Pass(plans, kind, (modes, shape) if self._is_inverse else (shape, modes), dtype, first)]
        passes += [_Pass(plans, "C2C", (modes, modes), dtype, group) for group in rest]
        self._passes = passes[::-1] if self._is_inverse else passes

    def __call__(self, source: Any, target: Any) -> Any:
        if (
            self._is_inverse
        ):  # cuFFT does not scale, and it overwrites the spectrum of real numbers: one copy does both.
            source = cupy.multiply(source, self._scale, out=None if self._is_real else target)
        for each in self._passes[:-1]:
            source = each.run(source, None, self._direction)
        return self._passes[-1].run(source, target, self._direction)
