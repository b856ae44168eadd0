"""What an ensemble's checkpoint holds: how far the run has got, and the group of members that is under way."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ti_flows.ensembles.roster import State
from ti_flows.store.errors import Damaged
from ti_flows.store.format import records
from ti_flows.store.format.checkpoints import PythonState


@dataclass(frozen=True)
class Tally:
    """Of all groups before the one that is under way."""

    done: int = 0
    failed: int = 0
    first_failure: str = ""
    last_step: int = 0


@dataclass(frozen=True)
class Ledger:
    tally: Tally
    group: int
    """How many members are under way. They follow those that are done."""
    capacity: int
    """Of later groups. Statistics round as in an unbroken run only if the groups are the same."""
    capped: Mapping[str, int]
    failure: str
    """The first in the group."""
    series: Mapping[str, Any]
    parts: Mapping[str, State] = field(default_factory=dict, metadata=records.NOT_STORED)

    def packed(self) -> PythonState:
        names = [(part, name) for part, state in self.parts.items() for name in state]
        document = json.dumps({"ledger": records.dumps(self), "arrays": names})
        return PythonState(document.encode(), [self.parts[part][name] for part, name in names])

    @staticmethod
    def unpacked(packed: PythonState) -> "Ledger":
        document, parts = json.loads(packed.document), dict[str, dict[str, Any]]()
        for (part, name), values in zip(document["arrays"], packed.arrays, strict=True):
            parts.setdefault(part, {})[name] = values
        try:
            return replace(records.loads(Ledger, document["ledger"]), parts=parts)
        except records.Malformed as error:
            raise Damaged(f"its ledger cannot be read ({error})") from None
