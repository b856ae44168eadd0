"""Points in worker processes on this machine, one to a GPU.

Even a lone worker is another process, so a kernel that crashes it, or spoils its CUDA context, costs one point.
"""

import gc
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from loky import BrokenProcessPool, ProcessPoolExecutor, cpu_count
from ti_flows import gpus, stages
from ti_flows.batch.checked import Checked
from ti_flows.batch.running import Attempt, Stages
from ti_flows.job import Job
from ti_flows.results import Result


@dataclass(frozen=True)
class Processes:
    run: Stages
    count: int | None = None
    """By default, one for each GPU, which then takes turns with other commands' workers."""

    def __call__(
        self, batch: Sequence[Checked], jobs: Iterator[Job], options: stages.Options
    ) -> Generator[Result | None, None, None]:
        devices = gpus.visible() if any(checked.job.arch != "cpu" for checked in batch) else []
        count = self.count or len(devices) or 1
        threads = os.environ.get("TI_NUM_THREADS") or str(max(cpu_count() // count, 1))
        listening, telling = Pipe(duplex=False)
        attempt = Attempt(self.run, options, reserves_gpu=self.count is None)

        def start(slot: int) -> ProcessPoolExecutor:
            env = {"TI_NUM_THREADS": threads} | ({gpus.VISIBLE: devices[slot % len(devices)]} if devices else {})
            return ProcessPoolExecutor(1, initializer=_begin, initargs=(attempt, listening, os.getpid()), env=env)

        pools: dict[int, ProcessPoolExecutor] = {}
        running: dict[Future[tuple[Result, bool]], tuple[int, Job]] = {}
        try:
            if count > 1:
                _compile_once(batch)
            while True:
                for slot in set(range(count)) - {slot for slot, _ in running.values()}:
                    if job := next(jobs, None):
                        pools[slot] = pools.get(slot) or start(slot)
                        running[pools[slot].submit(_work, job)] = slot, job
                if not running:
                    return
                for future in wait(running, timeout=0.2, return_when=FIRST_COMPLETED).done:
                    slot, job = running.pop(future)
                    result, is_sound = _outcome(future, job)
                    if not is_sound:
                        pools.pop(slot).shutdown()
                    yield result
                yield None
        finally:
            telling.close()
            for pool in pools.values():
                pool.shutdown()


def _compile_once(batch: Sequence[Checked]) -> None:
    """Fill the disk cache, which the workers would otherwise all miss at the same moment."""
    for checked in batch:
        if checked.size - len(checked.finished) > 1:
            stages.compile(checked.built)
    stages.release()


def _outcome(future: Future[tuple[Result, bool]], job: Job) -> tuple[Result, bool]:
    try:
        return future.result()
    except BrokenProcessPool:
        cause = "Its process died: it was killed, ran out of memory, or a kernel wrote outside an array."
        return Result.failure(job, cause), False


class _Worker:
    """The state of a worker process."""

    attempt: Callable[[Job, threading.Event], Result]
    stop = threading.Event()
    busy = threading.Lock()


def _begin(attempt: Attempt, listening: Connection, parent: int) -> None:
    _Worker.attempt = attempt
    gc.freeze()  # What has been imported lasts, and need not be scanned after each few points.
    logging.basicConfig(format="%(levelname)s: %(message)s")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets it too, and says when to stop.
    signal.signal(signal.SIGTERM, lambda *_: _Worker.stop.set())
    threading.Thread(target=_follow, args=(listening, parent), daemon=True).start()


def _follow(listening: Connection, parent: int) -> None:
    """The parent closes the pipe to stop its workers, and so does its death."""
    listening.poll(None)
    _Worker.stop.set()
    while os.getppid() == parent:
        time.sleep(0.2)
    with _Worker.busy:
        os._exit(1)


def _work(job: Job) -> tuple[Result, bool]:
    with _Worker.busy:
        result = _Worker.attempt(job, _Worker.stop)
    return result, not _Worker.stop.is_set() and (result.ok or stages.device_is_sound())
