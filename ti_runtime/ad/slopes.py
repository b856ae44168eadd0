"""How the floats that Python supplies move with one number, from runs at nearby values.

A difference is a slope only if nothing jumps or bends much between the runs. Python may split a position into an index
and a weight, or end a loop a turn sooner. So the runs move closer until they lie on a line. At a jump, one side does.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ti_runtime.ad.supplies import NotFollowed, Numbers, Site, Supplies

_MOST_BEND = 0.02  # of the change across a step
_ROUNDING = 1e-6  # of a number, which may have passed through f32
_NEARER, _MOST_TRIES = 10, 6


class NotSmooth(NotFollowed):
    """At these values. Others nearby may do."""


def _is_steady(numbers: Sequence[Numbers]) -> bool:
    return bool(numbers) and all(each is numbers[0] for each in numbers)


class Slope:
    """Between two runs that were so far apart."""

    def __init__(self, below: Supplies, above: Supplies, distance: float) -> None:
        self._runs, self.distance = (below, above), distance
        self._sites = set(below.differences(above))

    def at(self, site: Site, turn: int) -> Numbers | None:
        """None for zeros. Where a run gave fewer numbers, they were all the same."""
        if site not in self._sites:
            return None
        below, above = (numbers[min(turn, len(numbers) - 1)] for numbers in (run.numbers[site] for run in self._runs))
        return np.subtract(above, below, dtype=float, where=above != below, out=np.zeros(site.shape)) / self.distance


class _Around:
    """The runs on both sides of `middle`. A side is -1 or 1."""

    def __init__(self, middle: Supplies, runs: Mapping[int, Supplies], noise: Mapping[Site, float]) -> None:
        self._middle, self._noise = middle, noise
        for run in runs.values():
            middle.require_same_kernels(run)
        moved = {site for run in runs.values() for site in middle.differences(run)}
        self.sites = [
            site for site in middle.numbers if site in moved or any(site not in run.numbers for run in runs.values())
        ]
        self.runs = {side: run for side, run in runs.items() if all(self._matches(run, site) for site in self.sites)}
        self.culprits = [site for site in self.sites if not all(self._matches(run, site) for run in runs.values())]

    def _matches(self, run: Supplies, site: Site) -> bool:
        """Whether each of its numbers has a partner in the middle."""
        ours, theirs = self._middle.numbers[site], run.numbers.get(site, ())
        return len(ours) == len(theirs) or (_is_steady(ours) and _is_steady(theirs))

    def _change(self, site: Site, *terms: tuple[float, Supplies]) -> float:
        """The largest that a weighted sum of the runs' changes from the middle gets."""
        return self._middle.largest_change(site, terms)

    def _allowed(self, site: Site, change: float, noisiness: float = 1) -> float:
        return _MOST_BEND * change + noisiness * (_ROUNDING * self._middle.largest(site) + self._noise.get(site, 0))

    def is_straight(self) -> bool:
        if len(self.runs) < 2:
            return False
        below, above = self.runs[-1], self.runs[1]
        self.culprits = [
            site
            for site in self.sites
            if not self._change(site, (1, below), (1, above))
            <= self._allowed(site, self._change(site, (-1, below), (1, above)))
        ]
        return not self.culprits

    def is_straight_towards(self, side: int, wider: "_Around") -> bool:
        """Or else flat at the middle, as a square is at zero."""
        if side not in self.runs or side not in wider.runs:
            return False
        near, far = self.runs[side], wider.runs[side]
        for site in {*self.sites, *wider.sites}:
            change = self._change(site, (1, far))
            is_straight = self._change(site, (_NEARER, near), (-1, far)) <= self._allowed(site, change, _NEARER)
            if not (is_straight or self._change(site, (1, near)) <= change / (5 * _NEARER) < math.inf):
                self.culprits = self.culprits or [site]
                return False
        return True


def slope_at(
    middle: Supplies, shifted: Callable[[float], Supplies | None], step: float, noise: Mapping[Site, float]
) -> Slope:
    """`shifted` runs with the number moved by so much, or gives None if that is out of its range.

    `noise` is by how much the numbers may differ between two runs from the same values.
    """
    wider: _Around | None = None
    for _ in range(_MOST_TRIES):
        around = _Around(middle, {side: run for side in (-1, 1) if (run := shifted(side * step))}, noise)
        if around.is_straight():
            return Slope(around.runs[-1], around.runs[1], 2 * step)
        for side in (1, -1):
            if wider and around.is_straight_towards(side, wider):
                return Slope(middle, around.runs[side], side * step)
        wider, step = around, step / _NEARER
    culprit = wider.culprits[0] if wider and wider.culprits else "what Python gives the device"
    raise NotSmooth(f"{culprit} has no slope at these values: however little they change, it jumps")
