"""The clock, `until`, and snapshots at several rates, whether the device or Python takes the steps."""

from dataclasses import replace

import numpy as np
import pytest
import ti_flows
import xarray
from ti_flows import stages
from ti_flows.cli import main

CODE = """
    Number, Line = ti.types.ndarray(ndim=0), ti.types.ndarray(ndim=1)
    wide = ti.Vector.field(2, ti.f32, (3, 5), offset=(-1, 2))

    @ti.kernel
    def tick(t: Number, dt: ti.f64, limit: ti.f64):
        t[None] = ti.min(t[None] + dt, limit)

    @ti.kernel
    def move(x: Line, done: Number, last: ti.i32):
        for i in x:
            x[i] += i + 1
        for i, j in wide:
            wide[i, j] += ti.Vector([i, j])
        done[None] = x[0] >= last

    @ti.kernel
    def bump(x: Line, by: ti.f32):
        x[1] += by

    def nothing():
        pass
"""
JOB = """
    params: {dt: 0.25, last: 1000000, end: 10}
    arrays:
      t: {dtype: f64, shape: [], units: s}
      x: {dtype: f32, shape: [2], dims: [cell]}
      done: {dtype: i32, shape: []}
    step:
      - tick(t, dt, 1e9)
      - move(x, done, last)
    clock: t
    until: {time: end, flag: done}
    save:
      - {every: {time: 3}, arrays: [x]}
      - {name: fine, every: 3, arrays: [x, wide]}
"""


@pytest.fixture(params=["device", "python"])
def job(request, lab, arch):
    lab.write(CODE, f"    arch: {arch}{JOB}")
    if request.param == "python":
        lab.edit("job.yaml", "clock:", "  - nothing()\nclock:")
    return lab


def test_snapshots_come_at_their_own_rates_and_a_later_time_extends_the_run(job):
    job.run("params.dt=0.4", "params.end=7")
    assert (job.result.step, job.result.ended_by, job.result.time_units) == (18, "time", "s")
    data = job.run("params.dt=0.4", "params.end=13")
    assert data.step.values.tolist() == [0, 8, 15, 18, 23, 30, 33] and job.result.first_step == 18
    np.testing.assert_allclose(data.time, 0.4 * data.step)
    np.testing.assert_array_equal(data.x, np.outer(data.step, [1, 2]))
    fine = xarray.open_zarr("out/fine.zarr")
    assert fine.step.values.tolist() == list(range(0, 34, 3)) and fine.time.units == "s"
    np.testing.assert_allclose(fine.time, 0.4 * fine.step)
    np.testing.assert_array_equal(
        fine.wide, np.multiply.outer(fine.step.values, np.mgrid[-1:2, 2:7].transpose(1, 2, 0))
    )
    job.run("params.dt=0.4", "params.end=13")
    assert job.result.status == "unchanged"


def test_next_stop_lands_the_clock_on_each_multiple_and_on_the_end(job):
    data = job.run("step.0=tick(t, 0.07, next_stop)", "save.0.every.time=0.1", "until.time=0.45")
    assert data.time.values.tolist() == [0, 0.1, 0.2, 0.3, 0.4, 0.45]
    assert data.step.values.tolist() == [0, 2, 4, 6, 8, 9]


def test_a_single_precision_clock_reaches_a_stop_that_it_cannot_hold(job):
    data = job.run("arrays.t.dtype=f32", "step.0=tick(t, 0.5, next_stop)", "save.0.every.time=0.7", "until.time=2.1")
    assert data.step.values.tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize(
    ("dtype", "start", "dt", "period", "end", "steps"),
    [
        ("f64", -1, 0.1, 0.5, 0, [0, 5, 10]),
        ("f64", 1.7e9, 2**-10, 2**-8, 1.7e9 + 2**-7, [0, 4, 8]),
        ("i64", 17 * 10**14 + 1, 1, 3, 17 * 10**14 + 8, [0, 3, 6, 7]),
    ],
    ids=["up to zero", "seconds since 1970", "microseconds since 1970"],
)
def test_rounding_neither_delays_nor_hastens_a_clock_that_starts_elsewhere(lab, dtype, start, dt, period, end, steps):
    lab.write(CODE, JOB)
    clock = [f"arrays.t.dtype={dtype}", f"arrays.t.from={start}", f"step.0=tick(t, {dt}, 1e300)"]
    assert lab.run(*clock, f"save.0.every.time={period}", f"until.time={end}").step.values.tolist() == steps


def test_a_stop_stays_passed_when_the_clock_goes_back_and_the_run_is_resumed(lab):
    code = """
        time = 0.0
        def go(step):
            global time
            time = [0, 1.25, 0.75, 1.5, 1.75, 2.25, 2.5][step]
    """
    lab.write(code, "step: go(step)\nclock: time\nsteps: 6\nsave: {every: {time: 1}, arrays: [time]}")
    lab.run("steps=2")
    assert lab.run().step.values.tolist() == [0, 1, 2, 5, 6]


def test_a_series_of_the_clock_alone_has_the_first_and_the_last_step(lab):
    code = """
        time = 1.0
        def go():
            global time
            time *= 2
    """
    lab.write(code, "step: go()\nclock: time\nsteps: 3\nsave: {arrays: [time]}")
    assert lab.run().time.values.tolist() == [1, 8]


