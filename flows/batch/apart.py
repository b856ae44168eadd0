"""Checking jobs in a short-lived process, so that the caller, which only starts others, never has a CUDA context.

A context lasts as long as its process. It takes memory, and on a GPU in exclusive mode it shuts all others out.
"""

import contextlib
import logging
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from logging.handlers import QueueHandler
from typing import TypeVar

from loky import BrokenProcessPool, ProcessPoolExecutor
from ti_flows import gpus
from ti_flows.job import Job
from ti_flows.stepping import RunFailed, Stopped
from ti_flows.stepping.stop import POLL_SECONDS, WARNING_SIGNALS, reason_of

STOPPING_SIGNALS = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM, *WARNING_SIGNALS)
T = TypeVar("T")
log = logging.getLogger("ti_flows")


@contextlib.contextmanager
def signals_held_back() -> Iterator[None]:
    """A process that this thread starts meanwhile gets no stopping signal until it asks for them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def without_cuda_here(
    jobs: Sequence[Job], work: Callable[[], T], stop: threading.Event | None = None, *, takes_turn: bool = False
) -> T:
    """Do `work`, elsewhere if the jobs would use a GPU. With `takes_turn`, it waits for one that no run has."""
    if all(job.arch == "cpu" for job in jobs) or not gpus.visible():
        return work()
    stop = stop or threading.Event()
    with gpus.for_child(stop, log.info) if takes_turn else contextlib.nullcontext() as env:
        outcome, records = _in_child(work, stop, env)
    for record in records:
        log.log(record.levelno, record.getMessage())
    return outcome


def in_a_new_process(work: Callable[[], T]) -> T:
    """Do `work` with nothing left over from what this process has done. What it logs is dropped."""
    return _in_child(work, threading.Event(), None)[0]


def in_a_stoppable_process(work: Callable[[], T], stop: threading.Event, env: Mapping[str, str], did: str) -> T:
    """`did` follows "The process that"."""
    try:
        return _in_child(work, stop, env, did)[0]
    except Stopped:
        raise Stopped(f"Stopped by {reason_of(stop)}.") from None


def _in_child(
    work: Callable[[], T], stop: threading.Event, env: Mapping[str, str] | None, did: str = "checked the job"
) -> tuple[T, list[logging.LogRecord]]:
    pool, is_done = ProcessPoolExecutor(1, initializer=_end_with, initargs=(os.getpid(),), env=env), False
    try:
        with signals_held_back():
            future = pool.submit(_logged, work)
        while not wait([future], POLL_SECONDS).done:
            if reason := reason_of(stop):
                raise Stopped(f"Stopped by {reason} before the run began.")
        is_done = True
        result: tuple[T, list[logging.LogRecord]] = future.result()
    except BrokenProcessPool:
        raise RunFailed(f"The process that {did} died: it was killed, or the job's code crashed it.") from None
    finally:
        pool.shutdown(kill_workers=not is_done)  # One that is killed leaves its semaphores behind.
    return result


def _end_with(parent: int) -> None:
    def follow() -> None:
        while os.getppid() == parent:
            time.sleep(POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=follow, daemon=True).start()


def _logged(work: Callable[[], T]) -> tuple[T, list[logging.LogRecord]]:
    records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
    log.handlers, log.propagate = [QueueHandler(records)], False
    log.setLevel(logging.INFO)
    return work(), [records.get() for _ in range(records.qsize())]
