"""A spin-up, a sweep that branches from it and a summary, with the values that they must give."""

import numpy as np
import ti_flows

from tests.flows.helpers import heat_after

SPIN_UP = """
extends: heat.yaml
name: spin_up
params: {n: 32}
steps: 20
output: runs/spin_up
"""
STUDY = """
extends: heat.yaml
name: study
needs: {warm: spin_up.yaml}
params: {n: 32}
arrays:
  u: {from: warm}
init:
steps: 30
sweep: {alpha: [0.05, 0.1, 0.2]}
after: summary.py:peaks
output: runs/study
"""
SUMMARY = """
import xarray


def peaks(results: xarray.Dataset) -> xarray.Dataset:
    return results.u.isel(step=-1).max(["y", "x"]).to_dataset(name="peak")
"""


def write_study(folder):
    folder.write("spin_up.yaml", SPIN_UP)
    folder.write("study.yaml", STUDY)
    folder.write("summary.py", SUMMARY)


def assert_peaks(output="runs/study", warm_steps=20, steps=30):
    peaks, warm = ti_flows.open(output, "after").peak, heat_after(warm_steps, 32)
    expected = [heat_after(steps, 32, alpha, warm).max() for alpha in (0.05, 0.1, 0.2)]
    np.testing.assert_allclose(peaks.sel(alpha=[0.05, 0.1, 0.2]), expected, rtol=1e-5)


def ends(result):
    return {stage.name: stage.status for stage in result.stages}
