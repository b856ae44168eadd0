"""A sweep's points as one Dataset, where their steps, times and coordinates differ."""

import numpy as np
import pytest
import ti_flows
from ti_flows.batch.dataset import open_output
from ti_flows.batch.manifest import Manifest
from ti_flows.job.model import Sweep, SweepAxis

from tests.flows.store.tide import Tide


def sweep(output, name, points, pending=(), **options):
    values = (*points, *pending)
    folders = tuple(f"point{k}" for k in range(len(values)))
    Manifest("tide", Sweep((SweepAxis((name,), tuple((value,) for value in values)),)), {}, folders).write(output)
    for folder, tide in zip(folders, points.values(), strict=False):
        tide.run(f"{output}/{folder}", **options)
    return ti_flows.open(output)


def test_points_that_agree_share_their_coordinates(disk):
    data = sweep(disk, "edges", {"cold": Tide(), "hot": Tide(rise=2.0, calm_at=3)}, pending=["wet"], steps=4)
    assert (data.time.dims, data.x.dims, data.depth.dims) == (("step",), ("x",), ("edges", "x"))
    np.testing.assert_array_equal(data.height.sel(time=1.0, x=10.0), [3, 5, np.nan])
    np.testing.assert_array_equal(data.depth.sel(x=0), [1, 2, np.nan])
    gauges = ti_flows.open(disk, "gauges")
    np.testing.assert_array_equal(gauges.gauge.sel(edges="hot"), [0, 2, 4, 6, np.nan])
    with pytest.raises(ti_flows.JobError, match="has no series `gauge`"):
        ti_flows.open(disk, "gauge")


def test_each_point_keeps_its_own_coordinates_and_times(disk):
    data = sweep(disk, "n", {2: Tide(n=2, dx=6.0), 3: Tide(n=3, dx=4.0, dt=0.25)}, steps=2)
    np.testing.assert_array_equal(data.x, [[0, 6, np.nan], [0, 4, 8]])
    np.testing.assert_array_equal(data.time, [[0, 1], [0, 0.5]])
    np.testing.assert_array_equal(data.height.sel(step=2), [[2, 3, np.nan], [2, 3, 4]])
    assert (data.x.dims, data.x.units) == (("n", "x"), "m")
    with pytest.raises((KeyError, ValueError)):
        data.sel(x=1)


def test_a_point_without_the_coordinate_is_not_given_anothers(disk):
    data = sweep(disk, "x", {1: Tide(), 2: Tide(dx=None)}, steps=1)
    np.testing.assert_array_equal(data.x, [[0, 10, 20], [np.nan] * 3])
    assert data.x_param.values.tolist() == [1, 2]


@pytest.mark.parametrize("dt", [0.25, 0.3])
def test_timed_snapshots_line_up_whatever_their_steps(disk, dt):
    points = {0.5: Tide(is_timed=True), dt: Tide(dt=dt, every=4, is_timed=True)}
    data = sweep(disk, "dt", points, until=2.0)
    steps = [[0, 2, 4], [0, 4, 8 if dt == 0.25 else 7]]
    assert data.height.dims == ("dt", "snapshot", "x")
    assert data.step.values.tolist() == data.height.sel(x=0).values.tolist() == steps
    if dt == 0.25:
        assert data.height.sel(time=1.0, x=0).values.tolist() == [2, 4]
    else:
        np.testing.assert_allclose(data.time, [[0, 1, 2], [0, 1.2, 2.1]])
    assert open_output(disk, by_step=True).step.values.tolist() == sorted({*steps[0], *steps[1]})
