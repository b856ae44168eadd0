"""A file is written beside its place, and takes its name only when it is whole."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ti_flows.messages import JobError


@contextmanager
def draft_folder(file: Path) -> Iterator[Path]:
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=file.parent) as folder:
        yield Path(folder)


def put_in_place(draft: Path, file: Path) -> None:
    with draft.open("rb") as written:
        os.fsync(written.fileno())
    draft.replace(file)


def not_its_own(path: Path) -> JobError:
    return JobError(f"{path} exists, and is no export of this output. Choose another name, or pass --overwrite.")
