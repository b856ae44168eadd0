"""The run stage: steps a simulation and keeps its snapshots and checkpoints in a store."""

from ti_flows.stepping.plan import (
    Call,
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

__all__ = [
    "Call",
    "Checkpoints",
    "NotFinite",
    "Outcome",
    "Plan",
    "Progress",
    "RunFailed",
    "Saved",
    "Simulation",
    "Stopped",
]
