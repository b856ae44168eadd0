"""The dtype and shape of each array, from the job's keys, its params and its input files."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.job import Job, limits
from ti_flows.job.model import Array
from ti_flows.messages import Where, suggest
from ti_flows.stages.files import JobInput, convert

import ti_runtime as ti
from ti_runtime import tooling

_DTYPES = ("f16", "f32", "f64", "i8", "i16", "i32", "i64", "u1", "u8", "u16", "u32", "u64")


@dataclass(frozen=True)
class ArrayLayout:
    dtype: Any
    shape: tuple[int, ...]
    element: tuple[int, ...] = ()
    texture: Any = None
    """The format, if this is a texture."""

    @staticmethod
    def of(found: Any) -> "ArrayLayout | None":
        """That of an ndarray or a texture."""
        if not isinstance(found, ti.Ndarray | ti.Texture):
            return None
        view = tooling.view_of(found)
        return ArrayLayout(view.dtype, view.shape, view.element_shape, getattr(found, "fmt", None))

    @property
    def host_shape(self) -> tuple[int, ...]:
        return self.shape + self.element

    @property
    def host_dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = np.dtype(self.dtype.numpy)
        return dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.host_shape) * self.host_dtype.itemsize

    def __str__(self) -> str:
        kind = f"{self.texture.name} texture" if self.texture else type_name(self.dtype, self.element)
        return f"{kind}[{', '.join(map(str, self.shape))}]"

    def allocate(self) -> Any:
        if self.texture:
            return ti.Texture(self.texture, self.shape)
        return ti.ndarray(element_type(self.dtype, self.element), self.shape)


def type_name(dtype: Any, element: tuple[int, ...]) -> str:
    kind = {0: "", 1: " vec", 2: " mat"}[len(element)]
    return f"{dtype.name}{kind}{'x'.join(map(str, element))}"


def element_type(dtype: Any, element: tuple[int, ...]) -> Any:
    if len(element) == 2:
        return ti.types.matrix(element[0], element[1], dtype)
    return ti.types.vector(element[0], dtype) if element else dtype


def shape_of_array(job: Job, name: str) -> tuple[int, ...]:
    where = job.where(f"arrays.{name}.shape")
    return tuple(job.whole(size, f"a size of {name}", where, 1, limits.STEPS) for size in job.arrays[name].shape or ())


def sizes(job: Job) -> set[str]:
    """The params and expressions that size an array."""
    return {size for array in job.arrays.values() for size in array.shape or () if isinstance(size, str)}


def dtype_named(spelling: str, where: Where) -> Any:
    if (dtype := tooling.dtype_named(spelling.lower().removeprefix("ti.").removeprefix("np."))) is None:
        raise where.error(f"unknown dtype '{spelling}'.{suggest(spelling, _DTYPES)}")
    return dtype


def require_shape(source: JobInput, name: str, shape: tuple[int, ...]) -> None:
    if source.shape != shape:
        hint = " It may be transposed." if source.shape[::-1] == shape else ""
        raise source.where.error(
            f"{source.location} has the shape {list(source.shape)}, but {name} needs {list(shape)}.{hint}"
        )


def resolve(job: Job, inputs: Callable[[str], JobInput]) -> dict[str, ArrayLayout]:
    """Of the arrays that the job makes itself."""
    return {
        name: _layout(job, name, array, inputs(name) if isinstance(array.source, str) else None)
        for name, array in job.arrays.items()
        if not array.path
    }


def _layout(job: Job, name: str, array: Array, source: JobInput | None) -> ArrayLayout:
    key = f"arrays.{name}"
    texture, element = None, array.element
    if array.texture:
        texture, dtype, element = _texture(array.texture, job.where(f"{key}.texture"))
    else:
        dtype = dtype_named(array.dtype or (source.dtype.name if source else ""), job.where(f"{key}.dtype"))
    if array.shape is not None:
        shape = shape_of_array(job, name)
    else:
        assert source
        shape = source.shape[: max(len(source.shape) - len(element), 0)]
        if 0 in shape or len(shape) > limits.RANK:
            raise source.where.error(
                f"{source.location} has the shape {list(source.shape)}. "
                f"An array has up to {limits.RANK} axes, none of them empty."
            )
    layout = ArrayLayout(dtype, shape, element, texture)
    if source:
        require_shape(source, name, layout.host_shape)
    if texture and not 1 <= len(shape) <= 3:
        raise job.where(f"{key}.shape").error(f"a texture has 1, 2 or 3 axes, and {name} has {len(shape)}.")
    if array.dims and not len(shape) <= len(array.dims) <= len(layout.host_shape):
        raise job.where(f"{key}.dims").error(f"dims names {len(array.dims)} axes, but {name} has {len(shape)}.")
    if array.source and not source:
        fill_value(job, name, layout.host_dtype)
    return layout


def _texture(name: str, where: Where) -> tuple[Any, Any, tuple[int, ...]]:
    """A format, with the dtype and the element shape of its texels on the host."""
    formats = {texture.name: texture for texture in ti.Format}
    if name.lower() not in formats:
        raise where.error(f"unknown texture format '{name}'.{suggest(name, formats)}")
    try:
        shape, dtype = tooling.layout(ti.Texture(formats[name.lower()], (1,)))
    except ti.TaichiRuntimeError as error:
        raise where.error(str(error)) from None
    return formats[name.lower()], tooling.dtype_named(dtype.name), shape[1:]


def fill_value(job: Job, name: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    number = np.asarray(job.arrays[name].source)
    number = number.astype(float) if number.dtype == object else number
    return convert(number, dtype, "from", job.where(f"arrays.{name}.from"))
