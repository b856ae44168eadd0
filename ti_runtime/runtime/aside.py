"""A second program in the process, which takes the place of the current one for a while and harms nothing of it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ti_runtime.runtime import logs, program
from ti_runtime.runtime.program import Program

_LOCK_SECONDS = 0.5


class Guest:
    """Keeps the program that was started within `visiting`, from one such block to the next.

    The current program is that of the whole process, so that any thread which a block starts has it too. The blocks
    may nest, but threads must take turns.
    """

    def __init__(self) -> None:
        self.departures = 0
        """How often the block has been left. A thread that it started can tell by this that it has been left behind."""
        self._program: Program | None = None
        self._level = logging.NOTSET
        self._hosts: list[Program | None] = []

    @property
    def host(self) -> Program | None:
        """The program that is current outside the blocks."""
        return next(iter(self._hosts), program.peek())

    @property
    def is_visiting(self) -> bool:
        return bool(self._hosts)

    @contextmanager
    def visiting(self) -> Iterator[None]:
        """Within the block, `ti.init` and `ti.reset` end only the guest's program."""
        if self._hosts:
            yield
            return
        host, level = program.peek(), logs.LOGGER.level
        try:
            self._hosts.append(host)
            program.switch_to(self._program)
            logs.adopt_logging_level(self._level)
            yield
        finally:
            self.departures += 1
            if host is None or program.peek() is not host:
                self._program, self._level = program.peek(), logs.LOGGER.level
            program.switch_to(host)
            if logs.LOGGER.level is not level:  # Setting it visits every logger of the process.
                logs.LOGGER.setLevel(level)
            self._hosts.clear()

    def end(self) -> None:
        """Ends the guest's program. If a kernel of it is still running, its memory is freed when that returns."""
        ended = program.switch_to(None) if self._hosts else self._program
        self._program, self._level = None, logging.NOTSET
        if ended is None:
            return
        ended.alive = False
        if ended.queue.mutex.acquire(timeout=_LOCK_SECONDS):
            ended.queue.mutex.release()
            ended.end()
        else:
            threading.Thread(target=ended.end, daemon=True).start()


JOBS = Guest()
"""The program of jobs, apart from that of whoever runs them."""
