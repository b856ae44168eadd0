"""Taichi's logging levels, on Python's logger `ti_runtime`."""

import logging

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


def set_logging_level(level: str) -> None:
    """Messages below this level are dropped, until the next `ti.init`."""
    LOGGER.setLevel(_Chosen(_number(level)))


def forget_logging_level() -> None:
    if isinstance(LOGGER.level, _Chosen):
        LOGGER.setLevel(logging.NOTSET)


def is_logging_effective(level: str) -> bool:
    return _number(level) >= (LOGGER.level or logging.INFO)
