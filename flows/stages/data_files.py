"""The files that a job declares under `files`, which its Python reads."""

import ast
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ti_flows.job import Job, limits
from ti_flows.job.model import Call, Constant, entries
from ti_flows.messages import Where, in_bytes
from ti_flows.stages.kernels import Kernels

from ti_runtime import tooling

_WRITES = re.compile(r"write|save|dump|export|^to_|Writer$|^remove$|^unlink$|Handler$|^basicConfig$")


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


def _texts(node: ast.AST) -> Iterator[tuple[str, int]]:
    """With their lines. Those in a call that seems to write a file are left out, and so is a `__main__` block."""
    if isinstance(node, ast.If) and "__name__ == '__main__'" in ast.unparse(node.test):
        return
    if isinstance(node, ast.Call):
        given = [
            each.value for each in (*node.args, *(k.value for k in node.keywords)) if isinstance(each, ast.Constant)
        ]
        name = getattr(node.func, "attr", getattr(node.func, "id", ""))
        if _WRITES.search(name) or any(re.fullmatch(r"[wax][bt+]*", str(each)) for each in given):
            return
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value, node.lineno
    for child in ast.iter_child_nodes(node):
        yield from _texts(child)


def warnings(job: Job, kernels: Kernels) -> Iterator[str]:
    """Of files that the code or the job's text names, but `files` does not. A name that is put together is missed."""
    named = [(text, job.where(f"params.{name}")) for name, text in job.params.items() if isinstance(text, str)]
    for call in entries([*filter(None, [job.model]), *job.init, *job.step]):
        texts = (each.value for each in call.arguments if isinstance(each, Constant)) if isinstance(call, Call) else ()
        named += [(text, call.where) for text in texts if text]
    for path, source in kernels.read.items():
        if path.is_relative_to(kernels.folder):
            named += [(text, Where(str(path), line)) for text, line in _texts(tooling.parse(source))]
    known = {os.path.realpath(file) for file in (*job.files, *map(str, kernels.read))}
    for text, where in named if "kernels" not in job.copies else ():
        for file in (os.path.join(folder, text) for folder in (kernels.folder, os.getcwd())):
            if os.path.isfile(file) and not file.startswith(("/dev/", "/proc/", "/sys/")):
                if (real := os.path.realpath(file)) not in known:
                    known.add(real)
                    yield f"{where}: if the code reads {text}, list it under `files`, or its edits go unnoticed."
                break


def contents(job: Job) -> dict[str, bytes]:
    """For a machine that lacks them, by their paths from the kernels' folder."""
    if outside := next((file for file in job.files if _name(job, file).startswith("..")), None):
        raise job.where("files").error(f"{outside} is outside the kernels' folder, so it cannot be sent to workers.")
    if sum(map(os.path.getsize, job.files)) > limits.SHIPPED_BYTES:
        raise job.where("files").error(f"files of over {in_bytes(limits.SHIPPED_BYTES)} are not sent to workers.")
    return {_name(job, file): Path(file).read_bytes() for file in job.files}
