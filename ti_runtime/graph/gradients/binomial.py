"""The order in which to save, restore, advance and undo a chain of steps, with room for only so many states.

The places are binomial (Griewank, 1992), which takes the fewest steps again. With s states, C(s + r, s) steps can be
undone while none is advanced more than r times.
"""

from collections.abc import Iterator
from math import comb
from typing import Literal, NamedTuple


class Action(NamedTuple):
    """`other` is the slot to save to or to restore from, or the position to advance to."""

    kind: Literal["save", "restore", "advance", "undo"]
    position: int
    other: int = 0


def _reach(states: int, repeats: int) -> int:
    return comb(states + repeats, states) if repeats >= 0 else 0


def _first_stride(steps: int, states: int) -> int:
    """`states` counts the one at the start."""
    if states == 1:
        return steps - 1
    repeats = 1
    while states + 1 < steps and _reach(states, repeats) < steps:
        repeats += 1
    return max(1, min(_reach(states, repeats - 1), steps - _reach(states - 1, repeats - 1)))


def advances(steps: int, slots: int) -> int:
    """How many steps `actions` takes in all, besides those that it undoes."""
    if slots == 1:
        return steps * (steps - 1) // 2
    repeats = 0
    while _reach(slots, repeats) < steps:
        repeats += 1
    return repeats * steps - comb(slots + repeats, slots + 1)


def actions(steps: int, slots: int) -> Iterator[Action]:
    """They begin with the state at position 0 in memory. To undo a step needs the state before it, and spoils that."""
    saved = [0]
    yield Action("save", 0, 0)
    for target in reversed(range(steps)):
        position = saved[-1]
        if target < steps - 1:
            yield Action("restore", position, len(saved) - 1)
        while position < target:
            stride = _first_stride(target + 1 - position, slots - len(saved) + 1)
            yield Action("advance", position, position := position + stride)
            if position < target:
                yield Action("save", position, len(saved))
                saved.append(position)
        yield Action("undo", target)
        if saved[-1] == target:
            saved.pop()
