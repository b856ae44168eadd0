"""The files that summarise a sweep's finished points. Each must go before a store that it describes is changed."""

import re

from ti_flows.store.backends.locations import open_backend, real, split
from ti_flows.store.backends.protocol import Backend

FOLDER = "sweep.summary"
_PART = re.compile(r"\d+-of-\d+\.npz")


def part_key(index: int, count: int) -> str:
    return f"{FOLDER}/{index}-of-{count}.npz"


def parts(backend: Backend) -> list[str]:
    return [f"{FOLDER}/{name}" for name in sorted(backend.children(FOLDER)) if _PART.fullmatch(name)]


def forget(output: str) -> None:
    backend = open_backend(output)
    backend.erase(parts(backend))


def forget_point(output: str) -> None:
    """For a run on its own, whose output may be the folder of a sweep's point."""
    sweep, folder = split(real(output))
    if "=" in folder:
        forget(sweep)
