"""The calling thread's part in a run: reporting, and turning any interruption into an orderly stop.

Signals and asynchronous exceptions can arrive between any two instructions of the calling thread. So it does none of
the work, and the step count and the store are never caught half updated.
"""

import contextlib
import logging
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator

from ti_flows.stepping.plan import Outcome, Plan, Progress, Simulation, Stopped
from ti_flows.stepping.runner import Runner
from ti_flows.store.backend import open_backend
from ti_flows.store.errors import StoreBusy

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
REPORT_SECONDS = 0.2
# One key press can arrive twice, through the terminal and through a wrapper process.
REPEATED_INTERRUPT_SECONDS = 1.0


class _Supervisor:
    def __init__(
        self, plan: Plan, simulation: Simulation, log: Callable[[int, str], None], stop: threading.Event | None
    ) -> None:
        self._log, self._stop = log, stop
        self._reason: str | None = None
        self._messages: queue.SimpleQueue[tuple[int, str]] = queue.SimpleQueue()
        self._backend = open_backend(plan.output)
        self._runner = Runner(plan, simulation, self._backend, lambda *entry: self._messages.put(entry), self._why_stop)
        self._result: Outcome | BaseException | None = None
        self._has_begun = False
        self._done = threading.Event()

    def _ask_to_stop(self, reason: str) -> None:
        """Takes no lock, so that a signal handler may call it."""
        self._reason = self._reason or reason
        self._backend.hurry()

    def _why_stop(self) -> str | None:
        if self._stop and self._stop.is_set():
            self._ask_to_stop("request")
        return self._reason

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

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """A handler that someone else installed, such as Prefect's, raises in this thread and is left in place."""
        is_main = threading.current_thread() is threading.main_thread()
        unhandled = [number for number in ENDING_SIGNALS if is_main and signal.getsignal(number) == signal.SIG_DFL]
        try:
            for number in unhandled:
                signal.signal(number, lambda caught, _: self._ask_to_stop(signal.Signals(caught).name))
            yield
        finally:
            for number in unhandled:
                signal.signal(number, signal.SIG_DFL)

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
        """Wait for the checkpoint. Only another Ctrl-C cuts that short."""
        began = time.monotonic()
        while True:
            try:
                self._ask_to_stop("Ctrl-C" if isinstance(cause, KeyboardInterrupt) else type(cause).__name__)
                while self._has_begun and not self._done.wait(REPORT_SECONDS):
                    pass
                break
            except KeyboardInterrupt:
                if time.monotonic() - began > REPEATED_INTERRUPT_SECONDS:
                    raise
            except BaseException:
                continue
        with contextlib.suppress(Exception):  # The log itself may be what failed.
            self._relay_messages()
            if isinstance(self._result, BaseException):
                self._log(logging.WARNING if isinstance(self._result, Stopped) else logging.ERROR, str(self._result))

    def run(self, progress: Callable[[Progress], None] | None) -> Outcome:
        with self._catching_signals():
            try:
                self._watch(progress)
            except BaseException as cause:
                self._wind_down(cause)
                raise
        if isinstance(self._result, Outcome):
            if self._reason not in (None, "request"):  # After a signal the caller must not go on to further work.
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

    An exception in this thread, of any kind, is raised again once a checkpoint has been written. `stop`, or a SIGTERM
    or SIGHUP that has no other handler, gives a checkpoint and `Stopped`.
    """
    return _Supervisor(plan, simulation, log or logging.getLogger("ti_flows").log, stop).run(progress)
