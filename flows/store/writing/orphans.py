"""Finding the files that a store wrote and its head no longer counts. A file of any other name is never touched."""

import re
from collections.abc import Iterable, Iterator

from ti_flows.store.backends.disk import PARTIAL
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.format.head import ATTEMPTS, CHECKPOINTS, CONSTANTS, JOB, ROOT, SERIES, SOURCE, Head

_MEMBER = r"(?P<array>[^/]+)/(?:zarr\.json|c(?:\.(?P<row>\d+))?(?:\.\d+)*)"
_IN_SERIES = re.compile(rf"{re.escape(SERIES)}/{_MEMBER}")
_IN_CHECKPOINT = re.compile(rf"(?P<group>{CHECKPOINTS}/step-\d+-e\d+)/(?:zarr\.json|{_MEMBER})")
_IN_CONSTANTS = re.compile(rf"{re.escape(CONSTANTS)}/(?:zarr\.json|{_MEMBER})")
_IN_ARRAY = re.compile(r"/(?:zarr\.json|\.zarray)")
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


def _beyond_the_series(backend: Backend, head: Head) -> Iterator[str]:
    for key, match in _matching(backend, SERIES, _IN_SERIES):
        name = match["array"]
        if name in head.variables:
            first_row = int(match["row"]) * head.variables[name].chunks[0] if match["row"] else -1
            if first_row >= head.series.count or key.endswith(PARTIAL):
                yield key
        elif f"{SERIES}/{name}" in head.retired:
            yield key


def orphans(backend: Backend, head: Head) -> list[str]:
    used = {array.path for checkpoint in head.checkpoints for array in checkpoint.arrays.values() if array.is_constant}
    found = [*dropped_checkpoints(backend, head), *_beyond_the_series(backend, head)]
    owned = head.owned
    for key, match in _matching(backend, CONSTANTS, _IN_CONSTANTS):
        array = match["array"] and f"{CONSTANTS}/{match['array']}"
        if (not array or array in owned) and (key.endswith(PARTIAL) or (array not in used if array else not used)):
            found.append(key)
    found += [
        key for key, match in _matching(backend, ATTEMPTS, ATTEMPT_FILE) if int(match["epoch"]) < head.first_epoch
    ]
    found += [key for key in backend.keys(SOURCE) if key.removesuffix(PARTIAL) in head.retired]
    return found


def foreign_file_among(backend: Backend, names: Iterable[str]) -> str | None:
    """Someone's file or array under one of these names, which the store does not own yet."""
    for name in sorted(names):
        folder = name.partition("/")[0]
        if (folder == SOURCE and backend.read(name) is not None) or (
            folder in (SERIES, CONSTANTS) and any(_IN_ARRAY.fullmatch(key, len(name)) for key in backend.keys(name))
        ):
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
