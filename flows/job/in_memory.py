"""Kernels and arrays that a job is given as objects. Loading writes them to temporary files, which it then names."""

import contextlib
import enum
import functools
import logging
import numbers
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from ti_flows.job.document import Node
from ti_flows.job.model import Job
from ti_flows.job.temporary import KERNELS, PREFIX, is_temporary
from ti_flows.messages import Where

_DLPACK_HOST = 1
# A dotted name that is not an attribute, a keyword or within quotes, and whether it is called.
_PATH = re.compile(r"""'[^']*'|"[^"]*"|(?<![\w.])([^\W\d]\w*+(?:\.[^\W\d]\w*+)*+)(?!\s*=(?!=))(\s*\()?""")

_origins: dict[str, list[Where | None]] = {}
"""For each file of kernels, where the user wrote each of its lines."""


@dataclass(frozen=True)
class Held(Node):
    """Stands for the object until all overrides are in."""

    thing: Any = None


def held(given: Any, where: Where, path: tuple[str, ...]) -> Held | None:
    """None for what is part of the job's own data."""
    if given is None or isinstance(given, str | os.PathLike | numbers.Number | enum.Enum):
        return None
    if path == ("kernels",):
        is_held = not (isinstance(given, list) and given and all(isinstance(each, str) for each in given))
    elif len(path) == 3 and path[0] in ("arrays", "coords") and path[2] == "from":
        is_number = hasattr(given, "__array__") and getattr(given, "shape", None) == ()
        is_held = not is_number and any(hasattr(given, way) for way in ("__array__", "__dlpack__", "to_numpy"))
    else:
        return None
    return Held("in memory", where, thing=given) if is_held else None


def written(root: Node) -> Node:
    """The job, with a path in place of each object."""

    def visit(node: Node, path: tuple[str, ...]) -> Node:
        if isinstance(node, Held):
            try:
                file = _write_kernels(node, root) if path == ("kernels",) else _write_array(node, path)
            except OSError as error:
                raise node.where.error(f"cannot write {'.'.join(path)} to a temporary file: {error}") from None
            return Node(str(file), node.where)
        if isinstance(node.value, dict) and len(path) < 3:
            return replace(node, value={key: visit(child, (*path, key)) for key, child in node.value.items()})
        return node

    return visit(root, ())


@functools.cache
def _top_folder() -> tempfile.TemporaryDirectory[str]:
    """It is removed when the process ends."""
    return tempfile.TemporaryDirectory(prefix=PREFIX, ignore_cleanup_errors=True)


def _new_folder() -> Path:
    os.makedirs(_top_folder().name, mode=0o700, exist_ok=True)  # A notebook may outlast the system's cleaning.
    return Path(tempfile.mkdtemp(dir=_top_folder().name))


def _write_kernels(node: Held, root: Node) -> Path:
    from ti_flows.job.cells.file import lines_of  # A job that has only plain values needs no compiler.

    lines = lines_of(node.thing, list(_paths_in(root)), node.where)
    file = _new_folder() / KERNELS
    file.write_text("".join(f"{line.text}\n" for line in lines), encoding="utf-8")
    _origins[str(file)] = [line.origin for line in lines]
    return file


def _texts(node: Node | None, keys: tuple[str, ...] | None = None) -> Iterator[str]:
    """All the text within. With `keys`, only that below one of them."""
    value = node and node.value
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _texts(child, None if keys and key in keys else keys)
    elif isinstance(value, list):
        for child in value:
            yield from _texts(child, keys)
    elif isinstance(value, str) and keys is None:
        yield value


def _paths_in(root: Node) -> Iterator[str]:
    """What the job may mean to find in its kernels. A notebook's other variables must stay out of its identity."""
    keys = root.mapping("the job")
    own = {name for key in ("params", "derived", "arrays") if key in keys for name in keys[key].mapping(key)}
    own |= {"step", "next_stop"}
    sure = [*_texts(keys.get("arrays"), ("is",)), *_texts(keys.get("init"), ("graph",))]
    sure += _texts(keys.get("step"), ("graph",))
    calls = [text for key in ("model", "init", "step") for text in _texts(keys.get(key))]
    others = [*_texts(keys.get("clock")), *_texts(keys.get("until"), ("flag",))]
    others += _texts(keys.get("save"), ("arrays", "once"))
    for text in (*calls, *sure, *others):
        for path, is_called in _PATH.findall(text):
            first = path.partition(".")[0]
            if path and not (first == "model" and "model" in keys) and (is_called or text in sure or first not in own):
                yield path


