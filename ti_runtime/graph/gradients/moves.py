"""Joins the actions of the binomial order into launches. Where every state is stored, a whole sweep is one launch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain as chained
from itertools import pairwise
from typing import Literal

from ti_runtime.graph.gradients.binomial import Action, actions
from ti_runtime.graph.gradients.chain import Chain
from ti_runtime.graph.gradients.stretches import Stretch


@dataclass
class Move:
    """Slot 0 is the state at the start, which has arrays of its own.

    advance   takes `count` steps
    keep      takes `count` steps, and saves the state after each, from `slot` upwards
    undo      undoes `count` steps from `position` down, and restores a state after each, from `slot` down to slot 1
    end       is at the end of the run
    restore   restores `slot`, which holds the state at `position`
    rewind    only sets the random numbers to those at `position`
    """

    kind: Literal["advance", "keep", "undo", "end", "restore", "rewind"]
    position: int = 0
    slot: int = 0
    stretch: Stretch | None = None
    count: int = 1

    def goes_on_with(self, other: "Move") -> bool:
        step = {"keep": self.count, "undo": -self.count}.get(self.kind, 0)
        is_alike = (other.kind, other.stretch) == (self.kind, self.stretch)
        return bool(step) and is_alike and (other.position, other.slot) == (self.position + step, self.slot + step)


def _one_by_one(chain: Chain, slots: int) -> Iterator[Move]:
    """The chain gets one step more, and to undo that is to end the run."""
    first, draws = chain.first_varying, chain.draws_before(chain.length)
    for action, following in pairwise(chained(actions(chain.length + 1, slots), [Action("undo", 0)])):
        kind, position, other = action
        if kind == "advance":
            stop = other - (following.kind == "save")
            yield from (Move("advance", stretch=each, count=count) for each, count in chain.between(position, stop))
            yield from (Move("keep", stop, following.other, each) for each, _ in chain.between(stop, other))
        elif kind == "undo":
            slot, is_end = 0 if position == first else following.other, position == chain.length
            yield (
                Move("end") if is_end else Move("undo", position, slot, next(chain.between(position, chain.length))[0])
            )
            if position == first:
                return
            if is_end or not slot:
                yield Move("restore", following.position, slot)
            if draws:
                yield Move("rewind", following.position)


def moves(chain: Chain, slots: int) -> Iterator[Move]:
    """The state at the start has been saved."""
    waiting = None
    for move in _one_by_one(chain, slots):
        if waiting and waiting.goes_on_with(move):
            waiting.count += 1
            continue
        if waiting:
            yield waiting
        waiting = move
    if waiting:
        yield waiting
