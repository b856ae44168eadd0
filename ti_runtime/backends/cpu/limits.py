"""The cores and the memory that this process may use, within the limits of its cgroup and of those above it."""

import math
import os
import re
from pathlib import Path

import proclimits


def allowed_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, math.ceil(proclimits.get_cpu_limit() or cores))


def usable_memory() -> int:
    free = _statistic("/proc/meminfo", "MemAvailable:") * 1024 or proclimits.get_machine_memory_bytes() or 0
    limits = proclimits.describe()
    if limits.memory_budget is None:
        return free
    # proclimits counts files that were read twice as used. The kernel drops those too before it refuses memory.
    cached = _statistic(f"{limits.memory_limit_level}/memory.stat", "(?:total_)?active_file")
    return min(free, limits.memory_budget.available + cached)


def _statistic(path: str, name: str) -> int:
    """The greatest number that a file of the kernel's gives under a name, or 0."""
    try:
        return max(map(int, re.findall(rf"^{name} +(\d+)", Path(path).read_text(), re.MULTILINE)), default=0)
    except OSError:
        return 0
