"""What the protocol needs from a place that keeps files, and how locations are spelled."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Protocol

from ti_flows.store.disk import Disk
from ti_flows.store.errors import Refused
from ti_flows.store.head import Head, Holder

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")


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


def is_s3(location: str) -> bool:
    return location.startswith("s3://")


def absolute(location: str | os.PathLike[str], base: Path | None = None) -> str:
    """A folder as an absolute path, or an s3:// URL in its plain form."""
    text = os.fspath(location)
    scheme = _SCHEME.match(text)
    if not scheme:
        return os.path.abspath(os.path.join(base or "", os.path.expanduser(text)))
    # No message here may repeat the URL, which could hold a secret.
    if scheme[1].lower() != "s3":
        raise Refused(f"{scheme[0]} locations are not supported: use a folder or an s3:// URL.")
    bucket, _, prefix = text[scheme.end() :].partition("/")
    if "@" in bucket or ":" in bucket or "?" in text:
        raise Refused(
            "An s3:// URL holds only a bucket and a path. Give credentials in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, and a server in AWS_ENDPOINT_URL."
        )
    parts = [part for part in prefix.split("/") if part not in ("", ".")]
    if not re.fullmatch(r"[\w.-]+", bucket) or ".." in parts:
        raise Refused("An s3:// URL has the form s3://BUCKET/PATH, with no `..` in the path.")
    return "/".join([f"s3://{bucket}", *parts])


def real(location: str) -> str:
    """With every link followed."""
    return location if is_s3(location) else os.path.realpath(location)


def join(location: str, *parts: str) -> str:
    return "/".join([location.rstrip("/"), *parts])


def split(location: str) -> tuple[str, str]:
    """The parent and the last name. The name is empty at the top of a disk or a bucket."""
    if is_s3(location) and location.count("/") < 3:
        return location, ""
    parent, _, name = location.rpartition("/")
    return parent or "/", name


def open_backend(location: str | os.PathLike[str]) -> Backend:
    location = absolute(location)
    if is_s3(location):
        from ti_flows.store.s3 import S3

        return S3(location)
    return Disk(location)


def read_file(location: str) -> bytes | None:
    parent, name = split(location)
    return open_backend(parent).read(name)


def write_file(location: str, data: bytes) -> None:
    parent, name = split(location)
    open_backend(parent).write(name, data)
