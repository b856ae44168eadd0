"""Runs every example in Taichi's wheel as it stands, under `python -m ti_runtime`, and says why any does not run.

    python scripts/taichi_examples.py PYTHON [NAME ...]

PYTHON is an interpreter that has Taichi. Each example runs in an empty folder until its window has shown some frames.
With --compare it also runs in Taichi, whose `ti.ui` needs Vulkan and a display, and the last frames are compared: by
the mean difference of their pixels from 0 to 255, as they are and in blocks of 16 by 16. Random numbers differ, so an
example that draws them agrees only in blocks.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

# Taichi has neither TI_MAX_FRAMES nor TI_FRAMES.
IN_TAICHI = """
import os, runpy, sys
import taichi as ti

left = int(os.environ["TI_MAX_FRAMES"])

def ending(show, save):
    def counted(window, *args):
        global left
        left -= 1
        if not left:
            save(window, os.path.join(os.environ["TI_FRAMES"], "last.png"))
            os._exit(0)
        show(window, *args)
    return counted

ti.GUI.show = ending(ti.GUI.show, ti.GUI.show)
ti.ui.Window.show = ending(ti.ui.Window.show, ti.ui.Window.save_image)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run(command: list[str], settings: dict[str, str], frames: Path, seconds: float) -> str:
    """Why it failed, or nothing."""
    frames.mkdir(parents=True)
    env = os.environ | settings | {"TI_FRAMES": str(frames)}
    with tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(
                command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=seconds
            )
        except subprocess.TimeoutExpired:
            return f"not finished after {seconds:g} s"
    if done.returncode < 0:
        return f"killed by {signal.Signals(-done.returncode).name}"
    lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
    return lines[-1][:160] if done.returncode else ""


def difference(ours: Path, theirs: Path) -> str:
    found = [max(folder.glob("*.png"), default=None) for folder in (ours, theirs)]
    if None in found:
        return "no picture to compare"
    pictures = [Image.open(file).convert("RGB") for file in found]
    if pictures[0].size != pictures[1].size:
        return f"sizes differ: {pictures[0].size} and {pictures[1].size}"
    if all(each.getcolors(1) for each in pictures):
        return "both pictures are blank"
    fine, coarse = (np.subtract(*(np.asarray(each.reduce(side), float) for each in pictures)) for side in (1, 16))
    return f"pixels differ by {abs(fine).mean():.2f}, blocks by {abs(coarse).mean():.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python")
    parser.add_argument("names", nargs="*", help="parts of paths, such as ggui or mpm88")
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--frames", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=120, help="that an example may take")
    parser.add_argument("--jobs", type=int, default=1, help="how many run at once")
    parser.add_argument("--compare", action="store_true")
    parser.add_argument("--pictures", type=Path, help="a new folder in which to keep the frames")
    options = parser.parse_intermixed_args()
    where = "import importlib.util; print(importlib.util.find_spec('taichi').origin)"
    wheel = Path(subprocess.check_output([options.python, "-c", where], text=True).strip()).parent
    settings = {"TI_MAX_FRAMES": str(options.frames), "TI_GUI_SHOW": "0", "MPLBACKEND": "Agg"}
    outcomes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "taichi").symlink_to(wheel)  # Some examples import others.
        path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), scratch, os.environ.get("PYTHONPATH")]))
        ours = settings | {"PYTHONPATH": path, "TI_ARCH": options.arch}
        theirs = settings | {"TI_SKIP_VERSION_CHECK": "ON", "TI_ARCH": "x64" if options.arch == "cpu" else "cuda"}
        theirs["TI_GUI_FAST"] = "0"  # or Taichi saves black pictures

        def tried(name: str) -> tuple[str, str]:
            file, began = wheel / "examples" / f"{name}.py", time.monotonic()
            pictures = (options.pictures or Path(scratch, "pictures")).absolute() / name
            if re.search(r"import (wget|urllib|requests)", file.read_text()):
                return "left out", "it downloads data"
            note = run([sys.executable, "-m", "ti_runtime", str(file)], ours, pictures / "ours", options.seconds)
            outcome, note = ("fails", note) if note else ("runs", f"in {time.monotonic() - began:.0f} s")
            if options.compare:
                command = [options.python, "-c", IN_TAICHI, str(file)]
                if failure := run(command, theirs, pictures / "taichi", options.seconds):
                    note += f"; in Taichi: {failure}"
                elif outcome == "runs":
                    note += f"; {difference(pictures / 'ours', pictures / 'taichi')}"
            return outcome, note

        names = sorted(str(file.relative_to(wheel / "examples"))[:-3] for file in (wheel / "examples").rglob("*.py"))
        names = [name for name in names if not options.names or any(part in name for part in options.names)]
        with ThreadPoolExecutor(options.jobs) as pool:
            for name, (outcome, note) in zip(names, pool.map(tried, names), strict=True):
                outcomes[outcome] += 1
                print(f"{name:48} {outcome:9} {note}", flush=True)
    print(", ".join(f"{outcome}: {count}" for outcome, count in outcomes.items()))


if __name__ == "__main__":
    main()
