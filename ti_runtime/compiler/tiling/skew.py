"""How far each stage of a chain must stay from the others along an axis, if all work in the arrays themselves.

A stage depends on an earlier one if they touch the same element and either writes it. So a stage may run at an index
once every earlier one has passed that index by their distance.
"""

from dataclasses import dataclass

from ti_runtime.compiler.tiling.chain import Chain
from ti_runtime.compiler.tiling.flatten import array_of
from ti_runtime.compiler.tiling.indices import OWN
from ti_runtime.compiler.tiling.stages import Stage


@dataclass(frozen=True)
class Slope:
    """Stage `s` of turn `t` keeps `t * each_turn + stages[s]` indices from where the first stage of all has got to."""

    each_turn: int
    stages: tuple[int, ...]

    def after(self, turns: int) -> int:
        """The greatest distance in so many turns."""
        return (turns - 1) * self.each_turn + max(self.stages)


@dataclass(frozen=True)
class Skew:
    ahead: Slope  # on the side of the higher indices
    behind: Slope
    reach: int  # the greatest distance between two iterations that depend on each other

    def span(self, turns: int) -> int:
        return self.ahead.after(turns) + self.behind.after(turns)


def _distances(earlier: Stage, later: Stage, axis: int) -> list[int]:
    """The extremes of the earlier one's index less the later one's, where the two depend on each other."""
    found = []
    for writer, reader, sign in ((earlier, later, 1), (later, earlier, -1)):
        written = {array_of(write) for write in writer.writes}
        moves = [each[axis] for read, each in reader.moves.items() if array_of(read) in written]
        moves += [OWN for write in reader.writes if array_of(write) in written]
        found += [sign * distance for move in moves if move for distance in (move.low, move.high)]
    return found


def _slope(farthest: dict[tuple[int, int], int], count: int) -> Slope:
    stages: list[int] = []
    for later in range(count):
        needs = (stages[earlier] + farthest.get((earlier, later), -stages[earlier]) for earlier in range(later))
        stages.append(max([0, *needs]))
    across_turns = (stages[earlier] + distance - stages[later] for (earlier, later), distance in farthest.items())
    return Slope(max([0, *across_turns]), tuple(stages))


def skew(chain: Chain, axis: int) -> Skew | None:
    """None if some read of the chain's arrays is not near along this axis."""
    stages = list(enumerate(chain.stages))
    if not all(moves[axis] for _, s in stages for read, moves in s.moves.items() if array_of(read) in chain.arrays):
        return None
    pairs = {(a, b): found for a, first in stages for b, second in stages if (found := _distances(first, second, axis))}
    ahead = _slope({pair: max(found) for pair, found in pairs.items()}, len(stages))
    behind = _slope({pair: -min(found) for pair, found in pairs.items()}, len(stages))
    return Skew(ahead, behind, max(abs(distance) for found in pairs.values() for distance in found))
