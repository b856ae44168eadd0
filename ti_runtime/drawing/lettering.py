"""Text, in the DejaVu Sans that comes with Matplotlib."""

import importlib.util
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ti_runtime.backends.protocol import HostArray

_EM = 0.8  # of the height of a line


@lru_cache(32)
def font(size: float) -> ImageFont.FreeTypeFont:
    """For lines of this height."""
    package = importlib.util.find_spec("matplotlib")  # which is slow to import
    assert package and package.origin
    return ImageFont.truetype(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", max(size * _EM, 1))


def mask(content: str, size: float) -> HostArray:
    """How much of each pixel the letters cover, with the second index running upwards."""
    *_, right, bottom = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), content, font(size))
    sheet = Image.new("L", (int(right) + 1, int(bottom) + 1))
    ImageDraw.Draw(sheet).text((0, 0), content, 255, font(size))
    return np.asarray(np.asarray(sheet)[::-1].T / np.float32(255))
