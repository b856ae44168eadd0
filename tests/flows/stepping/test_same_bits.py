"""A job's results do not depend on the number of threads, nor on what its process ran before."""

import numpy as np
import ti_flows
import xarray

KERNELS = """
import ti_runtime as ti

Array = ti.types.ndarray()

@ti.kernel
def start(x: Array):
    for i in x:
        x[i] = ti.random()

@ti.kernel
def total(x: Array, sums: Array):
    sums[0] = 0
    for i in x:
        sums[0] += x[i]

@ti.kernel
def count(x: Array, bins: Array):
    for i in x:
        bins[int(x[i] * 10)] += 1

@ti.kernel
def chaos(x: Array):
    for i in x:
        x[i] = 39.0 * x[i] * (1 - x[i]) / x.shape[0]
"""

SUMMING = """
kernels: kernels.py
arrays: {x: {dtype: f32, shape: [1000000]}, sums: {dtype: f32, shape: [1]}, bins: {dtype: i32, shape: [16]}}
init: start(x)
step: ["total(x, sums)", "count(x, bins)"]
steps: 1
save: {every: 1, arrays: [sums]}
"""

CHAOTIC = """
kernels: kernels.py
params: {n: 10}
arrays: {x: {dtype: f32, shape: [n]}}
init: start(x)
step: chaos(x)
steps: 100
save: {every: 50}
"""


def series(output):
    return xarray.open_zarr(f"{output}/series.zarr", chunks=None)


def write_job(folder, text):
    (folder / "kernels.py").write_text(KERNELS)
    (folder / "job.yaml").write_text(text)


def test_a_run_that_is_extended_with_other_threads_sums_in_the_same_order(folder, tmp_path, monkeypatch):
    write_job(tmp_path, SUMMING)
    for steps, threads in [(1, "2"), (2, "3"), (3, "1")]:
        monkeypatch.setenv("TI_NUM_THREADS", threads)
        ti_flows.run("job.yaml", [f"steps={steps}"], local=True)
    first, second, third = series("runs/job").sums.values[1:, 0]  # of the same numbers
    assert first == second == third
    assert abs(first - 500_000) < 2000


def test_the_ninth_shape_of_a_sweep_gives_what_the_same_job_gives_alone(folder, tmp_path):
    write_job(tmp_path, CHAOTIC)
    ti_flows.run("job.yaml", ["output=swept", "sweep.n=[11, 12, 13, 14, 15, 17, 18, 19, 10]"], local=True)
    ti_flows.run("job.yaml", ["output=alone"], local=True)
    swept, alone = (series(output).x.values[-1] for output in ("swept/n=10", "alone"))
    np.testing.assert_array_equal(swept, alone)
    assert len(set(alone)) == 10
