"""A writer's hold on a store, from claiming it to letting go. `writer.py` has the commit protocol."""

import abc
import contextlib
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

import xxhash
from ti_flows.store.backends.locations import absolute
from ti_flows.store.backends.process import new_holder
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import Refused, StoreBusy, StoreError, StoreUnavailable, Superseded
from ti_flows.store.format import records
from ti_flows.store.format.head import JOB, SOURCE, Attempt, Head, Parent, Provenance, State, attempt_key
from ti_flows.store.format.root import encode_root, series_metadata
from ti_flows.store.format.series import MAIN, folder_of
from ti_flows.store.writing.checkpoints import CheckpointDraft
from ti_flows.store.writing.decision import Decision, Request, decide, survey
from ti_flows.store.writing.orphans import dropped_checkpoints
from ti_flows.store.writing.uploads import Uploads


def _files(provenance: Provenance) -> dict[str, bytes]:
    for name in provenance.sources:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise Refused(f"The source file `{name}` would lie outside the store.")
    sources = {f"{SOURCE}/{PurePosixPath(name)}": data for name, data in provenance.sources.items()}
    return {JOB: provenance.job.encode(), **sources}


class Tenure(abc.ABC):
    head: Head
    committed: Head
    """The last head known to have landed."""

    def __init__(self, backend: Backend, provenance: Provenance) -> None:
        self.backend = backend
        self.capped: Mapping[str, int] | None = None
        """How often loops have ended at their caps so far, for the next commit to record."""
        self.progress: tuple[int, Mapping[str, float]] | None = None
        """The step reached and the timings so far, for the next commit to record."""
        self.time: float | None = None
        """The clock at that step."""
        self.start_time: float | None = None
        self._provenance = provenance
        self._files = _files(provenance)
        self._uploads = Uploads(backend)
        self._claimed = self._fresh = self._rewound = False
        self._committing = threading.RLock()
        self._closed = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="ti-flows-lease", daemon=True)
        self._draft: CheckpointDraft | None = None
        self._lost: Superseded | None = None

    @abc.abstractmethod
    def _first_head(self, old: Head | None, head: Head, decision: Decision) -> Head:
        """The head with which it claims the store. `head` has all but the series and the checkpoints."""

    def claim(self, request: Request, device: str, versions: Mapping[str, str]) -> Decision:
        """Take the store, unless there is nothing to do."""
        decision = survey(self.backend, request)
        if decision.action == "nothing":
            return decision
        holder = new_holder(request.flow_run_id)
        old = self.backend.acquire(holder)
        decision = decide(self.backend, old, request)
        if decision.action == "nothing":
            return decision
        attempt = Attempt(holder, device, versions, decision.step, decision.step, dict(self._provenance.timings))
        head = Head(
            name=self._provenance.name,
            identity=request.identity,
            epoch=1,
            target=decision.target,
            attempt=attempt,
            groups={},
            checkpoints=(),
            files=dict.fromkeys(self._files),
            origin=request.identity.hash,
            branches=self._provenance.branches,
            needs=self._provenance.needs,
            until=decision.until,
            parent=Parent(absolute(request.parent)) if request.parent else None,
        )
        head = self._first_head(old, head, decision)
        if old and decision.action != "start":
            self._uploads.put(attempt_key(old.epoch), records.dumps(old.attempt).encode())
            self._uploads.wait()
        try:
            self._commit(head)
        except Superseded as error:
            raise StoreBusy(str(error)) from None
        self._claimed, self._fresh = True, old is None
        self._renewer.start()
        return decision

    def abandon(self, state: State, message: str) -> None:
        """Say why the run ended, if the store can still be written. Without this it reads as interrupted."""
        if not self._claimed:
            return
        self.backend.hurry()
        head = self.head
        with contextlib.suppress(StoreError):
            head = self._settled()
        with contextlib.suppress(StoreError):
            # On a full disk, deleting a half-written checkpoint makes room for the head. Older ones must stay,
            # since the commit that dropped them may not have landed.
            kept = {checkpoint.path for checkpoint in head.checkpoints}
            if self._draft and self._draft.path not in kept:
                unfinished = f"{self._draft.path}/"
                self.backend.delete([k for k in dropped_checkpoints(self.backend, head) if k.startswith(unfinished)])
        with contextlib.suppress(StoreError):
            self._commit(self._ended(head, state, message))

    def close(self) -> None:
        self._closed.set()
        self.backend.hurry()
        if self._renewer.is_alive():
            self._renewer.join()
        self._uploads.close()
        self.backend.release()

    @staticmethod
    def _ended(head: Head, state: State, message: str) -> Head:
        return replace(head, attempt=replace(head.attempt, state=state, message=message))

    def _settled(self) -> Head:
        """The head, once all that has been given to the uploads is durable."""
        self._uploads.wait()
        if not self._rewound:
            return self.head
        hashes = {key: xxhash.xxh3_128_hexdigest(data) for key, data in self._files.items()}
        return replace(self.head, files=hashes, retired=())

    def _mirror(self, names: Iterable[str], before: Head | None = None) -> None:
        for name in names:
            mirrored = before.groups[name].published if before else {}
            for array, spec in self.head.groups[name].published.items():
                if mirrored.get(array) != spec:
                    self._uploads.put_json(f"{folder_of(name)}/{array}/zarr.json", spec.metadata())
            if name != MAIN:
                self._uploads.put_json(f"{folder_of(name)}/zarr.json", series_metadata(self.head, name))

    def _commit(self, head: Head) -> None:
        with self._committing:
            if self.progress:
                step, timings = self.progress
                attempt = replace(head.attempt, last_step=step, timings={**head.attempt.timings, **timings})
                head = replace(head, attempt=attempt)
            if self.time is not None:
                head = replace(head, time=records.finite(self.time))
            if self.start_time is not None:
                head = replace(head, start_time=records.finite(self.start_time))
            if self.capped is not None:
                head = replace(head, capped=self.capped)
            # A commit that seems to fail may have landed, so a later one must never go back behind it.
            self.head = replace(head, updated=time.time())
            self.backend.commit(encode_root(self.head))
            self.committed = self.head

    def _renew(self) -> None:
        while not self._closed.wait(self.backend.renew_seconds):
            try:
                with self._committing:
                    if self.head.state == "running":
                        self._commit(self.head)
            except StoreUnavailable:
                continue  # The next write of data will report it, if it lasts.
            except Superseded as error:
                self._lost = error
                return
