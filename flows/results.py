"""What the stages report. Plain data, so it can pass between processes."""

from dataclasses import dataclass, field
from typing import Literal

from ti_flows.job import Job
from ti_flows.messages import counted

Status = Literal["completed", "unchanged", "failed", "stopped"]
Ending = Literal["steps", "time", "flag"]


@dataclass(frozen=True)
class OutlineEntry:
    """A line of the job's outline: a kernel's call, or the head of a loop or a graph with its calls below."""

    phase: str
    depth: int
    name: str
    arguments: tuple[str, ...] | None = None
    is_python: bool = field(default=False, kw_only=True)
    """Whether Python makes this call. Otherwise it is part of a graph."""

    def __str__(self) -> str:
        return self.name if self.arguments is None else f"{self.name}({', '.join(self.arguments)})"


@dataclass(frozen=True)
class Built:
    """A job whose kernels, arguments and inputs have passed their checks."""

    job: Job
    device: str
    dispatches: tuple[OutlineEntry, ...]
    memory: int
    """Bytes that its arrays, textures and fields take on the device."""
    build_seconds: float
    warnings: tuple[str, ...] = field(default=(), kw_only=True)
    """What is allowed but probably not meant, such as inputs in other units."""


@dataclass(frozen=True)
class Compiled(Built):
    compile_seconds: float
    explanation: str
    """What the compiler fused, and why it left the rest."""


@dataclass(frozen=True)
class Result:
    """How a run ended. That of a sweep has one for each of its points."""

    name: str
    output: str
    status: Status
    first_step: int = 0
    step: int = 0
    seconds: float = 0.0
    error: str = ""
    points: tuple["Result", ...] = ()
    warnings: tuple[str, ...] = ()
    """What a reader of the results should know, such as a loop that ended at its `max`. Each is a sentence."""
    time: float | None = field(default=None, kw_only=True)
    """The job's clock at the last step, if it has one."""
    time_units: str | None = field(default=None, kw_only=True)
    ended_by: Ending | None = field(default=None, kw_only=True)
    """Which of `steps`, `until.time` and `until.flag` ended a run that finished."""

    @classmethod
    def failure(cls, job: Job, error: str, status: Status = "failed") -> "Result":
        return cls(job.title, job.output, status, error=error)

    @classmethod
    def of_points(cls, name: str, output: str, points: list["Result"], seconds: float) -> "Result":
        statuses = {point.status for point in points}
        status: Status = "unchanged" if statuses == {"unchanged"} else "completed"
        return cls(
            name, output, status if all(p.ok for p in points) else "failed", seconds=seconds, points=tuple(points)
        )

    @property
    def ok(self) -> bool:
        return self.status in ("completed", "unchanged")

    @property
    def steps_per_second(self) -> float:
        return (self.step - self.first_step) / self.seconds if self.seconds else 0.0

    def __str__(self) -> str:
        return "\n".join([self._summary(), *(f"Warning: {warning}" for warning in self.warnings)])

    def _summary(self) -> str:
        if self.points:
            return self._sweep_summary()
        if self.status == "unchanged":
            at = f"step {self.step:,}" if self.time is None else f"t = {self._clock()}, step {self.step:,}"
            return f"{self.name}: already finished at {at}, nothing to do. Results are in {self.output}"
        if not self.ok:
            return f"{self.name} {self.status}: {self.error}"
        reached = "" if self.time is None else f"to t = {self._clock()}, "
        flag = ", and ended at its flag" if self.ended_by == "flag" else ""
        return (
            f"{self.name}: ran {reached}steps {self.first_step:,} to {self.step:,} in {self.seconds:.3g} s "
            f"({self.steps_per_second:,.1f} steps/s){flag}. Results are in {self.output}"
        )

    def _clock(self) -> str:
        return f"{self.time:.6g} {self.time_units or ''}".strip()

    def _sweep_summary(self) -> str:
        words = {"completed": "completed", "unchanged": "already finished", "failed": "failed", "stopped": "stopped"}
        counts = {word: sum(point.status == status for point in self.points) for status, word in words.items()}
        tally = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
        bad = [f"  {point}" for point in self.points if not point.ok]
        warned = [f"  {point.name}: {warning}" for point in self.points for warning in point.warnings]
        if len(warned) > 10:
            warned[10:] = [f"  and {len(warned) - 10:,} more warnings, which `ti-flows status` shows"]
        if len(bad) > 50:
            bad[50:] = [f"  and {len(bad) - 50:,} more, listed in sweep.json"]
        return "\n".join(
            [f"{self.name}: {counted(len(self.points), 'point')}: {tally}. Results are in {self.output}", *bad, *warned]
        )
