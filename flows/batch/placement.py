"""Where a batch's runs happen, and so where its jobs are checked."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from ti_flows import stages
from ti_flows.batch.apart import without_cuda_here
from ti_flows.batch.checked import Checked, check_all
from ti_flows.batch.processes import Processes, Slots, worker_count
from ti_flows.batch.running import Executor, Stages
from ti_flows.batch.shards import WHOLE, Shard
from ti_flows.job import Job
from ti_flows.messages import JobError

T = TypeVar("T")


@dataclass(frozen=True)
class Placement:
    """Where runs happen."""

    workers: int | None = None
    dask: str | None = None
    shard: Shard = WHOLE
    """Which of a sweep's points happen in this command."""

    def __post_init__(self) -> None:
        if self.workers is not None and not 1 <= self.workers <= 1024:
            raise JobError(f"workers must be from 1 to 1024, not {self.workers}.")
        if self.workers and self.dask:
            raise JobError("Choose either workers or dask: a cluster has workers of its own.")

    def is_single(self, jobs: Sequence[Job]) -> bool:
        """Whether this is one run, in this process."""
        return len(jobs) == 1 and jobs[0].sweep is None and not self.dask

    def apart(self, jobs: Sequence[Job], check: Callable[[], T], stop: threading.Event | None) -> T:
        """Check jobs that other processes are to run."""
        return without_cuda_here(jobs, check, stop, takes_turn=not (self.workers or self.dask))

    def executor(self, run: Stages, slots: Slots | None = None) -> Executor:
        if self.dask:
            from ti_flows.batch.cluster import Cluster

            return Cluster(run, self.dask)
        return Processes(run, self.workers, slots)


def check_batch(jobs: Sequence[Job], options: stages.Options, placement: Placement) -> list[Checked]:
    """If other processes are to run the jobs, this one is left without a CUDA context."""
    check = partial(check_here, jobs, replace(options, progress=None, stop=None), placement)
    return check() if placement.is_single(jobs) else placement.apart(jobs, check, options.stop)


def check_here(jobs: Sequence[Job], options: stages.Options, placement: Placement) -> list[Checked]:
    batch = check_all(jobs, options, here=not placement.dask, shard=placement.shard)
    if not placement.dask and not placement.is_single(jobs) and worker_count(jobs, placement.workers) > 1:
        # Fill the disk cache, which the workers would otherwise all miss at the same moment.
        for checked in batch:
            if checked.size - len(checked.finished) > 1:
                stages.compile(checked.built)
        stages.release()
    return batch
