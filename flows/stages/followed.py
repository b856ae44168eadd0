"""What a job names in the user's code: the entries with `is`, fields that it saves, its clock and its flag."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from ti_flows import stepping
from ti_flows.job import Job
from ti_flows.job.model import Every, entries
from ti_flows.messages import Where
from ti_flows.stages import layouts
from ti_flows.stages.graphs import count_of
from ti_flows.stages.inputs import Inputs
from ti_flows.stages.kernels import Kernels, users_code
from ti_flows.state import NoSuchPath
from ti_flows.stepping.values import as_numpy

import ti_runtime as ti
from ti_runtime import tooling

Layout = tuple[tuple[int, ...], np.dtype[Any]]


def _layout(found: Any, path: str, where: Where, declared: np.dtype[Any] | None = None) -> Layout:
    if tooling.is_one_array(found):
        return tooling.layout(found)
    if isinstance(found, ti.StructField):
        member, _, _ = next(tooling.fields_within(found))
        raise where.error(f"{path} is a field of structs. Name one of its members, such as {path}{member}.")
    is_plain = isinstance(found, int | float | list | tuple | np.ndarray | np.generic | ti.Matrix)
    try:
        values = as_numpy(found) if is_plain else None
    except ValueError:  # Its rows differ in length.
        values = None
    if values is None or values.dtype.kind not in "biuf" or not values.size:
        kind = (
            "None"
            if found is None
            else "empty"
            if values is not None and not values.size
            else f"a {type(found).__name__}"
        )
        raise where.error(
            f"{path} must be a field, an array or a number, but it is {kind} when the kernels have loaded. "
            "If `init` makes it, give its `dtype` and `shape` in an entry of `arrays`."
        )
    # A clock that starts as Python's 0 will not stay whole.
    is_typed = isinstance(found, np.ndarray | np.generic) or values.dtype.kind == "b"
    return values.shape, declared or (values.dtype.newbyteorder("=") if is_typed else np.dtype(float))


def _entry(job: Job, name: str, path: str, kernels: Kernels) -> stepping.Followed:
    array, key = job.arrays[name], f"arrays.{name}"
    declared = np.dtype(layouts.dtype_named(array.dtype, job.where(f"{key}.dtype")).numpy) if array.dtype else None
    if job.init and kernels.is_made_later(path):
        if not declared or array.shape is None or array.is_filled:
            raise job.where(f"{key}.is").error(
                f"{path} does not exist until `init` has run, so its entry needs `dtype` and `shape`, and no `from`."
            )
        shape = layouts.shape_of_array(job, name) + array.element
        if len(array.dims) > len(shape):
            raise job.where(f"{key}.dims").error(f"dims names {len(array.dims)} axes, but {path} has {len(shape)}.")
        return stepping.Followed(kernels.getter(path), shape, declared)
    found = kernels.follow(path, job.where(f"{key}.is"))
    shape, dtype = _layout(found, path, job.where(f"{key}.is"), declared)
    if declared and declared != dtype:
        raise job.where(f"{key}.dtype").error(f"{path} has the dtype {dtype.name}, not {declared.name}.")
    if array.shape is not None:
        given = layouts.shape_of_array(job, name) + array.element
        if given not in (shape, tuple(getattr(found, "shape", shape))):
            raise job.where(f"{key}.shape").error(f"{path} has the shape {list(shape)}, not {list(given)}.")
    least = len(found.shape) if tooling.is_one_array(found) else 0
    if array.dims and not least <= len(array.dims) <= len(shape):
        raise job.where(f"{key}.dims").error(
            f"dims names {len(array.dims)} axes, but {path} has {least or len(shape)}."
        )
    return stepping.Followed(kernels.getter(path), shape, dtype)


def resolve(job: Job, kernels: Kernels, *, is_driven: bool) -> dict[str, stepping.Followed]:
    """By the name that the job uses. Only where Python runs can a field's name come to mean another field."""
    followed = {}
    for name, array in job.arrays.items():
        if array.path:
            with users_code(kernels, job.where(f"arrays.{name}.is")):
                followed[name] = _entry(job, name, array.path, kernels)
    named = {"clock": job.clock, "until.flag": job.until and job.until.flag}
    paths = {path: job.where(key) for key, path in named.items() if path}
    for save in job.saves:
        names = (name for name in (*save.arrays, *save.once) if name.isidentifier())
        known = (n for n in names if (kernels.has(n) if is_driven else tooling.is_in_tree(kernels.find(n, "fields"))))
        paths |= dict.fromkeys(known, job.where(f"{save.key}.arrays"))
    for path, where in paths.items():
        if path not in job.arrays:
            with users_code(kernels, where):
                if job.init and kernels.is_made_later(path):
                    raise where.error(
                        f"{path} does not exist until `init` has run. Name it under `arrays`, "
                        "with `is`, `dtype` and `shape`, and use that name here."
                    )
                followed[path] = stepping.Followed(kernels.getter(path), *_layout(kernels.getter(path)(), path, where))
    return followed


