"""Taichi's logging levels, on Python's logger `ti_runtime`, and warnings for the user's own code."""

import logging
import sys
import warnings
from types import FrameType

TRACE, DEBUG, INFO, WARN, ERROR, CRITICAL = "trace", "debug", "info", "warn", "error", "critical"
LOGGER = logging.getLogger("ti_runtime")

_LEVELS = {TRACE: 5, DEBUG: 10, INFO: 20, WARN: 30, ERROR: 40, CRITICAL: 50, "off": 60}


class _LevelError(ValueError, RuntimeError):
    """Taichi raises a RuntimeError here."""


class _Chosen(int):
    """A level that `set_logging_level` set, and not the application through `logging`."""


def _number(level: str) -> int:
    if level not in _LEVELS:
        raise _LevelError(f"Unknown logging level [{level}]. Levels = {', '.join(_LEVELS)}")
    return _LEVELS[level]


def caller() -> tuple[FrameType, int]:
    """The frame which called into the package, however deep within it this is, and its level as warnings count."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "ti_runtime":
        frame, level = frame.f_back, level + 1
    return frame, level


def warn_caller(text: str) -> None:
    warnings.warn(text, stacklevel=caller()[1])


def set_logging_level(level: str) -> None:
    """Messages below this level are dropped, until the next `ti.init`."""
    LOGGER.setLevel(_Chosen(_number(level)))


def forget_logging_level() -> None:
    if isinstance(LOGGER.level, _Chosen):
        LOGGER.setLevel(logging.NOTSET)


def adopt_logging_level(level: int) -> None:
    """Takes up another program's level, which `LOGGER` had when that was last current."""
    forget_logging_level()
    if isinstance(level, _Chosen):
        LOGGER.setLevel(level)


def is_logging_effective(level: str) -> bool:
    return _number(level) >= (LOGGER.level or logging.INFO)
