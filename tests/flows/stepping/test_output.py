import time

import numpy as np
from ti_flows import stepping
from ti_flows.stepping import driver
from ti_flows.stepping import output as output_module
from ti_flows.stepping.graph_steps import GraphSteps
from ti_flows.store.writing.series import Series

from tests.flows.stepping.model import N, expected_u, plan, simulation
from tests.flows.store.driver import plain_xarray
from ti_runtime import tooling


def test_a_slow_store_holds_the_steps_back_at_two_snapshots_in_memory(disk, arch, monkeypatch):
    monkeypatch.setattr(output_module, "LEAST_BUDGET_BYTES", 0)
    monkeypatch.setattr(driver, "_SMALL_BYTES", 0)
    start_download, append, held, peaks = tooling.start_download, Series.append, [], []

    class Counted:
        def __init__(self, array):
            self._download = start_download(array)
            self.result = self._download.result
            held.append(8 * N)
            peaks.append(sum(held))

        def release(self):
            held.pop()
            self._download.release()

    monkeypatch.setattr(tooling, "start_download", Counted)
    monkeypatch.setattr(Series, "append", lambda *args: (time.sleep(0.01), append(*args)))
    outcome = stepping.run(plan(disk, 20, save_every=1), simulation(arch))
    assert max(peaks) == 2 * (2 * 8 * N)
    assert held == [] and outcome.stalled_seconds > 0
    np.testing.assert_array_equal(plain_xarray(disk).u, expected_u(range(21)))


def test_many_cheap_steps_take_few_launches(disk, arch, monkeypatch):
    advance, slices = GraphSteps.advance, []
    monkeypatch.setattr(GraphSteps, "advance", lambda *args: (slices.append(advance(*args)), slices[-1])[1])
    stepping.run(plan(disk, 100_000), simulation(arch))
    assert slices[-1].step == 100_000 and len(slices) < 200
    np.testing.assert_array_equal(plain_xarray(disk).u[-1], expected_u(100_000))
