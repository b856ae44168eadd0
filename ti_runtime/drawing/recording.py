"""Saves the frames of a window where `TI_FRAMES` says."""

import itertools
from pathlib import Path

from PIL import Image

from ti_runtime.media.video import FORMATS, VideoWriter

_FRAMES_A_SECOND = 30
_taken: set[Path] = set()  # by the windows of this process


class Recording:
    """A folder of numbered PNG files, or a video. A second window's has "-2" after its name, and so on."""

    def __init__(self, wanted: Path, size: tuple[int, int]) -> None:
        is_video = wanted.suffix.lower() in FORMATS
        stem, suffix = (wanted.stem, wanted.suffix) if is_video else (wanted.name, "")
        others = (wanted.with_name(f"{stem}-{number}{suffix}") for number in itertools.count(2))
        self._path = next(path for path in itertools.chain([wanted], others) if path not in _taken)
        self._video = VideoWriter(self._path, size, _FRAMES_A_SECOND) if is_video else None
        if not is_video:
            self._path.mkdir(parents=True, exist_ok=True)
        _taken.add(self._path)

    def add(self, number: int, picture: Image.Image) -> None:
        if self._video:
            self._video.write(picture)
        else:
            picture.save(self._path / f"{number:06d}.png", compress_level=1)

    def close(self) -> None:
        if self._video:
            self._video.close()
