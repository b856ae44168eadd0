"""The functions of `ti_flows`. Each imports what it needs when it is called, so importing the package is quick."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING

from ti_flows import job as job_file
from ti_flows import store
from ti_flows.errors import JobError, RunError
from ti_flows.job import Job, in_memory, values
from ti_flows.job.objects import from_python
from ti_flows.job.overrides import Overrides
from ti_flows.job.parse import JobSource
from ti_flows.job.schedule import check_schedule
from ti_flows.messages import Where
from ti_flows.results import Compiled, Result

if TYPE_CHECKING:
    import xarray

log = logging.getLogger("ti_flows")
CLOSING_SECONDS = 30
"""Of a time limit, at most this and at most a quarter is kept for the report and for leaving."""


@contextmanager
def public_errors() -> Iterator[None]:
    """Sort the stages' errors into the two that users know."""
    try:
        yield
    except store.Refused as error:
        raise JobError(str(error)) from None
    except Exception as error:
        from ti_flows.stepping import RunFailed  # It brings the compiler, which reading results does not need.

        if isinstance(error, store.StoreError | RunFailed):
            raise RunError(str(error)) from None
        raise


@contextmanager
def _on_device(job: Job) -> Iterator[None]:
    """Around the stages. Their memory on the device is freed afterwards, and messages name no temporary file."""
    from ti_flows import stages

    try:
        with in_memory.naming_originals(job, log, (JobError, RunError)), public_errors():
            yield
    finally:
        stages.end_call()


def _as_given(result: Result, job: Job) -> Result:
    warnings = tuple(in_memory.as_given(warning, job) for warning in result.warnings)
    points, ends = (tuple(_as_given(part, job) for part in parts) for parts in (result.points, result.stages))
    return replace(
        result,
        error=result.error and in_memory.as_given(result.error, job),
        warnings=warnings,
        points=points,
        stages=ends,
    )


def deadline(max_time: float | str | timedelta | None, what: str) -> float | None:
    """The `time.time()` by which the last checkpoint must be written, for work that begins now."""
    if max_time is None:
        return None
    node = from_python(max_time, Where(what))
    if (seconds := node.maybe_number()) is None:
        seconds = values.duration(node, "the time limit", "a number of seconds")
    elif not 0 < seconds < 1e9:
        raise node.expected("the time limit", "a positive number of seconds")
    return time.time() + seconds - min(seconds / 4, CLOSING_SECONDS)


def load(job: JobSource, overrides: Overrides = ()) -> Job:
    """Read a job from a file or a mapping, with overrides such as `{"params.alpha": 0.1}` or `["steps=10"]`.

    Kernels and arrays that are given as objects are copied as they are now.
    """
    return job_file.load(job, overrides)


def check(job: JobSource, overrides: Overrides = (), *, resume: bool = False) -> Compiled:
    """Validate and compile a job, and every point of its sweep, without running it. Raises `JobError`.

    With `resume`, it also runs a few steps in one process and in two, into a temporary folder, and compares them.
    """
    from ti_flows import stages
    from ti_flows.batch.checked import check_job
    from ti_flows.batch.resumable import prove

    check_schedule(loaded := load(job, overrides))
    with _on_device(loaded):
        if loaded.is_pipeline:
            from ti_flows.pipelines.checking import check_pipeline

            return check_pipeline(loaded, resume=resume)
        compiled = stages.compile(check_job(loaded).built)
        stages.end_call()  # The runs that follow need its memory.
        warnings = tuple(in_memory.as_given(warning, loaded) for warning in compiled.warnings)
        return replace(compiled, job=loaded, warnings=warnings, resuming=prove(compiled.job) if resume else "")


def run(
    job: JobSource,
    overrides: Overrides = (),
    *,
    local: bool = False,
    overwrite: bool = False,
    accept_changes: bool = False,
    workers: int | None = None,
    dask: str | None = None,
    progress: bool = False,
    max_time: float | str | timedelta | None = None,
    shard: str | None = None,
) -> Result:
    """Start, resume or extend a job, as a Prefect flow run or, with `local`, without Prefect.

    Raises `JobError` before anything is written, or `RunError`. For a sweep that comes once every point has been
    tried, and its `result` lists them. The job has a program of its own, and leaves the caller's as it was.

    With `max_time`, in seconds or as in "3h50m", the run checkpoints and stops so as to return within that time. As
    after any stop, it raises a `RunError` whose `result` has the status "stopped".

    With `shard`, as in "3/8", it runs only that part of the sweep, while other processes may run the rest.
    """
    ends_by = deadline(max_time, "max_time")
    from ti_flows import stages
    from ti_flows.batch.placement import Placement
    from ti_flows.batch.shards import WHOLE, Shard
    from ti_flows.launch import launch
    from ti_flows.progress import Bar
    from ti_flows.stepping import Stopped
    from ti_flows.stepping.stop import StopRequest

    jobs, placement = [load(job, overrides)], Placement(workers, dask, WHOLE if shard is None else Shard.parse(shard))
    with in_memory.discarding(jobs[0], job), _on_device(jobs[0]), Bar(jobs, placement.is_single(jobs)) as bar:
        options = stages.Options(
            overwrite=overwrite, accept_changes=accept_changes, progress=bar.show if progress else None
        )
        try:
            [result] = launch(jobs, options, placement, StopRequest(deadline=ends_by), local=local)
        except Stopped as stop:
            raise RunError(str(stop), Result.failure(jobs[0], str(stop), "stopped")) from None
        result = _as_given(result, jobs[0])
    if not result.ok:
        raise RunError(str(result), result)
    return result


def open(output: str | os.PathLike[str], name: str = "series") -> "xarray.Dataset":
    """The snapshots of a run or of a whole sweep, unread, with swept params and `status` as coordinates.

    `name` is that of an entry of `save`, "fit" for a fit's iterations, or "after" for what `after` returned.
    """
    from ti_flows.batch.dataset import open_output

    with public_errors():
        return open_output(output, name)


Result._opener = open
