"""Random clocks and series, with what exact arithmetic says of their snapshots."""

import math
import random
from dataclasses import dataclass, field
from fractions import Fraction

LONGEST = 90
CODE = """
    Number, Line = ti.types.ndarray(ndim=0), ti.types.ndarray(ndim=1)

    @ti.kernel
    def start(t: Number, first: ti.f64, fixed: Line):
        t[None] = ti.cast(first, t.dtype)
        for i in fixed:
            fixed[i] = i + 7

    @ti.kernel
    def tick(t: Number, count: Number, sizes: Line, limit: ti.f64, done: Number, last: ti.i32):
        t[None] = ti.cast(ti.min(t[None] + sizes[count[None]], limit), t.dtype)
        count[None] += 1
        done[None] = count[None] == last

    @ti.kernel
    def stir(small: Line, large: Line, noise: Number):
        noise[None] = ti.random()
        for i in small:
            small[i] += i
        for i in large:
            large[i] += i

    def nothing():
        pass
"""
CLOCKS = [
    ("f64", Fraction(1, 10), [0, 0, -10, -23, 7]),
    ("f64", Fraction(1, 1024), [1024 * 10**9, 0, -40]),
    ("f32", Fraction(1, 4), [0, -12, 4000]),
    ("i32", Fraction(1), [0, -9, 10**9]),
    ("i64", Fraction(1), [0, 17 * 10**14 + 3]),
]
"""A type, the unit of which every time is a multiple, and times at which to start, in that unit."""


@dataclass
class Timeline:
    """All of its times are in `unit`."""

    dtype: str
    unit: Fraction
    first: int
    sizes: list[int]
    lands: bool
    """Whether a step is shortened to end at `next_stop`."""
    series: dict[str, dict]
    last: int
    """The step that raises the flag."""
    step: int = 0
    times: list[int] = field(default_factory=list)
    snapshots: dict[str, list[int]] = field(default_factory=dict)
    ended_by: str | None = None

    @classmethod
    def drawn(cls, chance: random.Random):
        dtype, unit, firsts = chance.choice(CLOCKS)
        sizes = [1] * 4
        while len(sizes) < LONGEST:
            sizes += chance.choice([[1] * 5, [1], [2], [3], [17], [0] * 6 + [1], [-2, 1, 3], [4, -3, 0, 1, 1, 3]])
        series = {}
        for name in ["series", "second", "third"][: chance.randint(1, 3)]:
            rate = chance.choice([{"every": chance.choice([1, 3, 20])}, {"period": chance.choice([1, 3, 5, 10])}, {}])
            arrays = chance.choice([["count"], ["noise", "small", "t"], ["small", "large"]])
            series[name] = {**rate, "arrays": arrays, "once": chance.choice([[], ["fixed"]])}
        if chance.random() < 0.6:
            series["timed"] = {"period": chance.choice([4, 5]), "arrays": ["count"], "once": []}
        last = chance.choice([-1, -1, chance.randint(1, LONGEST)])
        return cls(dtype, unit, chance.choice(firsts), sizes, chance.random() < 0.5, series, last)

    def __post_init__(self):
        self.times, self.snapshots = [self.first], {name: [0] for name in self.series}

    def number(self, time):
        return float(time * self.unit)

    def job(self, *, in_python, takes_step):
        def save(name, series):
            every = {"time": self.number(series["period"])} if "period" in series else series.get("every")
            entry = {"name": name != "series" and name, "every": every, "once": series["once"]}
            return {key: value for key, value in entry.items() if value} | {"arrays": series["arrays"]}

        last = f"{self.last} + 0 * step" if takes_step else self.last
        arrays = {"t": (self.dtype, []), "count": ("i32", []), "done": ("i32", []), "noise": ("f32", [])}
        arrays |= {"small": ("i32", [11]), "large": ("i32", [5000]), "fixed": ("i32", [2])}
        return {
            "kernels": "solver.py",
            "output": "out",
            "arrays": {name: {"dtype": dtype, "shape": shape} for name, (dtype, shape) in arrays.items()}
            | {"sizes": {"from": "sizes.npy"}},
            "init": f"start(t, {self.number(self.first)!r}, fixed)",
            "step": [
                f"tick(t, count, sizes, {'next_stop' if self.lands else '1e300'}, done, {last})",
                "stir(small, large, noise)",
                *["nothing()"] * in_python,
            ],
            "clock": "t",
            "until": {"flag": "done"},
            "save": [save(*each) for each in self.series.items()],
        }

    def run_to(self, steps, until):
        """Go on from the last end to this one."""
        if self.step == steps:  # There is nothing to do, and what ended the run stays.
            return
        while True:
            now, highest = self.times[-1], max(self.times)
            reasons = {"flag": self.step == self.last, "time": now >= until, "steps": self.step == steps}
            if ended_by := next((reason for reason, holds in reasons.items() if holds), None):
                self.ended_by = ended_by
                self._take(self.series)
                return
            periods = {name: each["period"] for name, each in self.series.items() if "period" in each}
            stops = {name: (highest // period + 1) * period for name, period in periods.items()}
            now = min(now + self.sizes[self.step], min([until, *stops.values()]) if self.lands else math.inf)
            self.step += 1
            self.times.append(now)
            self._take(name for name, stop in stops.items() if now >= stop)
            self._take(name for name, each in self.series.items() if "every" in each and self.step % each["every"] == 0)

    def _take(self, names):
        for name in names:
            if self.snapshots[name][-1] != self.step:
                self.snapshots[name].append(self.step)
