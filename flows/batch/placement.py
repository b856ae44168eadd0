"""Where a batch's runs happen, and so where its jobs are checked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from ti_flows import stages
from ti_flows.batch.apart import without_cuda_here
from ti_flows.batch.checked import Checked, check_all
from ti_flows.batch.processes import Processes, worker_count
from ti_flows.batch.running import Executor, Stages
from ti_flows.job import Job
from ti_flows.messages import JobError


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
