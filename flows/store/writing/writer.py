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

from collections.abc import Callable, Mapping
from dataclasses import replace

from ti_flows.store.backends.protocol import Backend
from ti_flows.store.format import records
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.checkpoints import Contents, PythonState, constants_of
from ti_flows.store.format.head import (
    Checkpoint,
    Head,
    Provenance,
    Reason,
    StoredArray,
)
from ti_flows.store.format.root import series_metadata
from ti_flows.store.format.series import MAIN, SeriesPlan, empty_series, folder_of
from ti_flows.store.reading.arrays import check_group
from ti_flows.store.reading.sources import Source
from ti_flows.store.writing import rewinding, succession
from ti_flows.store.writing.checkpoints import CheckpointDraft, constant_paths
from ti_flows.store.writing.decision import Decision
from ti_flows.store.writing.orphans import delete_orphans, dropped_checkpoints, unused_constants
from ti_flows.store.writing.series import Series
from ti_flows.store.writing.tenure import Tenure


class StoreWriter(Tenure):
    """For one thread at a time: `claim`, `rewind`, any snapshots and checkpoints, `finish` or `abandon`, `close`."""

    series: dict[str, Series]

    def __init__(
        self, backend: Backend, provenance: Provenance, series: Mapping[str, SeriesPlan], contents: Contents
    ) -> None:
        super().__init__(backend, provenance)
        self.constants: dict[str, StoredArray] = {}
        self._contents, self._groups = contents, empty_series(series)
        self._change: tuple[Head, Decision] | None = None
        """The head that an accepted change leads to, until it takes effect."""

    def _first_head(self, old: Head | None, head: Head, decision: Decision) -> Head:
        head = replace(head, groups=self._groups, members=tuple(sorted(self._contents.members)))
        head = succession.succeed(self.backend, old, head, decision.action, self._contents)
        if old and decision.action == "change":
            self._change = head, decision
            return succession.before_change(old, head)
        return head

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

    def _grown(self) -> list[str]:
        return [name for name, series in self.series.items() if series.stored != self.head.groups[name]]

    def _publish(self, checkpoints: tuple[Checkpoint, ...]) -> None:
        for series in self.series.values():
            series.flush()
        grown, before = self._grown(), self.head
        groups = {name: series.stored for name, series in self.series.items()}
        self._commit(replace(self._settled(), groups=groups, checkpoints=checkpoints))
        self._mirror(grown, before)
