"""Finds what repeats in a sequence. The sequence is spelled as a string, which Python searches quickly."""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple


class Run(NamedTuple):
    """`turns` times the same `period` items."""

    start: int
    period: int
    turns: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.turns


def spelled(items: Iterable[Hashable]) -> str:
    """With the same letter for equal items."""
    letters: dict[Hashable, int] = {}
    return "".join([chr(letters.setdefault(item, len(letters))) for item in items])


def run_of(text: str, start: int, period: int) -> Run:
    unit, turns = text[start : start + period], 1
    while text.startswith(unit, start + turns * period):
        turns += 1
    return Run(start, period, turns)


def longest_run(text: str, start: int, fewest_turns: int, longest_period: int) -> Run:
    """Of those that begin at `start`, and with the shortest period. If there is none, it is that one item."""
    best, period = Run(start, 1, 1), 0
    longest_period = min(longest_period, (len(text) - start) // fewest_turns)
    while period < longest_period:
        # Whatever repeats with a longer period begins with these letters.
        head = text[start : start + period + 1]
        if (again := text.find(head, start + len(head), start + longest_period + len(head))) < 0:
            break
        run = run_of(text, start, period := again - start)
        if run.turns >= fewest_turns and run.stop > best.stop:
            best = run
            period *= run.turns - 1  # By the theorem of Fine and Wilf, periods up to this one give nothing new.
    return best


def runs(text: str, fewest_turns: int, longest_period: int) -> Iterator[Run]:
    """One after the other, they make up the text."""
    start = 0
    while start < len(text):
        yield (run := longest_run(text, start, fewest_turns, longest_period))
        start = run.stop
