"""A store on S3: a lease keeps writers apart, and conditional writes make a superseded one harmless.

No write is unconditional. A new key is create-only. An existing key is replaced only at an ETag that was seen while
this writer still owned the head. Clocks decide only how soon a silent writer is replaced, never what is safe.
"""

import contextlib
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

import obstore
from obstore import exceptions
from ti_flows.store.backends.aws import LARGE_UPLOAD_BYTES, connect, explain
from ti_flows.store.backends.lease import Lease
from ti_flows.store.backends.process import is_alive
from ti_flows.store.errors import Refused, StoreUnavailable
from ti_flows.store.format.head import ROOT, Head, Holder
from ti_flows.store.format.root import decode_root

T = TypeVar("T")

LEASE_SECONDS = 30.0
# A run rides out a short outage. Someone at a terminal, or a run that is stopping, should hear at once.
WRITER_PATIENCE_SECONDS = 60.0
READER_PATIENCE_SECONDS = 1.0
HURRIED_PATIENCE_SECONDS = 3.0
REMEMBERED_ETAGS = 512
DELETE_BATCH = 1000
# The answer to a HEAD has no body, and so no code.
_EXPIRED = re.compile(r"\((ExpiredToken|TokenRefreshRequired)\)|answered 400 Bad Request$")
_LASTING = re.compile(r"answered (3|40[0-7])(?!.*\(RequestTimeout\))")
_CONFLICTS = (exceptions.AlreadyExistsError, exceptions.PreconditionError)


class _Conflict(Exception):
    """The key is not as the condition of a write said."""


