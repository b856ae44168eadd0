"""Where a deployed run of a `continue` job goes, and what an earlier try of it has already done there."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace

from ti_flows import store
from ti_flows.batch.checked import Checked
from ti_flows.batch.manifest import read_manifest
from ti_flows.job import Job
from ti_flows.job.model import SEED, Param, canonical
from ti_flows.results import Result
from ti_flows.store.backends.locations import open_backend
from ti_flows.store.reading.heads import read_attempt


def _values(job: Job) -> dict[str, Param]:
    return {name: canonical(value) for name, value in job.params.items()} | {SEED: job.seed}


def output_for(job: Job, usual: Job) -> str:
    """The output is for the deployment's own values, so that a trial of others can never block the schedule."""
    values = _values(job)
    if values == _values(usual) or _holds(job.output, values):
        return job.output
    digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
    return store.join(job.output, f"values-{digest[:12]}")


def _holds(output: str, values: Mapping[str, Param]) -> bool:
    if manifest := read_manifest(output):
        return manifest.fixed == values
    head = store.read_head(output)
    facts = head.identity.facts if head else {}
    given = {name if name == SEED else f"params.{name}": json.dumps(value) for name, value in values.items()}
    # A param that nothing takes is not among the facts.
    return bool(facts) and all(facts.get(key, text) == text for key, text in given.items())


def holds_no_results(output: str) -> bool:
    """Whether all that is there failed or was stopped before it had saved more than its starting values."""
    manifest = read_manifest(output)
    stores = [store.join(output, folder) for folder in (*manifest.folders, *manifest.earlier)] if manifest else [output]
    heads = filter(None, map(store.read_head, stores))
    return not any(head.finished or head.step or head.has_results for head in heads)


def finished_by(run_id: str, job: Job) -> Result | None:
    """The head names only the last run, so it cannot tell that a retry's steps were added before that."""
    if (head := store.read_head(job.output)) is None:
        return None
    backend = open_backend(job.output)
    earlier = (read_attempt(backend, epoch) for epoch in range(head.first_epoch, head.epoch))
    for attempt in (head.attempt, *filter(None, earlier)):
        if attempt.writer.flow_run_id == run_id and attempt.state == "finished":
            step = attempt.last_step
            return Result(job.title, job.output, "unchanged", step, step, warnings=head.warnings)
    return None


def without_points_finished_by(run_id: str, checked: Checked) -> Checked:
    done = {point.output: result for point in checked.runs() if (result := finished_by(run_id, point))}
    return replace(checked, finished={**checked.finished, **done})
