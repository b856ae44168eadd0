"""What a run of a pipeline would do with each stage. Making a plan writes nothing."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from ti_flows import stages, store
from ti_flows.batch.checked import Checked
from ti_flows.batch.manifest import read_manifest
from ti_flows.batch.placement import Placement, check_here
from ti_flows.batch.shards import WHOLE
from ti_flows.batch.summary import result_stamp
from ti_flows.job import Job
from ti_flows.messages import counted
from ti_flows.pins import Pins
from ti_flows.pipelines import after, staleness
from ti_flows.pipelines.foresight import foreseen
from ti_flows.pipelines.graph import Graph, Input, Stage, graph_of
from ti_flows.results import Result
from ti_flows.store.format.after import DATASET
from ti_flows.store.writing.after import check_free

State = Literal["finished", "to run", "stale", "waiting"]
WAY_OUT = "To redo these stages and no others, pass --overwrite."


@dataclass(frozen=True)
class Finding:
    state: State
    """A stage is waiting if only the results of others can tell whether it has to run."""
    why: str = ""
    checked: Checked | None = None
    is_final: bool = False
    """Whether it was checked with its real inputs, so that it can run as it is."""

    def will_change(self, given: Input) -> bool:
        """Whether a finished result is to be replaced or extended."""
        if self.state == "stale" and not given.is_after:
            return True
        if not (self.state == "to run" and self.checked and self.is_final):
            return False
        return given.output not in self.checked.finished and staleness.stamp_of(given) is not None


@dataclass(frozen=True)
class Plan:
    graph: Graph
    findings: Mapping[str, Finding]
    replaceable: frozenset[str] = frozenset()
    """The stages that are redone if they are stale."""

    @property
    def stale(self) -> list[Stage]:
        return [self.graph.stages[name] for name, finding in self.findings.items() if finding.state == "stale"]

    def check_not_stale(self) -> None:
        if stale := [stage for stage in self.stale if stage.name not in self.replaceable]:
            lines = "".join(f"  {each.name}, in {each.job.output}: {self.findings[each.name].why}\n" for each in stale)
            are = "1 stage is" if len(stale) == 1 else f"{len(stale)} stages are"
            raise store.DifferentJob(f"{are} stale, so nothing was run:\n{lines}{WAY_OUT}")

    def __str__(self) -> str:
        lines = [f"pipeline, {counted(len(self.findings), 'stage')}:"]
        for name, stage in self.graph.stages.items():
            finding, sweep = self.findings[name], stage.job.sweep
            what = counted(sweep.size, "point") if sweep else "one run"
            what = stage.job.after.function if stage.job.after else what
            waits = f", after {', '.join(stage.waits_for)}" * bool(stage.waits_for)
            state = {"to run": "would run", "waiting": "may run"}.get(finding.state, finding.state)
            lines.append(f"  {name} ({what}{waits}): {state}{f': {finding.why}' * bool(finding.why)}")
            lines += [f"    output: {stage.job.output}"] * (stage.function is None)
        return "\n".join([*lines, *[f"Some are stale. {WAY_OUT}"] * bool(self.stale)])


def planned(jobs: Sequence[Job], options: stages.Options, placement: Placement) -> Plan:
    """For a run. Other processes do its work, so this one is left without a CUDA context."""
    plan = partial(plan_of, jobs, replace(options, progress=None, stop=None), placement)
    return placement.apart([each for job in jobs for each in job.family()], plan, options.stop)


def plan_of(jobs: Sequence[Job], options: stages.Options, placement: Placement, *, is_for_run: bool = True) -> Plan:
    graph = graph_of(jobs)
    findings: dict[str, Finding] = {}
    for name, stage in graph.stages.items():
        if stage.function:
            findings[name] = _of_after(stage, findings)
        elif any(findings[other].state != "finished" for other in stage.waits_for):
            findings[name] = _before_its_turn(stage, findings, here=not placement.dask)
        else:
            try:
                findings[name] = assess(stage, None, options, placement)
            except store.StoreBusy:
                if stage.is_asked and is_for_run:
                    raise
                checked = foreseen(stage.job, {}, read_manifest(stage.job.output), here=not placement.dask)
                findings[name] = Finding("waiting", "another command is running it", checked)
    return Plan(graph, findings, frozenset(graph.stages if options.overwrite else ()))


def check_stages(job: Job, *, here: bool) -> Checked | None:
    """Check every stage, whatever the outputs hold. Gives the job's own, unless only a run can check it."""
    coming: dict[str, Checked | None] = {}
    for stage in graph_of([job]).stages.values():
        if not stage.function:
            coming[stage.job.output] = foreseen(stage.job, coming, None, here=here)
    return coming[job.output]


