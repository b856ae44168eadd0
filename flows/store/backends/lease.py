"""Where no lock shows whether a writer is alive, its commits do: each renews a lease."""

import os
import time
from collections.abc import Callable

from ti_flows.store.errors import StoreBusy, StoreError, StoreUnavailable, Superseded
from ti_flows.store.format.head import Head, Holder
from ti_flows.store.format.root import decode_root

_claims_of_this_process: set[str] = set()


class Lease:
    """`is_alive` gives None for a writer that cannot be seen from here."""

    def __init__(self, location: str, seconds: float, is_alive: Callable[[Holder], bool | None]) -> None:
        self._location, self._seconds, self._is_alive = location, seconds, is_alive
        self.writer_id = ""
        self.hurried = False

    def holder(self, head: Head | None, *, presume: bool = False) -> str | None:
        if head is None or head.state != "running" or time.time() - head.updated > self._seconds:
            return None
        writer = head.attempt.writer
        alive = self._is_alive(writer)
        if alive and writer.pid == os.getpid():  # An earlier try in this process may have failed to say that it ended.
            alive = writer.id in _claims_of_this_process
        return str(writer) if alive or (alive is None and presume) else None

    def take(self, writer: Holder, read_head: Callable[[], Head | None]) -> Head | None:
        """Give the head once nobody holds the store, or raise `StoreBusy`."""
        head = first = read_head()
        if holder := self.holder(head):
            raise StoreBusy.by(self._location, holder)
        # A writer on another machine is alive if it renews its lease, and dead if the lease lapses.
        deadline = time.monotonic() + self._seconds
        while first and self.holder(head, presume=True) and time.monotonic() < deadline:
            time.sleep(self._seconds / 60)
            head = read_head()
            if head and head.state == "running" and (head.updated != first.updated or self.hurried):
                raise StoreBusy.by(self._location, head.attempt.writer)
        self.writer_id = writer.id
        _claims_of_this_process.add(writer.id)
        return head

    def is_named_in(self, root: bytes | None) -> bool:
        return bool(root and self.writer_id and self.writer_id.encode() in root)

    def lost_to(self, root: bytes | None) -> StoreError:
        """The error for a head that is no longer this writer's."""
        if root is None:
            return StoreUnavailable(f"{self._location} was removed while the run was writing to it.")
        rival = decode_root(root, self._location).attempt.writer
        return Superseded(f"{self._location} has been taken over by {rival}. This run has changed nothing since.")

    def release(self) -> None:
        _claims_of_this_process.discard(self.writer_id)
