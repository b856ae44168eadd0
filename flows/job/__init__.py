"""The job file: its text becomes a tree with line numbers (`document`), then a checked `Job` (`parse`)."""

from ti_flows.job.model import Job
from ti_flows.job.parse import load

__all__ = ["Job", "load"]
