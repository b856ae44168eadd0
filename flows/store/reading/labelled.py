"""Zarr arrays as xarray shows them: unpacked, with NaN for missing values, and with their labels."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray
import zarr
from numpy.typing import NDArray
from xarray.backends import ZarrStore
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

_MISSING = ("_FillValue", "missing_value")


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """xarray warns of how it read a file's conventions, which is nothing that a job can change."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def data_variables(group: zarr.Group) -> list[str]:
    """Its arrays without their coordinates, if xarray can tell which those are."""
    names = sorted(group.array_keys())
    with _quietly(), contextlib.suppress(KeyError, ValueError):
        dataset = xarray.open_dataset(ZarrStore(group), decode_coords="all", decode_times=False)
        return sorted(map(str, dataset.data_vars)) or names
    return names


class Labelled:
    def __init__(self, array: "zarr.Array[Any]") -> None:
        self._array = array
        self.dims: tuple[str, ...] = ()
        self.attributes: dict[str, Any] = dict(array.attrs)
        # xarray opens only groups, and only those whose every array has named dimensions. So it gets a group that has
        # just this array's metadata, and says what that means: the two Zarr formats mark missing values differently.
        files = array.metadata.to_buffer_dict(default_buffer_prototype())
        alone = MemoryStore({f"__input__/{name}": data for name, data in files.items()})
        zarr.open_group(alone, mode="a", zarr_format=array.metadata.zarr_format)
        with _quietly(), contextlib.suppress(KeyError):  # It has no named dimensions.
            variable = xarray.open_zarr(alone, consolidated=False, decode_cf=False, chunks=None)["__input__"].variable
            if None not in variable.dims:
                self.dims = tuple(map(str, variable.dims))
            self.attributes = dict(variable.attrs)

    @property
    def units(self) -> str | None:
        return str(self.attributes["units"]) if "units" in self.attributes else None

    @property
    def dtype(self) -> np.dtype[Any]:
        """Where no value is missing."""
        return self._decoded(np.zeros(1, self._array.dtype), masked=False).dtype

    def read(self) -> NDArray[Any]:
        stored = np.asarray(self._array[...])
        masked = self._decoded(stored, masked=True)
        # Masking turns integers into floats, which would round the large ones.
        is_whole = masked.dtype.kind == "f" and self.dtype.kind != "f" and not np.isnan(masked).any()
        return self._decoded(stored, masked=False) if is_whole else masked

    def _decoded(self, stored: NDArray[Any], *, masked: bool) -> NDArray[Any]:
        attributes = {key: value for key, value in self.attributes.items() if masked or key not in _MISSING}
        dataset = xarray.Dataset({"input": ([f"axis_{k}" for k in range(stored.ndim)], stored, attributes)})
        with _quietly():
            decoded = xarray.decode_cf(dataset, decode_times=False, decode_timedelta=False, decode_coords=False)
            return np.asarray(decoded["input"].values)
