"""Starting values, from .npy and .npz files or through the store, converted only where nothing is lost but rounding."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from ti_flows import store
from ti_flows.job.text import no_such_file
from ti_flows.messages import Where, suggest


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

    def coordinates(self) -> Mapping[str, NDArray[Any]]:
        with _reading(self.location, self.where):
            return self.source.coordinates()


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
    """Read only the shape and the dtype. `name` picks the member of a group, unless the location names one."""
    path = Path(location)
    with _reading(location, where):
        is_local_file = "://" not in location and not store.zipped_zarr(location)
        if is_local_file and path.parent.is_file():
            found = _open_numpy(path.parent, path.name, True, where)
        elif is_local_file and not path.is_dir() and (path.exists() or path.suffix in (".npy", ".npz")):
            found = _open_numpy(path, name, False, where)
        else:
            found = JobInput(store.open_input(location, name), where)
    if found.dtype.kind not in "biuf":
        raise where.error(f"{location} holds {found.dtype.name} values, and an array takes integers or real numbers.")
    return found


def _open_numpy(path: Path, member: str, named: bool, where: Where) -> JobInput:
    with path.open("rb") as probe:
        magic = probe.read(len(npy.MAGIC_PREFIX))
    if magic.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            members = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        if len(members) == 1 and not named:
            member = members[0]
        if member not in members:
            raise where.error(
                f"{path} has no array '{member}'.{suggest(member, members)} Name one as {path.name}/NAME."
            )
    elif magic != npy.MAGIC_PREFIX or named:
        raise where.error(f"{path} is not {'an .npz' if named else 'a .npy or .npz'} file. Save it with NumPy.")

    @contextmanager
    def opened() -> Iterator[IO[bytes]]:
        if magic == npy.MAGIC_PREFIX:
            with path.open("rb") as file:
                yield file
        else:
            with zipfile.ZipFile(path) as archive, archive.open(f"{member}.npy") as file:
                yield file

    def fetch() -> NDArray[Any]:
        with opened() as file:
            return npy.read_array(file, allow_pickle=False)

    with opened() as file:
        header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = header(file)
    return JobInput(store.Input(str(path), shape, dtype, fetch), where)


@contextmanager
def _reading(location: str, where: Where) -> Iterator[None]:
    try:
        yield
    except (store.Refused, store.Damaged) as error:
        raise where.error(str(error)) from None
    except FileNotFoundError:
        raise where.error(no_such_file(Path(location))) from None
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise where.error(f"cannot read {location}: {error}") from None