def for_stage(stage: Stage, options: stages.Options, placement: Placement) -> tuple[stages.Options, Placement]:
    """A shard and a schedule's added steps are for the job that was asked for, and not for those that it needs."""
    options = replace(options, overwrite=False, more=options.more and stage.is_asked)
    return options, placement if stage.is_asked else replace(placement, shard=WHOLE)


def assess(stage: Stage, earlier: Checked | None, options: stages.Options, placement: Placement) -> Finding:
    """Of a run or a sweep whose inputs are finished. It keeps the code that the `earlier` check read."""
    is_forced = stage.is_plain and options.overwrite and any(staleness.heads_of(stage.job.output))
    options, placement = for_stage(stage, options, placement)
    needs, code = staleness.made_from(stage.inputs), earlier.job.pins if earlier else Pins()
    job = replace(stage.job, made_from=needs, pins=Pins(code.time, code.sources, code.module))
    reasons = ["--overwrite replaces it"] if is_forced else staleness.outdated(stage, needs)
    if not reasons:
        try:
            return _of_same_job(check_here([job], options, placement)[0], options)
        except store.DifferentJob as error:
            reasons = _differences(str(error), job.output)
    [checked] = check_here([job], replace(options, overwrite=True, accept_changes=False), placement)
    return Finding("stale", "; ".join(reasons), checked, is_final=True)


def _differences(refusal: str, output: str) -> list[str]:
    lines = [line.strip() for line in refusal.splitlines() if line.startswith("  ")]
    return lines or [
        re.sub(r"\. (Choose another|Nothing was).*", "", refusal)
        .replace(f"{output}/", "its point ", 1)
        .replace(output, "it", 1)
    ]


def _of_same_job(checked: Checked, options: stages.Options) -> Finding:
    job, why = checked.job, ""
    if checked.manifest:
        old, left = read_manifest(job.output), checked.size - len(checked.finished)
        if not left and old and (old.sweep, old.folders) == (checked.manifest.sweep, checked.manifest.folders):
            return Finding("finished", "", checked, is_final=True)
        if old and checked.finished:
            why = f"{left:,} of its points" if left else "only its list of points has changed"
    elif (decision := stages.dry_run(job, options)).action == "nothing" and decision.head:
        done = {job.output: Result._of_finished(job, decision.head, decision.warnings)}
        return Finding("finished", "", replace(checked, finished=done), is_final=True)
    elif decision.action != "start":
        verb = {"resume": "resumes", "extend": "is extended", "change": "goes on"}.get(decision.action)
        why = f"it {verb} from step {decision.step:,}"
    return Finding("to run", why, checked, is_final=True)


def _before_its_turn(stage: Stage, findings: Mapping[str, Finding], *, here: bool) -> Finding:
    job = stage.job
    pending = {name: each for name, each in stage.inputs.items() if findings[each.stage].state != "finished"}
    coming: dict[str, Checked | None] = {}
    for each in pending.values():
        need = findings[each.stage].checked
        output = need.job.output if need else each.output
        coming[output] = need or coming.get(output)
    checked = foreseen(job, coming, read_manifest(job.output), here=here)
    if not any(staleness.heads_of(job.output)):
        if not job.sweep:  # Someone's files may be in the way.
            store.dry_run(job.output, store.Identity({}), 0, overwrite=True)
        return Finding("to run", "" if checked else "it is checked when its inputs are there", checked)
    ready = {name: each for name, each in stage.inputs.items() if name not in pending}
    reasons = staleness.outdated(stage, staleness.made_from(ready))
    reasons += [f"{name} will change" for name, each in pending.items() if findings[each.stage].will_change(each)]
    if reasons:
        return Finding("stale", "; ".join(reasons), checked)
    return Finding("waiting", f"it is stale if the result of {' or '.join(pending)} changes", checked)


def _of_after(stage: Stage, findings: Mapping[str, Finding]) -> Finding:
    assert stage.function
    check_free(stage.job.output, [f"{DATASET}/zarr.json"])
    if states := {findings[name].state for name in stage.waits_for} - {"finished"}:
        return Finding("waiting" if states == {"waiting"} else "to run")
    if not (stage.job.sweep is None or result_stamp(stage.job.output)):
        return Finding("waiting", "other shards have points to run")
    why = after.why_to_run(stage.job, stage.function, staleness.made_from(stage.inputs))
    return Finding("to run" if why else "finished", why)
