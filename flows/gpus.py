"""Finding this machine's GPUs without starting CUDA, and taking turns on them.

The locks are the operating system's, so a process that dies gives its GPU back whatever a server remembers.
"""

import fcntl
import functools
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ti_flows.stepping import Stopped

VISIBLE = "CUDA_VISIBLE_DEVICES"


@functools.cache
def _installed() -> tuple[str, ...]:
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        return tuple(subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.split())
    except (OSError, subprocess.SubprocessError):
        return ()


def visible() -> list[str]:
    """The GPUs that this process may use, each as a value for CUDA_VISIBLE_DEVICES."""
    installed = _installed()
    if not installed or VISIBLE not in os.environ:
        return list(installed)
    names = [name.strip() for name in os.environ[VISIBLE].split(",")]
    return [name for name in names if name.startswith(("GPU-", "MIG-")) or _is_index(name)]


def _is_index(name: str) -> bool:
    return name.isdecimal() and int(name) < len(_installed())


def _try_lock(gpu: str) -> int | None:
    name = _installed()[int(gpu)] if _is_index(gpu) else gpu.replace("/", "-")
    path = Path(os.environ.get("TI_FLOWS_LOCK_DIR") or tempfile.gettempdir(), f"ti-flows-{name}.lock")
    try:
        descriptor = os.open(path, os.O_RDONLY)  # O_CREAT is refused on another user's file in a sticky folder.
    except FileNotFoundError:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


@contextmanager
def reserved(arch: str, stop: threading.Event, waiting: Callable[[str], None]) -> Iterator[None]:
    """Hold the first GPU to come free. CUDA reads the choice once, so the process keeps that GPU from then on."""
    gpus = [] if arch == "cpu" else visible()
    if not gpus:
        yield
        return
    if (held := _first_free(gpus)) is None:
        waiting("Every GPU is in use by another run. Waiting for one.")
    while held is None:
        time.sleep(0.2)
        if stop.is_set():
            raise Stopped("Stopped while waiting for a GPU.")
        held = _first_free(gpus)
    os.environ[VISIBLE], descriptor = held
    try:
        yield
    finally:
        os.close(descriptor)


def _first_free(gpus: list[str]) -> tuple[str, int] | None:
    return next(((gpu, descriptor) for gpu in gpus if (descriptor := _try_lock(gpu)) is not None), None)
