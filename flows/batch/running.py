"""Running a batch to its end, whichever of its points fail, and keeping the sweeps' manifests true."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ti_flows import stages, stepping, store
from ti_flows.batch.checked import Checked
from ti_flows.batch.manifest import FILE, read_manifest
from ti_flows.batch.shards import WHOLE, Shard
from ti_flows.batch.summary import summarising
from ti_flows.job import Job
from ti_flows.results import Result
from ti_flows.stepping.stop import OUT_OF_TIME, StopRequest
from ti_flows.store.backends.locations import open_backend
from ti_flows.store.backends.process import new_holder
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.writing import summaries

Log = Callable[[int, str], None]
Stages = Callable[[Job, stages.Options], Result]
Turn = Callable[[str, threading.Event, Callable[[str], None]], contextlib.AbstractContextManager[object]]
"""Waits for a GPU, as `gpus.reserved` does."""
Executor = Callable[["Tally", stages.Options], None]
"""Runs a tally's pending jobs somewhere. It calls `check` about five times a second, and stops them if that raises."""

log = logging.getLogger("ti_flows")


def run_here(job: Job, options: stages.Options) -> Result:
    return stages.run(stages.compile(stages.build(job)), options, log.log)


@dataclass(frozen=True)
class PointRunner:
    """What a worker does with each point. It travels to the worker by pickle."""

    run: Stages
    options: stages.Options
    deadline: float | None

    def __call__(self, job: Job, wider: threading.Event, turn: Turn) -> Result:
        stop = StopRequest(wider, self.deadline)
        try:
            with turn(job.arch, stop, log.info):
                return self.run(job, replace(self.options, stop=stop))
        except stages.FAILURES as error:
            return replace(Result.failure(job, str(error)), _is_busy=isinstance(error, store.StoreBusy))
        except Exception as error:
            log.exception("%s failed", job.title)
            return Result.failure(job, f"{type(error).__name__}: {error}")
        except BaseException as error:
            return Result.failure(job, str(error) or "Stopped by a signal.", "stopped")


@contextlib.contextmanager
def _holding(output: str, run_id: str | None, shard: Shard = WHOLE) -> Iterator[Backend]:
    """Shards keep out a command that would take the whole sweep, and not each other."""
    with contextlib.ExitStack() as stack:
        backend = open_backend(output)
        stack.callback(backend.release)
        if shard.is_whole:
            backend.acquire(new_holder(run_id))
        else:
            backend.share()
        yield backend


def clear_sweep(output: str) -> None:
    """Remove the stores of the sweep at `output`, if there is one, and then its manifest."""
    if old := read_manifest(output):
        with _holding(output, None) as backend:
            summaries.forget(output)
            for folder in (*old.folders, *old.earlier):
                store.remove(store.join(output, folder))
            backend.delete([FILE])


def clear(checked: Checked) -> None:
    """All at once, or an interrupted sweep would show old points beside new ones."""
    clear_sweep(checked.job.output)
    for output in {checked.job.output, *(run.output for run in checked.runs())}:
        store.remove(output)


@contextlib.contextmanager
def _recorded(checked: Checked, tally: "Tally") -> Iterator[None]:
    assert checked.manifest
    output, manifest, folders = checked.job.output, checked.manifest, {folder for folder, _ in checked.points()}

    def result(folder: str) -> Result | None:
        return tally.results.get(store.join(output, folder))

    def write(errors: dict[str, str]) -> None:
        """The errors of other shards stay."""
        old, others = read_manifest(output), set(manifest.folders) - folders
        kept = {folder: error for folder, error in old.errors.items() if folder in others} if old else {}
        if (new := replace(manifest, errors=kept | errors)) != old:
            new.write(output)

    with _holding(output, tally.options.run_id, checked.shard):
        write({})
        try:
            with summarising(output, manifest, checked.shard, lambda f: bool((r := result(f)) and r.ok), tally.stop):
                yield
        finally:
            ended = {folder: result(folder) for folder in manifest.folders}
            if errors := {folder: end.error for folder, end in ended.items() if end and end.status == "failed"}:
                write(errors)


class Tally:
    """How far a batch has got. Progress is counted in points."""

    def __init__(self, batch: Sequence[Checked], options: stages.Options, log: Log) -> None:
        self.batch, self.options, self.log = batch, options, log
        self.stop = options.stop if isinstance(options.stop, StopRequest) else StopRequest(options.stop)
        self.results = {output: result for checked in batch for output, result in checked.finished.items()}
        """By output."""
        self.pending = (run for checked in batch for run in checked.runs() if run.output not in checked.finished)
        self.total, self.skipped = sum(checked.size for checked in batch), len(self.results)
        self.began = time.perf_counter()

    def add(self, result: Result) -> None:
        self.results[result.output] = result
        if not result.ok:
            self.log(logging.ERROR if result.status == "failed" else logging.WARNING, str(result))
        # A point knows how long its checkpoint takes, and so is the first to see that time is up.
        for reason in OUT_OF_TIME:
            if result.status == "stopped" and result.error.startswith(f"Stopped by {reason}"):
                self.stop.ask(reason)

    def check(self) -> None:
        if self.options.progress:
            rate = (len(self.results) - self.skipped) / (time.perf_counter() - self.began)
            self.options.progress(stepping.Progress(len(self.results), self.skipped, self.total, rate))
        if self.stop.is_set():
            raise stepping.Stopped

    def raise_if_cut_short(self) -> None:
        stopped = [result for result in self.results.values() if result.status == "stopped"]
        if (ended := len(self.results) - len(stopped)) < self.total:
            summary = f"Stopped by {self.stop.reason} after {ended:,} of {self.total:,} points. Running again resumes."
            raise stepping.Stopped("\n  ".join([summary, *(f"{end.name}: {end.error}" for end in stopped[:20])]))


def run_batch(tally: Tally, executor: Executor) -> list[Result]:
    """One result for each job. If this raises, the tally has those of the points that began."""
    options = tally.options
    if tally.skipped:
        tally.log(logging.INFO, f"{tally.skipped:,} of {tally.total:,} points are already finished.")
    try:
        tally.check()
        with contextlib.ExitStack() as stack:
            for checked in tally.batch:
                if options.overwrite:
                    clear(checked)
                if checked.manifest:
                    stack.enter_context(_recorded(checked, tally))
            # A retry of the flow run must not add steps to the points that it has already extended.
            executor(
                tally,
                stages.Options(
                    more=options.more,
                    accept_changes=options.accept_changes,
                    run_id=options.run_id if options.more else None,
                ),
            )
    except stepping.Stopped:
        tally.raise_if_cut_short()
    return [_gathered(checked, tally.results, time.perf_counter() - tally.began) for checked in tally.batch]


def complete_summary(checked: Checked, stop: threading.Event) -> Result:
    """The result of a job that is finished. A kill may have kept its last points out of the summary."""
    if checked.manifest:
        with summarising(checked.job.output, checked.manifest, checked.shard, lambda _: True, stop):
            pass
    return _gathered(checked, dict(checked.finished), 0.0)


def _gathered(checked: Checked, results: dict[str, Result], seconds: float) -> Result:
    job = checked.job
    if checked.manifest is None:
        return results[job.output]
    name = job.name if checked.shard.is_whole else f"{job.name}, shard {checked.shard}"
    return Result.of_points(name, job.output, [results[run.output] for run in checked.runs()], seconds)
