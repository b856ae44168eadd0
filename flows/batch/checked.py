"""Everything that can be said of a job, and of all its points, before anything is written."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ti_flows import stages, store
from ti_flows.batch.manifest import Manifest, new_manifest, read_manifest
from ti_flows.job import Job
from ti_flows.job.model import Point
from ti_flows.results import Built, Result

_WAY_OUT = "Choose another output, or pass --overwrite to replace it."


@dataclass(frozen=True)
class Checked:
    job: Job
    built: Built
    """The job, or its first point with the memory of its largest."""
    manifest: Manifest | None = None
    finished: Mapping[str, Result] = field(default_factory=dict)
    """By output, the points that need no run."""

    @property
    def size(self) -> int:
        return self.job.sweep.size if self.job.sweep else 1

    def runs(self) -> Iterator[Job]:
        if self.manifest is None:
            yield self.job
        else:
            yield from (_point(self.job, folder, values) for folder, values in self.manifest.points())


def _point(job: Job, folder: str, values: Point) -> Job:
    return replace(job.with_values(values), output=store.join(job.output, folder))


def check_job(job: Job, *, here: bool = True) -> Checked:
    """Check the job itself, whatever its output holds."""
    job = stages.stamped(job)
    if job.sweep is None:
        return Checked(job, stages.build(job, here=here))
    built = stages.build(job.with_values(next(job.sweep.points())), here=here)
    memory = max(stages.check_point(built.job, job.with_values(point), here=here) for point in job.sweep.points())
    return Checked(job, replace(built, memory=memory))


def check_output(checked: Checked, options: stages.Options) -> Checked:
    """Refuse an output that holds something else, and find what is already done."""
    job = checked.job
    old = read_manifest(job.output)
    if job.sweep is None:
        if old and not options.overwrite:
            raise store.DifferentJob(f"{job.output} holds a sweep, and this job is a single run. {_WAY_OUT}")
        stages.look(job, options)
        return checked
    checked = replace(checked, manifest=new_manifest(job, job.sweep, None if options.overwrite else old))
    if options.overwrite:
        return checked
    if store.read_head(job.output):
        raise store.DifferentJob(f"{job.output} holds a single run, and this job is a sweep. {_WAY_OUT}")
    if old is None:
        return checked
    _check_same_job(job, old)
    finished, listed = {}, {store.join(job.output, folder) for folder in (*old.folders, *old.earlier)}
    for point in checked.runs():
        if point.output in listed and (step := _finished_step(point, options)) is not None:
            finished[point.output] = Result(point.title, point.output, "unchanged", step, step)
    return replace(checked, finished=finished)


def _finished_step(point: Job, options: stages.Options) -> int | None:
    try:
        outlook = stages.look(point, options)
    except store.Damaged:  # That is this point's failure, not the sweep's.
        return None
    return outlook.step if outlook.action == "nothing" else None


def _check_same_job(job: Job, old: Manifest) -> None:
    """Otherwise added points would join the others without being comparable to them."""
    assert job.sweep
    for folder, values in old.points():
        try:
            head = store.read_head(store.join(job.output, folder))
        except store.Damaged:
            continue
        if head is None or not head.identity.facts:
            continue
        then = {name: old.fixed[name] for name in job.sweep.names if name in old.fixed} | dict(values)
        if differences := stages.identity(job.with_values(then)).differences(head.identity):
            lines = "".join(f"  {line}\n" for line in differences)
            raise store.DifferentJob(f"{job.output} holds a sweep of a different job:\n{lines}{_WAY_OUT}")
        return


def check_apart(jobs: Sequence[Job]) -> None:
    for index, job in enumerate(jobs):
        for other in jobs[:index]:
            if f"{job.output}/".startswith(f"{other.output}/") or other.output.startswith(f"{job.output}/"):
                raise job.where("output").error(
                    f"the output {job.output} overlaps that of {other.where('')}. Each job needs its own."
                )
