"""The errors that a user of jobs sees. Their messages are complete, so they are shown without a traceback."""

from ti_flows.messages import JobError
from ti_flows.results import Result

__all__ = ["JobError", "RunError"]


class RunError(Exception):
    """A run failed or was cancelled. What it had committed is in its store, and the same job resumes it."""

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result
        """For a sweep, how each point ended."""
