"""Writes the picture or the animation. A file that is there is replaced only by a whole one."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.animation import FFMpegWriter, PillowWriter
from ti_flows import api
from ti_flows.errors import JobError, RunError
from ti_flows.plot import sheet
from ti_flows.plot.selection import Selection, select, spread

STILLS, ANIMATIONS = (".png", ".svg", ".pdf"), (".gif", ".mp4")
MOST_FRAMES = 200
_FRAMES_A_SECOND = 15


def _animate(selection: Selection, file: Path) -> None:
    frames = spread(len(selection.steps), MOST_FRAMES)
    figure, update = sheet.draw(selection, True, frames)
    # Laid out once: it is slow, and would make the panels jitter.
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    writer = (PillowWriter if file.suffix == ".gif" else FFMpegWriter)(fps=min(_FRAMES_A_SECOND, -(-len(frames) // 3)))
    with writer.saving(figure, file, figure.dpi):
        for row in frames:
            update(row)
            writer.grab_frame()


def plot(
    output: str, file: Path, arrays: Sequence[str] = (), step: int | None = None, words: Sequence[str] = ()
) -> None:
    """`words` such as "alpha=0.1" narrow a sweep."""
    suffix = file.suffix.lower()
    if suffix not in STILLS + ANIMATIONS:
        raise JobError(f"Cannot draw into {file}: its name must end with one of {', '.join(STILLS + ANIMATIONS)}.")
    if suffix == ".mp4" and not FFMpegWriter.isAvailable():
        raise JobError("An .mp4 needs the program ffmpeg, which is not installed. A .gif needs nothing more.")
    selection = select(api.open(output), arrays, step, words)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        # Names and units are text, even with dollar signs in them.
        with (
            tempfile.TemporaryDirectory(prefix=".plot-", dir=file.parent) as folder,
            matplotlib.rc_context({"text.parse_math": False, "font.size": 9}),
        ):
            draft = Path(folder, "draft" + suffix)
            if suffix in ANIMATIONS:
                _animate(selection, draft)
            else:
                sheet.draw(selection, step is not None)[0].savefig(draft)
            draft.replace(file)
    except (OSError, subprocess.CalledProcessError) as error:
        raise RunError(f"Cannot write {file}: {error}") from None
    except (ValueError, RuntimeError) as error:
        raise RunError(f"Cannot draw {output}: {error}. `ti-flows verify` tells whether it is damaged.") from None
