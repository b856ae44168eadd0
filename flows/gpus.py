"""Finding this machine's GPUs without starting CUDA, and taking turns on them.

The locks are the operating system's, so a process that dies gives its GPU back whatever a server remembers.
A process that we start is shown only its GPU. Any other keeps its environment, and tells the runtime which GPU to use.
"""

import errno
import functools
import itertools
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ti_flows import locks
from ti_flows.stepping import RunFailed, Stopped

VISIBLE = "CUDA_VISIBLE_DEVICES"


@dataclass
class _Claim:
    """A CUDA context lasts as long as its process, and so a process stays with the first GPU that it gets."""

    gpu: str | None = None
    is_locked_until_exit: bool = False


_claim = _Claim()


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
    # CUDA ignores all that follows a name that it does not know.
    return list(itertools.takewhile(lambda name: name.startswith(("GPU-", "MIG-")) or _is_index(name), names))


def claimed() -> int | str | None:
    """The GPU that this process has claimed among several, as its CUDA ordinal or else its UUID.

    CUDA numbers the GPUs in the order of the variable. Without that, its order need not be nvidia-smi's.
    """
    if _claim.gpu is None or len(gpus := visible()) < 2:
        return None
    return gpus.index(_claim.gpu) if VISIBLE in os.environ else _claim.gpu


def _is_index(name: str) -> bool:
    return name.isdecimal() and int(name) < len(_installed())


def _open_lock(path: Path) -> int:
    """NFS locks only a file that is open for writing, so every user may write it. Nothing is ever written."""
    with suppress(FileExistsError):  # Without O_EXCL, creating is refused on another user's file in a sticky folder.
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        with suppress(OSError):  # Not every file system has modes.
            os.fchmod(descriptor, 0o666)
        return descriptor
    try:
        return os.open(path, os.O_RDWR)
    except PermissionError:  # A local disk also locks a file that is only read.
        return os.open(path, os.O_RDONLY)


def _try_lock(gpu: str) -> int | None:
    name = _installed()[int(gpu)] if _is_index(gpu) else gpu.replace("/", "-")
    path = Path(os.environ.get("TI_FLOWS_LOCK_DIR") or tempfile.gettempdir(), f"ti-flows-{name}.lock")
    try:
        with ExitStack() as unless_locked:
            descriptor = _open_lock(path)
            unless_locked.callback(os.close, descriptor)
            if not locks.lock(descriptor):
                return None
            unless_locked.pop_all()
            return descriptor
    except OSError as error:
        cause = "its file system has no locks" if isinstance(error, locks.Unsupported) else error.strerror
        if error.errno == errno.EBADF:
            cause = "its file system locks only files that this user may write"
        raise RunFailed(
            f"Cannot lock {path} to take a turn on the GPU: {cause}. "
            "Set TI_FLOWS_LOCK_DIR to a folder on a local disk that every user of the GPU may write."
        ) from None


def _first_free(gpus: list[str]) -> tuple[str, int] | None:
    return next(((gpu, descriptor) for gpu in gpus if (descriptor := _try_lock(gpu)) is not None), None)


def _wait_for_one(gpus: list[str], stop: threading.Event, waiting: Callable[[str], None]) -> tuple[str, int]:
    """Lock the first GPU to come free. Closing the descriptor unlocks it."""
    if (held := _first_free(gpus)) is None:
        waiting("Every GPU is in use by another run. Waiting for one.")
    while held is None:
        time.sleep(0.2)
        if stop.is_set():
            raise Stopped("Stopped while waiting for a GPU.")
        held = _first_free(gpus)
    return held


@contextmanager
def for_child(stop: threading.Event, waiting: Callable[[str], None]) -> Iterator[dict[str, str]]:
    """Hold one of the visible GPUs for a block. Gives the environment that shows a new process only that one."""
    gpu, descriptor = _wait_for_one(visible(), stop, waiting)
    try:
        yield {VISIBLE: gpu}
    finally:
        os.close(descriptor)


def _take_turn(arch: str, stop: threading.Event, waiting: Callable[[str], None]) -> int | None:
    if arch == "cpu" or _claim.is_locked_until_exit or not visible():
        return None
    _claim.gpu, descriptor = _wait_for_one([_claim.gpu] if _claim.gpu else visible(), stop, waiting)
    return descriptor


@contextmanager
def reserved(arch: str, stop: threading.Event, waiting: Callable[[str], None]) -> Iterator[None]:
    """Claim a GPU for this process, and hold it for a block."""
    descriptor = _take_turn(arch, stop, waiting)
    try:
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)


def hold(arch: str, stop: threading.Event, waiting: Callable[[str], None]) -> None:
    """Hold a GPU until the process ends. In exclusive mode, its CUDA context keeps others out for that long."""
    if _take_turn(arch, stop, waiting) is not None:
        _claim.is_locked_until_exit = True
