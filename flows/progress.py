"""Progress on standard error: a bar in a terminal, and a line now and then in a log file."""

import shutil
import sys
import time
from collections.abc import Sequence
from typing import Any, Self

from ti_flows.job import Job
from ti_flows.stepping import Progress
from tqdm import tqdm

LINE_SECONDS = 10
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {n:,}/{total:,}{postfix}"


class Bar:
    def __init__(self, jobs: Sequence[Job], is_single: bool) -> None:
        self.name = jobs[0].name if len(jobs) == 1 else f"{len(jobs)} jobs"
        self.unit = "step" if is_single else "point"
        self.bar: Any = None
        self.last: Progress | None = None
        self.line_time = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar is not None:
            self.bar.close()

    def show(self, progress: Progress) -> None:
        if self.last and self.last.step == progress.step == progress.target:
            return
        if self.last is None:
            self.line_time = time.monotonic()
        self.last, is_done = progress, progress.step == progress.target
        left = "?" if progress.seconds_left is None else tqdm.format_interval(progress.seconds_left)
        pace = f"{progress.steps_per_second:,.1f} {self.unit}s/s, {left} left"
        if sys.stderr.isatty():
            if self.bar is None:
                width, height = shutil.get_terminal_size()  # tqdm draws nothing if a terminal gives its size as 0.
                self.bar = tqdm(None, self.name, progress.target, bar_format=_FORMAT, ncols=width - 1, nrows=height)
            self.bar.n = progress.step
            self.bar.set_postfix_str(pace)
            if is_done:
                self.bar.close()
        elif is_done or time.monotonic() - self.line_time >= LINE_SECONDS:
            self.line_time = time.monotonic()
            print(f"{self.name}: {self.unit} {progress.step:,} of {progress.target:,}, {pace}", file=sys.stderr)
