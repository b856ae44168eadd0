"""Drives a writer as a job with a clock, two series, coordinates and Python state would.

Each step adds `rise` to a level, from which all else follows. So the values show which job ran which steps.
"""

import contextlib
from dataclasses import dataclass, field

import numpy as np
from ti_flows import store
from ti_flows.store.backends.locations import open_backend
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.checkpoints import Contents, PythonState
from ti_flows.store.format.series import SeriesPlan
from ti_flows.store.writing.decision import Request
from ti_flows.store.writing.writer import StoreWriter

CLOCK = ArraySpec.whole((), "float64", (), "seconds")


@dataclass
class Tide:
    rise: float = 1.0
    dt: float = 0.5
    n: int = 3
    dx: float | None = 10.0
    every: int = 2
    saved: dict = field(default_factory=lambda: {"series": ("height",), "gauges": ("gauge",)})
    once: tuple = ("depth",)
    calm_at: int | None = None
    keep: int = 2
    is_timed: bool = False

    def arrays(self, level):
        return {
            "height": (level + np.arange(self.n)).astype(np.float32),
            "gauge": np.array(level),
            "count": np.array(level, np.int16),
            "long": np.array(level, np.int64),
            "depth": np.full(self.n, self.rise, np.float32),
        }

    @property
    def identity(self):
        saved = {f"save.{name}.arrays": str(arrays) for name, arrays in self.saved.items()}
        facts = {"params.rise": self.rise, "params.dt": self.dt, "params.n": self.n, "inputs.depth": self.rise}
        return store.Identity({key: str(value) for key, value in {**facts, **saved, "once": self.once}.items()})

    def writer(self, backend):
        specs = {
            name: ArraySpec.whole(array.shape, array.dtype.name, ("x",) * array.ndim)
            for name, array in self.arrays(0.0).items()
        }
        fixed = {name: specs[name] for name in self.once}
        fixed |= {"x": ArraySpec.whole((self.n,), "float64", ("x",), "m")} if self.dx else {}
        plans = {
            name: SeriesPlan({array: specs[array] for array in arrays}, fixed, CLOCK, self.once, self.is_timed)
            for name, arrays in self.saved.items()
        }
        provenance = store.Provenance("tide", f"rise: {self.rise}\n", {"tide.py": f"RISE = {self.rise}\n".encode()})
        return StoreWriter(
            backend, provenance, plans, Contents({name: specs[name] for name in ("gauge", "depth")}, {"depth"})
        )

    def decide(self, output, steps=store.UNLIMITED, **options):
        return store.dry_run(output, self.identity, steps, **options)

    def run(self, output, steps=store.UNLIMITED, *, killed_after=None, **options):
        self.warnings, self.source, self.level, self.time = [], None, 0.0, 0.0
        with contextlib.closing(self.writer(open_backend(output) if isinstance(output, str) else output)) as writer:
            self.decision = writer.claim(Request(self.identity, steps, **options), "test device", {})
            if self.decision.action != "nothing":
                self.source = writer.rewind(self._restore, self.warnings.append)
                self._step(writer, killed_after)
        return self

    def _restore(self, source):
        self.depth = source.read("depth")
        self.level, self.time = float(source.read("gauge")), source.checkpoint.time
        assert source.read_python().document == str(self.level).encode()

    def _step(self, writer, killed_after):
        for series in writer.series.values():
            for name in series.unwritten:
                series.fix(name, np.arange(self.n) * self.dx if name == "x" else self.arrays(self.level)[name])
        step = first = self.source.checkpoint.step if self.source else 0
        owed, until = writer.head.owed, self.decision.until
        while True:
            ends = {"flag": step == self.calm_at, "time": until is not None and self.time >= until}
            reason = next((key for key, is_met in ends.items() if is_met), step == self.decision.target and "steps")
            writer.progress, writer.time = (step, {}), self.time
            for name, series in writer.series.items():
                is_due = reason or step in owed or name != "series" or step % self.every == 0 or not series.mark.count
                if is_due and step != series.mark.last_step:
                    for array in self.saved[name]:
                        series.append(array, self.arrays(self.level)[array])
                    series.end_snapshot(step, self.time)
            is_due = step % 3 == 0 if step > first else self.source and self.source.is_inherited
            if self.keep and (reason or is_due):
                self._checkpoint(writer, step)
            writer.publish()
            if reason:
                return writer.finish(step, reason, self.time)
            if step == killed_after:
                return None
            step, self.level, self.time = step + 1, self.level + self.rise, self.time + self.dt

    def _checkpoint(self, writer, step):
        draft = writer.begin_checkpoint(step)
        for name in ("gauge", "depth"):
            if name not in writer.constants:
                draft.add(name, self.arrays(self.level)[name])
        aliases = {"bed": ("depth", ArraySpec.whole((self.n,), "float32", ("along",), "m"))}
        python = PythonState(str(self.level).encode())
        writer.end_checkpoint(draft, step, {}, self.keep, time=self.time, python=python, aliases=aliases)


def level_at(steps, changed_at=np.inf, rise=1.0):
    """For a rise of 1 up to a change, and of `rise` after it."""
    return np.minimum(steps, changed_at) + rise * np.maximum(np.asarray(steps) - changed_at, 0)
