"""`ti.simt.grid`."""

from ti_runtime.values.cooperation import together

__all__ = ["memfence"]


def memfence() -> None:
    """All threads see this one's earlier writes before they see its later ones."""
    together("grid.memfence", None)
