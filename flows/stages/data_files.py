"""The files that a job declares under `files`, which its Python reads."""

import hashlib
import os
from pathlib import Path

from ti_flows.job import Job, limits
from ti_flows.messages import in_bytes


def _name(job: Job, file: str) -> str:
    """It stays the same when the job's folder is moved."""
    return os.path.relpath(file, Path(job.kernels).parent) if Path(job.kernels).is_absolute() else Path(file).name


def digests(job: Job) -> dict[str, str]:
    """By their keys in the identity. Refuses a file that has changed since the command started."""
    found = {}
    for file in job.files:
        key = f"files.{_name(job, file)}"
        pinned = job.pins.digests.get(key)
        try:
            with open(
                file if "kernels" not in job.copies else Path(job.copies["kernels"]).parent / _name(job, file), "rb"
            ) as stream:
                found[key] = hashlib.file_digest(stream, "sha256").hexdigest()[:32]
        except OSError as error:
            raise job.where("files").error(f"cannot read {file}: {error.strerror}.") from None
        if pinned not in (None, found[key]):
            raise job.where("files").error(f"{file} has changed since the command started.")
    return found


def contents(job: Job) -> dict[str, bytes]:
    """For a machine that lacks them, by their paths from the kernels' folder."""
    if outside := next((file for file in job.files if _name(job, file).startswith("..")), None):
        raise job.where("files").error(f"{outside} is outside the kernels' folder, so it cannot be sent to workers.")
    if sum(map(os.path.getsize, job.files)) > limits.SHIPPED_BYTES:
        raise job.where("files").error(f"files of over {in_bytes(limits.SHIPPED_BYTES)} are not sent to workers.")
    return {_name(job, file): Path(file).read_bytes() for file in job.files}
