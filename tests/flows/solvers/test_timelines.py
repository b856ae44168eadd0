"""However a run is broken and extended, its snapshots are those that exact arithmetic gives.

Set TIMELINES to the number of seeds for a longer search.
"""

import contextlib
import itertools
import json
import math
import os
import random
import threading
from pathlib import Path

import numpy as np
import pytest
import ti_flows
from ti_flows import stages, stepping, store
from ti_flows.stepping.graph_steps import GraphSteps
from ti_flows.stepping.python_steps import PythonSteps
from ti_flows.store.reading.verification import verify

from tests.flows.solvers.timelines import CODE, LONGEST, Timeline


def attempt(overrides, stop=None):
    compiled = stages.compile(stages.build(ti_flows.load("job.yaml", overrides)))
    return stages.run(compiled, stages.Options(stop=stop), lambda *_: None)


def broken_attempt(overrides, chance):
    """It stops, or fails, after a few slices of steps."""
    stop, slices, last, fails = threading.Event(), itertools.count(), chance.randrange(9), chance.random() < 0.4

    def breaking(advance):
        def broken(*args):
            if next(slices) == last:
                if fails:
                    raise RuntimeError("the device is lost")
                stop.set()
            return advance(*args)

        return broken

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(stepping.Stopped):
        for driver in GraphSteps, PythonSteps:
            patch.setattr(driver, "advance", breaking(driver.advance))
        try:
            attempt(overrides, stop)
        except stepping.RunFailed as error:
            if "the device is lost" not in str(error):
                raise


def damage_newest_checkpoint():
    if (head := store.read_head("out")) and head.checkpoints:
        Path("out", head.checkpoints[-1].arrays["large"].path, "c.0").write_bytes(b"rot")


def check(timeline, noise):
    for name, series in timeline.series.items():
        data, steps = ti_flows.open("out", name).load(), np.array(timeline.snapshots[name])
        assert data.step.values.tolist() == steps.tolist(), name
        times = [timeline.number(timeline.times[step]) for step in steps]
        np.testing.assert_allclose(data.time, times, rtol=0, atol=1e-9)
        expected = {"count": steps, "t": data.time, "fixed": [7, 8], "noise": noise[steps]}
        expected |= {"small": np.outer(steps, range(11)), "large": np.outer(steps, range(5000))}
        assert set(data.data_vars) == {*series["arrays"], *series["once"]}
        for array in data.data_vars:
            np.testing.assert_array_equal(data[array], expected[array], err_msg=f"{name}: {array}")


@pytest.mark.parametrize("seed", range(int(os.environ.get("TIMELINES", 4))))
def test_a_broken_and_extended_run_has_the_snapshots_of_exact_arithmetic(lab, arch, seed):
    chance = random.Random(seed)
    timeline = Timeline.drawn(chance)
    lab.write(CODE, "")
    np.save("sizes.npy", [timeline.number(size) for size in timeline.sizes])
    Path("job.yaml").write_text(json.dumps(timeline.job(in_python=seed % 2, takes_step=seed % 6 == 2) | {"arch": arch}))
    attempt([f"steps={LONGEST}", "output=whole", "save=[{every: 1, arrays: [noise]}]"])
    noise = ti_flows.open("whole").noise.values
    for _ in range(3):
        steps = min(timeline.step + chance.choice([4, 15, LONGEST]), LONGEST)
        until = chance.choice([math.inf, *(max(timeline.times) + span for span in (1, 10, 23, 40))])
        overrides = [f"steps={steps}", *([f"until.time={timeline.number(until)}"] if until < math.inf else [])]
        overrides += [
            chance.choice(["checkpoint.every=1", "checkpoint.every=7", "checkpoint.keep=3", "checkpoint=false"])
        ]
        timeline.run_to(steps, until)
        for _ in range(chance.randrange(4)):
            if chance.random() < 0.3:
                damage_newest_checkpoint()
            broken_attempt(overrides, chance)
        result = attempt(overrides)
        assert (result.step, result.ended_by) == (timeline.step, timeline.ended_by)
        check(timeline, noise)
        assert all("checkpoints/" in str(problem) for problem in verify("out").problems)
