"""`ti.lang.util`: between our types and NumPy's, and which array libraries are installed."""

import importlib.util
from typing import Any

import numpy as np

from ti_runtime.base.dtypes import ALL, DataType
from ti_runtime.values import trace
from ti_runtime.values.expr import require_primitive

__all__ = [
    "cook_dtype",
    "has_paddle",
    "has_pytorch",
    "in_python_scope",
    "in_taichi_scope",
    "to_numpy_type",
    "to_pytorch_type",
    "to_taichi_type",
]


def to_taichi_type(dt: Any) -> DataType:
    """Takes ours, NumPy's, PyTorch's, or Python's `int`, `float` or `bool`."""
    return next((known for known in ALL if str(dt) == f"torch.{known.numpy.name}"), None) or require_primitive(dt)


def cook_dtype(dtype: Any) -> DataType:
    return require_primitive(dtype)


def to_pytorch_type(dt: Any) -> Any:
    return getattr(importlib.import_module("torch"), require_primitive(dt).numpy.name)


def to_numpy_type(dt: Any) -> type[np.generic]:
    kind: type[np.generic] = require_primitive(dt).numpy.type
    return kind


def in_taichi_scope() -> bool:
    return trace.active.trace is not None


def in_python_scope() -> bool:
    return not in_taichi_scope()


def has_pytorch() -> bool:
    return importlib.util.find_spec("torch") is not None


def has_paddle() -> bool:
    return importlib.util.find_spec("paddle") is not None
