"""Opening arrays that are to be a job's input. Zarr and xarray load only when they are needed."""

import contextlib
import difflib
import functools
import re
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.store.backends.locations import absolute, is_s3, join, open_backend, split
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import BadInput, Damaged, StoreError
from ti_flows.store.format.head import CHECKPOINTS, Branch, Checkpoint, Head
from ti_flows.store.reading.heads import head_of
from ti_flows.store.reading.series import zarr_store

if TYPE_CHECKING:
    from ti_flows.store.reading.labelled import Labelled

_CHECKPOINT = re.compile(rf"(?P<output>.+)/{CHECKPOINTS}/(?P<which>latest|step-\d+(?:-e\d+)?)(?:/(?P<array>[^/]+))?")
_ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")


@dataclass(frozen=True)
class Labels:
    """The coordinates along one dimension."""

    values: NDArray[Any]
    units: str | None = None


@dataclass(frozen=True)
class Input:
    location: str
    """Of the array itself, or of the file that holds it."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], NDArray[Any]]
    """Gives floats, whatever the dtype, if any value is missing."""
    dims: tuple[str, ...] = ()
    units: str | None = None
    coordinates: Callable[[], Mapping[str, Labels]] = dict
    branch: Branch | None = None
    """If it is an array of a run's checkpoint."""
    unfinished: bool = False
    """Whether that run's newest checkpoint was asked for, and is not of its last step."""


@contextlib.contextmanager
def _reading(location: str) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except StoreError as error:
        raise BadInput(str(error)) from None
    except MemoryError:
        raise
    except Exception as error:  # Zarr and its codecs raise errors of many kinds for a damaged array.
        cause = str(error)
        if is_s3(location):
            from ti_flows.store.backends.aws import explain

            cause = explain(error)
        raise BadInput(f"Cannot read {location}: {cause}") from None


def _member(location: str, name: str, names: Collection[str], *, or_only: bool = True) -> str:
    if name in names:
        return name
    if or_only and len(names) == 1:
        return next(iter(names))
    close = difflib.get_close_matches(name, names, 1)
    hint = f"Did you mean `{close[0]}`?" if close else f"It has: {', '.join(sorted(names)[:20]) or 'none'}."
    raise BadInput(f"{location} has no array `{name}`. {hint}")


def _from_checkpoint(source: str, backend: Backend, head: Head, which: str, name: str) -> Input:
    """Damage is refused: going back to an older checkpoint for one array would mix two steps in one job."""
    from ti_flows.store.reading.arrays import read_array

    checkpoint = _choose(backend.location, head, which)
    stored = checkpoint.named[_member(join(backend.location, checkpoint.path), name, checkpoint.named, or_only=False)]

    def read() -> NDArray[Any]:
        with _reading(backend.location):
            try:
                return read_array(backend, stored)
            except Damaged as error:
                raise BadInput(f"{backend.location} is damaged: {error}. Name an older checkpoint.") from None

    spec = stored.spec
    branch = Branch(source, backend.location, head.origin, checkpoint.step, name, spec, is_newest=which == "latest")
    unfinished = branch.is_newest and checkpoint.step < (head.step if head.finished else head.target)
    location = join(backend.location, stored.path)
    return Input(location, spec.shape, np.dtype(spec.dtype), read, spec.dims, spec.units, dict, branch, unfinished)


def _choose(location: str, head: Head, which: str) -> Checkpoint:
    if head.ensemble:
        raise BadInput(f"{location} holds an ensemble. Name one of its saved arrays, as in {location}/series.zarr/u.")
    if not head.checkpoints:
        raise BadInput(f"{location} has no checkpoint.")
    for checkpoint in reversed(head.checkpoints):
        if which == "latest" or int(which.split("-")[1]) == checkpoint.step:
            return checkpoint
    kept = ", ".join(f"step-{checkpoint.step}" for checkpoint in head.checkpoints)
    raise BadInput(f"{location} has no checkpoint `{which}`. It keeps {kept}.")


def is_folder(location: str) -> bool:
    return bool(open_backend(location).children(""))