def _write_array(node: Held, path: tuple[str, ...]) -> Path:
    given, what = node.thing, ".".join(path)
    try:
        if is_labelled := type(given).__module__.startswith("xarray."):
            values = _labelled(given, path[1])
        else:
            values = _values(given)
    except Exception as error:  # Each library has errors of its own.
        raise node.where.error(f"{what} cannot be read: {' '.join(str(error).split())}") from None
    if values.dtype.kind not in "biuf":
        raise node.where.error(f"{what} holds {values.dtype.name} values, and an array takes integers or real numbers.")
    if is_labelled:
        values.to_netcdf(file := _new_folder() / "values.nc", engine="h5netcdf")
    else:
        np.save(file := _new_folder() / "values.npy", values)
    return file


def _values(given: Any) -> Any:
    if isinstance(given, np.ma.MaskedArray) and np.ma.getmaskarray(given).any():
        return np.ma.filled(given.astype(np.result_type(given.dtype, np.float32)), np.nan)
    if type(given).__module__.startswith("ti_runtime."):
        if isinstance(values := given.to_numpy(), dict):
            raise ValueError(f"it is a field of structs. Give one of its members: {', '.join(values)}.")
        return values
    given = given.detach() if getattr(given, "requires_grad", False) else given
    is_elsewhere = hasattr(given, "__dlpack_device__") and given.__dlpack_device__()[0] != _DLPACK_HOST
    if hasattr(given, "__dlpack__") and (is_elsewhere or not hasattr(given, "__array__")):
        return np.from_dlpack(given, device="cpu" if is_elsewhere else None)
    return np.asarray(given if hasattr(given, "__array__") else given.to_numpy())


def _labelled(given: Any, name: str) -> Any:
    """With its dims, its units and the coordinates of its axes, and nothing of the file that it may have come from."""
    import xarray

    if isinstance(given, xarray.Dataset):
        only = list(given.data_vars)
        if name not in given.variables and len(only) != 1:
            raise ValueError(f"the Dataset has no '{name}'. Give one of its variables: {', '.join(map(str, only))}.")
        given = given[name if name in given.variables else only[0]]

    def bare(array: Any) -> Any:
        values = _values(array.data)
        units = {"units": str(array.attrs["units"])} if "units" in array.attrs else {}
        return xarray.Variable(array.dims, values.astype("f4") if values.dtype == "f2" else values, units)

    axes = {dim: given.coords[dim] for dim in given.dims if dim in getattr(given, "coords", ())}
    return xarray.DataArray(
        bare(given), {dim: bare(axis) for dim, axis in axes.items() if axis.dtype.kind in "biufMU"}, name="values"
    )


def _files(job: Job) -> dict[str, str]:
    """The job's temporary files, each with the key that it stands for."""
    keys: dict[str, object] = {"kernels": job.kernels}
    keys |= {f"arrays.{name}.from": array.source for name, array in job.arrays.items()}
    keys |= {f"coords.{dim}.from": coordinate.source for dim, coordinate in job.coords.items()}
    return {str(location): key for key, location in keys.items() if is_temporary(location)}


@contextlib.contextmanager
def discarding(job: Job, source: object) -> Iterator[None]:
    """Afterwards the files go that were written to load `job` from `source`, so that many runs fill no disk."""
    try:
        yield
    finally:
        for file in _files(job).keys() - (_files(source) if isinstance(source, Job) else ()):
            if Path(file).parent.parent == Path(_top_folder().name):
                shutil.rmtree(Path(file).parent, ignore_errors=True)
                _origins.pop(file, None)


def as_given(text: str, job: Job) -> str:
    """A message, with the user's own lines and keys in place of the temporary files."""

    def place(match: re.Match[str]) -> str:
        origins, number = _origins.get(job.kernels, []), int(match[2])
        origin = (origins[number - 1] if 0 < number <= len(origins) else None) or Where(KERNELS, number)
        return f"{origin.source}{match[1]}{origin.line}"

    for file, key in _files(job).items():
        if key == "kernels":
            text = re.sub(rf'{re.escape(file)}(:|", line )(\d+)', place, text).replace(file, KERNELS)
        else:
            text = re.sub(rf"{re.escape(file)}(/values)?", f"the array given as {key}", text)
    return text


@contextlib.contextmanager
def naming_originals(job: Job, log: logging.Logger, errors: tuple[type[Exception], ...]) -> Iterator[None]:
    """Applies `as_given` to what is logged within the block, and to these errors."""

    def mend(record: logging.LogRecord) -> bool:
        if PREFIX in (message := record.getMessage()):
            record.msg, record.args = as_given(message, job), ()
        return True

    log.addFilter(mend)
    try:
        yield
    except errors as error:
        if PREFIX in str(error):
            error.args = (as_given(str(error), job),)
        raise
    finally:
        log.removeFilter(mend)
