"""Running a batch to its end, whichever of its points fail, and keeping the sweeps' manifests true."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace

from ti_flows import gpus, stages, stepping, store
from ti_flows.batch.checked import Checked
from ti_flows.batch.manifest import FILE, Manifest, read_manifest
from ti_flows.job import Job
from ti_flows.results import Result
from ti_flows.store.backend import Backend, open_backend
from ti_flows.store.process import new_holder

Log = Callable[[int, str], None]
Stages = Callable[[Job, stages.Options], Result]
Executor = Callable[[Sequence[Checked], Iterator[Job], stages.Options], Generator[Result | None, None, None]]
"""Runs the jobs somewhere. It yields None about five times a second while it waits, and stops them when closed."""

log = logging.getLogger("ti_flows")


def run_here(job: Job, options: stages.Options) -> Result:
    return stages.run(stages.compile(stages.build(job)), options, log.log)


@dataclass(frozen=True)
class Attempt:
    """What a worker does with each point. It travels to the worker by pickle."""

    run: Stages
    options: stages.Options
    reserves_gpu: bool

    def __call__(self, job: Job, stop: threading.Event) -> Result:
        try:
            with gpus.reserved(job.arch if self.reserves_gpu else "cpu", stop, log.info):
                return self.run(job, replace(self.options, stop=stop))
        except stages.FAILURES as error:
            return Result.failure(job, str(error))
        except Exception as error:
            log.exception("%s failed", job.title)
            return Result.failure(job, f"{type(error).__name__}: {error}")
        except BaseException as error:
            return Result.failure(job, str(error) or "Stopped by a signal.", "stopped")


@contextlib.contextmanager
def _holding(output: str, run_id: str | None) -> Iterator[Backend]:
    with contextlib.ExitStack() as stack:
        backend = open_backend(output)
        stack.callback(backend.release)
        backend.acquire(new_holder(run_id))
        yield backend


def clear_sweep(output: str) -> None:
    """Remove the stores of the sweep at `output`, if there is one, and then its manifest."""
    if old := read_manifest(output):
        with _holding(output, None) as backend:
            for folder in (*old.folders, *old.earlier):
                store.remove(store.join(output, folder))
            backend.delete([FILE])


def _clear(checked: Checked) -> None:
    """All at once, or an interrupted sweep would show old points beside new ones."""
    clear_sweep(checked.job.output)
    for output in {checked.job.output, *(run.output for run in checked.runs())}:
        store.remove(output)


@contextlib.contextmanager
def _recorded(output: str, manifest: Manifest, results: dict[str, Result]) -> Iterator[None]:
    manifest.write(output)
    try:
        yield
    finally:
        ended = {folder: results.get(store.join(output, folder)) for folder in manifest.folders}
        if errors := {folder: end.error for folder, end in ended.items() if end and end.status == "failed"}:
            replace(manifest, errors=errors).write(output)


def run_batch(batch: Sequence[Checked], options: stages.Options, executor: Executor, log: Log) -> list[Result]:
    """One result for each job. Progress is counted in points."""
    results = {output: result for checked in batch for output, result in checked.finished.items()}
    total, skipped, began = sum(checked.size for checked in batch), len(results), time.perf_counter()
    if skipped:
        log(logging.INFO, f"{skipped:,} of {total:,} points are already finished.")
    with contextlib.ExitStack() as stack:
        for checked in batch:
            if options.overwrite:
                _clear(checked)
            if checked.manifest:
                stack.enter_context(_holding(checked.job.output, options.run_id))
                stack.enter_context(_recorded(checked.job.output, checked.manifest, results))
        pending = (run for checked in batch for run in checked.runs() if run.output not in checked.finished)
        for_points = stages.Options(more=options.more, run_id=options.run_id)
        for result in stack.enter_context(contextlib.closing(executor(batch, pending, for_points))):
            if result:
                results[result.output] = result
                if not result.ok:
                    log(logging.ERROR, str(result))
            if options.progress:
                rate = (len(results) - skipped) / (time.perf_counter() - began)
                options.progress(stepping.Progress(len(results), skipped, total, rate))
            if options.stop and options.stop.is_set():
                raise stepping.Stopped(f"Stopped after {len(results):,} of {total:,} points. Running again resumes.")
    return [_gathered(checked, results, time.perf_counter() - began) for checked in batch]


def _gathered(checked: Checked, results: dict[str, Result], seconds: float) -> Result:
    job = checked.job
    if checked.manifest is None:
        return results[job.output]
    return Result.of_points(job.name, job.output, [results[run.output] for run in checked.runs()], seconds)
