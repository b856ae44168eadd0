"""`ti.tools`: images. As in Taichi, the first index runs to the right and the second upwards."""

import os
from typing import Any

import numpy as np

from ti_runtime.base.absent import PLYWriter, VideoManager, imshow, write_vtk
from ti_runtime.runtime.losses import warn_of_mask

__all__ = ["PLYWriter", "VideoManager", "imread", "imresize", "imshow", "imwrite", "write_vtk"]

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def _array(img: Any) -> np.ndarray[Any, Any]:
    warn_of_mask(img, "The image")
    return np.asarray(img.to_numpy() if hasattr(img, "to_numpy") else img)


def imwrite(img: Any, filename: str | os.PathLike[str]) -> None:
    """Saves a field or an array of 1, 3 or 4 channels. Floats run from 0 to 1, unsigned integers over their range."""
    from PIL import Image  # slow to import

    pixels = _array(img)
    if pixels.ndim not in (2, 3) or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(f"An image needs a width, a height and 1, 3 or 4 channels, not the shape {pixels.shape}")
    if pixels.dtype.kind == "f":
        pixels = np.clip(np.nan_to_num(pixels), 0, 1) * 255.0
    elif pixels.dtype.kind == "u":
        pixels = np.minimum(pixels // max(np.iinfo(pixels.dtype).max // 256, 1), 255)  # the steps that Taichi takes
    else:
        raise ValueError(f"Data type {pixels.dtype} not supported in ti.tools.imwrite")
    rows = pixels.astype(np.uint8).swapaxes(0, 1)[::-1]
    Image.fromarray(rows[..., 0] if rows.shape[2:] == (1,) else rows).save(filename)


def imread(filename: str | os.PathLike[str], channels: int = 0) -> np.ndarray[Any, Any]:
    """An array of u8 with the axes width, height and channel. With `channels=0` it has as many as the file."""
    from PIL import Image

    if channels not in (0, *_MODES):
        raise ValueError(f"channels must be from 0 to 4, not {channels!r}")
    with Image.open(filename) as image:
        own = image.mode if image.mode in _MODES.values() else "RGB"
        rows = np.atleast_3d(np.asarray(image.convert(_MODES.get(channels, own))))
    return np.ascontiguousarray(rows[::-1].swapaxes(0, 1))


def imresize(img: Any, w: int, h: int | None = None) -> np.ndarray[Any, Any]:
    """Resamples to `w` by `h` pixels, without interpolation."""
    pixels, h = _array(img), w if h is None else h
    return np.asarray(pixels[np.ix_(np.arange(w) * pixels.shape[0] // w, np.arange(h) * pixels.shape[1] // h)])


def rgb_to_hex(c: Any) -> Any:
    """0xRRGGBB, from three numbers or arrays between 0 and 1."""
    red, green, blue = (np.clip(np.asarray(c[k]) * 255, 0, 255).astype(np.int32) for k in range(3))
    return red << 16 | green << 8 | blue


def hex_to_rgb(color: Any) -> tuple[Any, ...]:
    return tuple((color >> shift & 0xFF) / 255 for shift in (16, 8, 0))
