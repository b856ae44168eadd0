"""What the protocol needs from a place that keeps files."""

import os
from collections.abc import Collection, Iterator
from typing import Protocol

from ti_flows.store.format.head import Head, Holder

# The threads mostly wait for fsync or the network, so there are several even on a small machine.
THREADS = min(max(os.cpu_count() or 1, 4), 8)


class Backend(Protocol):
    """Keys are relative paths with forward slashes. Failures are raised as `StoreUnavailable`."""

    location: str
    renew_seconds: float
    """How often a writer commits at least, to show its progress and to keep any lease."""

    def read(self, key: str) -> bytes | None: ...

    def keys(self, folder: str) -> Iterator[str]:
        """Every file below a folder."""

    def children(self, folder: str) -> list[str]:
        """The names of the files and folders directly in a folder."""

    def write(self, key: str, data: bytes) -> None:
        """Replace a file atomically, with no claim."""

    def erase(self, keys: Collection[str]) -> None:
        """Delete files durably, with no claim."""

    def share(self) -> None:
        """Keep out those who would acquire it, and no others, or raise `StoreBusy`. It takes locks to do so."""

    def holder(self, head: Head | None, *, presume: bool = False) -> str | None:
        """Who is known to hold the store, or with `presume`, who may."""

    def acquire(self, writer: Holder) -> Head | None:
        """Keep other writers out, or raise `StoreBusy`, and read the head. The methods below need this."""

    def put(self, key: str, data: bytes) -> None:
        """Replace a file atomically. It is durable by the next commit. Safe from several threads."""

    def commit(self, root: bytes) -> None: ...

    def delete(self, keys: Collection[str]) -> None: ...

    def hurry(self) -> None:
        """Stop waiting long for an unreachable server."""

    def release(self) -> None: ...
