"""Arrays of Zarr, NetCDF and HDF5 as xarray shows them: unpacked, with NaN for missing values, and with labels."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray
from numpy.typing import NDArray

if TYPE_CHECKING:
    import zarr

_MISSING = ("_FillValue", "missing_value")


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """xarray warns of how it read a file's conventions, which is nothing that a job can change."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@dataclass(frozen=True)
class Labelled:
    shape: tuple[int, ...]
    stored_dtype: np.dtype[Any]
    dims: tuple[str, ...]
    attributes: Mapping[str, Any]
    fetch: Callable[[], Any]
    """Gives the values as they are stored."""

    @property
    def units(self) -> str | None:
        return str(self.attributes["units"]) if "units" in self.attributes else None

    @property
    def dtype(self) -> np.dtype[Any]:
        """Where no value is missing."""
        if self.stored_dtype.kind not in "biuf":
            return self.stored_dtype
        return self._decoded(np.zeros(1, self.stored_dtype), masked=False).dtype

    def read(self) -> NDArray[Any]:
        stored = np.asarray(self.fetch())
        masked = self._decoded(stored, masked=True)
        # Masking turns integers into floats, which would round the large ones.
        is_whole = masked.dtype.kind == "f" and self.dtype.kind != "f" and not np.isnan(masked).any()
        return self._decoded(stored, masked=False) if is_whole else masked

    def _decoded(self, stored: NDArray[Any], *, masked: bool) -> NDArray[Any]:
        attributes = {key: value for key, value in self.attributes.items() if masked or key not in _MISSING}
        dataset = xarray.Dataset({"input": ([f"axis_{k}" for k in range(stored.ndim)], stored, attributes)})
        with quietly():
            decoded = xarray.decode_cf(dataset, decode_times=False, decode_timedelta=False, decode_coords=False)
            return np.asarray(decoded["input"].values)


def data_variables(group: "zarr.Group") -> list[str]:
    """Its arrays without their coordinates, if xarray can tell which those are."""
    names = sorted(group.array_keys())
    with quietly(), contextlib.suppress(KeyError, ValueError):
        dataset = xarray.open_dataset(xarray.backends.ZarrStore(group), decode_coords="all", decode_times=False)
        return sorted(map(str, dataset.data_vars)) or names
    return names


def from_zarr(array: "zarr.Array[Any]") -> Labelled:
    import zarr
    from zarr.buffer import default_buffer_prototype

    dims: tuple[str, ...] = ()
    attributes: dict[str, Any] = dict(array.attrs)
    # xarray opens only groups, and only those whose every array has named dimensions. So it gets a group that has
    # just this array's metadata, and says what that means: the two Zarr formats mark missing values differently.
    files = array.metadata.to_buffer_dict(default_buffer_prototype())
    alone = zarr.storage.MemoryStore({f"__input__/{name}": data for name, data in files.items()})
    zarr.open_group(alone, mode="a", zarr_format=array.metadata.zarr_format)
    with quietly(), contextlib.suppress(KeyError):  # It has no named dimensions.
        variable = xarray.open_zarr(alone, consolidated=False, decode_cf=False, chunks=None)["__input__"].variable
        if None not in variable.dims:
            dims = tuple(map(str, variable.dims))
        attributes = dict(variable.attrs)
    return Labelled(tuple(array.shape), array.dtype, dims, attributes, lambda: array[...])
