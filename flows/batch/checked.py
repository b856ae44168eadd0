"""Everything that can be said of a job, and of all its points, before anything is written."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ti_flows import stages, store
from ti_flows.batch.manifest import Manifest, new_manifest, read_manifest
from ti_flows.job import Job
from ti_flows.job.model import SEED, Point
from ti_flows.results import Built, Result

_WAY_OUT = "Choose another output, or pass --overwrite to replace it."
_WAY_ON = "To go on from each point's checkpoint all the same, pass --accept-changes."
log = logging.getLogger("ti_flows")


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


def check_all(jobs: Sequence[Job], options: stages.Options, *, here: bool = True) -> list[Checked]:
    """Every check of a command. Nothing may be written or deleted until it has returned."""
    check_apart(jobs)
    batch = []
    for job in [_stamped(job, options.overwrite) for job in jobs]:
        batch.append(check_output(check_job(job, here=here), options))
        for other in jobs if options.overwrite else ():
            if other.output != job.output:
                replaced = _stores(other, read_manifest(other.output))
                stages.check_inputs_outside(batch[-1].built.job, replaced, "an output that this command replaces")
    return batch


def _stores(job: Job, manifest: Manifest | None) -> list[str]:
    """The job's output and the stores of its points, as they are and as they will be."""
    manifests = [each for each in (manifest, job.sweep and new_manifest(job, job.sweep, None)) if each]
    folders = dict.fromkeys(folder for each in manifests for folder in (*each.folders, *each.earlier))
    return [job.output, *(store.join(job.output, folder) for folder in folders)]


def _stamped(job: Job, overwrite: bool) -> Job:
    """A sweep's points all start from the checkpoints from which its first did."""
    has_inputs = any(isinstance(array.source, str) for array in job.arrays.values())
    earlier = "" if overwrite or not has_inputs else job.output
    if job.sweep and earlier and not job.reading:
        with contextlib.suppress(store.StoreError):  # The check of the output reports that.
            old = read_manifest(job.output)
            outputs = (store.join(job.output, folder) for folder in (old.folders if old else ()))
            earlier = next(filter(store.read_head, outputs), "")
    return stages.stamped(job, earlier=earlier)


def check_job(job: Job, *, here: bool = True) -> Checked:
    """Check the job itself, whatever its output holds. The job in the result is pinned to its files as they are."""
    job = _stamped(job, overwrite=False)
    built = stages.build(job.with_values(next(job.sweep.points())) if job.sweep else job, here=here)
    job = replace(job, pins=built.job.pins)
    if job.sweep:
        memory = max(stages.check_point(built.job, job.with_values(point), here=here) for point in job.sweep.points())
        built = replace(built, memory=memory)
        if SEED in job.sweep.names and stages.ignores_seed(built.job):
            same = (
                f"{job.where('sweep.seeds')}: the kernels draw no random numbers, so all seeds give the same results."
            )
            built = replace(built, warnings=(*built.warnings, same))
    for warning in built.warnings:
        log.warning("Warning: %s", warning)
    return Checked(job, built)


def check_output(checked: Checked, options: stages.Options) -> Checked:
    """Refuse an output that holds something else, and find what is already done."""
    job = checked.job
    old = read_manifest(job.output)
    if job.sweep:
        checked = replace(checked, manifest=new_manifest(job, job.sweep, None if options.overwrite else old))
    if options.overwrite:
        _check_replaceable(checked, old)
        return checked
    if job.sweep is None:
        if old:
            raise store.DifferentJob(f"{job.output} holds a sweep, and this job is a single run. {_WAY_OUT}")
        stages.dry_run(job, options)
        return checked
    stages.check_inputs_outside(checked.built.job, [point.output for point in checked.runs()])
    if (head := store.read_head(job.output)) and head.identity.facts:
        raise store.DifferentJob(f"{job.output} holds a single run, and this job is a sweep. {_WAY_OUT}")
    if old is None:
        if job.continue_from:
            stages.dry_run(next(checked.runs()), options)
        return checked
    if not options.accept_changes:
        _check_same_job(job, old)
    finished, listed = {}, {store.join(job.output, folder) for folder in (*old.folders, *old.earlier)}
    for point in checked.runs():
        if point.output in listed and (head := _finished(point, options)):
            result = Result(point.title, point.output, "unchanged", head.step, head.step, warnings=head.warnings)
            finished[point.output] = replace(result, time=head.time, time_units=head.time_units, ended_by=head.reason)
    return replace(checked, finished=finished)


def _check_replaceable(checked: Checked, old: Manifest | None) -> None:
    """Whatever would keep a point from running is found while the old results are still there."""
    stores = _stores(checked.job, old)
    stages.check_inputs_outside(checked.built.job, stores)
    for output in stores:
        store.check_removable(output)
    for run in checked.runs():
        stages.check_graphs(run)
        if run.continue_from:
            stages.dry_run(run, stages.Options(overwrite=True))
        else:
            store.dry_run(run.output, store.Identity({}), 0, overwrite=True)


def _finished(point: Job, options: stages.Options) -> store.Head | None:
    try:
        decision = stages.dry_run(point, options)
    except store.Damaged:  # That is this point's failure, not the sweep's.
        return None
    return decision.head if decision.action == "nothing" else None


def _check_same_job(job: Job, old: Manifest) -> None:
    """Otherwise added points would join the others without being comparable to them."""
    assert job.sweep
    for folder, values in old.points():
        try:
            head = store.read_head(output := store.join(job.output, folder))
        except store.Damaged:
            continue
        if head is None or not head.identity.facts:
            continue
        then = {name: old.fixed[name] for name in job.sweep.names if name in old.fixed} | dict(values)
        if differences := store.differences_from(output, head, stages.identity(job.with_values(then))):
            lines = "".join(f"  {line}\n" for line in differences)
            raise store.DifferentJob(f"{job.output} holds a sweep of a different job:\n{lines}{_WAY_ON} {_WAY_OUT}")
        return


def check_apart(jobs: Sequence[Job]) -> None:
    places = [f"{store.real(job.output)}/" for job in jobs]
    for index, (job, place) in enumerate(zip(jobs, places, strict=True)):
        for other, others_place in zip(jobs[:index], places, strict=False):
            if place.startswith(others_place) or others_place.startswith(place):
                raise job.where("output").error(
                    f"the output {job.output} overlaps that of {other.where('')}. Each job needs its own."
                )
