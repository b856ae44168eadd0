"""What the stages report. Plain data, so it can pass between processes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Literal

from ti_flows import cards
from ti_flows.job import Job
from ti_flows.messages import counted, in_bytes, with_units
from ti_flows.store import Head

if TYPE_CHECKING:
    import xarray

Status = Literal["completed", "unchanged", "failed", "stopped", "skipped"]
Ending = Literal["steps", "time", "flag"]

_STATUSES = {"completed": "completed", "unchanged": "already finished"} | {
    status: status for status in ("failed", "stopped", "skipped")
}
_ENDINGS = {"steps": "its count of steps", "time": "until.time", "flag": "until.flag", None: ""}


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

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.job.title}: valid, needs {in_bytes(self.memory)} on {self.device}>"

    def _facts(self) -> dict[str, object]:
        sweep = self.job.sweep
        return {
            "Device": self.device,
            "Memory": in_bytes(self.memory) + (" for the largest point" if sweep else ""),
            "Sweep": counted(sweep.size, "point") if sweep else "",
            "Ensemble": counted(self.job.ensemble.size, "member") if self.job.ensemble else "",
            "Output": self.job.output,
            "Warnings": "\n".join(self.warnings),
        }

    def _repr_html_(self) -> str:
        calls = [(entry.phase, f"{'    ' * entry.depth}{entry}") for entry in self.dispatches]
        return cards.card(f"{self.job.title} is valid", self._facts(), ("Phase", "Call"), calls)


@dataclass(frozen=True, repr=False)
class Compiled(Built):
    compile_seconds: float
    explanation: str
    """What the compiler fused, and why it left the rest."""
    resuming: str = field(default="", kw_only=True)
    """What a check of resuming found, if one was asked for."""
    plan: str = field(default="", kw_only=True)
    """Of a pipeline: its stages, and what a run would do with each."""

    def _facts(self) -> dict[str, object]:
        return super()._facts() | {"Plan": self.plan, "Resuming": self.resuming}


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
    stages: tuple["Result", ...] = field(default=(), kw_only=True)
    """Of a pipeline: how each of its stages ended, the job's own run among them."""
    members: int = field(default=0, kw_only=True)
    """Of an ensemble: how many it has. `step` is then the furthest that any has got."""
    fit: str = field(default="", kw_only=True)
    """Of a job with `fit`: a sentence on how far the loss fell, and at what values."""
    _is_busy: bool = field(default=False, kw_only=True, compare=False)
    """Whether it failed because another process has its store."""
    _note: str = field(default="", kw_only=True, compare=False)
    """Says how it ended, for what has neither steps nor points."""
    _opener: ClassVar[Callable[[str, str], "xarray.Dataset"]]
    """`ti_flows.open`, which lies in a later layer and supplies itself."""

    @classmethod
    def failure(cls, job: Job, error: str, status: Status = "failed") -> "Result":
        return cls(job.title, job.output, status, error=error)

    @classmethod
    def _of_finished(cls, job: Job, head: Head, warnings: tuple[str, ...]) -> "Result":
        result = cls(job.title, job.output, "unchanged", head.step, head.step, warnings=warnings)
        result = replace(result, members=head.ensemble.size if head.ensemble else 0)
        return replace(result, time=head.time, time_units=head.time_units, ended_by=head.reason)

    @classmethod
    def of_points(cls, name: str, output: str, points: list["Result"], seconds: float) -> "Result":
        if not points:
            return cls(name, output, "unchanged", _note="it has no points, so there is nothing to do.")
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

    def open(self, name: str = "series") -> "xarray.Dataset":
        """The snapshots, as `ti_flows.open` gives them."""
        return Result._opener(self.output, name)

    def __repr__(self) -> str:
        place = f" at {self._place()}" * (self.ok and not self._note)
        how = self._tally() if self.points or self.stages else f"{_STATUSES[self.status]}{place}"
        return f"<Result {self.name}: {how}, in {self.output}>"

    def _repr_html_(self) -> str:
        if self.stages or self._note:
            ends = [(each.name, _STATUSES[each.status], str(each)) for each in self.stages or [self]]
            title = f"{self.name}: {_STATUSES[self.status]}"
            return cards.card(title, {"Output": self.output}, ("Stage", "Status", "Notes"), ends)
        if self.points:
            facts = {"Points": self._tally(), "Took": f"{self.seconds:.3g} s", "Output": self.output}
            rows = [
                (each.name, _STATUSES[each.status], each._place() * each.ok, "\n".join(each._notes()))
                for each in sorted(self.points, key=lambda each: (each.ok, not each.warnings))
            ]
            facts["Warnings"] = "\n".join(self.warnings)
            return cards.card(f"{self.name}: {_STATUSES[self.status]}", facts, ("Point", "Status", "At", "Notes"), rows)
        has_run = self.status == "completed"
        facts = {
            "Steps": f"{self.first_step:,} to {self.step:,}" if has_run else f"{self.step:,}" * self.ok,
            "Members": f"{self.members:,}" if self.members else "",
            "Fit": self.fit,
            "Time": "" if self.time is None else self._clock(),
            "Ended by": _ENDINGS[self.ended_by],
            "Took": f"{self.seconds:.3g} s ({self.steps_per_second:,.1f} steps/s)" * has_run,
            "Output": self.output,
            "Error": self.error,
            "Warnings": "\n".join(self.warnings),
        }
        return cards.card(f"{self.name}: {_STATUSES[self.status]}", facts)

    def _notes(self) -> list[str]:
        return [note for note in (self.error, *self.warnings) if note]

    def _place(self) -> str:
        return f"step {self.step:,}" if self.time is None else f"t = {self._clock()}, step {self.step:,}"

    def _tally(self) -> str:
        parts = self.stages or self.points
        counts = {word: sum(part.status == status for part in parts) for status, word in _STATUSES.items()}
        return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)

    def __str__(self) -> str:
        if self.stages:
            lines = [f"  {line}" for stage in self.stages for line in str(stage).splitlines()]
            return "\n".join([f"{self.name}: {counted(len(self.stages), 'stage')}: {self._tally()}.", *lines])
        return "\n".join(
            [*filter(None, [self.fit]), self._summary(), *(f"Warning: {warning}" for warning in self.warnings)]
        )

    def _summary(self) -> str:
        if self.points:
            return self._sweep_summary()
        if self._note:
            return f"{self.name}: {self._note}"
        if self.status == "unchanged":
            return f"{self.name}: already finished at {self._place()}, nothing to do. Results are in {self.output}"
        if not self.ok:
            return f"{self.name} {self.status}: {self.error}"
        if self.members:
            return (
                f"{self.name}: an ensemble of {counted(self.members, 'member')} reached step {self.step:,} "
                f"in {self.seconds:.3g} s. Results are in {self.output}"
            )
        reached = "" if self.time is None else f"to t = {self._clock()}, "
        flag = ", and ended at its flag" if self.ended_by == "flag" else ""
        return (
            f"{self.name}: ran {reached}steps {self.first_step:,} to {self.step:,} in {self.seconds:.3g} s "
            f"({self.steps_per_second:,.1f} steps/s){flag}. Results are in {self.output}"
        )

    def _clock(self) -> str:
        return with_units(self.time or 0, self.time_units)

    def _sweep_summary(self) -> str:
        tally = self._tally()
        bad = [f"  {point}" for point in self.points if not point.ok]
        warned = [f"  {point.name}: {warning}" for point in self.points for warning in point.warnings]
        if len(warned) > 10:
            warned[10:] = [f"  and {len(warned) - 10:,} more warnings, which `ti-flows status` shows"]
        if len(bad) > 50:
            bad[50:] = [f"  and {len(bad) - 50:,} more, listed in sweep.json"]
        return "\n".join(
            [f"{self.name}: {counted(len(self.points), 'point')}: {tally}. Results are in {self.output}", *bad, *warned]
        )
