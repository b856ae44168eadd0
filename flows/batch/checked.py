"""Everything that can be said of a job, and of all its points, before anything is written."""

import contextlib
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ti_flows import stages, store
from ti_flows.batch.manifest import Manifest, new_manifest, read_manifest
from ti_flows.batch.shards import WHOLE, Shard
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
    variants: tuple[Job, ...] = ()
    """A built point for each combination of inputs that the sweep has, or else the built job."""
    shard: Shard = WHOLE

    @property
    def size(self) -> int:
        return len(self.shard.of(self.job.sweep.size)) if self.job.sweep else 1

    def points(self) -> list[tuple[str, Point]]:
        """The folders and values of the shard's."""
        points = list(self.manifest.points()) if self.manifest else []
        return [points[number] for number in self.shard.of(len(points))]

    def check_inputs_outside(self, outputs: Sequence[str], whose: str = "its own output") -> None:
        for variant in self.variants:
            stages.check_inputs_outside(variant, outputs, whose)

    def runs(self) -> Iterator[Job]:
        if self.manifest is None:
            yield self.job
        else:
            yield from (_point(self.job, folder, values) for folder, values in self.points())


def _point(job: Job, folder: str, values: Point) -> Job:
    return replace(job.with_values(values), output=store.join(job.output, folder))


def check_all(
    jobs: Sequence[Job], options: stages.Options, *, here: bool = True, shard: Shard = WHOLE
) -> list[Checked]:
    """Every check of a command. Nothing may be written or deleted until it has returned."""
    check_apart(jobs)
    batch = []
    for job in [_stamped(job, options.overwrite) for job in jobs]:
        batch.append(check_output(replace(check_job(job, here=here), shard=shard), options))
        for other in jobs if options.overwrite else ():
            if other.output != job.output:
                replaced = _stores(other, read_manifest(other.output))
                batch[-1].check_inputs_outside(replaced, "an output that this command replaces")
    return batch


def _stores(job: Job, manifest: Manifest | None) -> list[str]:
    """The job's output and the stores of its points, as they are and as they will be."""
    manifests = [each for each in (manifest, job.sweep and new_manifest(job, job.sweep, None)) if each]
    folders = dict.fromkeys(folder for each in manifests for folder in (*each.folders, *each.earlier))
    return [job.output, *(store.join(job.output, folder) for folder in folders)]


def _stamped(job: Job, overwrite: bool) -> Job:
    """A sweep's points all start from the checkpoints from which its first did."""
    has_inputs = job.swept_inputs or any(isinstance(array.source, str) for array in job.arrays.values())
    earlier = "" if overwrite or not has_inputs else job.output
    if job.sweep and earlier and not job.reading:
        earlier = _first_store(job.output, [folder for folder, _ in _old_points(job)])
    return stages.stamped(job, earlier=earlier)


def _old_points(job: Job) -> list[tuple[str, Point]]:
    with contextlib.suppress(store.StoreError):  # The check of the output reports that.
        return list(old.points()) if (old := read_manifest(job.output)) else []
    return []


def _first_store(output: str, folders: Sequence[str]) -> str:
    with contextlib.suppress(store.StoreError):
        return next(filter(store.read_head, (store.join(output, folder) for folder in folders)), "")
    return ""


def check_job(job: Job, *, here: bool = True) -> Checked:
    """Check the job itself, whatever its output holds. The job in the result is pinned to its files as they are."""
    job = _stamped(job, overwrite=False)
    builds = _built_variants(job, here) if job.sweep else {(): stages.build(job, here=here)}
    built = next(iter(builds.values()))
    job = replace(job, pins=built.job.pins)
    if job.swept_inputs:
        variants = {labels: replace(each.job.pins, sources={}) for labels, each in builds.items()}
        job = replace(job, pins=replace(job.pins, variants=variants))
    if job.sweep:
        warnings = tuple(dict.fromkeys(warning for each in builds.values() for warning in each.warnings))
        built = replace(built, memory=max(each.memory for each in builds.values()), warnings=warnings)
        if SEED in job.sweep.names and stages.ignores_seed(built.job):
            same = f"{job.where('sweep.seeds')}: {stages.SAME_FOR_ALL_SEEDS}"
            built = replace(built, warnings=(*built.warnings, same))
    for warning in built.warnings:
        log.warning("Warning: %s", warning)
    return Checked(job, built, variants=tuple(each.job for each in builds.values()))


def _built_variants(job: Job, here: bool) -> dict[tuple[str, ...], Built]:
    """By the labels of its inputs, the first point that has them, with the memory of the largest."""
    assert job.sweep
    groups: dict[tuple[str, ...], list[Point]] = {}
    for point in job.sweep.points():
        groups.setdefault(job.input_labels(point), []).append(point)
    begun: dict[tuple[object, ...], list[str]] = {}
    for folder, point in _old_points(job) if job.swept_inputs and job.pins.earlier else ():
        begun.setdefault(tuple(map(point.get, job.swept_inputs)), []).append(folder)
    builds, pins = {}, job.pins
    for labels, points in groups.items():
        if job.swept_inputs:
            pins = replace(pins, earlier=_first_store(job.output, begun.get(labels, [])))
        built = stages.build(replace(job, pins=pins).with_values(points[0]), here=here)
        memory = max(stages.check_point(built.job, job.with_values(point), here=here) for point in points)
        builds[labels] = replace(built, memory=memory)
        pins = built.job.pins.without({each.array for each in job.swept_inputs.values()})
    return builds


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
    checked.check_inputs_outside([point.output for point in checked.runs()])
    if (head := store.read_head(job.output)) and head.identity.facts:
        raise store.DifferentJob(f"{job.output} holds a single run, and this job is a sweep. {_WAY_OUT}")
    if old is None:
        for first in itertools.islice(checked.runs(), bool(job.continue_from)):
            stages.dry_run(first, options)
        return checked
    if not options.accept_changes:
        _check_same_job(job, old)
    finished, listed = {}, {store.join(job.output, folder) for folder in (*old.folders, *old.earlier)}
    for point in _by_inputs(checked):
        if point.output in listed and (head := _finished(point, options)):
            finished[point.output] = Result._of_finished(point, head, head.warnings)
    return replace(checked, finished=finished)


def _by_inputs(checked: Checked) -> Iterable[Job]:
    """Other inputs mean loading the kernels again."""
    if not checked.job.swept_inputs:
        return checked.runs()
    return sorted(checked.runs(), key=lambda run: [str(array.source) for array in run.arrays.values()])


def _check_replaceable(checked: Checked, old: Manifest | None) -> None:
    """Whatever would keep a point from running is found while the old results are still there."""
    stores = _stores(checked.job, old)
    checked.check_inputs_outside(stores)
    for output in stores:
        store.check_removable(output)
    for run in _by_inputs(checked):
        stages.check_graphs(run)
        if run.continue_from or run.fit:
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
        # A point whose inputs the sweep no longer has is compared in all else.
        unknown = {name: each for name, each in job.swept_inputs.items() if then.get(name) not in each.locations}
        then |= {name: next(iter(each.locations)) for name, each in unknown.items()}
        ignored = tuple(f"arrays.{each.array}{end}" for each in unknown.values() for end in ".:")
        found = store.differences_from(output, head, stages.identity(job.with_values(then)))
        if differences := [line for line in found if not line.startswith(ignored)]:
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
