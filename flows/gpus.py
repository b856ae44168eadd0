"""Finding this machine's GPUs without starting CUDA, and taking turns on them.

The locks are the operating system's, so a process that dies gives its GPU back whatever a server remembers.
"""

import errno
import functools
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ti_flows import locks
from ti_flows.stepping import RunFailed, Stopped

VISIBLE = "CUDA_VISIBLE_DEVICES"
_held_until_exit = threading.Event()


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


def _take_turn(arch: str, stop: threading.Event, waiting: Callable[[str], None]) -> int | None:
    """Lock the first GPU to come free. CUDA reads the choice once, so the process keeps that GPU from then on."""
    gpus = [] if arch == "cpu" or _held_until_exit.is_set() else visible()
    if not gpus:
        return None
    if (held := _first_free(gpus)) is None:
        waiting("Every GPU is in use by another run. Waiting for one.")
    while held is None:
        time.sleep(0.2)
        if stop.is_set():
            raise Stopped("Stopped while waiting for a GPU.")
        held = _first_free(gpus)
    os.environ[VISIBLE], descriptor = held
    return descriptor


@contextmanager
def reserved(arch: str, stop: threading.Event, waiting: Callable[[str], None]) -> Iterator[None]:
    """Hold a GPU for a block."""
    descriptor = _take_turn(arch, stop, waiting)
    try:
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)


def hold(arch: str, stop: threading.Event, waiting: Callable[[str], None]) -> None:
    """Hold a GPU until the process ends. In exclusive mode, its CUDA context keeps others out for that long."""
    if _take_turn(arch, stop, waiting) is not None:
        _held_until_exit.set()


def _first_free(gpus: list[str]) -> tuple[str, int] | None:
    return next(((gpu, descriptor) for gpu in gpus if (descriptor := _try_lock(gpu)) is not None), None)
