"""The run stage of an ensemble: steps its members group by group, into one store."""

from ti_flows.ensembles.batched import Argument, Batched, Phase
from ti_flows.ensembles.in_turn import InTurn
from ti_flows.ensembles.roster import Axis, Group, Roster
from ti_flows.ensembles.runner import EnsembleRunner

__all__ = ["Argument", "Axis", "Batched", "EnsembleRunner", "Group", "InTurn", "Phase", "Roster"]
