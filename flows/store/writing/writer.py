"""The commit protocol. At any moment a store is what its head says, and plain xarray reads it.

1. The commit point is one atomic write of `series.zarr/zarr.json`, which holds the head and all the series' metadata.
2. A writer takes the lock or lease and commits the next epoch, which fences off every earlier writer.
3. It picks the newest sound checkpoint, commits each series' length as it was there, and then sweeps orphans. An
   accepted change takes effect in that commit.
4. It writes snapshots beyond the published length and checkpoints under new names, waits until they are durable, and
   commits. Only then does it mirror the other `zarr.json` files and drop old checkpoints.
5. Its last commit says how it ended.

The `zarr.json` of a named series is such a mirror. It grows after the head and shrinks before it.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

import xxhash
from ti_flows.store.backends.locations import absolute
from ti_flows.store.backends.process import new_holder
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import Refused, StoreBusy, StoreError, StoreUnavailable, Superseded
from ti_flows.store.format import records
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.checkpoints import Contents, PythonState, constants_of
from ti_flows.store.format.head import (
    JOB,
    SOURCE,
    Attempt,
    Checkpoint,
    Head,
    Parent,
    Provenance,
    Reason,
    State,
    StoredArray,
    attempt_key,
)
from ti_flows.store.format.root import encode_root, series_metadata
from ti_flows.store.format.series import MAIN, SeriesPlan, empty_series, folder_of
from ti_flows.store.reading.arrays import check_group
from ti_flows.store.reading.sources import Source
from ti_flows.store.writing import rewinding, succession
from ti_flows.store.writing.checkpoints import CheckpointDraft, constant_paths
from ti_flows.store.writing.decision import Decision, Request, decide, survey
from ti_flows.store.writing.orphans import delete_orphans, dropped_checkpoints, unused_constants
from ti_flows.store.writing.series import Series
from ti_flows.store.writing.uploads import Uploads


def _files(provenance: Provenance) -> dict[str, bytes]:
    for name in provenance.sources:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise Refused(f"The source file `{name}` would lie outside the store.")
    sources = {f"{SOURCE}/{PurePosixPath(name)}": data for name, data in provenance.sources.items()}
    return {JOB: provenance.job.encode(), **sources}


class StoreWriter:
    """For one thread at a time: `claim`, `rewind`, any snapshots and checkpoints, `finish` or `abandon`, `close`."""

    head: Head
    committed: Head
    """The last head known to have landed."""
    series: dict[str, Series]

    def __init__(
        self, backend: Backend, provenance: Provenance, series: Mapping[str, SeriesPlan], contents: Contents
    ) -> None:
        self.backend = backend
        self.capped: Mapping[str, int] | None = None
        """How often loops have ended at their caps so far, for the next commit to record."""
        self.progress: tuple[int, Mapping[str, float]] | None = None
        """The step reached and the timings so far, for the next commit to record."""
        self.time: float | None = None
        """The clock at that step."""
        self.start_time: float | None = None
        self.constants: dict[str, StoredArray] = {}
        self._provenance, self._contents = provenance, contents
        self._groups = empty_series(series)
        self._change: tuple[Head, Decision] | None = None
        """The head that an accepted change leads to, until it takes effect."""
        self._files = _files(provenance)
        self._uploads = Uploads(backend)
        self._claimed = self._fresh = self._rewound = False
        self._committing = threading.RLock()
        self._closed = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="ti-flows-lease", daemon=True)
        self._draft: CheckpointDraft | None = None
        self._lost: Superseded | None = None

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
            groups=self._groups,
            checkpoints=(),
            files=dict.fromkeys(self._files),
            origin=request.identity.hash,
            members=tuple(sorted(self._contents.members)),
            branches=self._provenance.branches,
            needs=self._provenance.needs,
            until=decision.until,
            parent=Parent(absolute(request.parent)) if request.parent else None,
        )
        head = succession.succeed(self.backend, old, head, decision.action, self._contents)
        if old and decision.action != "start":
            self._uploads.put(attempt_key(old.epoch), records.dumps(old.attempt).encode())
            self._uploads.wait()
        if old and decision.action == "change":
            self._change, head = (head, decision), succession.before_change(old, head)
        try:
            self._commit(head)
        except Superseded as error:
            raise StoreBusy(str(error)) from None
        self._claimed, self._fresh = True, old is None
        self._renewer.start()
        return decision

    def rewind(self, restore: Callable[[Source], None], warn: Callable[[str], None]) -> Source | None:
        """Restore the newest sound checkpoint and bring the store back to it. None means step 0."""

        def attempt(start: rewinding.Start) -> None:
            groups = start.head.groups.items()
            self.series = {
                name: Series(name, each, self.backend, self._uploads, self._withdraw) for name, each in groups
            }
            if start.source:
                check_group(start.source.backend, start.source.checkpoint)
                restore(start.source)

        head, old = (self._change[0], self._change[1].head) if self._change else (self.head, None)
        start = rewinding.first_sound(self.backend, head, attempt, warn, is_change=old is not None)
        head, source = start.head, start.source
        if self._change and old:
            head = rewinding.changed(head, old, self._change[1].differences, self._keep_files(old))
        if source and not source.is_inherited:
            self.constants = constants_of(source.checkpoint, self._contents.constant)
        members = {
            *head.members,
            *(path for name, path in constant_paths(self._contents, head).items() if name not in self.constants),
        }
        self.capped = head.capped
        if source or not self._fresh:
            self._retreat(replace(head, members=tuple(sorted(members))))
        self._mirror(head.groups)
        if not self._fresh:
            self._uploads.wait()
            delete_orphans(self.backend, self.head)
        for key, data in self._files.items():
            self._uploads.put(key, data)
        self._rewound = True
        return source

    def _keep_files(self, old: Head) -> dict[str, bytes]:
        copies = {
            new: data for key, new in succession.kept_files(old).items() if (data := self.backend.read(key)) is not None
        }
        for key, data in copies.items():
            self._uploads.put(key, data)
        return copies

    def _retreat(self, head: Head) -> None:
        """Commit a head that counts less than the last."""
        self._uploads.wait()
        for name in head.groups.keys() & self.head.groups.keys() - {MAIN}:
            self._uploads.put_json(f"{folder_of(name)}/zarr.json", series_metadata(head, name))
        self._uploads.wait()
        self._commit(head)

    def _withdraw(self, series: str, array: str) -> None:
        groups = {**self.head.groups, series: self.head.groups[series].with_hash(array, None)}
        self._retreat(replace(self.head, groups=groups))
        self.backend.delete([f"{folder_of(series)}/{array}/zarr.json"])

    def begin_checkpoint(self, step: int) -> CheckpointDraft:
        self._draft = CheckpointDraft(step, self.head, self._contents, self.constants, self._uploads)
        return self._draft

    def end_checkpoint(
        self,
        draft: CheckpointDraft,
        random_state: int,
        capped: Mapping[str, int],
        keep: int,
        *,
        time: float | None = None,
        highest_time: float | None = None,
        python: PythonState | None = None,
        aliases: Mapping[str, tuple[str, ArraySpec]] | None = None,
    ) -> None:
        marks = {name: series.mark for name, series in self.series.items()}
        checkpoint = draft.end(random_state, marks, capped, records.finite(time), python, aliases or {})
        checkpoint = replace(checkpoint, highest_time=records.finite(highest_time))
        before = self.head.checkpoints
        # The checkpoint at which a change was made stays beside the new job's first, in case that is damaged.
        older = (old for old in before if old.step < checkpoint.step or old.is_inherited)
        self._publish((*older, checkpoint)[-keep:])
        self.constants = constants_of(checkpoint, checkpoint.arrays)
        if dropped := [old for old in before if old not in self.head.checkpoints]:
            constants = unused_constants(self.backend, self.head) if dropped[0].is_inherited else []
            self.backend.delete([*dropped_checkpoints(self.backend, self.head), *constants])

    def publish(self) -> None:
        """Commit the snapshots given so far."""
        if self._lost:
            raise self._lost
        self._uploads.check()
        if self._grown():
            self._publish(self.head.checkpoints)

    def finish(self, step: int, reason: Reason, time: float | None = None) -> None:
        self.progress, self.time = (step, self.progress[1] if self.progress else {}), time
        self.publish()
        head = self._settled()
        times = {*head.end_times, *([head.until] if reason == "time" and head.until is not None else [])}
        head = replace(head, reason=reason, ends=tuple(sorted({*head.ends, step})), end_times=tuple(sorted(times)))
        self._commit(self._ended(head, "finished", ""))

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

    def _grown(self) -> list[str]:
        return [name for name, series in self.series.items() if series.stored != self.head.groups[name]]

    def _publish(self, checkpoints: tuple[Checkpoint, ...]) -> None:
        for series in self.series.values():
            series.flush()
        grown, before = self._grown(), self.head
        groups = {name: series.stored for name, series in self.series.items()}
        self._commit(replace(self._settled(), groups=groups, checkpoints=checkpoints))
        self._mirror(grown, before)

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
