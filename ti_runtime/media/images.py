"""Image files. As in Taichi, an image's first index runs to the right and its second upwards."""

import os
from typing import Any

import numpy as np
from PIL import Image

from ti_runtime.backends.protocol import HostArray
from ti_runtime.media import radiance
from ti_runtime.runtime.losses import warn_of_mask

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def as_array(img: Any, what: str = "The image") -> HostArray:
    warn_of_mask(img, what)
    return np.asarray(img.to_numpy() if hasattr(img, "to_numpy") else img)


def to_picture(img: Any) -> Image.Image:
    pixels = as_array(img)
    if pixels.ndim not in (2, 3) or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(f"An image needs a width, a height and 1, 3 or 4 channels, not the shape {pixels.shape}")
    if pixels.dtype.kind == "f":
        pixels = np.clip(np.nan_to_num(pixels), 0, 1) * 255.0
    elif pixels.dtype.kind == "u":
        pixels = np.minimum(pixels // max(np.iinfo(pixels.dtype).max // 256, 1), 255)  # the steps that Taichi takes
    else:
        raise ValueError(f"Data type {pixels.dtype} not supported in ti.tools.imwrite")
    rows = pixels.astype(np.uint8).swapaxes(0, 1)[::-1]
    return Image.fromarray(rows[..., 0] if rows.shape[2:] == (1,) else rows)


def imwrite(img: Any, filename: str | os.PathLike[str]) -> None:
    """Saves a field or an array of 1, 3 or 4 channels. Floats run from 0 to 1, unsigned integers over their range."""
    picture = to_picture(img)
    if picture.mode == "RGBA" and os.fspath(filename).lower().endswith((".jpg", ".jpeg")):
        picture = picture.convert("RGB")
    picture.save(filename)


def _open(filename: str | os.PathLike[str]) -> Image.Image:
    """With 8 bits a channel, and as many channels as the file has."""
    with open(filename, "rb") as file:
        if file.read(2) == radiance.MAGIC:
            light = radiance.decode(file.read(), os.fspath(filename))
            return Image.fromarray((np.minimum(light, 1) ** (1 / 2.2) * 255 + 0.5).astype(np.uint8))
    with Image.open(filename) as image:
        if image.mode.startswith("I"):  # Pillow would clip these 16 bits
            return Image.fromarray(np.clip(np.asarray(image) >> 8, 0, 255).astype(np.uint8))
        other = "L" if image.mode == "1" else "RGBA" if image.has_transparency_data else "RGB"
        return image.convert(image.mode if image.mode in _MODES.values() else other)


def imread(filename: str | os.PathLike[str], channels: int = 0) -> HostArray:
    """An array of u8 with the axes width, height and channel. With `channels=0` it has as many as the file."""
    if channels not in (0, *_MODES):
        raise ValueError(f"channels must be from 0 to 4, not {channels!r}")
    image = _open(filename)
    rows = np.atleast_3d(np.asarray(image.convert(_MODES.get(channels, image.mode))))
    return np.array(rows[::-1].swapaxes(0, 1), order="C")


def imresize(img: Any, w: int, h: int | None = None) -> HostArray:
    """Resamples to `w` by `h` pixels, without interpolation."""
    pixels, h = as_array(img), w if h is None else h
    return np.asarray(pixels[np.ix_(np.arange(w) * pixels.shape[0] // w, np.arange(h) * pixels.shape[1] // h)])
