"""What ndarrays and fields have in common when Python uses them."""

import importlib
import math
from functools import cached_property, partial
from typing import Any, NoReturn, Self

import numpy as np

from ti_runtime.arrays.array_ref import ArrayRef, index_of
from ti_runtime.base.dtypes import DataType
from ti_runtime.base.errors import TaichiTypeError
from ti_runtime.runtime import foreign, losses, transfer
from ti_runtime.runtime.accessors import Accessors, accessors_of, encode
from ti_runtime.runtime.view import Indirect, View
from ti_runtime.values.matrix import HostCell, Matrix, is_sequence
from ti_runtime.values.trace import active, require_python_scope


class ShapeError(TaichiTypeError, ValueError, AssertionError):
    """Python gave an array something of another shape or kind. Taichi raises one of these three, by the occasion."""


class Dense:
    _view: View
    _origin: tuple[int, ...] | None = None  # the index of the first element

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.shape

    @property
    def dtype(self) -> DataType:
        return self._view.dtype

    @property
    def element_shape(self) -> tuple[int, ...]:
        return self._view.element_shape

    @cached_property
    def _accessors(self) -> Accessors:
        return accessors_of(self._view)

    def _in_kernel(self) -> ArrayRef:
        raise TaichiTypeError("A kernel cannot capture an ndarray: pass it as an argument, or use a field")

    def _loop_bounds(self) -> list[tuple[Any, Any]]:
        return self._in_kernel()._loop_bounds()

    def _refuse_index(self, key: Any) -> None:
        """Raises, if it has a better word for a bad index than the accessors have."""

    def _address(self, key: Any) -> int:
        accessors = self._accessors
        if (address := accessors.plain_address(key, self._origin)) is not None:
            return address
        self._refuse_index(key)
        return accessors.address(index_of(key), self._origin)

    def _components(self, value: Any, fills: bool = False) -> list[Any]:
        """The numbers of one element, all checked before any is stored. What `fills` is cast, and may be a number."""
        view = self._view
        if not view.element_shape:
            return [encode(value, view.dtype, fills)]
        if not (is_sequence(value) or isinstance(value, range) or getattr(value, "ndim", 0) > 0):
            if not fills:
                raise ShapeError(f"cannot assign {value!r} to a matrix of shape {view.element_shape}")
            return [encode(value, view.dtype, fills)] * view.components
        # As objects, so that an integer beside a float keeps its 64 bits.
        is_array = hasattr(value, "tolist")
        losses.refuse_mask(value)
        given = np.array(
            value.to_list() if isinstance(value, Matrix) else value.tolist() if is_array else value, object
        )
        if [n for n in given.shape if n != 1] != [n for n in view.element_shape if n != 1]:
            raise ShapeError(f"cannot assign a matrix of shape {given.shape} to one of shape {view.element_shape}")
        return [encode(number, view.dtype, fills or is_array) for number in given.flat]

    def _read(self, address: int, component: int) -> Any:
        return self._accessors.read(address, component)

    def _before_write(
        self, numbers: Any, address: int | None = None, component: int | None = None, source: Any = None
    ) -> None:
        """Of one element, or else of all. An open Tape must know."""
        if watcher := self._view.program.watcher:
            index = None if address is None else self._accessors.index(address)
            watcher.before_write(self, index, component, source, numbers)

    def _write(self, address: int, component: int, value: Any) -> None:
        self._before_write(value, address, component)
        self._accessors.write(address, value, component)

    def _store(self, address: int, numbers: list[Any]) -> None:
        self._before_write(numbers, address)
        self._accessors.write_all(address, numbers)

    def _live(self, key: Any) -> Any:
        """A cell, or a matrix of cells, that reads and writes the element."""
        address, view = self._address(key), self._view
        cells = [
            HostCell(partial(self._read, address, k), partial(self._write, address, k)) for k in range(view.components)
        ]
        return Matrix._of(view.element_shape, cells) if view.element_shape else cells[0]

    def __getitem__(self, key: Any) -> Any:
        """A number, or a matrix that stays a live view of the element. In a kernel, its places."""
        if active.trace:
            return self._in_kernel()[key]
        return self._live(key) if self._view.element_shape else self._accessors.read(self._address(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._view.element_shape:
            self._store(self._address(key), self._components(value))
        elif self._view.program.watcher:
            self._write(self._address(key), 0, value)
        else:
            self._accessors.write(self._address(key), value)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"cannot pickle a {type(self).__name__}, which is device memory: use to_numpy()")

    def __copy__(self) -> Self:
        """Shares the memory."""
        return self

    __iter__: Any = None  # without this, Python would iterate through __getitem__

    def fill(self, val: Any) -> None:
        require_python_scope("fill")
        numbers = self._components(val, fills=True)
        self._before_write(numbers)
        transfer.fill(self._view, numbers)

    def _accepts_shape(self, shape: tuple[int, ...]) -> bool:
        """A vector may come as a row or as a column."""
        element, n = self.element_shape, math.prod(self.element_shape)
        forms = [(n,), (n, 1), (1, n)]
        return shape in [self.shape + form for form in (forms if element in forms else [element])]

    def _refuse_shape(self, shape: tuple[int, ...], source: str) -> ValueError:
        return ShapeError(f"Mismatch shape: {self.shape + self.element_shape} expected, but {shape} provided")

    def _require_shape(self, shape: tuple[int, ...], source: str) -> None:
        if not self._accepts_shape(shape):
            raise self._refuse_shape(shape, source)

    def to_numpy(self, dtype: Any = None) -> np.ndarray[Any, Any]:
        """A copy, with the element's axes last."""
        require_python_scope("to_numpy")
        array = transfer.to_numpy(self._view)
        return array if dtype is None else array.astype(getattr(dtype, "numpy", dtype), copy=False)

    def from_numpy(self, arr: np.ndarray[Any, Any]) -> None:
        require_python_scope("from_numpy")
        if not isinstance(arr, np.ndarray | np.generic):
            raise TypeError(f"{np.ndarray} expected, but {type(arr)} provided")
        self._require_shape(arr.shape, "numpy array")
        if arr.dtype.kind not in "biuf":
            raise TypeError(f"Cannot store an array of {arr.dtype} as {self.dtype}")
        losses.warn_of_mask(arr, "The array given to from_numpy")
        source = np.asarray(arr).reshape(self.shape + self.element_shape)
        losses.warn_of_range(source, self.dtype, "The source array")
        self._before_write(source)
        transfer.from_numpy(self._view, source)

    def to_torch(self, device: Any = None) -> Any:
        """A copy as a PyTorch tensor, on the CPU unless `device` says otherwise."""
        require_python_scope("to_torch")
        torch = importlib.import_module("torch")
        if self._view.on_host or torch.device(device or "cpu").type != "cuda":
            return torch.from_numpy(Dense.to_numpy(self)).to(device)
        dtype = getattr(torch, self.dtype.numpy.name)
        tensor = torch.empty(self.shape + self.element_shape, dtype=dtype, device=device)
        transfer.copy(self._borrowed(tensor), self._view)
        return tensor

    def _borrowed(self, tensor: Any) -> View:
        view = foreign.borrow(self._view.program, tensor, len(self.element_shape))
        assert view is not None
        return view

    def from_torch(self, arr: Any) -> None:
        require_python_scope("from_torch")
        if not hasattr(arr, "is_cuda"):
            raise TypeError(f"A torch.Tensor is expected, but {type(arr)} provided")
        self._require_shape(tuple(arr.shape), "tensor")
        tensor = arr.detach().resolve_neg().reshape(self.shape + self.element_shape)
        if str(tensor.dtype) == "torch.bfloat16":  # which neither NumPy nor kernels have
            tensor = tensor.float()
        if tensor.is_cuda and not (self._view.on_host or isinstance(self._view, Indirect)):
            self._before_write(tensor)
            self._assign(self._borrowed(tensor.contiguous()))
        else:
            self.from_numpy(tensor.cpu().numpy())

    def _copy_from(self, other: "Dense") -> None:
        require_python_scope("copy_from")
        if (other.shape, other.element_shape) != (self.shape, self.element_shape):
            raise self._refuse_shape(other.shape + other.element_shape, "source field")
        self._before_write(None, source=other)
        self._assign(transfer.direct(other._view))

    def _assign(self, source: View) -> None:
        losses.warn_of_view(source, self.dtype, "The source array")
        transfer.copy(self._view, source)
