"""Jobs: simulations described in YAML, run by Prefect and saved to Zarr. `ti_flows.tasks` has the Prefect tasks."""

import os

from ti_flows.api import check, load, open, run
from ti_flows.errors import JobError, RunError
from ti_flows.job import Job
from ti_flows.results import Result

# Prefect reports its use to its makers unless it is told not to.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")

__all__ = ["Job", "JobError", "Result", "RunError", "check", "load", "open", "run"]