class S3:
    def __init__(self, location: str) -> None:
        self.location = location
        self.renew_seconds = LEASE_SECONDS / 6
        self._store = connect(location)
        self._upload_store = self._store
        """For large uploads. Only a writer makes one of its own, which waits longer."""
        self._lease = Lease(location, LEASE_SECONDS, is_alive)
        self._root_etag: str | None = None
        self._etags: dict[str, str] = {}
        self._mutex = threading.Lock()

    @property
    def _patience(self) -> float:
        if not self._lease.writer_id:
            return READER_PATIENCE_SECONDS
        return HURRIED_PATIENCE_SECONDS if self._lease.hurried else WRITER_PATIENCE_SECONDS

    def _tries(self) -> Iterator[None]:
        """Yields before each try. Patience counts from the first failure, or one stall would use it all up."""
        yield
        failed, pause = time.monotonic(), 0.05
        while time.monotonic() - failed + pause <= self._patience:
            time.sleep(pause)
            pause = min(pause * 2, 1.0)
            yield

    def _request(self, verb: str, key: str, send: Callable[[], T], *, conditional: bool = False) -> T | None:
        """Retry while a fault may pass. None means that there is no such key.

        obstore's own retries come first. They do not cover a conditional write that timed out, 400 RequestTimeout or
        expired credentials.
        """
        for _ in self._tries():
            try:
                return send()
            except (exceptions.BaseError, OSError) as error:
                if conditional and isinstance(error, _CONFLICTS):
                    raise _Conflict from None
                if isinstance(error, FileNotFoundError | exceptions.NotFoundError) and "NoSuchBucket" not in str(error):
                    return None
                cause = explain(error)
                may_pass = isinstance(error, (exceptions.GenericError, *_CONFLICTS)) and not _LASTING.search(cause)
            if _EXPIRED.search(cause):
                self._reconnect()
            elif not may_pass:
                break
        # Raised out here so that the server's reply, which may hold credentials, is not even its context.
        raise StoreUnavailable(f"Cannot {verb} {self.location}/{key}: {cause}.")

    def _reconnect(self) -> None:
        """botocore reads a profile's file once, and a login tool may since have put new credentials there."""
        with contextlib.suppress(Refused):  # The tool may be writing it now.
            self._store = connect(self.location)
            self._upload_store = connect(self.location, for_large_uploads=True)

    def _get(self, key: str) -> tuple[bytes, str | None] | None:
        def send() -> tuple[bytes, str | None]:
            reply = obstore.get(self._store, key)
            etag = reply.meta["e_tag"]
            return bytes(reply.bytes()), etag

        return self._request("read", key, send)

    def _put(self, key: str, data: bytes, mode: Any) -> str | None:
        def send() -> "obstore.PutResult":
            store = self._upload_store if len(data) > LARGE_UPLOAD_BYTES else self._store
            return obstore.put(store, key, data, mode=mode, use_multipart=False)

        reply = self._request("write", key, send, conditional=mode != "overwrite")
        if reply is None:
            raise StoreUnavailable(f"Cannot write {self.location}/{key}: the server answered 404 Not Found.")
        return reply["e_tag"]

    def _put_if(self, key: str, data: bytes, etag: str | None) -> str | None:
        return self._put(key, data, {"e_tag": etag} if etag else "create")

    def read(self, key: str) -> bytes | None:
        found = self._get(key)
        return found[0] if found else None

    def keys(self, folder: str) -> Iterator[str]:
        found = self._request("list", folder, lambda: obstore.list(self._store, folder).collect())
        return (entry["path"] for entry in found or ())

    def children(self, folder: str) -> list[str]:
        found = self._request("list", folder, lambda: obstore.list_with_delimiter(self._store, folder or None))
        paths = [*found["common_prefixes"], *(entry["path"] for entry in found["objects"])] if found else []
        return [path.rpartition("/")[2] for path in paths]

    def write(self, key: str, data: bytes) -> None:
        self._put(key, data, "overwrite")

    def erase(self, keys: Collection[str]) -> None:
        if names := list(keys):
            self._request("delete", names[0], lambda: obstore.delete(self._store, names))

    def share(self) -> None:
        pass

    def holder(self, head: Head | None, *, presume: bool = False) -> str | None:
        return self._lease.holder(head, presume=presume)

    def acquire(self, writer: Holder) -> Head | None:
        def read_head() -> Head | None:
            root, self._root_etag = self._get(ROOT) or (None, None)
            return None if root is None else decode_root(root, self.location)

        self._upload_store = connect(self.location, for_large_uploads=True)
        return self._lease.take(writer, read_head)

    def _confirm(self) -> str | None:
        """Return the head's ETag if it is still this writer's to replace."""
        root, etag = self._get(ROOT) or (None, None)
        if etag == self._root_etag or self._lease.is_named_in(root):
            return etag
        raise self._lease.lost_to(root)

    def _replace(self, key: str, data: bytes, etag: str | None, look_again: Callable[[], str | None]) -> str | None:
        # A conflict may be with this writer's own write, whose reply was lost or which is still under way (409).
        for _ in self._tries():
            try:
                return self._put_if(key, data, etag)
            except _Conflict:
                etag = look_again()
        raise StoreUnavailable(f"Cannot write {self.location}/{key}: the server refuses every conditional write.")

    def put(self, key: str, data: bytes) -> None:
        def look_again() -> str | None:
            found = self._request("read", key, lambda: obstore.head(self._store, key))
            self._confirm()
            return found["e_tag"] if found else None

        with self._mutex:
            known = self._etags.pop(key, None)
        if etag := self._replace(key, data, known, look_again):
            with self._mutex:
                self._etags[key] = etag
                if len(self._etags) > REMEMBERED_ETAGS:
                    del self._etags[next(iter(self._etags))]

    def commit(self, root: bytes) -> None:
        self._root_etag = self._replace(ROOT, root, self._root_etag, self._confirm)

    def delete(self, keys: Collection[str]) -> None:
        remaining = list(keys)
        while batch := remaining[:DELETE_BATCH]:
            self._confirm()
            self._request("delete", batch[0], lambda: obstore.delete(self._store, batch))
            del remaining[:DELETE_BATCH]

    def hurry(self) -> None:
        self._lease.hurried = True

    def release(self) -> None:
        self._lease.release()
