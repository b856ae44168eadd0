"""From loaded jobs to their results: check everything, then run here, in worker processes or on a cluster."""

import logging
import signal
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec

from ti_flows import stages
from ti_flows.batch.placement import Placement, check_batch
from ti_flows.batch.running import Tally, clear_sweep, run_batch, run_here
from ti_flows.job import Job
from ti_flows.messages import JobError
from ti_flows.results import Result
from ti_flows.stepping import Stopped
from ti_flows.stepping.stop import WARNING_SIGNALS, StopRequest, on_signals, shielded

log = logging.getLogger("ti_flows")


def launch(
    jobs: Sequence[Job], options: stages.Options, placement: Placement, stop: StopRequest, *, local: bool
) -> list[Result]:
    """One result for each job. A bad job is refused before Prefect is imported or anything is written."""
    if options.overwrite and options.accept_changes:
        raise JobError("Choose either overwrite, which starts again, or accept_changes, which goes on.")
    if not placement.shard.is_whole:
        _check_shards(jobs, options)
    if placement.dask:
        _require_dask()
    if stop.deadline:
        _require_checkpoints(jobs)
    with on_signals((signal.SIGHUP, *WARNING_SIGNALS), stop.ask):
        options = replace(options, stop=stop)
        if any(job.is_pipeline for job in jobs):
            return _launch_pipeline(jobs, options, placement, stop, local=local)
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


def _launch_pipeline(
    jobs: Sequence[Job], options: stages.Options, placement: Placement, stop: StopRequest, *, local: bool
) -> list[Result]:
    from ti_flows.pipelines.plan import planned
    from ti_flows.pipelines.running import Host, Pipeline

    plan = planned(jobs, options, placement)
    plan.check_not_stale()
    if stop.is_set():
        raise Stopped(f"Stopped by {stop.reason} before the run began.")
    if local:
        return shielded(Pipeline(plan, options, placement, Host()).run, stop)
    from ti_flows.orchestration.pipelines import launch_pipeline

    return launch_pipeline(plan, options, placement, stop)


def _require_checkpoints(jobs: Sequence[Job]) -> None:
    """A sweep keeps the points that it has finished, with or without them."""
    for job in (each for given in jobs for each in given.family()):
        if not (job.checkpoint.keep or job.sweep):
            raise job.where("checkpoint").error("without checkpoints, a run that stops at a time limit loses its work.")


def _check_shards(jobs: Sequence[Job], options: stages.Options) -> None:
    if options.overwrite:
        raise JobError("A shard cannot overwrite: it would delete the points of the others. Choose another output.")
    for job in jobs:
        if not job.sweep:
            raise job.where("sweep").error("a shard is a part of a sweep, and this job has none.")


def _require_dask() -> None:
    if not find_spec("prefect_dask"):
        raise JobError("Running on a Dask cluster needs the extra ti-runtime[dask].")
