"""Asking work to stop, and waiting until it has.

Signals and asynchronous exceptions can arrive between any two instructions of the main thread. So the work has
another thread, and hears of them only through a request that it looks at when it is ready.
"""

import contextlib
import contextvars
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

TIME_LIMIT = "the time limit"
WARNING_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
"""What batch schedulers and CPU limits send some time before they kill a job."""
OUT_OF_TIME = (TIME_LIMIT, *(number.name for number in WARNING_SIGNALS))
# One key press can arrive twice, through the terminal and through a wrapper process.
REPEATED_INTERRUPT_SECONDS = 1.0
ABANDON_SECONDS = 3.0
POLL_SECONDS = 0.2
T = TypeVar("T")


class StopRequest(threading.Event):
    """To be polled, not waited for. It also counts as set past its deadline, or once the wider request is."""

    def __init__(self, wider: threading.Event | None = None, deadline: float | None = None) -> None:
        super().__init__()
        self.deadline = deadline
        """The `time.time()` by which the checkpoint must be written."""
        self._is_abandoned = False
        self._wider = wider
        self._reason: str | None = None

    @property
    def is_abandoned(self) -> bool:
        """Nobody waits for a checkpoint any longer."""
        return self._is_abandoned or (isinstance(self._wider, StopRequest) and self._wider.is_abandoned)

    def abandon(self) -> None:
        self._is_abandoned = True

    def ask(self, reason: str) -> None:
        """`reason` follows "Stopped by". This takes no lock, so that a signal handler may call it."""
        self._reason = self._reason or reason

    def set(self) -> None:
        self.ask("request")

    def is_set(self) -> bool:
        return self.reason is not None

    @property
    def reason(self) -> str | None:
        if self._wider and (wider := reason_of(self._wider)):
            self.ask(wider)
        if self.deadline and time.time() >= self.deadline:
            self.ask(TIME_LIMIT)
        return self._reason


def reason_of(stop: threading.Event) -> str | None:
    if isinstance(stop, StopRequest):
        return stop.reason
    return "request" if stop.is_set() else None


def name_of(interruption: BaseException) -> str:
    return "Ctrl-C" if isinstance(interruption, KeyboardInterrupt) else type(interruption).__name__


@contextlib.contextmanager
def on_signals(numbers: Iterable[signal.Signals], ask: Callable[[str], None]) -> Iterator[None]:
    """A handler that someone else installed, such as Prefect's, is left in place, and so is `nohup`."""
    is_main = threading.current_thread() is threading.main_thread()
    unhandled = [number for number in numbers if is_main and signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in unhandled:
            signal.signal(number, lambda caught, _: ask(signal.Signals(caught).name))
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


def wind_down(ask: Callable[[], None], is_done: Callable[[], bool]) -> None:
    """Ask, and wait through any further interruption. Only another Ctrl-C cuts that short."""
    began = time.monotonic()
    while True:
        try:
            ask()
            while not is_done():
                time.sleep(POLL_SECONDS / 10)
            return
        except KeyboardInterrupt:
            if time.monotonic() - began > REPEATED_INTERRUPT_SECONDS:
                raise
        except BaseException:
            continue


def _thread_for(work: Callable[[], T], outcome: "Future[T]") -> threading.Thread:
    """A daemon, so that work which has been abandoned does not keep the process."""

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    return threading.Thread(target=contextvars.copy_context().run, args=(attempt,), name="ti-flows-work", daemon=True)


def on_a_thread(work: Callable[[], T]) -> "Future[T]":
    outcome: Future[T] = Future()
    _thread_for(work, outcome).start()
    return outcome


def shielded(work: Callable[[], T], stop: StopRequest, name: Callable[[BaseException], str] = name_of) -> T:
    """Do `work` on another thread. An exception in this one sets `stop`, and is raised again after the work."""
    outcome: Future[T] = Future()
    thread = _thread_for(work, outcome)
    try:
        thread.start()
        while not outcome.done():
            thread.join(POLL_SECONDS)
    except BaseException as interruption:
        reason = name(interruption)
        try:
            wind_down(lambda: stop.ask(reason), lambda: outcome.done() or thread.ident is None)
        except KeyboardInterrupt:
            stop.abandon()
            deadline = time.monotonic() + ABANDON_SECONDS
            wind_down(stop.set, lambda: outcome.done() or time.monotonic() > deadline)  # For it to kill its workers.
        raise
    return outcome.result()
