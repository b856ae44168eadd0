"""A run's snapshots as files that other programs open."""

from ti_flows.export.command import Request, export

__all__ = ["Request", "export"]