def fill(job: Job, kernels: Kernels, inputs: Inputs, followed: Mapping[str, stepping.Followed]) -> None:
    """Gives each entry with `is` and `from` its values, as if the user's code had done so while it loaded."""
    for name, array in job.arrays.items():
        if not (array.path and array.is_filled) or name in inputs.gone:
            continue
        target, where = followed[name], job.where(f"arrays.{name}.from")
        if source := inputs.opened.get(name):
            layouts.require_shape(source, name, target.shape)
            values = inputs.values(name, target.dtype)
        else:
            values = np.full(target.shape, layouts.fill_value(job, name, target.dtype))
        with users_code(kernels, where):
            if tooling.is_one_array(found := target.get()):
                tooling.set_all(found, values)
            elif isinstance(found, np.ndarray):
                found[...] = values
            else:
                kernels.assign(array.path, _like(found, values.tolist()))


def _like(found: Any, value: Any) -> Any:
    if type(found) is int and value != int(value):
        return value
    return type(found)(value) if not isinstance(found, ti.Matrix) else ti.Matrix(value)


def check_watched(
    job: Job, shapes: Mapping[str, Layout], followed: Mapping[str, stepping.Followed], *, runs_python: bool
) -> None:
    """`shapes` has the job's own arrays, and all that is followed."""
    for key, name in {"clock": job.clock, "until.flag": job.until and job.until.flag}.items():
        if not name:
            continue
        found = None
        with contextlib.suppress(NoSuchPath):  # `init` may be what makes it.
            found = followed[name].get() if name in followed else None
        is_compound = bool(tooling.view_of(found).element_shape) if tooling.is_one_array(found) else False
        if (
            math.prod(shapes[name][0]) != 1
            or is_compound
            or (name in job.arrays and (job.arrays[name].element or job.arrays[name].texture))
        ):
            raise job.where(key).error(f"{key} must be one number, but {name} has the shape {list(shapes[name][0])}.")
        if name in followed and not tooling.is_one_array(found) and not runs_python:
            raise job.where(key).error(f"{name} is a value in Python, and no entry of step runs Python to change it.")


def clock(job: Job, shapes: Mapping[str, Layout], stop_precision: float) -> stepping.Clock | None:
    if not job.clock:
        return None
    dtype = shapes[job.clock][1]
    precision = max(stop_precision, float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0)
    period = math.lcm(*(count_of(job, item) for item in entries(job.step) if isinstance(item, Every)))
    return stepping.Clock(job.clock, clock_units(job), precision, period, is_whole=dtype.kind != "f")


def clock_units(job: Job) -> str | None:
    labelled = (array for name, array in job.arrays.items() if job.clock and job.clock in (name, array.path))
    return next((array.units for array in labelled if array.units), None)
