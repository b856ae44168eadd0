"""Tells windows that a job is loading its file."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

is_loading = ContextVar("is_loading", default=False)


@contextmanager
def loading_a_job() -> Iterator[None]:
    """Within the block windows are not running, so that a file's own loop does not keep the job from starting."""
    token = is_loading.set(True)
    try:
        yield
    finally:
        is_loading.reset(token)
