"""Starting values, from a file or through the store, converted only where nothing is lost but rounding."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from ti_flows import store
from ti_flows.job.spreadsheets import WORKBOOKS
from ti_flows.job.text import no_such_file
from ti_flows.messages import Where, suggest
from ti_flows.stages.columns import read_column

_NUMPY = (".npy", ".npz")
_TABLES = (".csv", ".tsv", ".txt")
_NETCDF = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5", ".hdf", ".he5")
_NETCDF_MAGIC = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")


@dataclass(frozen=True)
class JobInput:
    source: store.Input
    where: Where

    @property
    def location(self) -> str:
        return self.source.location

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    def read(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        with _reading(self.location, self.where):
            values = self.source.read()
        return convert(values, dtype, self.location, self.where)

    def coordinates(self) -> Mapping[str, store.Labels]:
        with _reading(self.location, self.where):
            return self.source.coordinates()

    def pack(self) -> bytes:
        """The values with their labels, for a machine that lacks the file. `open_packed` reads them."""
        axes = {dim: labels for dim, labels in self.coordinates().items() if labels.values.dtype.kind in "iuf"}
        units = {dim: labels.units for dim, labels in axes.items()}
        described = json.dumps({"dims": self.source.dims, "units": self.source.units, "axes": units})
        packed = io.BytesIO()
        np.savez(packed, self.read(self.dtype), *(labels.values for labels in axes.values()), described=described)
        return packed.getvalue()


def convert(values: NDArray[Any], dtype: np.dtype[Any], what: str, where: Where) -> NDArray[Any]:
    if values.dtype == bool:  # A file may hold any byte for true.
        values = np.asarray(values.view(np.uint8) != 0)
    with np.errstate(all="ignore"):
        converted = np.asarray(values, dtype=dtype, order="C")
        if np.can_cast(values.dtype, dtype):
            return converted
        if dtype.kind == "f":
            lost = np.isinf(converted) & np.isfinite(values)
        else:
            lost = (converted != values) | ((converted < 0) != (values < 0))
    if lost.any():
        index = np.unravel_index(np.argmax(lost), values.shape)
        at = f" at {[int(i) for i in index]}" if index else ""
        value = "a missing value (NaN)" if values.dtype.kind == "f" and np.isnan(values[index]) else values[index]
        raise where.error(f"{what} holds {value}{at}, which {dtype.name} cannot hold.")
    return converted


def open_input(location: str, name: str, where: Where) -> JobInput:
    """Of a local array, read only the shape and dtype. `name` picks a group's member, unless the location names one."""
    with _reading(location, where):
        file = _file_on_s3(location) if "://" in location else _local_file(location)
        found = JobInput(_open_file(file, name, where) if file else store.open_input(location, name), where)
    if found.dtype.kind not in "biuf":
        raise where.error(f"{location} holds {found.dtype.name} values, and an array takes integers or real numbers.")
    return found


@dataclass(frozen=True)
class _File:
    location: str
    member: str
    """What the job's location names within the file, if anything."""
    content: Path | bytes

    def open(self) -> IO[bytes]:
        return self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(self.content)


def _local_file(location: str) -> _File | None:
    """None for a folder or a zipped Zarr store."""
    path = Path(location)
    if path.is_dir() or store.zipped_zarr(location):
        return None
    for each in (path, *path.parents):
        if each.is_file():
            return _File(str(each), "/".join(path.relative_to(each).parts), each)
        if each.suffix.lower() in (*_NUMPY, *_TABLES, *_NETCDF) and not each.exists():
            raise FileNotFoundError(None, None, str(each))
    return None


def _file_on_s3(location: str) -> _File | None:
    """A key is taken for a file by its suffix, so that opening a store costs no more requests."""
    parts = store.absolute(location).split("/")
    for end in range(len(parts), 3, -1):
        key, member = "/".join(parts[:end]), "/".join(parts[end:])
        if PurePosixPath(key).suffix.lower() in (*_NUMPY, *_TABLES, *_NETCDF):
            try:
                content = store.read_file(key)
            except store.StoreError as error:
                raise store.BadInput(str(error)) from None
            if content is not None:
                return _File(key, member, content)
            if not store.is_folder(key):
                raise store.BadInput(f"{key} does not exist.")
    return None


def _open_file(file: _File, name: str, where: Where) -> store.Input:
    suffix = PurePosixPath(file.location).suffix.lower()
    with file.open() as probe:
        magic = probe.read(len(npy.MAGIC_PREFIX))
    if suffix in WORKBOOKS:
        raise where.error(f"{file.location} is a workbook. Save the sheet as CSV.")
    if magic.startswith((b"PK\x03", b"PK\x05", npy.MAGIC_PREFIX)):
        return _open_numpy(file, name, magic != npy.MAGIC_PREFIX, where)
    if magic.startswith(_NETCDF_MAGIC) or suffix in _NETCDF:
        return store.open_netcdf(file.location, file.content, file.member, name)
    if suffix in _TABLES:
        with file.open() as table:
            return read_column(table, file.location, file.member, name, where)
    raise where.error(f"{file.location} is not a .npy or .npz file, nor NetCDF, HDF5, zipped Zarr or a .csv file.")


def _open_numpy(file: _File, name: str, is_archive: bool, where: Where) -> store.Input:
    member = file.member or name
    if is_archive:
        with file.open() as outer, zipfile.ZipFile(outer) as archive:
            members = [each.removesuffix(".npy") for each in archive.namelist() if each.endswith(".npy")]
        if len(members) == 1 and not file.member:
            member = members[0]
        if member not in members:
            example = f"{PurePosixPath(file.location).name}/NAME"
            raise where.error(
                f"{file.location} has no array '{member}'.{suggest(member, members)} Name one as {example}."
            )
    elif file.member:
        raise where.error(f"{file.location} is not an .npz file. Save it with NumPy.")

    @contextmanager
    def opened() -> Iterator[IO[bytes]]:
        with file.open() as outer:
            if is_archive:
                with zipfile.ZipFile(outer) as archive, archive.open(f"{member}.npy") as inner:
                    yield inner
            else:
                yield outer

    def fetch() -> NDArray[Any]:
        with opened() as stream:
            return npy.read_array(stream, allow_pickle=False)

    with opened() as stream:
        header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = header(stream)
    return store.Input(file.location, shape, dtype, fetch)


def open_packed(path: str, where: Where) -> JobInput:
    with _reading(path, where), np.load(path) as packed:
        described = json.loads(packed["described"].item())
        axes = {
            dim: store.Labels(packed[f"arr_{k}"], units) for k, (dim, units) in enumerate(described["axes"].items(), 1)
        }
        values = _open_numpy(_File(path, "arr_0", Path(path)), "", True, where)
    return JobInput(
        replace(values, dims=tuple(described["dims"]), units=described["units"], coordinates=lambda: axes), where
    )


@contextmanager
def _reading(location: str, where: Where) -> Iterator[None]:
    try:
        yield
    except (store.Refused, store.Damaged) as error:
        raise where.error(str(error)) from None
    except FileNotFoundError as error:
        raise where.error(no_such_file(Path(error.filename or location))) from None
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise where.error(f"cannot read {location}: {error}") from None
