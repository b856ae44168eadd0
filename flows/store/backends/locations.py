"""How locations are spelled, and the back end of each."""

import os
import re
from pathlib import Path

from ti_flows.store.backends.disk import Disk
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import Refused

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")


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
        from ti_flows.store.backends.s3 import S3

        return S3(location)
    return Disk(location)


def read_file(location: str) -> bytes | None:
    parent, name = split(location)
    return open_backend(parent).read(name)


def write_file(location: str, data: bytes) -> None:
    parent, name = split(location)
    open_backend(parent).write(name, data)
