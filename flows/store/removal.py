"""Deleting a store, and nothing else that shares its folder."""

import time
from dataclasses import replace

from ti_flows.store.backend import open_backend
from ti_flows.store.disk import LOCK, PARTIAL
from ti_flows.store.head import JOB, ROOT, Attempt, Head, encode_root
from ti_flows.store.identity import Identity
from ti_flows.store.orphans import orphans
from ti_flows.store.outlook import head_of
from ti_flows.store.process import new_holder


def remove(output: str) -> None:
    """Does nothing where there is no store. Cut short, it leaves an empty store that any job may use."""
    backend = open_backend(output)
    if head_of(backend) is None:
        return
    holder = new_holder(None)
    try:
        old = backend.acquire(holder)
        if old is None:
            return
        attempt = Attempt(holder, "", {}, 0, 0, {}, "stopped", "The store was being removed.")
        head = Head(old.name, Identity({}), old.epoch + 1, 0, attempt, {}, retired=tuple(sorted(old.owned)))
        head = replace(head, first_epoch=head.epoch, updated=time.time())
        backend.commit(encode_root(head))
        backend.delete([*orphans(backend, head), JOB, JOB + PARTIAL])
        backend.delete([ROOT, LOCK])
    finally:
        backend.release()
