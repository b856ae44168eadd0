"""The disk cache of compiled binaries.

An entry is one file, named by the hash of everything that affects the binary, and holds a checksum and the binary. It
appears by an atomic rename, so concurrent processes see it whole or not at all. One that fails its checksum is rebuilt.
The least recently used entries go when the folder outgrows its bound. A cache that cannot be written only costs time.
"""

import hashlib
import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_SUFFIX = ".tibin"
_CHECKSUM = hashlib.sha256().digest_size


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ti_runtime"


@dataclass(frozen=True)
class DiskCache:
    folder: Path | None  # None: nothing is kept
    most_bytes: int = 0

    def fetch(self, key: Sequence[str], build: Callable[[], bytes]) -> bytes:
        if self.folder is None:
            return build()
        name = hashlib.sha256(repr(list(key)).encode()).digest()
        path = self.folder / (name.hex() + _SUFFIX)
        with suppress(OSError):
            entry = path.read_bytes()
            if entry[:_CHECKSUM] == hashlib.sha256(name + entry[_CHECKSUM:]).digest():
                with suppress(OSError):
                    path.touch()
                return entry[_CHECKSUM:]
        binary = build()
        try:
            self._keep(path, hashlib.sha256(name + binary).digest() + binary)
        except OSError as error:
            warnings.warn(f"Cannot write to the kernel cache in {self.folder}: {error.strerror}", stacklevel=1)
        return binary

    def _keep(self, path: Path, entry: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        # The suffix lets eviction find what a killed writer left.
        descriptor, partial = tempfile.mkstemp(_SUFFIX, "partial-", path.parent)
        with open(descriptor, "wb") as file:
            file.write(entry)
        with suppress(FileNotFoundError):  # another process evicted it already
            os.replace(partial, path)
        entries = []
        for found in os.scandir(path.parent):
            with suppress(FileNotFoundError):
                if found.name.endswith(_SUFFIX):
                    entries.append((found.stat().st_mtime_ns, found.stat().st_size, found.path))
        excess = sum(size for _, size, _ in entries) - self.most_bytes
        for _, size, oldest in sorted(entries):
            if excess <= 0:
                break
            Path(oldest).unlink(missing_ok=True)
            excess -= size
