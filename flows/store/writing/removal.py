"""Deleting a store, and nothing else that shares its folder."""

import contextlib
import time
from dataclasses import replace

from ti_flows.store.backends.disk import LOCK, PARTIAL
from ti_flows.store.backends.locations import open_backend, real
from ti_flows.store.backends.process import new_holder
from ti_flows.store.errors import Damaged, NotAStore, StoreBusy
from ti_flows.store.format.head import (
    ATTEMPTS,
    CHECKPOINTS,
    CONSTANTS,
    JOB,
    ROOT,
    SERIES,
    SOURCE,
    Attempt,
    Head,
)
from ti_flows.store.format.identity import Identity
from ti_flows.store.format.root import encode_root
from ti_flows.store.format.series import MAIN, StoredSeries
from ti_flows.store.reading.heads import head_of
from ti_flows.store.writing.orphans import delete_orphans, file_in_the_way, series_folders


def contains(output: str, location: str) -> bool:
    """Whether the location is the store at `output` or a part of it, by whatever links either is reached."""
    location = real(location)
    folders = {SERIES, CHECKPOINTS, CONSTANTS, ATTEMPTS, SOURCE}
    with contextlib.suppress(Damaged, NotAStore):  # Nothing is ever deleted from such a place.
        if ".zarr" in location and (head := head_of(open_backend(output))):
            folders |= series_folders(head)
    parts = (real(f"{output}/{part}") for part in folders)
    return location == real(output) or any(f"{location}/".startswith(f"{part}/") for part in parts)


def check_removable(output: str) -> None:
    """Raise what `remove` would, and delete nothing."""
    backend = open_backend(output)
    if (head := head_of(backend)) and (holder := backend.holder(head)):
        raise StoreBusy.by(backend.location, holder)


def remove(output: str) -> None:
    """Cut short, or among others' files, it leaves an empty store that any job may use."""
    backend = open_backend(output)
    if head_of(backend) is None:
        return
    holder = new_holder(None)
    try:
        old = backend.acquire(holder)
        if old is None:
            return
        attempt = Attempt(holder, "", {}, 0, 0, {}, "stopped", "The store was being removed.")
        head = Head(old.name, Identity({}), old.epoch + 1, 0, attempt, {MAIN: StoredSeries({})}, ())
        head = replace(head, retired=tuple(sorted(old.owned)), first_epoch=head.epoch, updated=time.time())
        backend.commit(encode_root(head))
        delete_orphans(backend, head)
        backend.delete([JOB, JOB + PARTIAL])
        # Without a head, files that someone has added would keep the next run out.
        if not file_in_the_way(backend, besides=ROOT):
            backend.delete([ROOT, LOCK])
    finally:
        backend.release()
