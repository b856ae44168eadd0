"""The job file: its text, or a caller's objects, become a tree (`document`), then a checked `Job` (`parse`)."""

from ti_flows.job.model import Job
from ti_flows.job.parse import load

__all__ = ["Job", "load"]
