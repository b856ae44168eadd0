"""The calling thread's part in a run: reporting, and turning any interruption into an orderly stop.

It does none of the work, so the step count and the store are never caught half updated.
"""

import contextlib
import functools
import logging
import queue
import signal
import threading
import time
from collections.abc import Callable
from typing import Protocol

from ti_flows.stepping.plan import Outcome, Plan, Progress, Stopped
from ti_flows.stepping.runner import Runner
from ti_flows.stepping.simulation import Simulation
from ti_flows.stepping.stop import TIME_LIMIT, WARNING_SIGNALS, StopRequest, name_of, on_signals, reason_of, wind_down
from ti_flows.store.backends.locations import open_backend
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import StoreBusy

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, *WARNING_SIGNALS)
REPORT_SECONDS = 0.2
Log = Callable[[int, str], None]


class Attempt(Protocol):
    progress: Progress | None

    @property
    def seconds_to_stop(self) -> float:
        """About how long a step and a checkpoint take."""

    def run(self) -> Outcome: ...


MakeAttempt = Callable[[Backend, Log, Callable[[], str | None]], Attempt]
"""Takes the store, where to log, and what gives the reason to stop if there is one."""


class Supervisor:
    def __init__(self, output: str, make_attempt: MakeAttempt, log: Log, stop: threading.Event | None) -> None:
        self._log, self._stop = log, stop
        self._reason: str | None = None
        self._messages: queue.SimpleQueue[tuple[int, str]] = queue.SimpleQueue()
        self._backend = open_backend(output)
        self._runner = make_attempt(self._backend, lambda *entry: self._messages.put(entry), self._why_stop)
        self._result: Outcome | BaseException | None = None
        self._has_begun = False
        self._began = time.time()
        self._done = threading.Event()

    def _ask_to_stop(self, reason: str) -> None:
        """Takes no lock, so that a signal handler may call it."""
        self._reason = self._reason or reason
        self._backend.hurry()

    def _why_stop(self) -> str | None:
        if isinstance(self._stop, StopRequest) and self._stop.deadline and self._is_time_to_stop(self._stop.deadline):
            self._stop.ask(TIME_LIMIT)
        if self._stop and (reason := reason_of(self._stop)):
            self._ask_to_stop(reason)
        return self._reason

    def _is_time_to_stop(self, deadline: float) -> bool:
        """A step and a checkpoint may be under way, and then another of each must fit."""
        needed = 2 * self._runner.seconds_to_stop
        # A cautious estimate must not keep a run that is requeued from ever advancing.
        return time.time() + min(needed, (deadline - self._began) / 2) >= deadline

    def _work(self) -> None:
        self._has_begun = True
        try:
            if reason := self._why_stop():
                raise Stopped(f"Stopped by {reason} before the run began.")
            self._result = self._runner.run()
        except BaseException as error:
            self._result = error
        self._done.set()

    def _relay_messages(self) -> None:
        while not self._messages.empty():
            self._log(*self._messages.get())

    def _watch(self, progress: Callable[[Progress], None] | None) -> None:
        threading.Thread(target=self._work, name="ti-flows-steps", daemon=True).start()
        is_done = False
        while not is_done:
            is_done = self._done.wait(REPORT_SECONDS)
            self._why_stop()
            self._relay_messages()
            if progress and self._runner.progress:
                progress(self._runner.progress)

    def _wind_down(self, cause: BaseException) -> None:
        wind_down(lambda: self._ask_to_stop(name_of(cause)), lambda: self._done.is_set() or not self._has_begun)
        with contextlib.suppress(Exception):  # The log itself may be what failed.
            self._relay_messages()
            if isinstance(self._result, BaseException):
                self._log(logging.WARNING if isinstance(self._result, Stopped) else logging.ERROR, str(self._result))

    def run(self, progress: Callable[[Progress], None] | None) -> Outcome:
        with on_signals(ENDING_SIGNALS, self._ask_to_stop):
            try:
                self._watch(progress)
            except BaseException as cause:
                self._wind_down(cause)
                raise
        if isinstance(self._result, Outcome):
            # The caller must not go on to further work, and only `stop` would tell it so.
            if self._reason and not (self._stop and self._stop.is_set()):
                raise Stopped(f"Stopped by {self._reason}, just as the run finished.")
            return self._result
        if self._reason and isinstance(self._result, StoreBusy):
            raise Stopped(f"Stopped by {self._reason} while waiting for the store.")
        assert self._result is not None
        raise self._result


def run(
    plan: Plan,
    simulation: Simulation,
    *,
    progress: Callable[[Progress], None] | None = None,
    log: Callable[[int, str], None] | None = None,
    stop: threading.Event | None = None,
) -> Outcome:
    """Start, resume or extend the run at `plan.output`. The callbacks are called on this thread and delay no step.

    An exception in this thread, of any kind, is raised again once a checkpoint has been written. `stop`, or one of
    `ENDING_SIGNALS` that has no other handler, gives a checkpoint and `Stopped`.
    """
    attempt = functools.partial(Runner, plan, simulation)
    return Supervisor(plan.output, attempt, log or logging.getLogger("ti_flows").log, stop).run(progress)
