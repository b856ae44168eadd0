"""Progress: a bar in a terminal or a notebook, and a line now and then in a log file."""

import shutil
import sys
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from ti_flows import cards
from ti_flows.job import Job
from ti_flows.messages import with_units
from ti_flows.stepping import Progress
from tqdm import tqdm

LINE_SECONDS = 10
CELL_SECONDS = 0.15
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {unit}"
_ENDLESS_FORMAT = "{desc}: {unit}"


def position(progress: Progress, unit: str) -> str:
    """How far a run has got, with each end that it has."""
    count = f"{progress.unit or unit} {progress.step:,}" + (
        "" if progress.target is None else f" of {progress.target:,}"
    )
    if progress.loss is not None:
        return f"{count}, loss {progress.loss:.6g}"
    if progress.time is None:
        return count
    if progress.until is None:
        return f"t = {with_units(progress.time, progress.time_units)}, {count}"
    return f"t = {progress.time:.6g} of {with_units(progress.until, progress.time_units)}, {count}"


class _CellBar:
    """One output of a notebook's cell, which is redrawn in place. It needs no widgets, and is saved with the cell."""

    def __init__(self, publisher: Any) -> None:
        self._publisher, self._id = publisher, uuid.uuid4().hex
        self._unsent: dict[str, str] = {}
        self._sent_time: float | None = None

    def show(self, text: str, fraction: float | None) -> None:
        self._unsent = {"text/plain": text, "text/html": cards.bar(text, fraction)}
        if self._sent_time is None or time.monotonic() - self._sent_time >= CELL_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._unsent:
            is_update = self._sent_time is not None
            self._publisher.publish(self._unsent, transient={"display_id": self._id}, update=is_update)
            self._unsent, self._sent_time = {}, time.monotonic()


def _cell_bar() -> _CellBar | None:
    shell: Any = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return _CellBar(shell.display_pub) if hasattr(shell, "kernel") else None


class Bar:
    def __init__(self, jobs: Sequence[Job], is_single: bool, name: str = "") -> None:
        self.name = name or (jobs[0].name if len(jobs) == 1 else f"{len(jobs)} jobs")
        self.unit = "step" if is_single else "point"
        self.bar: Any = None
        self.cell = _cell_bar()
        self.last: Progress | None = None
        self.line_time = 0.0
        self.stages: dict[str, Bar] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for stage in self.stages.values():
            stage.__exit__()
        if self.bar is not None:
            self.bar.close()
        if self.cell:
            self.cell.flush()

    def show(self, progress: Progress) -> None:
        if progress.stage:
            name, unit = progress.stage
            if name not in self.stages:
                self.stages[name] = Bar([], is_single=unit == "step", name=name)
            self.stages[name].show(replace(progress, stage=None))
            return
        is_done = progress.fraction == 1
        if self.last and is_done and self.last.step == progress.step:
            return
        if self.last is None:
            self.line_time = time.monotonic()
        self.last = progress
        text = f"{position(progress, self.unit)}, {progress.steps_per_second:,.1f} {progress.unit or self.unit}s/s"
        if progress.fraction is not None:
            text += f", {'?' if progress.seconds_left is None else tqdm.format_interval(progress.seconds_left)} left"
        if self.cell:
            self.cell.show(f"{self.name}: {text}", progress.fraction)
        elif sys.stderr.isatty():
            if self.bar is None:
                width, height = shutil.get_terminal_size()  # tqdm draws nothing if a terminal gives its size as 0.
                self.bar = tqdm(None, self.name, 1, bar_format="{desc}", ncols=width - 1, nrows=height)
            self.bar.bar_format = _ENDLESS_FORMAT if progress.fraction is None else _FORMAT
            self.bar.n, self.bar.unit = progress.fraction or 0, text
            self.bar.refresh()
            if is_done:
                self.bar.close()
        elif is_done or time.monotonic() - self.line_time >= LINE_SECONDS:
            self.line_time = time.monotonic()
            print(f"{self.name}: {text}", file=sys.stderr)
