"""Pictures and animations of a run or a sweep."""

from ti_flows.plot.files import plot

__all__ = ["plot"]
