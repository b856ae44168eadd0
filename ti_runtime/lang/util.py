"""`ti.lang.util`: between our types and NumPy's, and which array libraries are installed."""

import importlib.util
from typing import Any

import numpy as np

from ti_runtime.dtypes import DataType
from ti_runtime.lang.expr import require_primitive

__all__ = ["cook_dtype", "has_paddle", "has_pytorch", "to_numpy_type", "to_taichi_type"]


def to_taichi_type(dt: Any) -> DataType:
    """Takes ours, NumPy's, or Python's `int`, `float` or `bool`."""
    return require_primitive(dt)


cook_dtype = to_taichi_type


def to_numpy_type(dt: Any) -> type[np.generic]:
    kind: type[np.generic] = require_primitive(dt).numpy.type
    return kind


def has_pytorch() -> bool:
    return importlib.util.find_spec("torch") is not None


def has_paddle() -> bool:
    return importlib.util.find_spec("paddle") is not None
