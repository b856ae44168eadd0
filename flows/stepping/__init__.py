"""The run stage: steps a simulation and keeps its snapshots and checkpoints in a store."""

from ti_flows.stepping.loop import COUNT
from ti_flows.stepping.plan import (
    BoundGraph,
    Checkpoints,
    NotFinite,
    Outcome,
    Plan,
    Progress,
    RunFailed,
    Saved,
    Simulation,
    Stopped,
)
from ti_flows.stepping.supervisor import run

__all__ = [
    "COUNT",
    "BoundGraph",
    "Checkpoints",
    "NotFinite",
    "Outcome",
    "Plan",
    "Progress",
    "RunFailed",
    "Saved",
    "Simulation",
    "Stopped",
    "run",
]
