"""Scalar fields as files for ParaView."""

import os
from typing import Any

import numpy as np
from pyevtk.hl import gridToVTK

from ti_runtime.media.images import as_array


def write_vtk(scalar_field: Any, filename: str | os.PathLike[str]) -> None:
    """Writes `filename.vtr`: a grid with a unit cell for each element. Its one array has the name of the file."""
    values = as_array(scalar_field, "The field")
    if values.ndim not in (2, 3) or any(getattr(scalar_field, "element_shape", ())):
        raise ValueError(f"The input field must be a 2D or 3D scalar field, but it has the shape {values.shape}")
    values = values.astype({"?": np.uint8, "e": np.float32}.get(values.dtype.char, values.dtype), order="F")
    cells, path = values if values.ndim == 3 else values[..., np.newaxis], os.fspath(filename).removesuffix(".vtr")
    x, y, z = (np.arange(count + 1.0) for count in cells.shape)
    gridToVTK(path, x, y, z, cellData={os.path.basename(path): cells})
