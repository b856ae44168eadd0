"""Writes the picture or the animation. A file that is there is replaced only by a whole one."""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image
from ti_flows.batch.choosing import open_all, place_of_series
from ti_flows.batch.dataset import open_output
from ti_flows.errors import JobError, RunError
from ti_flows.plot import sheet
from ti_flows.plot.selection import Selection, select

STILLS, ANIMATIONS = (".png", ".svg", ".pdf"), (".gif", ".mp4")
MOST_FRAMES = 200
_FRAMES_A_SECOND = 15


def _frames(selection: Selection, moments: Sequence[float]) -> Iterator[Image.Image]:
    """Axes and their labels take most of the time to draw, so they are drawn once."""
    figure, update = sheet.draw(selection, True, moments)
    canvas: Any = FigureCanvasAgg(figure)
    for artist in update(moments[-1]):
        artist.set_animated(True)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    for moment in moments:
        canvas.restore_region(background)
        for artist in update(moment):
            figure.draw_artist(artist)
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _animate(selection: Selection, file: Path) -> None:
    moments = sheet.frames_of(selection, MOST_FRAMES)
    frames, rate = _frames(selection, moments), min(_FRAMES_A_SECOND, -(-len(moments) // 3))
    if file.suffix == ".gif":
        next(frames).save(file, save_all=True, append_images=frames, duration=1000 // rate, loop=0)
        return
    for number, frame in enumerate(frames):
        frame.save(file.with_name(f"{number}.png"), compress_level=1)
    # Most players need this pixel format, and it needs even sides.
    options = f"-v error -framerate {rate} -i %d.png -vf pad=ceil(iw/2)*2:ceil(ih/2)*2:color=white -pix_fmt yuv420p"
    command = [imageio_ffmpeg.get_ffmpeg_exe(), *options.split(), file.name]
    subprocess.run(command, cwd=file.parent, stdin=subprocess.DEVNULL, check=True)


def plot(
    output: str,
    file: Path,
    arrays: Sequence[str] = (),
    step: int | None = None,
    words: Sequence[str] = (),
    *,
    time: float | None = None,
    series: str | None = None,
) -> None:
    """`words` such as "alpha=0.1" narrow a sweep. Without `series`, the arrays are those of every series."""
    suffix = file.suffix.lower()
    if suffix not in STILLS + ANIMATIONS:
        raise JobError(f"Cannot draw into {file}: its name must end with one of {', '.join(STILLS + ANIMATIONS)}.")
    output, series = place_of_series(output, series) if series else (output, None)
    selection = select(
        {series: open_output(output, series, by_step=True)} if series else open_all(output), arrays, step, words, time
    )
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".plot-", dir=file.parent) as folder:
            draft = Path(folder, "draft" + suffix)
            if suffix in ANIMATIONS:
                _animate(selection, draft)
            else:
                sheet.draw(selection, (step, time) != (None, None))[0].savefig(draft)
            draft.replace(file)
    except (OSError, subprocess.CalledProcessError) as error:
        raise RunError(f"Cannot write {file}: {error}") from None
    except (ValueError, RuntimeError) as error:
        raise RunError(f"Cannot draw {output}: {error}. `ti-flows verify` tells whether it is damaged.") from None