def zipped_zarr(location: str) -> tuple[Path, str] | None:
    """If the location is, or lies within, a zipped Zarr store: the archive, and the path inside it."""
    path = Path(location)
    archive = None if is_s3(location) else next((each for each in (path, *path.parents) if each.is_file()), None)
    if archive is None or not zipfile.is_zipfile(archive):
        return None
    with zipfile.ZipFile(archive) as opened:
        nodes = [name.rpartition("/")[0] for name in opened.namelist() if name.rpartition("/")[2] in _ZARR_METADATA]
    if not nodes:
        return None
    # `zip -r` puts the store's own folder inside the archive.
    root, within = min(nodes, key=len), "/".join(path.relative_to(archive).parts)
    return archive, within if within in nodes else f"{root}/{within}".strip("/")


def _zarr_node(location: str) -> Any:
    """None if there is none."""
    import zarr

    with contextlib.suppress(FileNotFoundError):
        if zipped := zipped_zarr(location):
            return zarr.open(zarr.storage.ZipStore(zipped[0], mode="r"), path=zipped[1], mode="r")
        return zarr.open(zarr_store(location), mode="r")
    return None


def _from_zarr(location: str, name: str) -> Input:
    import zarr
    from ti_flows.store.reading.labelled import data_variables, from_zarr

    node, group = _zarr_node(location), None
    if node is None:
        advice = " A zipped store on S3 must be unzipped first." if is_s3(location) and ".zip" in location else ""
        raise BadInput(f"There is no Zarr array, Zarr group or run at {location}.{advice}")
    if isinstance(node, zarr.Group):
        name = name if name in node else _member(location, name, data_variables(node))
        node, group, location = node[name], node, join(location, name)
    if not isinstance(node, zarr.Array):
        raise BadInput(f"{location} is a group, not an array.")
    array = from_zarr(node)

    def axes() -> dict[str, "Labelled"]:
        parent = _zarr_node(split(location)[0]) if group is None and array.dims else group
        found = {dim: parent.get(dim) for dim in array.dims} if isinstance(parent, zarr.Group) else {}
        return {dim: from_zarr(axis) for dim, axis in found.items() if isinstance(axis, zarr.Array)}

    return _from_labelled(location, array, axes)


def _from_labelled(location: str, array: "Labelled", axes: Callable[[], Mapping[str, "Labelled"]]) -> Input:
    def read() -> NDArray[Any]:
        with _reading(location):
            return array.read()

    @functools.cache
    def coordinates() -> dict[str, Labels]:
        with _reading(location):
            sizes = dict(zip(array.dims, array.shape, strict=False))
            fitting = {dim: axis for dim, axis in axes().items() if axis.shape == (sizes[dim],)}
            return {dim: Labels(axis.read(), axis.units) for dim, axis in fitting.items()}

    return Input(location, array.shape, array.dtype, read, array.dims, array.units, coordinates)


def open_netcdf(location: str, content: Path | bytes, member: str, name: str) -> Input:
    """An array of a NetCDF or HDF5 file. If `member` is empty or a group, the one called `name`, or the only one."""
    from ti_flows.store.reading import netcdf

    with _reading(location):
        arrays = netcdf.arrays(content)
        if member not in arrays:
            within = netcdf.data_in(arrays, member)
            if member and not within:
                _member(location, member, arrays, or_only=False)
            named = f"{member}/{name}".lstrip("/")
            member = named if named in arrays else _member(location, named, within)
        axes = netcdf.axes_of(arrays, member)
        return _from_labelled(join(location, member), arrays[member], lambda: axes)


def open_input(location: str, name: str) -> Input:
    """A Zarr array, or an array of a run's checkpoint. In a collection, the one called `name`."""
    location = absolute(location)
    with _reading(location):
        named = _CHECKPOINT.fullmatch(location)
        backend = open_backend(named["output"] if named else location)
        if (head := head_of(backend)) is None:
            return _from_zarr(location, name)
        which, name = (named["which"], named["array"] or name) if named else ("latest", name)
        return _from_checkpoint(location, backend, head, which, name)
