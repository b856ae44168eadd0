"""Reading all that a store has committed, and checking it against its checksums and hashes."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from ti_flows.store.backends.locations import open_backend
from ti_flows.store.backends.protocol import THREADS, Backend
from ti_flows.store.errors import Damaged, NotAStore
from ti_flows.store.format.arrays import chunk_name
from ti_flows.store.format.head import Head, StoredArray, attempt_key, stamp_of
from ti_flows.store.format.identity import digest
from ti_flows.store.format.series import MAIN, StoredSeries, extend_hash, folder_of, with_tail
from ti_flows.store.reading.arrays import check_group, check_metadata, read_array, read_chunk, read_json
from ti_flows.store.reading.heads import head_of, read_attempt


@dataclass
class Verdict:
    chunks: int = 0
    problems: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except Damaged as error:
            self.problems.append(str(error))


def _check_variable(backend: Backend, path: str, series: StoredSeries, name: str, verdict: Verdict) -> None:
    spec, count, start = series.variables[name], series.mark.count, series.starts.get(name, 0)
    frame, rows = spec.frame(), spec.chunks[0]
    block: NDArray[Any] = np.empty((rows, *frame.shape), spec.dtype)
    problems_before, running = len(verdict.problems), ""

    def fetch(index: tuple[int, ...]) -> None:
        with verdict.noting():
            chunk = read_chunk(backend, path, spec, index)
            block[:, *frame.region(index[1:])] = chunk[:, *frame.inside(index[1:])]

    with ThreadPoolExecutor(THREADS) as pool:
        for first in range(start // rows * rows, count, rows):
            verdict.chunks += len(list(pool.map(fetch, [(first // rows, *index) for index in frame.grid()])))
            filled = block[: count - first]
            if series.is_hashed_by_row(name):
                for row in range(max(start - first, 0), len(filled)):
                    running = extend_hash(running, digest(block[row, ...]))
            else:
                running = extend_hash(running, digest(block)) if len(filled) == rows else with_tail(running, filled)
    if len(verdict.problems) == problems_before and running != series.mark.hashes.get(name, ""):
        verdict.problems.append(f"{path} does not match its hash: a chunk has been swapped or replaced")


def _check_blocks(backend: Backend, stored: StoredArray, is_finished: bool, verdict: Verdict) -> None:
    """Until an ensemble is finished, a chunk may be still to come, or newer than the head."""
    present, problems_before = set(backend.keys(stored.path)), len(verdict.problems)
    grid = [index for index in stored.spec.grid() if is_finished or f"{stored.path}/{chunk_name(index)}" in present]
    digests: dict[str, str] = {}

    def fetch(index: tuple[int, ...]) -> None:
        with verdict.noting():
            digests[chunk_name(index)] = digest(read_chunk(backend, stored.path, stored.spec, index))

    with ThreadPoolExecutor(THREADS) as pool:
        verdict.chunks += len(list(pool.map(fetch, grid)))
    if is_finished and len(verdict.problems) == problems_before and stamp_of(digests) != stored.hash:
        verdict.problems.append(f"{stored.path} does not match its hash: a chunk has been swapped or replaced")


def _check_series(backend: Backend, head: Head, name: str, verdict: Verdict) -> None:
    series, folder = head.groups[name], folder_of(name)
    for array, spec in series.published.items():
        path = f"{folder}/{array}"
        if head.ensemble:
            _check_blocks(backend, StoredArray(path, spec, series.fixed[array].hash or ""), head.finished, verdict)
        elif fixed := series.fixed.get(array):
            _check_array(backend, StoredArray(path, spec, fixed.hash or ""), verdict)
        else:
            _check_variable(backend, path, series, array, verdict)
        if head.finished:  # Until then the mirrors of the head may lag behind it.
            with verdict.noting():
                check_metadata(backend, path, spec)
    if name == MAIN or head.finished:
        with verdict.noting():
            _check_consolidated(backend, head, name)


def _check_consolidated(backend: Backend, head: Head, name: str) -> None:
    key = f"{folder_of(name)}/zarr.json"
    consolidated = read_json(backend, key).get("consolidated_metadata") or {}
    compared = ("data_type", "chunk_grid", "chunk_key_encoding", *(["shape"] if head.state != "running" else []))
    for array, spec in head.groups[name].published.items():
        found, expected = consolidated.get("metadata", {}).get(array, {}), spec.metadata()
        if any(found.get(each) != expected[each] for each in compared):
            raise Damaged(f"{key} does not describe `{array}` as it was written")


def _check_array(backend: Backend, stored: StoredArray, verdict: Verdict) -> None:
    with verdict.noting():
        read_array(backend, stored)
    verdict.chunks += sum(1 for _ in stored.spec.grid())


def _paths(head: Head) -> set[str]:
    return {each.path for each in head.checkpoints} | {array.path for each in head.checkpoints for array in each.stored}


def _check_checkpoints(backend: Backend, head: Head, verdict: Verdict) -> None:
    for checkpoint in head.checkpoints:
        with verdict.noting():
            check_group(backend, checkpoint)
    for stored in {array.path: array for kept in head.checkpoints for array in kept.stored}.values():
        with verdict.noting():
            check_metadata(backend, stored.path, stored.spec)
        _check_array(backend, stored, verdict)


def _check_files(backend: Backend, head: Head, verdict: Verdict) -> None:
    for key, expected in head.kept_files.items():
        data = backend.read(key)
        if expected and (data is None or xxhash.xxh3_128_hexdigest(data) != expected):
            verdict.problems.append(f"{key} is missing" if data is None else f"{key} does not match its hash")
    for epoch in range(head.first_epoch, head.epoch):
        with verdict.noting():
            if read_attempt(backend, epoch) is None:
                raise Damaged(f"{attempt_key(epoch)} is missing")


def verify(output: str) -> Verdict:
    """Safe while a run is writing."""
    backend, verdict = open_backend(output), Verdict()
    head = head_of(backend)
    if head is None:
        raise NotAStore(f"There is no store at {backend.location}.")
    _check_checkpoints(backend, head, verdict)
    _check_files(backend, head, verdict)
    for name in head.groups:
        _check_series(backend, head, name, verdict)
    now = head_of(backend) or head
    dropped = tuple(f"{path}/" for path in _paths(head) - _paths(now))
    verdict.problems = [problem for problem in verdict.problems if not problem.startswith(dropped)]
    return verdict
