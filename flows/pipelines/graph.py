"""The stages of some jobs, each once, and what each takes from the others. This looks at no output."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ti_flows import store
from ti_flows.batch.checked import check_apart
from ti_flows.job import Job
from ti_flows.job.values import is_within
from ti_flows.pipelines.after import Function, inspected
from ti_flows.store.format.after import AFTER, is_own_key
from ti_flows.store.format.head import CHECKPOINTS


@dataclass(frozen=True)
class Input:
    """A result of one stage that another depends on."""

    stage: str
    output: str
    """That of the stage, or of one of its points."""
    is_after: bool = False
    is_read: bool = True
    """Whether the job file says how it is used. Otherwise the user's code may read it, or it only has to come first."""


@dataclass(frozen=True)
class Stage:
    """A job's run or sweep, or else its `after`."""

    name: str
    job: Job
    """It has no `needs`, and has `after` only in that stage."""
    inputs: Mapping[str, Input]
    """By the names under which its store records them."""
    function: Function | None = None
    follows: str | None = None
    """Of `after`: the stage of the job's own run."""
    is_asked: bool = False
    """Whether the command names its job."""
    is_plain: bool = False
    """Whether that job is no pipeline."""
    before: frozenset[str] = frozenset()
    """All stages that it waits for, directly or not."""

    @property
    def waits_for(self) -> list[str]:
        return list(dict.fromkeys([*filter(None, [self.follows]), *(each.stage for each in self.inputs.values())]))


@dataclass(frozen=True)
class Graph:
    stages: Mapping[str, Stage]
    """By name, each after those that it waits for."""
    of_jobs: tuple[tuple[str, frozenset[str]], ...]
    """For each job of the command: the stage of its own run, and all its stages."""


def graph_of(jobs: Sequence[Job]) -> Graph:
    builder = _Builder({store.real(job.output): job for job in jobs})
    check_apart(jobs)
    of_jobs = tuple((builder.add(job, job.name), frozenset(builder.names_of(job))) for job in jobs)
    runs = [stage for stage in builder.stages.values() if not stage.function]
    check_apart([stage.job for stage in runs])
    for stage, other in itertools.product(runs, runs):
        _check_reading(stage, other)
    return Graph(builder.stages, of_jobs)


@dataclass
class _Builder:
    asked: Mapping[str, Job]
    stages: dict[str, Stage] = field(default_factory=dict)
    seen: dict[str, tuple[str, Job]] = field(default_factory=dict)
    """By output: its stage, and the job as it was loaded."""

    def add(self, job: Job, name: str) -> str:
        place = store.real(job.output)
        if place in self.seen:
            _check_same(job, name, *self.seen[place])
            return self.seen[place][0]
        for key, need in job.needs.items():
            self.add(need, key)
        if place in self.seen:
            _check_same(job, name, *self.seen[place])
        name = self._free(name)
        self.seen[place] = name, job
        function = inspected(job) if job.after else None
        taken = {
            key: self._input(output, is_after=series == AFTER)
            for key, (output, series) in (function.arguments.items() if function else ())
            if output != job.output
        }
        inputs = dict(self._read_by(job))
        used = {each.stage.removesuffix(f".{AFTER}") for each in (*inputs.values(), *taken.values())}
        for key, need in job.needs.items():
            if (whole := self._input(need.output)).stage not in used:
                inputs[key] = replace(whole, is_read=False)
        is_asked, alone = place in self.asked, replace(job, needs={})
        is_plain = is_asked and not job.is_pipeline
        self._keep(Stage(name, replace(alone, after=None), inputs, is_asked=is_asked, is_plain=is_plain))
        if function:
            self._keep(Stage(f"{name}.{AFTER}", alone, taken, function, name, is_asked))
        return name

    def names_of(self, job: Job) -> Iterator[str]:
        for each in job.family():
            name = self.seen[store.real(each.output)][0]
            yield from (name, f"{name}.{AFTER}") if each.after else (name,)

    def _free(self, name: str) -> str:
        names = (name, *(f"{name}-{number}" for number in range(2, len(self.stages) + 3)))
        return next(each for each in names if self.stages.keys().isdisjoint([each, f"{each}.{AFTER}"]))

    def _keep(self, stage: Stage) -> None:
        before = frozenset(stage.waits_for).union(*(self.stages[name].before for name in stage.waits_for))
        self.stages[stage.name] = replace(stage, before=before)

    def _input(self, output: str, *, is_after: bool = False) -> Input:
        name, job = self.seen[store.real(output)]
        return Input(f"{name}.{AFTER}" if is_after else name, job.output, is_after)

    def _read_by(self, job: Job) -> Iterator[tuple[str, Input]]:
        for (key, location), (name, need) in itertools.product(_sources(job), job.needs.items()):
            if (part := _part_of(need.output, location)) is None:
                continue
            if _is_of_after(part):
                if not need.after:
                    raise job.where(key).error(f"{name} has no `after`, so it makes no {part}.")
                yield f"{name}_{AFTER}", self._input(need.output, is_after=True)
            elif "=" in part:
                yield f"{name}/{part}", replace(self._input(need.output), output=store.join(need.output, part))
            else:
                yield name, self._input(need.output)


def _check_same(job: Job, name: str, other_name: str, other: Job) -> None:
    if replace(job, name=other.name, output=other.output, schedule=other.schedule) != other:
        raise job.where("output").error(
            f"{other_name} and {name} are different jobs with the same output, {job.output}. "
            "Give each an `output` of its own, in its file or in its entry of `needs`."
        )


def _sources(job: Job) -> Iterator[tuple[str, str]]:
    yield from job.locations()
    yield from (("files", file) for file in job.files)


def _part_of(output: str, location: str) -> str | None:
    """The name under the output of what the location lies in, if a stage writes that. It is empty for the whole."""
    output, location = store.real(output), store.real(location)
    if not is_within(location, output):
        return None
    part = location.removeprefix(output).lstrip("/").partition("/")[0]
    return part if part in ("", CHECKPOINTS) or part.endswith(".zarr") or "=" in part or _is_of_after(part) else None


def _is_of_after(part: str) -> bool:
    return is_own_key(part) or is_own_key(f"{part}/zarr.json")


def _check_reading(stage: Stage, other: Stage) -> None:
    """Otherwise a stage might read what is being replaced, or lose its input to `--overwrite`."""
    needed = {each.stage.removesuffix(f".{AFTER}") for each in stage.inputs.values()}
    for key, location in _sources(stage.job):
        if (part := _part_of(other.job.output, location)) is None or other.name in needed:
            continue
        if other is not stage:
            raise stage.job.where(key).error(
                f"{location} is a result of the stage {other.name}. Name that job under this one's `needs`."
            )
        if _is_of_after(part):
            raise stage.job.where(key).error(f"a job cannot start from what its own `after` makes, {location}.")
