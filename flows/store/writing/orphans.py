"""Finding the files that a store wrote and its head no longer counts. A file of any other name is never touched."""

import re
from collections.abc import Iterable, Iterator

from ti_flows.store.backends.disk import PARTIAL
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.format.head import ATTEMPTS, CHECKPOINTS, CONSTANTS, JOB, ROOT, SERIES, SOURCE, Head

_MEMBER = r"(?P<array>[^/]+)/(?:zarr\.json|(?P<chunk>c)(?:\.(?P<row>\d+))?(?:\.\d+)*)"
_SERIES_FOLDER = re.compile(r"[^/]+\.zarr")
_IN_SERIES = re.compile(rf"{_SERIES_FOLDER.pattern}/(?:zarr\.json|{_MEMBER})")
_IN_CHECKPOINT = re.compile(rf"(?P<group>{CHECKPOINTS}/(?:step|ensemble)-\d+-e\d+)/(?:zarr\.json|{_MEMBER})")
_IN_CONSTANTS = re.compile(rf"{re.escape(CONSTANTS)}/(?:zarr\.json|{_MEMBER})")
_IN_NODE = re.compile(r"/(?:zarr\.json|\.zarray|\.zgroup)")
ATTEMPT_FILE = re.compile(rf"{ATTEMPTS}/(?P<epoch>\d{{6,}})\.json")


def _matching(backend: Backend, folder: str, pattern: re.Pattern[str]) -> Iterator[tuple[str, re.Match[str]]]:
    for key in backend.keys(folder):
        if match := pattern.fullmatch(key.removesuffix(PARTIAL)):
            yield key, match


def dropped_checkpoints(backend: Backend, head: Head) -> list[str]:
    kept, owned = {checkpoint.path for checkpoint in head.checkpoints}, head.owned
    return [
        key
        for key, match in _matching(backend, CHECKPOINTS, _IN_CHECKPOINT)
        if match["group"] not in kept and (not match["array"] or f"{CHECKPOINTS}/{match['array']}" in owned)
    ]


def unused_constants(backend: Backend, head: Head) -> list[str]:
    used = {array.path for checkpoint in head.checkpoints for array in checkpoint.arrays.values() if array.is_constant}
    found, owned = [], head.owned
    for key, match in _matching(backend, CONSTANTS, _IN_CONSTANTS):
        array = match["array"] and f"{CONSTANTS}/{match['array']}"
        if (not array or array in owned) and (key.endswith(PARTIAL) or (array not in used if array else not used)):
            found.append(key)
    return found


def series_folders(head: Head) -> set[str]:
    """With those of an earlier job, which are still to be deleted."""
    return {SERIES, *(name for name in head.owned if _SERIES_FOLDER.fullmatch(name))}


def _beyond_the_series(backend: Backend, head: Head, folder: str) -> Iterator[str]:
    series, owned = head.groups.get(folder.removesuffix(".zarr")), head.owned
    published = series.published if series else {}
    for key, match in _matching(backend, folder, _IN_SERIES):
        name = match["array"]
        if name is None:
            is_orphan = folder != SERIES and (series is None or key.endswith(PARTIAL))
        elif series is None or name not in published:
            is_orphan = f"{folder}/{name}" in owned
        elif name in series.variables and match["chunk"]:
            is_orphan = key.endswith(PARTIAL) or int(match["row"] or 0) * published[name].chunks[0] >= series.mark.count
        else:
            is_orphan = key.endswith(PARTIAL)
        if is_orphan:
            yield key


def delete_orphans(backend: Backend, head: Head) -> None:
    """Metadata goes first and from the top, so that no reader finds an array that is losing its chunks."""
    found = [*dropped_checkpoints(backend, head), *unused_constants(backend, head)]
    for folder in series_folders(head):
        found += _beyond_the_series(backend, head, folder)
    found += [
        key for key, match in _matching(backend, ATTEMPTS, ATTEMPT_FILE) if int(match["epoch"]) < head.first_epoch
    ]
    if retired := set(head.retired):
        found += [
            key for top in (SOURCE, ATTEMPTS) for key in backend.keys(top) if key.removesuffix(PARTIAL) in retired
        ]
    if metadata := sorted((key for key in found if key.endswith("/zarr.json")), key=lambda key: key.count("/")):
        backend.delete(metadata)
    backend.delete(sorted({*found} - {*metadata}))


def foreign_file_among(backend: Backend, names: Iterable[str]) -> str | None:
    """Someone's file, array or group under one of these names, which the store does not own yet."""
    for name in sorted(names):
        folder = name.partition("/")[0]
        if (folder == SOURCE or _SERIES_FOLDER.fullmatch(name)) and backend.read(name) is not None:
            return name
        if folder.endswith(".zarr") and any(_IN_NODE.fullmatch(key, len(name)) for key in backend.keys(name)):
            return name
    return None


def file_in_the_way(backend: Backend, besides: str = ROOT + PARTIAL) -> str | None:
    """In a place with no head: someone's file under a name that a store would use."""
    names = backend.children("")
    if JOB in names:
        return JOB
    for folder in (SERIES, CHECKPOINTS, CONSTANTS, ATTEMPTS, SOURCE):
        if folder in names and any(key != besides for key in backend.keys(folder)):
            return folder
    return None
