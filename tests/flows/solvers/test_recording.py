"""The calls of a Python step are recorded, and nothing in the store shows it."""

import numpy as np

from tests.runtime.recording.helpers import watch_launches

SOLVER = """
@ti.data_oriented
class Rod:
    def __init__(self):
        self.u, self.v, self.time = ti.field(ti.f32, 64), ti.field(ti.f32, 64), 0.0

    @ti.kernel
    def diffuse(self, u: ti.template(), v: ti.template(), time: ti.f32):
        for i in u:
            v[i] = 0.3 * (u[(i + 63) % 64] + u[i] + u[(i + 1) % 64]) + time * ti.random()

    def step(self):
        for _ in range(3):
            self.diffuse(self.u, self.v, self.time)
            self.diffuse(self.v, self.u, self.time)
        self.time += 0.125
"""
JOB = """
model: Rod()
arrays: {u: {is: model.u}}
step: model.step()
steps: 12
save: {every: 4}
"""


def test_a_recorded_run_that_is_extended_has_the_bits_of_one_that_is_neither(lab, monkeypatch):
    monkeypatch.setenv("TI_RECORD_CALLS", "0")
    lab.write(SOLVER, JOB)
    apart = lab.run("output=apart")

    monkeypatch.delenv("TI_RECORD_CALLS")
    monkeypatch.setenv("TI_RECORD_AT_ONCE", "1")
    lab.write(SOLVER + "# so that it is loaded anew\n", JOB)
    launches = watch_launches(monkeypatch)
    lab.run("steps=8")
    recorded = lab.run()
    np.testing.assert_array_equal(recorded.u, apart.u)
    assert launches.count("the calls of diffuse") >= 3
