"""From loaded jobs to their results: check everything, then run here, in worker processes or on a cluster."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from ti_flows import stages
from ti_flows.batch.checked import check_apart, check_job, check_output
from ti_flows.batch.running import Executor, Stages, clear_sweep, run_batch, run_here
from ti_flows.errors import JobError
from ti_flows.job import Job
from ti_flows.results import Result

log = logging.getLogger("ti_flows")


@dataclass(frozen=True)
class Placement:
    """Where runs happen."""

    workers: int | None = None
    dask: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and not 1 <= self.workers <= 1024:
            raise JobError(f"workers must be from 1 to 1024, not {self.workers}.")
        if self.workers and self.dask:
            raise JobError("Choose either workers or dask: a cluster has workers of its own.")

    def is_single(self, jobs: Sequence[Job]) -> bool:
        """Whether this is one run, in this process."""
        return len(jobs) == 1 and jobs[0].sweep is None and not self.dask

    def executor(self, run: Stages) -> Executor:
        if self.dask:
            from ti_flows.batch.cluster import Cluster

            return Cluster(run, self.dask)
        from ti_flows.batch.processes import Processes

        return Processes(run, self.workers)


def launch(jobs: Sequence[Job], options: stages.Options, placement: Placement, *, local: bool) -> list[Result]:
    """One result for each job. A bad job is refused before Prefect is imported or anything is written."""
    check_apart(jobs)
    if placement.dask:
        _require_dask()
    batch = [check_output(check_job(job, here=not placement.dask), options) for job in jobs]
    if placement.is_single(jobs) and options.overwrite:
        clear_sweep(jobs[0].output)
    if not local:
        from ti_flows.orchestration.flows import launch_under_prefect

        return launch_under_prefect(batch, options, placement)
    if placement.is_single(jobs):
        log.info("Running %s on %s.", jobs[0].name, batch[0].built.device)
        return [run_here(batch[0].job, options)]
    return run_batch(batch, options, placement.executor(run_here), log.log)


def _require_dask() -> None:
    if not find_spec("prefect_dask"):
        raise JobError("Running on a Dask cluster needs the extra ti-runtime[dask].")
