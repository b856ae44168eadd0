"""Points in worker processes on this machine, one to a GPU.

Even a lone worker is another process, so a kernel that crashes it, or spoils its CUDA context, costs one point.
"""

import collections
import contextlib
import gc
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from loky import BrokenProcessPool, ProcessPoolExecutor
from ti_flows import gpus, stages
from ti_flows.batch.apart import STOPPING_SIGNALS, signals_held_back
from ti_flows.batch.running import PointRunner, Stages, Tally
from ti_flows.job import Job
from ti_flows.results import Result
from ti_flows.stepping.stop import POLL_SECONDS, WARNING_SIGNALS, StopRequest

from ti_runtime.backends.devices import usable_cores

DIED = "Its process died: it was killed, ran out of memory, or a kernel wrote outside an array."
ORPHAN_SECONDS = 600
"""How long a worker whose parent has died goes on trying to reach a checkpoint."""


def devices_for(jobs: Sequence[Job]) -> list[str]:
    return gpus.visible() if any(job.arch != "cpu" for job in jobs) else []


def worker_count(jobs: Sequence[Job], wanted: int | None) -> int:
    return wanted or len(devices_for(jobs)) or 1


class Slots:
    """The places for workers, which stages that run side by side share. With GPUs, each place has one of them."""

    def __init__(self, count: int, cores: int | None = None) -> None:
        self.threads = max((cores or usable_cores()) // count, 1)
        self._free = collections.deque(range(count))

    def take(self) -> int | None:
        with contextlib.suppress(IndexError):
            return self._free.popleft()
        return None

    def give_back(self, slot: int) -> None:
        self._free.append(slot)


@dataclass(frozen=True)
class Processes:
    run: Stages
    count: int | None = None
    """By default, one for each GPU, which then takes turns with other commands' workers."""
    slots: Slots | None = None

    def __call__(self, tally: Tally, options: stages.Options) -> None:
        jobs = [checked.job for checked in tally.batch]
        devices, slots = devices_for(jobs), self.slots or Slots(worker_count(jobs, self.count))
        threads = os.environ.get("TI_NUM_THREADS") or str(slots.threads)
        listening, telling = Pipe(duplex=False)
        arguments = (PointRunner(self.run, options, tally.stop.deadline), self.count is None, listening, os.getpid())
        pools: dict[int, ProcessPoolExecutor] = {}
        running: dict[Future[tuple[Result, bool]], tuple[int, Job]] = {}

        def submit(slot: int, job: Job) -> None:
            env = {"TI_NUM_THREADS": threads} | ({gpus.VISIBLE: devices[slot % len(devices)]} if devices else {})
            pools[slot] = pools.get(slot) or ProcessPoolExecutor(1, initializer=_begin, initargs=arguments, env=env)
            with signals_held_back():
                running[pools[slot].submit(_work, job)] = slot, job

        def free(slot: int, *, kill: bool = False) -> None:
            pools.pop(slot).shutdown(kill_workers=kill)
            slots.give_back(slot)

        def collect() -> None:
            for future in wait(running, timeout=0.2, return_when=FIRST_COMPLETED).done:
                slot, job = running.pop(future)
                result, is_sound = _outcome(future, job)
                if not is_sound:
                    free(slot)
                tally.add(result)

        try:
            job = next(tally.pending, None)
            while True:
                idle = pools.keys() - {slot for slot, _ in running.values()}
                while job and (slot := idle.pop() if idle else slots.take()) is not None:
                    submit(slot, job)
                    job = next(tally.pending, None)
                for slot in idle:  # Its GPU is free for others.
                    free(slot)
                if running:
                    collect()
                elif job:
                    time.sleep(POLL_SECONDS)
                else:
                    return
                tally.check()
        finally:
            telling.close()
            while running and not tally.stop.is_abandoned:
                collect()
            for slot in list(pools):
                free(slot, kill=bool(running))


def _outcome(future: Future[tuple[Result, bool]], job: Job) -> tuple[Result, bool]:
    try:
        return future.result()
    except BrokenProcessPool:
        return Result.failure(job, DIED), False


class _Worker:
    """The state of a worker process."""

    runner: PointRunner
    takes_turns: bool
    stop = StopRequest()
    busy = threading.Lock()


def _begin(runner: PointRunner, takes_turns: bool, listening: Connection, parent: int) -> None:
    _Worker.runner, _Worker.takes_turns = runner, takes_turns
    gc.freeze()  # What has been imported lasts, and need not be scanned after each few points.
    logging.basicConfig(format="%(levelname)s: %(message)s")
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # The parent gets these too, and says when to stop.
    signal.signal(signal.SIGTERM, lambda *_: _Worker.stop.set())
    for number in WARNING_SIGNALS:
        signal.signal(number, lambda caught, _: _Worker.stop.ask(signal.Signals(caught).name))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPPING_SIGNALS)
    threading.Thread(target=_follow, args=(listening, parent), daemon=True).start()


def _follow(listening: Connection, parent: int) -> None:
    """The parent closes the pipe to stop its workers, and so does its death."""
    listening.poll(None)
    _Worker.stop.set()
    while os.getppid() == parent:
        time.sleep(0.2)
    _Worker.busy.acquire(timeout=ORPHAN_SECONDS)
    os._exit(1)


@contextlib.contextmanager
def _turn(arch: str, stop: threading.Event, waiting: Callable[[str], None]) -> Iterator[None]:
    """A worker keeps its CUDA context and its arrays between points, and so it keeps its GPU."""
    if _Worker.takes_turns:
        gpus.hold(arch, stop, waiting)
    yield


def _work(job: Job) -> tuple[Result, bool]:
    with _Worker.busy:
        result = _Worker.runner(job, _Worker.stop, _turn)
    return result, not _Worker.stop.is_set() and (result.ok or stages.device_is_sound())
