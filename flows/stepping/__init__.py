"""The run stage: steps a simulation and keeps its snapshots and checkpoints in a store."""

from ti_flows.stepping.plan import (
    Checkpoints,
    NotFinite,
    Outcome,
    Plan,
    Progress,
    RunFailed,
    Saved,
    SeriesSettings,
    Stopped,
)
from ti_flows.stepping.preparing import prepare
from ti_flows.stepping.simulation import Action, BoundGraph, Clock, Followed, Graph, Simulation
from ti_flows.stepping.state import series_plan
from ti_flows.stepping.supervisor import Supervisor, run

__all__ = [
    "Action",
    "BoundGraph",
    "Checkpoints",
    "Clock",
    "Followed",
    "Graph",
    "NotFinite",
    "Outcome",
    "Plan",
    "Progress",
    "RunFailed",
    "Saved",
    "SeriesSettings",
    "Simulation",
    "Stopped",
    "Supervisor",
    "prepare",
    "run",
    "series_plan",
]
