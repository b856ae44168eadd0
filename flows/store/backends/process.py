"""Naming this process as a writer, and telling whether another writer's process is alive."""

import contextlib
import getpass
import os
import socket
import uuid
from datetime import UTC, datetime
from pathlib import Path

from ti_flows.store.format.head import Holder


def _pid_space() -> str:
    """Containers and cloned machines share host names, so those do not say whose pids are whose."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""


def new_holder(flow_run_id: str | None) -> Holder:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container may run under a uid that has no name.
        user = f"uid {os.getuid()}"
    since = datetime.now(UTC).isoformat(timespec="seconds")
    return Holder(uuid.uuid4().hex, user, socket.gethostname(), os.getpid(), _pid_space(), since, flow_run_id)


def is_alive(holder: Holder) -> bool | None:
    """None where that cannot be seen from here."""
    if not holder.pid_space or holder.pid_space != _pid_space():
        return None
    try:
        with contextlib.suppress(PermissionError):
            os.kill(holder.pid, 0)
    except ProcessLookupError:
        return False
    try:
        return Path(f"/proc/{holder.pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return None
