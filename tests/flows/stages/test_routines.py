"""Sorts and transforms as entries of jobs."""

import numpy as np
import pytest
import ti_flows
from ti_flows import store
from ti_flows.cli import main

KERNELS = """
import ti_runtime as ti

ranks = ti.field(ti.i32, 50)

@ti.kernel
def draw(keys: ti.types.ndarray(), drawn: ti.types.ndarray()):
    for i in keys:
        drawn[i] = keys[i] = ti.random()
        ranks[i] = i
"""
JOB = """
kernels: ranks.py
arrays:
  keys: {dtype: f32, shape: [50]}
  drawn: {dtype: f32, shape: [50]}
  modes: {dtype: f32, shape: [26], element: [2]}
step:
  - draw(keys, drawn)
  - ti.algorithms.parallel_sort(keys, ranks)
  - ti.algorithms.prefix_sum(keys)
  - ti.algorithms.rfft(drawn, target=modes)
  - ti.algorithms.parallel_sort(drawn)
steps: 3
save: {every: 1, arrays: [keys, drawn, modes, ranks]}
"""


@pytest.fixture(autouse=True)
def job(folder):
    folder.write("ranks.py", KERNELS)
    folder.write("ranks.yaml", JOB)


@pytest.mark.parametrize("changes", [{}, {"arrays.order.is": "ranks"}, {"ensemble.seeds": 2}])
def test_routines_are_part_of_a_steps_graph(changes):
    assert not any(entry.is_python for entry in ti_flows.check("ranks.yaml", changes).dispatches)
    data = ti_flows.run("ranks.yaml", changes, local=True).open().isel(step=-1, seed=-1, missing_dims="ignore")
    unsorted = np.fft.irfft(data.modes.values @ [1, 1j])
    np.testing.assert_array_equal(data.ranks, unsorted.argsort())
    np.testing.assert_allclose([data.drawn, data["keys"]], [np.sort(unsorted), np.sort(unsorted).cumsum()], atol=1e-5)


def test_a_module_of_the_job_gives_the_same_bits_and_another_routine_is_another_job():
    assert main(["compile", "ranks.yaml", "-o", "ranks.tcm"]) == 0
    expected = ti_flows.run("ranks.yaml", local=True).open()
    assert ti_flows.run("ranks.yaml", ["kernels=ranks.tcm", "output=saved"], local=True).open().equals(expected)
    with pytest.raises(ti_flows.JobError, match="the kernels of `step`"):
        ti_flows.run("ranks.yaml", {"step.2": "ti.algorithms.parallel_sort(keys)"}, local=True)


def test_a_wrong_shape_is_refused_before_anything_is_written():
    with pytest.raises(ti_flows.JobError, match=r"ranks.yaml:\d+: rfft needs a spectrum of float32\[26\]"):
        ti_flows.run("ranks.yaml", {"arrays.modes.shape": [50]}, local=True)
    assert store.read_head("runs/ranks") is None
