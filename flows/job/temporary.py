"""The names of the files that hold what a job was given in memory. Any process can tell them by their paths."""

import re
from typing import Any

PREFIX = "ti-flows-memory-"
KERNELS = "cells.py"
_FILE = re.compile(rf"{PREFIX}\w+/\w+/(?:{re.escape(KERNELS)}|values\.(?:npy|nc))$")


def is_temporary(location: object) -> bool:
    return isinstance(location, str) and bool(_FILE.search(location))


def recorded(data: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A job's data for its store, which outlasts the temporary files, and a comment to go above it."""
    notes = []
    if is_temporary(data["kernels"]):
        data = data | {"kernels": f"source/{KERNELS}"}
        notes.append(f"# The kernels were objects in memory. source/{KERNELS} rebuilds them as they were.\n")
    for key in ("arrays", "coords"):
        for name, entry in data.get(key, {}).items():
            if is_temporary(entry.get("from")):
                data = data | {key: data[key] | {name: entry | {"from": "(an array in memory)"}}}
                notes.append(f"# {key}.{name}.from was an array in memory, and must be given again to run this job.\n")
    return "".join(notes), data
