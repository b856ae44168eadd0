"""From loaded jobs to their results: check everything, then run here, in worker processes or on a cluster."""

import logging
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec

from ti_flows import stages
from ti_flows.batch.apart import without_cuda_here
from ti_flows.batch.checked import Checked, check_all
from ti_flows.batch.processes import Processes, worker_count
from ti_flows.batch.running import Executor, Stages, Tally, clear_sweep, run_batch, run_here
from ti_flows.job import Job
from ti_flows.messages import JobError
from ti_flows.results import Result
from ti_flows.stepping import Stopped
from ti_flows.stepping.stop import WARNING_SIGNALS, StopRequest, on_signals, shielded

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
        return Processes(run, self.workers)


def launch(
    jobs: Sequence[Job], options: stages.Options, placement: Placement, stop: StopRequest, *, local: bool
) -> list[Result]:
    """One result for each job. A bad job is refused before Prefect is imported or anything is written."""
    if placement.dask:
        _require_dask()
    if stop.deadline:
        _require_checkpoints(jobs)
    with on_signals((signal.SIGHUP, *WARNING_SIGNALS), stop.ask):
        options = replace(options, stop=stop)
        batch = check_batch(jobs, options, placement)
        if stop.is_set():
            raise Stopped(f"Stopped by {stop.reason} before the run began.")
        if placement.is_single(jobs) and options.overwrite:
            clear_sweep(jobs[0].output)
        if not local:
            from ti_flows.orchestration.flows import launch_under_prefect

            return launch_under_prefect(batch, options, placement, stop)
        if placement.is_single(jobs):
            log.info("Running %s on %s.", jobs[0].name, batch[0].built.device)
            return [run_here(batch[0].job, options)]
        return shielded(lambda: run_batch(Tally(batch, options, log.log), placement.executor(run_here)), stop)


def check_batch(jobs: Sequence[Job], options: stages.Options, placement: Placement) -> list[Checked]:
    """If other processes are to run the jobs, this one is left without a CUDA context."""
    check = partial(_check, jobs, replace(options, progress=None, stop=None), placement)
    if placement.is_single(jobs):
        return check()
    return without_cuda_here(jobs, check, options.stop, takes_turn=not (placement.workers or placement.dask))


def _check(jobs: Sequence[Job], options: stages.Options, placement: Placement) -> list[Checked]:
    batch = check_all(jobs, options, here=not placement.dask)
    if not placement.dask and not placement.is_single(jobs) and worker_count(jobs, placement.workers) > 1:
        # Fill the disk cache, which the workers would otherwise all miss at the same moment.
        for checked in batch:
            if checked.size - len(checked.finished) > 1:
                stages.compile(checked.built)
        stages.release()
    return batch


def _require_checkpoints(jobs: Sequence[Job]) -> None:
    """A sweep keeps the points that it has finished, with or without them."""
    for job in jobs:
        if not (job.checkpoint.keep or job.sweep):
            raise job.where("checkpoint").error("without checkpoints, a run that stops at a time limit loses its work.")


def _require_dask() -> None:
    if not find_spec("prefect_dask"):
        raise JobError("Running on a Dask cluster needs the extra ti-runtime[dask].")
