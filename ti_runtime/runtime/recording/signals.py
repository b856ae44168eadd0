"""Keeps Python's signal handlers, and so `KeyboardInterrupt`, out of a piece of work that must be done whole."""

import importlib
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

Result = TypeVar("Result")

# The functions of `signal` only wrap these, and take ten times as long, as they try to make an enum of each handler.
_native = importlib.import_module("_signal")
_handler_of = _native.getsignal
_NAMES = "SIGUSR2", "SIGUSR1", "SIGHUP", "SIGALRM", "SIGTERM", "SIGINT"  # those whose handlers often raise
_NUMBERS = [int(getattr(signal, name)) for name in _NAMES]


def undisturbed(work: Callable[[Any, Any], Result], first: Any, second: Any) -> Result:
    """The handlers of the signals that came meanwhile run afterwards."""
    if threading.get_ident() != threading.main_thread().ident:  # no other thread runs them
        return work(first, second)
    came: dict[int, FrameType | None] = {}
    handlers = {}
    try:
        for number in _NUMBERS:
            if callable(handler := _handler_of(number)):
                handlers[number] = handler
                _native.signal(number, came.__setitem__)
        return work(first, second)
    finally:
        for number, handler in handlers.items():
            _native.signal(number, handler)
        for number, frame in came.items():
            handlers[number](number, frame)
