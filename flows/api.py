"""The functions of `ti_flows`. Each imports what it needs when it is called, so importing the package is quick."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from ti_flows import job as job_file
from ti_flows import store
from ti_flows.errors import JobError, RunError
from ti_flows.job import Job
from ti_flows.job.overrides import Overrides
from ti_flows.job.parse import JobSource
from ti_flows.results import Compiled, Result

if TYPE_CHECKING:
    import xarray


@contextmanager
def public_errors() -> Iterator[None]:
    """Sort the stages' errors into the two that users know."""
    from ti_flows.stepping import RunFailed

    try:
        yield
    except store.Refused as error:
        raise JobError(str(error)) from None
    except (store.StoreError, RunFailed) as error:
        raise RunError(str(error)) from None


def load(job: JobSource, overrides: Overrides = ()) -> Job:
    """Read a job from a file or a mapping, with overrides such as `{"params.alpha": 0.1}` or `["steps=10"]`."""
    return job_file.load(job, overrides)


def check(job: JobSource, overrides: Overrides = ()) -> Compiled:
    """Validate and compile a job, and every point of its sweep, without running it. Raises `JobError`."""
    from ti_flows import stages
    from ti_flows.batch.checked import check_job

    loaded = load(job, overrides)
    with public_errors():
        return replace(stages.compile(check_job(loaded).built), job=loaded)


def run(
    job: JobSource,
    overrides: Overrides = (),
    *,
    local: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    dask: str | None = None,
    progress: bool = False,
) -> Result:
    """Start, resume or extend a job, as a Prefect flow run or, with `local`, without Prefect.

    Raises `JobError` before anything is written, or `RunError`. For a sweep that comes once every point has been
    tried, and its `result` lists them. This calls `ti.init`, which ends the caller's own arrays and graphs.
    """
    from ti_flows import stages
    from ti_flows.launch import Placement, launch
    from ti_flows.progress import Bar
    from ti_flows.stepping import Stopped

    jobs, placement = [load(job, overrides)], Placement(workers, dask)
    with public_errors(), Bar(jobs, placement.is_single(jobs)) as bar:
        options = stages.Options(overwrite=overwrite, progress=bar.show if progress else None)
        try:
            [result] = launch(jobs, options, placement, local=local)
        except Stopped as stop:
            raise RunError(str(stop)) from None
    if not result.ok:
        raise RunError(str(result), result)
    return result


def open(output: str | os.PathLike[str]) -> "xarray.Dataset":
    """The snapshots of a run or of a whole sweep, unread, with swept params and `status` as coordinates."""
    from ti_flows.batch.dataset import open_output

    with public_errors():
        return open_output(output)
