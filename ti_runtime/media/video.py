"""Videos, which ffmpeg encodes."""

import os
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from PIL import Image

from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.media.images import to_picture

# Most players need this pixel format, and it needs even sides.
_FOR_PLAYERS = "-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p"
_WITH_PALETTES = "-vf", "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1"
FORMATS = {".gif": _WITH_PALETTES} | dict.fromkeys((".avi", ".mkv", ".mov", ".mp4", ".webm"), _FOR_PLAYERS)


def _finish(encoder: subprocess.Popen[bytes], messages: IO[bytes], path: Path, owner: int) -> None:
    if os.getpid() != owner:  # a forked child
        return
    with messages:
        with suppress(BrokenPipeError):
            encoder.communicate()
        if encoder.wait():
            messages.seek(0)
            raise TaichiRuntimeError(f"Cannot write the video {path}: {messages.read().decode(errors='replace')}")


class VideoWriter:
    """Encodes frames as they come. The file is whole after `close`, and when the process ends in whatever way."""

    def __init__(self, path: Path, size: tuple[int, int], rate: float) -> None:
        import imageio_ffmpeg  # slow to import

        path.parent.mkdir(parents=True, exist_ok=True)
        source = f"-f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {rate} -i -".split()
        command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-y", *source, *FORMATS[path.suffix.lower()]]
        messages = tempfile.TemporaryFile()  # noqa: SIM115
        # In a session of its own, Ctrl+C does not reach it, and it ends with its input.
        self._encoder = subprocess.Popen(
            [*command, path.absolute()], stdin=subprocess.PIPE, stderr=messages, start_new_session=True
        )
        self.close = weakref.finalize(self, _finish, self._encoder, messages, path, os.getpid())

    def write(self, frame: Image.Image) -> None:
        assert self._encoder.stdin
        try:
            self._encoder.stdin.write(frame.convert("RGB").tobytes())
            self._encoder.stdin.flush()
        except BrokenPipeError:
            self.close()
            raise


class VideoManager:
    """Keeps frames as PNG files in `output_dir/frames`, and makes a video of them in `output_dir`.

    All frames are cut to even sides. With `automatic_build`, the video is made anew whenever their number has doubled.
    """

    def __init__(
        self,
        output_dir: str | os.PathLike[str],
        video_filename: str | None = None,
        width: int | None = None,
        height: int | None = None,
        post_processor: Callable[[Any], Any] | None = None,
        framerate: float = 24,
        automatic_build: bool = True,
    ) -> None:
        if (width is None) != (height is None):
            raise ValueError("Give a VideoManager both a width and a height, or neither")
        if not framerate > 0:
            raise ValueError(f"framerate must be positive, not {framerate!r}")
        self.directory, self.video_filename = os.fspath(output_dir), video_filename
        self.frame_directory = os.path.join(self.directory, "frames")
        self.width, self.height, self.framerate = width, height, framerate
        self.post_processor, self.automatic_build = post_processor, automatic_build
        self.frame_counter = 0
        os.makedirs(self.frame_directory, exist_ok=True)

    def get_output_filename(self, suffix: str) -> str:
        stem, extension = os.path.splitext(self.video_filename or "video")
        return os.path.join(self.directory, stem + ("" if extension.lower() in FORMATS else extension) + suffix)

    def get_frame_directory(self) -> str:
        return self.frame_directory

    def _frame_file(self, number: int) -> Path:
        return Path(self.frame_directory, f"{number:06d}.png")

    def write_frame(self, img: Any) -> None:
        frame = to_picture(self.post_processor(img) if self.post_processor else img)
        width, height = (max(side // 2 * 2, 1) for side in frame.size)
        if self.width is None:
            self.width, self.height = width, height
        frame.crop((0, frame.height - height, width, frame.height)).save(self._frame_file(self.frame_counter))
        self.frame_counter += 1
        if self.automatic_build and self.frame_counter >= 4 and self.frame_counter.bit_count() == 1:
            self.make_video()

    def write_frames(self, images: Iterable[Any]) -> None:
        for img in images:
            self.write_frame(img)

    def clean_frames(self) -> None:
        """Deletes the frames that it has written. The next frame begins a new video."""
        for number in range(self.frame_counter):
            self._frame_file(number).unlink(missing_ok=True)
        self.frame_counter = 0

    def make_video(self, mp4: bool = True, gif: bool = True) -> None:
        if not (self.frame_counter and self.width and self.height):
            raise TaichiRuntimeError("There are no frames to make a video of: call write_frame first")
        size = self.width, self.height
        for suffix in [".mp4"] * bool(mp4) + [".gif"] * bool(gif):
            writer = VideoWriter(Path(self.get_output_filename(suffix)), size, self.framerate)
            for number in range(self.frame_counter):
                with Image.open(self._frame_file(number)) as frame:
                    writer.write(frame.resize(size))
            writer.close()
