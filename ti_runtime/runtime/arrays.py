"""What a program knows of its ndarrays and fields, whose classes are in a later layer."""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Protocol


class ArrayFactory(Protocol):
    """Makes arrays for `Matrix.field` and its kin. Arrays are made of values, so values cannot name their classes."""

    def ndarray(self, dtype: Any, shape: Any, needs_grad: bool) -> Any: ...

    def vector_ndarray(self, n: int, dtype: Any, shape: Any) -> Any: ...

    def matrix_ndarray(self, n: int, m: int, dtype: Any, shape: Any) -> Any: ...

    def matrix_field(self, element_shape: tuple[int, ...], dtype: Any, *args: Any, **kwargs: Any) -> Any: ...

    def struct_field(self, kind: Any, *args: Any, **kwargs: Any) -> Any: ...


class DeclaredFields:
    def __init__(self) -> None:
        self.counters: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)  # number the fields of one name
        self.storages: weakref.WeakSet[Any] = weakref.WeakSet()
        self.restored_trees: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        # Those that may still lack a place, each with the thread that declared it.
        self.unchecked: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
