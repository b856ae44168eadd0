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
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.head import ROOT, SERIES, Head, attempt_key
from ti_flows.store.format.identity import digest
from ti_flows.store.format.series import extend_hash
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


def _check_variable(backend: Backend, head: Head, name: str, spec: ArraySpec, verdict: Verdict) -> None:
    path, frame, rows = f"{SERIES}/{name}", spec.frame(), spec.chunks[0]
    block: NDArray[Any] = np.empty((rows, *frame.shape), spec.dtype)
    problems_before, running = len(verdict.problems), ""

    def fetch(index: tuple[int, ...]) -> None:
        with verdict.noting():
            chunk = read_chunk(backend, path, spec, index)
            block[:, *frame.region(index[1:])] = chunk[:, *frame.inside(index[1:])]

    with ThreadPoolExecutor(THREADS) as pool:
        for first in range(0, head.series.count, rows):
            verdict.chunks += len(list(pool.map(fetch, [(first // rows, *index) for index in frame.grid()])))
            for row in range(min(rows, head.series.count - first)):
                running = extend_hash(running, digest(block[row, ...]))
    if len(verdict.problems) == problems_before and running != head.series.hashes.get(name, ""):
        verdict.problems.append(f"{path} does not match its hash: a chunk has been swapped or replaced")
    if head.finished:  # Until then an array's own metadata may lag behind the head.
        with verdict.noting():
            check_metadata(backend, path, spec)


def _check_series(backend: Backend, head: Head, verdict: Verdict) -> None:
    consolidated = read_json(backend, ROOT).get("consolidated_metadata") or {}
    for name, spec in head.published.items():
        _check_variable(backend, head, name, spec, verdict)
        found, expected = consolidated.get("metadata", {}).get(name, {}), spec.metadata()
        compared = ("data_type", "chunk_grid", "chunk_key_encoding", *(["shape"] if head.state != "running" else []))
        if any(found.get(key) != expected[key] for key in compared):
            verdict.problems.append(f"{ROOT} does not describe `{name}` as it was written")


def _check_checkpoints(backend: Backend, head: Head, verdict: Verdict) -> None:
    for checkpoint in head.checkpoints:
        with verdict.noting():
            check_group(backend, checkpoint)
    for stored in {array.path: array for kept in head.checkpoints for array in kept.arrays.values()}.values():
        with verdict.noting():
            check_metadata(backend, stored.path, stored.spec)
        with verdict.noting():
            read_array(backend, stored)
        verdict.chunks += sum(1 for _ in stored.spec.grid())


def _check_files(backend: Backend, head: Head, verdict: Verdict) -> None:
    for key, expected in head.files.items():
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
    _check_series(backend, head, verdict)
    now = head_of(backend) or head
    dropped = tuple({old.path for old in head.checkpoints} - {new.path for new in now.checkpoints})
    verdict.problems = [problem for problem in verdict.problems if not problem.startswith(dropped)]
    return verdict
