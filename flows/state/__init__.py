"""Checkpoints of the state that a job's Python holds, without pickle."""

from ti_flows.state.comparing import differences
from ti_flows.state.names import field_paths
from ti_flows.state.paths import NoSuchPath, Path
from ti_flows.state.tracker import Tracker, Unsaveable

__all__ = ["NoSuchPath", "Path", "Tracker", "Unsaveable", "differences", "field_paths"]
