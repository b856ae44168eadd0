"""The graphs that could be compiled, and how much of its price each has paid.

Nobody knows how long a program will go on, except that one which has run for long is likely to. So a graph is compiled
when the calls that it would replace have taken a few times as long as compiling it will. That bounds the share of any
program's time that can be lost to compiling in vain.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ti_runtime.runtime.logs import LOGGER
from ti_runtime.runtime.recording.calls import Policy, make_room
from ti_runtime.runtime.recording.graphs import name_of
from ti_runtime.runtime.recording.pieces import Form, Piece

_MOST_CANDIDATES = 256
_LEAST_COMPILE_SECONDS = 0.05
_FURTHER_USE = 0.25  # what it costs to compile, as a share of the kernel's first
_SLOW_SECONDS = 2e-4  # calls that take so long may gain by fusing, however few they are
_PART_HANDICAP = 3  # the whole stretch is the better graph, so it gets this many chances to pay first
_PRICE_OF_A_SETBACK = 4


class Weight(NamedTuple):
    """What a sample stands for."""

    seen: int  # how often it came
    times: float  # how often it is taken to have run since the last review
    since: float  # the time of that review
    elapsed: float


@dataclass
class Candidate:
    piece: Piece
    paid: float = 0.0  # 1 when it is time to compile it
    turns: int = 0  # that have been seen
    last_review: float = 0.0
    least: float = math.inf  # the seconds of a call, when they were fewest
    setbacks: int = 0  # how often its graph has been slower than that
    failure: str = ""

    @property
    def price(self) -> float:
        """A guess, from what its kernels took. It is lower if those came from the disk cache, as the graph then may."""
        firsts = sum({call.kernel: call.compile_seconds for call in self.piece.calls}.values())
        further = sum(call.compile_seconds for call in self.piece.calls) - firsts
        seconds = max(_LEAST_COMPILE_SECONDS, firsts + _FURTHER_USE * further)
        return seconds * math.pow(_PRICE_OF_A_SETBACK, self.setbacks)


class Candidates:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._by_form: dict[Form, Candidate] = {}

    def is_worth_a_graph(self, piece: Piece, seconds: float) -> bool:
        count = piece.stop - piece.start
        # A program that has only loaded its kernels may have no compiler, and fills and copies on the CPU need none.
        has_compiled = any(call.compile_seconds for call in piece.calls)
        return has_compiled and (count >= self._policy.fewest_calls or (count > 1 and seconds >= _SLOW_SECONDS))

    def credit(self, whole: Piece | None, spent: Mapping[Piece, float], weight: Weight) -> None:
        """`spent` has the seconds of each part of a stretch that ran one by one."""
        least_price = 0.0
        if whole and (candidate := self._pay(whole, sum(spent.values()), weight, 0.0)):
            least_price = 0.0 if candidate.failure else _PART_HANDICAP * candidate.price
            if sum(part.stop - part.start for part in spent) < whole.stop:  # The seconds were of only some calls.
                candidate.least = math.inf
        for part, seconds in spent.items():
            if not (whole and part.form == whole.form):
                self._pay(part, seconds, weight, least_price)

    def _pay(self, piece: Piece, seconds: float, weight: Weight, least_price: float) -> Candidate | None:
        candidate, count = self._by_form.pop(piece.form, None) or Candidate(piece), piece.stop - piece.start
        if not (candidate.failure or self.is_worth_a_graph(piece, seconds)):
            return None  # and what it has paid is forgotten, as its calls may only have been held up
        make_room(self._by_form, _MOST_CANDIDATES)
        self._by_form[piece.form] = candidate
        price = self._policy.patience * max(candidate.price, least_price)
        candidate.paid += min(seconds * weight.times, weight.elapsed) / price
        candidate.least = min(candidate.least, seconds / count)
        if count >= self._policy.fewest_calls:
            candidate.turns += weight.seen * (piece.turns or 1)
        elif candidate.last_review != weight.since:  # Only its time speaks for it, and one timing may be a mishap.
            candidate.turns, candidate.last_review = candidate.turns + 1, weight.since
        return candidate

    def best(self) -> Candidate | None:
        """Of those that it is time to compile."""
        ready = (each for each in self._by_form.values() if each.paid >= 1 and each.turns >= self._policy.fewest_turns)
        return max((each for each in ready if not each.failure), key=lambda each: each.paid, default=None)

    def compiled(self, piece: Piece) -> None:
        self._by_form.pop(piece.form, None)
        for other in self._by_form.values():  # Their calls may be the ones that this graph now takes.
            other.paid = min(other.paid, 0.9)

    def set_back(self, candidate: Candidate) -> None:
        self._by_form[candidate.piece.form] = Candidate(candidate.piece, setbacks=candidate.setbacks + 1)

    def give_up(self, piece: Piece, error: Exception) -> None:
        """The calls are as good without a graph, so this is no error of theirs."""
        self._by_form[piece.form] = Candidate(piece, failure=f"{type(error).__name__}: {error}")
        LOGGER.warning("The calls of %s stay apart, as no graph could be made of them: %s", name_of(piece), error)

    def troubles(self) -> list[str]:
        lines = []
        for each in self._by_form.values():
            if each.failure:
                lines.append(f"Gave up {name_of(each.piece)}: {each.failure}")
            elif each.setbacks:
                lines.append(f"Recorded {name_of(each.piece)}, and put it aside: its calls were quicker one by one.")
        return lines

    def prospects(self) -> str:
        if not self._by_form:
            return "Nothing is recorded: no stretch of calls has been seen that is worth a graph."
        best = max(self._by_form.values(), key=lambda each: each.paid)
        share = min(best.paid, 0.99)
        return f"Nothing is recorded yet. {name_of(best.piece)} has run for {share:.0%} of the time it needs."
