"""A module's files, in a folder or in a zip archive.

`module.json` gives the format's version, and the size and SHA-256 of every other file. An archive is read in memory and
never unpacked. A save first writes everything under other names, so one that fails leaves the old module whole.
"""

import hashlib
import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath

from ti_runtime.aot import codec
from ti_runtime.base.errors import TaichiRuntimeError

FORMAT, VERSION = "ti-runtime module", 2  # which added trees. A module without any is still of version 1.
MANIFEST = "module.json"
_LARGEST_MANIFEST = 1 << 24

Reader = Callable[[str, int], bytes]  # gives no more than so many bytes of a file


@dataclass(frozen=True)
class _Entry:
    size: int
    sha256: str

    @staticmethod
    def of(data: bytes) -> "_Entry":
        return _Entry(len(data), hashlib.sha256(data).hexdigest())


@dataclass(frozen=True)
class _Manifest:
    format: str
    version: int
    files: dict[str, _Entry]


def damaged(path: Path, cause: object) -> TaichiRuntimeError:
    return TaichiRuntimeError(f"The module {path} is damaged: {cause}. Copy it or build it again.")


def _with_manifest(files: Mapping[str, bytes], version: int) -> dict[str, bytes]:
    manifest = _Manifest(FORMAT, version, {name: _Entry.of(data) for name, data in files.items()})
    return {**files, MANIFEST: codec.encode(manifest, {}, indent=1)}


def _replace_all(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    staged = {name: folder / f".{uuid.uuid4().hex}.partial" for name in files}
    try:
        for name, data in files.items():
            with staged[name].open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        for name, path in staged.items():
            path.replace(folder / name)
    finally:
        for path in staged.values():
            path.unlink(missing_ok=True)


def write_folder(folder: Path, files: Mapping[str, bytes], version: int) -> None:
    """Replaces the module that is there, if any, and touches nothing else."""
    files, old = _with_manifest(files, version), set[str]()
    if (folder / MANIFEST).exists():
        with suppress(TaichiRuntimeError):
            old = {MANIFEST, *_manifest(folder, partial(_from_folder, folder)).files}
    for name in files.keys() - old:
        if (folder / name).exists() and (folder / name).read_bytes() != files[name]:
            raise FileExistsError(f"Saving the module would replace {folder / name}, which is not part of one")
    _replace_all(folder, files)
    for name in old - files.keys():
        (folder / name).unlink(missing_ok=True)


def write_archive(path: Path, files: Mapping[str, bytes], version: int) -> None:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, contents in _with_manifest(files, version).items():
            # An entry made by hand has no date, so equal modules are equal archives.
            archive.writestr(zipfile.ZipInfo(name), contents, zipfile.ZIP_DEFLATED)
    _replace_all(path.parent, {path.name: data.getvalue()})


def _require_inside(path: Path, name: str) -> None:
    spellings = PurePosixPath(name), PureWindowsPath(name)
    if any(each.anchor or ".." in each.parts for each in spellings):
        raise TaichiRuntimeError(f"The module {path} is refused: its entry {name!r} leaves the module's folder.")


def _from_folder(folder: Path, name: str, most: int) -> bytes:
    if not (folder / name).is_file():
        raise KeyError(name)
    with (folder / name).open("rb") as file:
        return file.read(min(most, os.fstat(file.fileno()).st_size))


def _from_archive(archive: zipfile.ZipFile, name: str, most: int) -> bytes:
    with archive.open(name) as file:
        return file.read(most)


def _manifest(path: Path, read: Reader) -> _Manifest:
    try:
        text = read(MANIFEST, _LARGEST_MANIFEST)
        head = json.loads(text)
        if not isinstance(head, dict) or head.get("format") != FORMAT:
            raise KeyError(MANIFEST)
        if isinstance(version := head.get("version"), int) and version > VERSION:
            raise TaichiRuntimeError(
                f"The module {path} has format version {version}, which is newer than the {VERSION} that this release "
                "reads. Upgrade ti-runtime."
            )
        manifest = codec.decode(_Manifest, text, {})
        if manifest.version < 1:
            raise ValueError(f"there is no version {manifest.version}")
    except KeyError:
        raise TaichiRuntimeError(
            f"{path} is not a module of ti-runtime: it has no {MANIFEST} that says so. "
            "One that Taichi saved must be built again from its source."
        ) from None
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"{MANIFEST}: {error}") from None
    for name in manifest.files:
        _require_inside(path, name)
    return manifest


def _verified(path: Path, read: Reader) -> dict[str, bytes]:
    files = {}
    for name, entry in _manifest(path, read).files.items():
        try:
            files[name] = read(name, max(entry.size, 0) + 1)
        except (KeyError, ValueError):
            raise damaged(path, f"{name} is missing") from None
        if _Entry.of(files[name]) != entry:
            raise damaged(path, f"{name} does not match its checksum")
    return files


def read(path: Path) -> dict[str, bytes]:
    """Every file of the module, checked."""
    if path.is_dir():
        return _verified(path, partial(_from_folder, path))
    if not path.is_file():
        raise FileNotFoundError(f"There is no module at {path}")
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                for name in archive.namelist():
                    _require_inside(path, name)
                return _verified(path, partial(_from_archive, archive))
        except TaichiRuntimeError:
            raise
        # A flipped bit can make an entry look encrypted, compressed in an unknown way, or placed before the start.
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, OverflowError, RuntimeError, ValueError) as error:
            raise damaged(path, f"it cannot be read as a zip archive ({error})") from None
