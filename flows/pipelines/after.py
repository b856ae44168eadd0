"""The stage that calls a job's `after` function."""

import inspect
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from ti_flows import stages, store
from ti_flows.batch.apart import in_a_stoppable_process
from ti_flows.batch.dataset import open_output
from ti_flows.batch.summary import result_stamp
from ti_flows.job import Job
from ti_flows.messages import first_few, suggest
from ti_flows.pipelines.returned import files_of
from ti_flows.results import Result
from ti_flows.store.format.after import AFTER, AfterRecord
from ti_flows.store.reading.after import missing_files, read_after
from ti_flows.store.writing.after import write_after


@dataclass(frozen=True)
class Function:
    sources: Mapping[str, str]
    arguments: Mapping[str, tuple[str, str]]
    """For each parameter after the first, the output and the series that it gets."""


def inspected(job: Job) -> Function:
    assert job.after
    offered = {name: (need.output, store.MAIN) for name, need in job.needs.items()}
    offered = {f"{name}_{AFTER}": (need.output, AFTER) for name, need in job.needs.items() if need.after} | offered
    offered = {save.name: (job.output, save.name) for save in job.named_saves} | offered
    with stages.after_function(job) as (function, sources):
        parameters = list(inspect.signature(function).parameters.values())
    where, name = job.where("after"), job.after.function
    if not parameters or parameters[0].kind in (parameters[0].KEYWORD_ONLY, parameters[0].VAR_KEYWORD):
        raise where.error(f"{name} must take the results as its first argument.")
    arguments = {}
    for each in parameters[1:]:
        if each.name in offered and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            arguments[each.name] = offered[each.name]
        elif each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise where.error(
                f"{name} takes '{each.name}', which names neither a needed job nor a series."
                f"{suggest(each.name, offered)}"
            )
    return Function(sources, arguments)


def why_to_run(job: Job, function: Function, needs: Mapping[str, store.Need]) -> str:
    """Empty if what it made still stands."""
    assert job.after
    record = read_after(job.output)
    if record is None or not record.is_finished:
        return "it has no result"
    if (record.function, record.sources) != (job.after.function, function.sources):
        return "its code has changed"
    if record.results != result_stamp(job.output) or _stamps(record.needs) != _stamps(needs):
        return "the results that it takes have changed"
    return next((f"{key} is missing" for key in missing_files(job.output, record)), "")


def _stamps(needs: Mapping[str, store.Need]) -> dict[str, str]:
    return {name: need.stamp for name, need in needs.items()}


def run_after(job: Job, function: Function, needs: Mapping[str, store.Need], stop: threading.Event) -> Result:
    """The function has a process to itself, so it can be stopped, and what it does to Matplotlib stays there."""
    assert job.after
    began, stamp = time.perf_counter(), result_stamp(job.output)
    assert stamp
    sources, files = in_a_stoppable_process(
        partial(_call, job, function.arguments), stop, {"MPLBACKEND": "Agg"}, f"ran {job.after.function}"
    )
    if result_stamp(job.output) != stamp:
        raise store.StoreBusy(f"{job.output} was changed while {job.after.function} read it. Run the job again.")
    write_after(job.output, AfterRecord(job.after.function, sources, stamp, needs), files)
    seconds = time.perf_counter() - began
    note = f"ran {job.after.function} in {seconds:.3g} s. {_made(job)}"
    return Result(job.name, job.output, "completed", seconds=seconds, _note=note)


def unchanged(job: Job) -> Result:
    return Result(job.name, job.output, "unchanged", _note=f"already finished, nothing to do. {_made(job)}")


def _made(job: Job) -> str:
    names = record.names if (record := read_after(job.output)) else []
    return f"It made {first_few(names, 10)} in {job.output}" if names else "It returned nothing."


def _call(job: Job, arguments: Mapping[str, tuple[str, str]]) -> tuple[dict[str, str], dict[str, bytes]]:
    assert job.after
    results = open_output(job.output, chunks=None)
    others = {name: open_output(output, series, chunks=None) for name, (output, series) in arguments.items()}
    with stages.after_function(job) as (function, sources):
        return sources, files_of(function(results, **others), job.after.function)
