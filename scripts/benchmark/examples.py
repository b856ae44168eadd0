"""Times the example programs in Taichi's wheel, as they are written, on the engine that TI_MODULE names.

It prints one JSON line for each, as measure.py does. An example runs as the main program, with a window that draws
nothing. A frame lasts from the window's `show` until the program asks for an array to draw and the device has finished.
An example runs for some frames, and then on until it has run for some seconds too, since calls are recorded only in a
program that lasts. `ms` is the median of the last quarter of all frames, and `early_ms` that of the later half of those
first ones. `first_s` is the time until the end of the first frame, and `total_s` that of the first ones, compiling
included. `norms` is of the last array that the tenth frame draws.
"""

import argparse
import contextlib
import importlib.util
import io
import json
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from workloads import ti

EXAMPLES = (
    *("euler", "karman_vortex_street", "mpm128", "mpm3d", "mpm88"),
    *("mpm99", "pbf2d", "snow_phaseField", "two_stream_instability"),
)
FRAMES = {"cuda": 200, "cpu": 20}
SECONDS = 6.0  # after the first frame
CHECKED_FRAME = 10  # early, as the flows are chaotic


class _Closed(Exception):
    pass


class Window:
    """Stands for `ti.GUI`, both the class and its instance, and keeps the clock."""

    ESCAPE = EXIT = PRESS = LEFT = RIGHT = UP = DOWN = LMB = RMB = event = None
    running = True

    def __init__(self, frames: int, seconds: float) -> None:
        self.frame, self._frames, self._duration, self._end = 0, frames, seconds, 0.0
        self.seconds: list[float] = []
        self.norm = 0.0
        self._began = time.perf_counter()

    def __call__(self, *args: Any, **options: Any) -> "Window":
        return self

    def _ignore(self, *args: Any, **options: Any) -> None:
        pass

    get_event = is_pressed = clear = circle = circles = rect = _ignore

    def get_cursor_pos(self) -> tuple[float, float]:
        return 0.5, 0.5

    def set_image(self, image: Any) -> None:
        if isinstance(image, ti.Field):
            image.to_numpy()

    def watching(self, to_numpy: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        def read(*args: Any, **options: Any) -> np.ndarray:
            if len(self.seconds) == self.frame:
                ti.sync()
                self.seconds.append(time.perf_counter() - self._began)
            array = to_numpy(*args, **options)
            if self.frame < CHECKED_FRAME:
                self.norm = float(np.sqrt(np.square(array, dtype=np.float64).sum()))
            return array

        return read

    def show(self) -> None:
        self.frame += 1
        self._end = self._end or time.perf_counter() + self._duration
        if self.frame >= self._frames and time.perf_counter() >= self._end:
            raise _Closed
        self._began = time.perf_counter()


def _colour_maps() -> mock.Mock:
    """Stands for matplotlib, whose work is part of drawing."""
    library, picture = mock.Mock(), np.zeros((1, 1, 4))
    library.cm.plasma.return_value = library.cm.ScalarMappable().to_rgba.return_value = picture
    return library


def measure(path: Path, settings: dict[str, Any], frames: int, duration: float) -> dict[str, Any]:
    window, init = Window(frames, duration), ti.init
    modules = {"taichi": ti, "taichi.math": ti.math, "matplotlib": _colour_maps()}
    sys.modules.update(modules)
    with contextlib.ExitStack() as stack:
        patch = partial(mock.patch.object, create=True)
        stack.enter_context(patch(ti, "init", lambda arch=None, **options: init(**options | settings)))
        stack.enter_context(patch(ti, "GUI", window))
        for kind in (ti.ScalarField, ti.MatrixField):
            stack.enter_context(patch(kind, "to_numpy", window.watching(kind.to_numpy)))
        with contextlib.suppress(_Closed), contextlib.redirect_stdout(io.StringIO()):
            runpy.run_path(str(path), run_name="__main__")
    seconds = window.seconds
    stretches = {"ms": seconds[len(seconds) * 3 // 4 :], "early_ms": seconds[frames // 2 : frames]}
    times = {name: 1e3 * statistics.median(stretch) for name, stretch in stretches.items()}
    times |= {"first_s": seconds[0], "total_s": sum(seconds[:frames]), "frames": len(seconds)}
    return {name: round(value, 4) for name, value in times.items()} | {"norms": {"drawn": window.norm}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=EXAMPLES)
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--frames", type=int, help=f"at least {CHECKED_FRAME}; by default {FRAMES}")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="that each runs for at least")
    parser.add_argument("--threads", type=int, help="on the CPU")
    parser.add_argument("--wheel", type=Path, help="the folder of the package taichi, if this Python lacks it")
    options = parser.parse_args()
    installed = importlib.util.find_spec("taichi")
    if not (wheel := options.wheel or (installed and Path(installed.origin).parent)):
        parser.error("the examples come with the package taichi: install it, or give --wheel")
    settings = {"arch": getattr(ti, options.arch), "enable_fallback": False, "offline_cache": False}
    settings |= {"cpu_max_num_threads": options.threads} if options.threads else {}
    frames = max(options.frames or FRAMES[options.arch], CHECKED_FRAME)
    for name in options.names:
        result = measure(wheel / "examples/simulation" / f"{name}.py", settings, frames, options.seconds)
        print(json.dumps({"engine": ti.__name__, "workload": name} | result), flush=True)


if __name__ == "__main__":
    main()
