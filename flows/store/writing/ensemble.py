"""The writer of an ensemble's store.

Each series holds arrays whose leading axes are the ensemble's. A checkpoint holds the ledger: which chunks have been
written, and whatever the run needs to go on. A commit publishes both at once.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import Damaged
from ti_flows.store.format.checkpoints import Contents, PythonState
from ti_flows.store.format.ensemble import StoredEnsemble
from ti_flows.store.format.head import CHECKPOINTS, Head, Provenance
from ti_flows.store.format.series import Fixed, StoredSeries
from ti_flows.store.reading.sources import Source
from ti_flows.store.writing import succession
from ti_flows.store.writing.blocks import Blocks
from ti_flows.store.writing.checkpoints import CheckpointDraft
from ti_flows.store.writing.decision import Decision
from ti_flows.store.writing.orphans import delete_orphans, dropped_checkpoints
from ti_flows.store.writing.tenure import Tenure

Arrays = Mapping[str, Mapping[str, Fixed]]
"""By series and name. Those without a hash are not published."""
_CONTENTS = Contents({})


class EnsembleWriter(Tenure):
    """For one thread at a time: `claim`, `rewind`, any writes and commits, and `close`."""

    def __init__(self, backend: Backend, provenance: Provenance, ensemble: StoredEnsemble, arrays: Arrays) -> None:
        super().__init__(backend, provenance)
        self._ensemble, self._groups = ensemble, _groups(arrays)
        self.blocks = Blocks(backend, self._uploads)
        self._commits = 0

    def _first_head(self, old: Head | None, head: Head, decision: Decision) -> Head:
        head = replace(head, groups=self._groups, members=tuple(_CONTENTS.members), ensemble=self._ensemble)
        head = succession.succeed(self.backend, old, head, "start", _CONTENTS)
        if old is None or decision.action == "start":
            return head
        # What is published stays until the first commit. Names of dims and units may have changed.
        groups = {
            name: replace(each, fixed={**each.fixed, **old.groups[name].fixed}) for name, each in head.groups.items()
        }
        kept = {name: getattr(old, name) for name in ("checkpoints", "ensemble", "first_epoch", "origin", "ends")}
        return replace(
            head, groups=groups, capped=old.capped, needs=head.needs or old.needs, retired=old.retired, **kept
        )

    def rewind(self, restore: Callable[[PythonState], None], warn: Callable[[str], None]) -> None:
        """Gives `restore` the newest sound ledger, if there is one. It may find that damaged, too."""
        sound = list(self.head.checkpoints)
        while sound:
            try:
                ledger = Source(self.backend, sound[-1], {}, is_inherited=False).read_python()
                assert ledger
                restore(ledger)
                break
            except Damaged as error:
                sound.pop()
                instead = "The one before it is used." if sound else "All members start again."
                warn(f"A checkpoint of the ensemble is damaged: {error}. {instead}")
        if len(sound) < len(self.head.checkpoints) and self.head.ensemble:
            # Chunks that the ledger does not know will be written anew, so readers must not count on any member.
            ensemble = replace(self.head.ensemble, done=0, begun=0)
            self._commit(replace(self.head, checkpoints=tuple(sound), ensemble=ensemble))
        if not self._fresh:
            delete_orphans(self.backend, self.head)
        for key, data in self._files.items():
            self._uploads.put(key, data)
        self._rewound = True

    def commit(self, ensemble: StoredEnsemble, arrays: Arrays, ledger: PythonState, step: int, keep: int) -> None:
        """The blocks have been flushed. `step` is the furthest of the members that are under way."""
        self._commits += 1
        before = self.head
        self._draft = CheckpointDraft(step, before, _CONTENTS, {}, self._uploads)
        self._draft.path = f"{CHECKPOINTS}/ensemble-{self._commits:06d}-e{before.epoch}"
        checkpoints = (*before.checkpoints, self._draft.end(0, {}, {}, None, ledger, {}))[-max(keep, 1) :]
        self._commit(replace(self._settled(), groups=_groups(arrays), checkpoints=checkpoints, ensemble=ensemble))
        self._mirror(self.head.groups)
        self.backend.delete(dropped_checkpoints(self.backend, self.head))

    def will_end(self) -> None:
        """Before the last commit, so that members which come later also take a snapshot at this step."""
        with self._committing:
            self.head = replace(self.head, ends=tuple(sorted({*self.head.ends, self.head.target})))

    def finish(self, last_step: int) -> None:
        self.progress = last_step, self.progress[1] if self.progress else {}
        head = self._settled()
        self._commit(self._ended(replace(head, reason="steps" if last_step == head.target else "flag"), "finished", ""))


def _groups(arrays: Arrays) -> dict[str, StoredSeries]:
    return {name: StoredSeries({}, fixed=fixed) for name, fixed in arrays.items()}
