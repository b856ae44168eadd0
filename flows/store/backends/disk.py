"""A store in a folder: `flock` keeps writers apart, and fsync and rename make writes atomic and durable.

A cluster's locks may be local to each node, or missing. So a writer that the lock may not show is judged by its lease,
and a writer confirms that the head is still its own before it changes any file.
"""

import contextlib
import errno
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from ti_flows import locks
from ti_flows.store.backends.lease import Lease
from ti_flows.store.backends.process import is_alive
from ti_flows.store.errors import NotAStore, StoreBusy, StoreUnavailable, Superseded
from ti_flows.store.format.head import ROOT, Head, Holder
from ti_flows.store.format.root import decode_root

LOCK = ".ti-flows.lock"
PARTIAL = ".partial"
NEXT_HEAD = ".ti-flows.head-"
LEASE_SECONDS = 30.0
# A look at the store holds the lock for an instant, which must not turn a writer away.
LOCK_PATIENCE_SECONDS = 0.3

_locks: set[int] = set()


def _close_inherited_locks() -> None:
    """A forked child would otherwise keep the store locked after its parent was killed."""
    while _locks:
        os.close(_locks.pop())


os.register_at_fork(after_in_child=_close_inherited_locks)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


class Disk:
    renew_seconds = 10.0

    def __init__(self, location: str) -> None:
        self.location = location
        self._root = Path(location)
        self._lock: int | None = None
        self._has_locks = True
        self._lease = Lease(location, LEASE_SECONDS, self._is_alive)
        self._root_found: bytes | None = None
        self._unsynced: set[Path] = set()
        self._mutex = threading.Lock()

    @contextlib.contextmanager
    def _trying(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or str(error)
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                cause = f"the disk is full ({cause})"
            raise StoreUnavailable(f"Cannot {verb} {self._root / key}: {cause}.") from error

    def read(self, key: str) -> bytes | None:
        with self._trying("read", key):
            try:
                return (self._root / key).read_bytes()
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                return None

    def keys(self, folder: str) -> Iterator[str]:
        for parent, _, names in os.walk(self._root / folder):
            prefix = Path(parent).relative_to(self._root).as_posix()
            yield from (f"{prefix}/{name}" for name in names)

    def children(self, folder: str) -> list[str]:
        with self._trying("list", folder):
            try:
                return os.listdir(self._root / folder)
            except FileNotFoundError:
                return []
            except NotADirectoryError:
                raise NotAStore(f"{self._root / folder} is a file or lies below one, and a folder is needed.") from None

    def write(self, key: str, data: bytes) -> None:
        with self._trying("write", key):
            self._replace(key, f"{key}.{uuid.uuid4().hex}{PARTIAL}", data, lambda: None)
            self._sync_folders()

    def erase(self, keys: Collection[str]) -> None:
        for key in keys:
            with self._trying("delete", key):
                (self._root / key).unlink(missing_ok=True)
                with self._mutex:
                    self._unsynced.add((self._root / key).parent)
        with self._trying("write", ""):
            self._sync_folders()
        self._remove_empty_folders(key for key in keys if ".zarr/" in key)  # Others may be writing into the rest.

    def share(self) -> None:
        with self._trying("lock", LOCK):
            self._take_lock(shared=True)

    def holder(self, head: Head | None, *, presume: bool = False) -> str | None:
        with (
            self._trying("read", LOCK),
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
            open(self._root / LOCK, "rb") as lock,
        ):
            if not self._try_lock(lock.fileno(), shared=True):
                return lock.read().decode(errors="replace").strip() or "another process"
        return self._lease.holder(head, presume=presume)

    def _try_lock(self, descriptor: int, *, shared: bool = False) -> bool:
        try:
            return locks.lock(descriptor, shared=shared)
        except locks.Unsupported:
            self._has_locks = False
            return True

    def _is_alive(self, writer: Holder) -> bool | None:
        """Asked only when the lock is free, which proves the end of a writer on this machine."""
        return False if self._has_locks and writer.host == socket.gethostname() else is_alive(writer)

    def acquire(self, writer: Holder) -> Head | None:
        def read_head() -> Head | None:
            root = self._root_found = self.read(ROOT)
            return None if root is None else decode_root(root, self.location)

        with self._trying("lock", LOCK):
            lock = self._take_lock(shared=False)
            head = self._lease.take(writer, read_head)
            os.ftruncate(lock, os.write(lock, f"{writer}\n".encode()))
        return head

    def _take_lock(self, *, shared: bool) -> int:
        self._make_folder(self._root)
        self._lock = os.open(self._root / LOCK, os.O_RDWR | os.O_CREAT, 0o666)
        _locks.add(self._lock)
        deadline = time.monotonic() + LOCK_PATIENCE_SECONDS
        while not self._try_lock(self._lock, shared=shared):
            if time.monotonic() > deadline:
                raise StoreBusy.by(self.location, self.holder(None) or "another process")
            time.sleep(0.01)
        return self._lock

    def put(self, key: str, data: bytes) -> None:
        with self._trying("write", key):
            self._confirm()
            self._replace(key, key + PARTIAL, data, self._confirm)

    def commit(self, root: bytes) -> None:
        ours = NEXT_HEAD + self._lease.writer_id

        def fence() -> None:
            """Of two writers that commit at once, the later to list the folder removes the other's next head.

            So they cannot both confirm the same head and both replace it, however long either is held up.
            """
            self._confirm()  # A writer that has lost must not hinder the one that has won.
            for name in os.listdir(self._root):
                if name.startswith(NEXT_HEAD) and name != ours:
                    (self._root / name).unlink(missing_ok=True)
            self._confirm()

        with self._trying("write", ROOT):
            self._confirm()
            self._sync_folders()
            try:
                self._replace(ROOT, ours, root, fence)
            except FileNotFoundError:
                raise Superseded(f"Another process is claiming {self.location}, so this run has left it.") from None
            self._sync_folders()

    def delete(self, keys: Collection[str]) -> None:
        for key in keys:
            with self._trying("delete", key):
                self._confirm()
                (self._root / key).unlink(missing_ok=True)
            if key == ROOT:
                self._root_found = None
        self._remove_empty_folders(keys)

    def _remove_empty_folders(self, keys: Iterable[str]) -> None:
        folders = {self._root / parent for key in keys for parent in Path(key).parents[:-1]}
        for folder in sorted(folders, reverse=True):
            with contextlib.suppress(OSError):  # It goes only if empty.
                folder.rmdir()

    def hurry(self) -> None:
        self._lease.hurried = True

    def release(self) -> None:
        self._lease.release()
        if self._lock in _locks:
            _locks.discard(self._lock)
            os.close(self._lock)
        self._lock = None

    def _confirm(self) -> None:
        self._confirm_lock()
        root = self.read(ROOT)
        if root != self._root_found and not self._lease.is_named_in(root):
            raise self._lease.lost_to(root)

    def _confirm_lock(self) -> None:
        """If the folder was removed or moved under a run, its lock guards nothing and another run may own the path."""
        with contextlib.suppress(FileNotFoundError):
            if self._lock is not None and os.path.samestat(os.fstat(self._lock), os.stat(self._root / LOCK)):
                return
        raise StoreUnavailable(f"{self.location} was moved or removed while the run was writing to it.")

    def _make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make_folder(folder.parent)
            folder.mkdir(exist_ok=True)
            with self._mutex:
                self._unsynced.add(folder.parent)

    def _replace(self, key: str, partial_key: str, data: bytes, confirm: Callable[[], None]) -> None:
        """`confirm` raises if the file may no longer be replaced. The partial file's name may then be a rival's."""
        path, partial = self._root / key, self._root / partial_key
        self._make_folder(path.parent)
        try:
            with open(partial, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            confirm()
            os.replace(partial, path)
        except OSError:
            confirm()  # A writer that takes over removes the partial files.
            with contextlib.suppress(OSError):
                partial.unlink()
            raise
        with self._mutex:
            self._unsynced.add(path.parent)

    def _sync_folders(self) -> None:
        with self._mutex:
            for folder in self._unsynced:
                with contextlib.suppress(FileNotFoundError):  # It has been swept since.
                    _sync_folder(folder)
            self._unsynced.clear()
