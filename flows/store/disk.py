"""A store in a folder: `flock` keeps writers apart, and fsync and rename make writes atomic and durable."""

import contextlib
import errno
import fcntl
import os
import threading
import time
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path

from ti_flows.store.errors import NotAStore, StoreBusy, StoreUnavailable
from ti_flows.store.head import ROOT, Head, Holder, decode_root

LOCK = ".ti-flows.lock"
PARTIAL = ".partial"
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
            self._replace(self._root / key, data, f".{uuid.uuid4().hex}{PARTIAL}")
            self._sync_folders()

    def holder(self, head: Head | None, *, presume: bool = False) -> str | None:
        with self._trying("read", LOCK):
            try:
                with open(self._root / LOCK, "rb") as lock:
                    try:
                        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    except BlockingIOError:
                        return lock.read().decode(errors="replace").strip() or "another process"
            except (FileNotFoundError, NotADirectoryError):
                pass
        return None

    def acquire(self, writer: Holder) -> Head | None:
        with self._trying("lock", LOCK):
            self._make_folder(self._root)
            self._lock = os.open(self._root / LOCK, os.O_RDWR | os.O_CREAT, 0o666)
            _locks.add(self._lock)
            deadline = time.monotonic() + LOCK_PATIENCE_SECONDS
            while True:
                try:
                    fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise StoreBusy.by(self.location, self.holder(None) or "another process") from None
                    time.sleep(0.01)
            os.ftruncate(self._lock, os.write(self._lock, f"{writer}\n".encode()))
        root = self.read(ROOT)
        return None if root is None else decode_root(root, self.location)

    def put(self, key: str, data: bytes) -> None:
        with self._trying("write", key):
            self._confirm()
            self._replace(self._root / key, data, PARTIAL)

    def commit(self, root: bytes) -> None:
        with self._trying("write", ROOT):
            self._confirm()
            self._sync_folders()
            self._replace(self._root / ROOT, root, PARTIAL)
            self._sync_folders()

    def delete(self, keys: Collection[str]) -> None:
        folders: set[Path] = set()
        for key in keys:
            with self._trying("delete", key):
                self._confirm()
                (self._root / key).unlink(missing_ok=True)
            folders.update(self._root / parent for parent in Path(key).parents[:-1])
        for folder in sorted(folders, reverse=True):
            with contextlib.suppress(OSError):  # It goes only if empty.
                folder.rmdir()

    def hurry(self) -> None:
        """A disk is never waited for."""

    def release(self) -> None:
        if self._lock in _locks:
            _locks.discard(self._lock)
            os.close(self._lock)
        self._lock = None

    def _confirm(self) -> None:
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

    def _replace(self, path: Path, data: bytes, suffix: str) -> None:
        self._make_folder(path.parent)
        partial = path.with_name(path.name + suffix)
        try:
            with open(partial, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, path)
        except OSError:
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
