"""The commit protocol. At any moment a store is what its head says, and plain xarray reads it.

1. The commit point is one atomic write of `series.zarr/zarr.json`, which holds the head and all the series' metadata.
2. A writer takes the lock or lease and commits the next epoch, which fences off every earlier writer.
3. It picks the newest sound checkpoint, commits the series' length as it was there, and then sweeps orphans.
4. It writes snapshots beyond the published length and checkpoints under new names, waits until they are durable, and
   commits. Only then does it mirror each array's own `zarr.json` and drop old checkpoints.
5. Its last commit says how it ended.
"""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

import xxhash
from ti_flows.store.backends.process import new_holder
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import Damaged, NotAStore, Refused, StoreBusy, StoreError, StoreUnavailable, Superseded
from ti_flows.store.format import records
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.checkpoints import Contents, PythonState, constants_of
from ti_flows.store.format.head import (
    JOB,
    MAIN,
    SERIES,
    SOURCE,
    Attempt,
    Checkpoint,
    Head,
    Provenance,
    Reason,
    SeriesMark,
    State,
    StoredArray,
    attempt_key,
    encode_root,
)
from ti_flows.store.format.series import SeriesPlan, series_variables
from ti_flows.store.reading.arrays import check_group
from ti_flows.store.reading.sources import Source
from ti_flows.store.writing import schemes
from ti_flows.store.writing.checkpoints import CheckpointDraft
from ti_flows.store.writing.decision import Decision, Request, decide, survey
from ti_flows.store.writing.orphans import dropped_checkpoints, foreign_file_among, orphans
from ti_flows.store.writing.series import Series, steps_from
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
        self.constants: dict[str, StoredArray] = {}
        self._provenance, self._contents = provenance, contents
        self._variables = series_variables(series[MAIN].frames)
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
            variables=self._variables,
            series=SeriesMark(),
            checkpoints=(),
            files=dict.fromkeys(self._files),
            origin=request.identity.hash,
            members=tuple(sorted(self._contents.members)),
            branches=self._provenance.branches,
        )
        try:
            self._commit(self._succeed(old, head, decision) if old else head)
        except Superseded as error:
            raise StoreBusy(str(error)) from None
        self._claimed, self._fresh = True, old is None
        self._renewer.start()
        return decision

    def _succeed(self, old: Head, head: Head, decision: Decision) -> Head:
        """The head that follows `old`. Whatever it refuses, it refuses before anything is written."""
        if name := foreign_file_among(self.backend, head.owned - old.owned):
            raise NotAStore(
                f"{self.backend.location}/{name} was not written by the store, and this job needs its name."
            )
        head = replace(head, epoch=old.epoch + 1)
        if decision.action == "start":
            return replace(head, first_epoch=head.epoch, retired=tuple(sorted(old.owned - head.owned)))
        checkpoints, evidence = old.checkpoints, head.identity.evidence
        if evidence and old.identity.scheme != head.identity.scheme:
            checkpoints = tuple(schemes.renamed(checkpoint, evidence) for checkpoint in checkpoints)
        for checkpoint in checkpoints:
            self._contents.require_in(checkpoint, self.backend.location)
        self._uploads.put(attempt_key(old.epoch), records.dumps(old.attempt).encode())
        self._uploads.wait()
        head = replace(head, members=tuple(sorted({*old.members, *head.members})))
        return replace(
            head,
            # Names and units may change. The chunks must stay as they are, whatever this release would choose.
            variables={name: replace(spec, chunks=old.variables[name].chunks) for name, spec in head.variables.items()},
            series=old.series,
            checkpoints=checkpoints,
            first_epoch=old.first_epoch,
            origin=old.origin,
            capped=old.capped,
            owed=old.owed,
            retired=tuple(sorted(old.owned - head.owned)),
        )

    def rewind(self, restore: Callable[[Source], None], warn: Callable[[str], None]) -> Source | None:
        """Load the newest sound checkpoint and bring the store back to it. None means step 0."""
        kept = list(self.head.checkpoints)
        save_every = json.loads(self.head.identity.facts.get("save.every", "null"))
        while kept:
            try:
                source = self._restore(kept[-1], restore)
                self.constants = constants_of(kept[-1], self._contents.constant)
                break
            except Damaged as error:
                damaged = kept.pop()
                then = f"Trying the one at step {kept[-1].step}" if kept else "Starting again from step 0"
                warn(f"The checkpoint at step {damaged.step} of {self.backend.location} is damaged: {error}. {then}.")
        if not kept:
            self.series = {MAIN: Series(self.head.variables, SeriesMark(), self.backend, self._uploads)}
        step, self.capped = (kept[-1].step, kept[-1].capped) if kept else (0, {})
        attempt = replace(self.head.attempt, first_step=step, last_step=step)
        if not self._fresh:
            dropped = steps_from(self.backend, self.head, self.series[MAIN].mark.count)
            owed = {*self.head.owed, *(each for each in dropped if (each % save_every if save_every else each))}
            head = replace(self.head, series=self.series[MAIN].mark, checkpoints=tuple(kept), owed=tuple(sorted(owed)))
            self._commit(replace(head, attempt=attempt))
            self._mirror()
            self._uploads.wait()
            self.backend.delete(orphans(self.backend, self.head))
        elif len(self._variables) == 1:  # With nothing saved, no later commit will mirror the empty series.
            self._mirror()
        for key, data in self._files.items():
            self._uploads.put(key, data)
        self._rewound = True
        return source if kept else None

    def _restore(self, checkpoint: Checkpoint, restore: Callable[[Source], None]) -> Source:
        check_group(self.backend, checkpoint)
        self.series = {MAIN: Series(self.head.variables, checkpoint.series, self.backend, self._uploads)}
        source = Source(self.backend, checkpoint, self.head.identity.facts, is_inherited=False)
        restore(source)
        return source

    def begin_checkpoint(self, step: int) -> CheckpointDraft:
        self._draft = CheckpointDraft(step, self.head.epoch, self._contents, self.constants, self._uploads)
        return self._draft

    def end_checkpoint(
        self,
        draft: CheckpointDraft,
        random_state: int,
        capped: Mapping[str, int],
        keep: int,
        *,
        time: float | None = None,
        python: PythonState | None = None,
        aliases: Mapping[str, tuple[str, ArraySpec]] | None = None,
    ) -> None:
        checkpoint = draft.end(random_state, self.series[MAIN].mark, capped, time, python, aliases or {})
        before = self.head.checkpoints
        self._publish((*(old for old in before if old.step < checkpoint.step), checkpoint)[-keep:])
        self.constants = constants_of(checkpoint, checkpoint.arrays)
        if len(self.head.checkpoints) <= len(before):
            self.backend.delete(dropped_checkpoints(self.backend, self.head))

    def publish(self) -> None:
        """Commit the snapshots given so far."""
        if self._lost:
            raise self._lost
        self._uploads.check()
        if self.series[MAIN].mark != self.head.series:
            self._publish(self.head.checkpoints)

    def finish(self, step: int, reason: Reason, time: float | None = None) -> None:
        self.publish()
        self._commit(self._ended(self._settled(), "finished", ""))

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

    def _publish(self, checkpoints: tuple[Checkpoint, ...]) -> None:
        self.series[MAIN].flush()
        has_grown = self.series[MAIN].mark != self.head.series
        owed = tuple(step for step in self.head.owed if step > (self.series[MAIN].mark.last_step or 0))
        self._commit(replace(self._settled(), series=self.series[MAIN].mark, checkpoints=checkpoints, owed=owed))
        if has_grown:
            self._mirror()

    def _mirror(self) -> None:
        for name, spec in self.head.published.items():
            self._uploads.put_json(f"{SERIES}/{name}/zarr.json", spec.metadata())

    def _commit(self, head: Head) -> None:
        with self._committing:
            if self.progress:
                step, timings = self.progress
                attempt = replace(head.attempt, last_step=step, timings={**head.attempt.timings, **timings})
                head = replace(head, attempt=attempt)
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