def test_more_and_progress_count_from_where_the_clock_started(lab):
    lab.write(CODE, JOB)
    job, seen = ti_flows.load("job.yaml", ["arrays.t.from=100", "until.time=102"]), []
    for end in 102, 104:
        options = stages.Options(more=True, progress=seen.append)
        assert stages.run(stages.compile(stages.build(job)), options, print).time == end
    assert replace(seen[-1], time=101).fraction == 0.25


FAILING = """
    level = 0.0
    def rise(step):
        global level
        level = float("nan") if step == NAN else step
        assert step < 7, "too high"
"""


def test_the_rows_before_an_exception_in_python_are_kept(lab):
    lab.write(FAILING.replace("NAN", "-1"), "step: rise(step)\nsteps: 9\nsave: {every: 1, arrays: [level]}")
    assert "too high" in lab.failure()
    assert ti_flows.open("out").level.values.tolist() == [0, 1, 2, 3, 4, 5, 6]


def test_a_nan_does_not_hide_the_exception_that_follows_it(lab, caplog):
    lab.write(FAILING.replace("NAN", "5"), "step: rise(step)\nsteps: 9\nsave: {every: 1, arrays: [level]}")
    assert "holds a NaN at step 5" in lab.failure()
    assert "too high" in caplog.text


def test_the_flag_or_the_cap_ends_the_run_if_it_comes_first(job):
    assert job.run("params.last=7", "steps=5").step[-1] == 5 and job.result.ended_by == "steps"
    assert job.run("params.last=7").x[-1, 0] == 7 and job.result.ended_by == "flag"
    job.run("params.last=7", "params.end=99")
    assert (job.result.status, job.result.step, job.result.ended_by) == ("unchanged", 7, "flag")


def test_no_row_is_lost_over_many_turns_of_the_devices_buffer(job):
    job.run("params.end=2500", "save=[{name: all, every: 1, arrays: [x]}]", "checkpoint.every=7001")
    data = ti_flows.open("out", "all")
    np.testing.assert_array_equal(data.step, np.arange(10_001))
    np.testing.assert_array_equal([data.x[:, 1], data.time], [2 * data.step, data.step / 4])


def test_every_and_the_steps_number_agree_across_a_resume(job):
    job.edit("job.yaml", "  - move(", "  - {every: 4, do: 'bump(x, 100 * step)'}\n  - move(")
    job.run("steps=6")
    assert job.run("steps=13").x[-1, 1] == 2 * 13 + 100 * (4 + 8 + 12)


@pytest.mark.parametrize("changes", [[], ["until=null", "save=null", "steps=500"]], ids=["with until", "without"])
def test_a_clock_that_stops_advancing_fails_the_run(job, changes):
    assert "the clock `t` has stopped advancing, at 5 s" in job.failure("step.0=tick(t, dt, 5)", *changes)


def test_a_clock_that_never_advances_fails_even_a_short_run(job):
    assert "stopped advancing" in job.failure("params.dt=0", "steps=3")


def test_a_gathered_nan_fails_the_run_and_the_rows_before_it_are_kept(job):
    job.edit("solver.py", "x[i] += i + 1", "x[i] += i + 1 + 0 * ti.sqrt(9.5 - x[i] * i)")
    assert "`x` holds a NaN at step 6, first at [1]" in job.failure("save=[{name: all, every: 1, arrays: [x]}]")
    assert ti_flows.open("out", "all").step.values.tolist() == [0, 1, 2, 3, 4, 5]


def test_what_the_clock_needs_is_checked_before_the_run(lab):
    lab.write(CODE + "    now = 0.0", JOB)
    plain = ["until=null", "save=null", "steps=1"]
    assert "has no `clock`" in lab.refusal("clock=null", "step.0=tick(t, dt, next_stop)", *plain)
    assert "no entry of step runs Python" in lab.refusal("clock=now")


def test_a_saved_module_keeps_time_without_a_compiler(lab, monkeypatch):
    lab.write(CODE, f"    arch: cpu{JOB}")
    expected = lab.run()
    assert main(["compile", "job.yaml", "-o", "saved.tcm"]) == 0
    monkeypatch.setenv("TI_CXX", "no-such-compiler")
    xarray.testing.assert_equal(lab.run("kernels=saved.tcm", "output=saved"), expected)
    xarray.testing.assert_equal(ti_flows.open("saved", "fine"), ti_flows.open("out", "fine"))


def test_a_graph_takes_other_arrays_and_expressions_under_with(lab, arch):
    code = """
        @ti.kernel
        def scale(source: ti.types.ndarray(), target: ti.types.ndarray(), by: ti.f32):
            for i in source:
                target[i] = by * source[i]

        def scaling(times):
            builder, Arg, kind = ti.graph.GraphBuilder(), ti.graph.Arg, ti.graph.ArgKind
            a, b = (Arg(kind.NDARRAY, name, ti.f32, ndim=1) for name in "ab")
            for _ in range(times):
                builder.dispatch(scale, a, b, Arg(kind.SCALAR, "by", ti.f32))
            return builder
    """
    job = """
        params: {by: 2, times: 1}
        derived: {half: by / 4}
        arrays: {a: {dtype: f32, shape: [2], from: 1}, b: {dtype: f32, shape: [2]}}
        step:
          - {graph: scaling}
          - {graph: scaling, with: {a: b, b: a, by: half * 3}}
          - {graph: scaling, with: {b: a, by: 10, times: 2}}
        steps: 2
        save: {}
    """
    lab.write(code, job)
    assert lab.run(f"arch={arch}").a[-1, 0] == 300**2
    assert "derived.half" in lab.refusal("derived.half=by / 8")
    assert "no argument 'c'" in lab.refusal("step.1.with.c=a")
