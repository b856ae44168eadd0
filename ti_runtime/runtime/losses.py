"""Warns when an array loses its meaning on the way in: its mask is dropped, or its numbers do not fit their new type.

Whole arrays are not refused, as a program may skip the masked cells itself, or mean its integers to wrap.
A warning comes before anything is stored, so a filter that makes it an error leaves the target as it was.
"""

from typing import Any

import numpy as np

from ti_runtime.backends.protocol import HostArray
from ti_runtime.base.dtypes import DataType, Number, f16, f64, i64, u1
from ti_runtime.base.errors import TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder
from ti_runtime.runtime import transfer
from ti_runtime.runtime.logs import warn_caller
from ti_runtime.runtime.view import ArrayType, View


def _is_masked(value: Any) -> bool:
    return type(value) is not np.ndarray and isinstance(value, np.ndarray) and np.ma.is_masked(value)


def refuse_mask(value: Any) -> None:
    """For the cells of a vector or a matrix."""
    if _is_masked(value):
        raise TaichiTypeError("A vector or a matrix cannot have masked cells: use `array.filled(value)`")


def warn_of_mask(value: Any, subject: str) -> None:
    if _is_masked(value):
        warn_caller(
            f"{subject} has masked cells. The mask is ignored, and the numbers under it are used as data. "
            "Say what belongs there, as in `array.filled(np.nan)`, or pass `array.data`."
        )


def _limits(given: np.dtype[Any], dtype: DataType) -> tuple[int, int] | None:
    """Those of `dtype`, unless it holds every number of the given type. Floats round, and anything is a truth value."""
    if dtype is u1 or np.can_cast(given, dtype.numpy):
        return None
    if not dtype.is_float:
        return dtype.limits
    return (-65519, 65519) if dtype is f16 and given.kind != "f" else None  # beyond them it rounds to infinity


def warn_of_number(number: Number, dtype: DataType, subject: str) -> None:
    warn_caller(
        f"{subject} holds {number}, which is out of range for {dtype}, so another number is stored. "
        "Use a wider type, or cast it yourself if that is what you mean."
    )


def warn_of_range(array: HostArray, dtype: DataType, subject: str) -> None:
    """Before the array is cast to `dtype`. To drop a fraction is what a cast is for."""
    if array.size and (limits := _limits(array.dtype, dtype)):
        for extreme in (array.max().item(), array.min().item()):
            if not limits[0] - 1 < extreme < limits[1] + 1:
                return warn_of_number(extreme, dtype, subject)


def _search(given: ArrayType, components: int, low: int, high: int) -> ir.Kernel:
    """The kernel that stores in `found` one of the numbers that are not from `low` to `high`, if there are any."""
    source = ir.Buffer("source", ir.Kind.NDARRAY, given.dtype, given.ndim, given.element_shape)
    found, builder = ir.Buffer("found", ir.Kind.NDARRAY, given.dtype, 0), Builder()
    extents = [ir.Value("extent", i64, (), (source, axis)) for axis in range(given.ndim)]
    axes = tuple(ir.Axis(ir.var(i64), ir.const(0, i64), extent) for extent in extents)
    for component in range(components):
        number = builder.load(ir.Place(source, tuple(axis.index for axis in axes), ir.const(component)))
        if given.dtype.is_float:
            whole = number.cast(f64)  # in which `low - 1` may round to `low`
            fits = (ir.const(low - 1, f64) < whole).apply("or", whole.apply("eq", low, u1)) & (whole < high + 1)
        else:
            least, greatest = given.dtype.limits
            fits = (number >= max(low, least)) & (ir.const(min(high, greatest), given.dtype) >= number)
        with builder.when(ir.Value("not", u1, (fits,))):
            builder.store(ir.Place(found), number)
    body = (ir.Parallel(axes, builder.finish()),) if axes else builder.finish()
    return ir.Kernel("check_range", (found, source), (), body)


def _outlier(view: View, components: int, limits: tuple[int, int]) -> Number:
    """Found on the device. It is 0, which every type holds, if there is none."""
    found = View.allocate(view.program, view.dtype, (), ())
    transfer.run(_search, (view.type, components, *limits), [found, view])
    number: Number = transfer.to_numpy(found).item()
    return number


def warn_of_view(view: View, dtype: DataType, subject: str, components: int | None = None) -> None:
    """As `warn_of_range`, wherever the array lies. Only the leading `components` of an element count."""
    if not (view.size and (limits := _limits(view.dtype.numpy, dtype))):
        return
    components = min(components or view.components, view.components)
    with view.program.lock:
        view.program.require_alive("The array")
        if view.on_host:  # with no kernel, so that a loaded module needs no compiler
            numbers = view.host_array.reshape(*view.shape, -1)
            warn_of_range(numbers[..., :components], dtype, subject)
        elif number := _outlier(view, components, limits):
            warn_of_number(number, dtype, subject)
