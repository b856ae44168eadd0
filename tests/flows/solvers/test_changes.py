"""Going on after a change, with `continue_from` or `--accept-changes`."""

import numpy as np
import pytest
import ti_flows
from ti_flows import stages, store
from ti_flows.cli import main

WALK = """
    Line = ti.types.ndarray(ti.f32, 1)

    @ti.kernel
    def start(x: Line):
        for i in x:
            x[i] = 100

    @ti.kernel
    def walk(x: Line, wind: Line, noise: Line):
        for i in x:
            noise[i] = ti.random()
            x[i] += wind[i]
"""
WALK_JOB = """
    arrays:
      x: {dtype: f32, shape: [4]}
      wind: {dtype: f32, shape: [4], from: 1}
      noise: {dtype: f32, shape: [4]}
    init: start(x)
    step: walk(x, wind, noise)
    steps: 3
    save: {every: 1, arrays: [x]}
"""


@pytest.fixture(params=["continue_from", "accept_changes"])
def go_on(request, lab):
    if request.param == "accept_changes":
        return lambda *changes: lab.run(*changes, accept_changes=True)
    return lambda *changes: lab.run(*changes, "continue_from=out", "output=next")


def test_a_mended_kernel_and_one_more_saved_array_go_on_with_the_same_noise(lab, go_on, arch):
    lab.write(WALK, WALK_JOB + f"    arch: {arch}")
    whole = lab.run("steps=6", "save.arrays=[noise]", "output=whole")
    lab.run()
    lab.edit("solver.py", "+= wind[i]", "+= 10 * wind[i]")
    said = lab.refusal("steps=6")
    assert "--accept-changes" in said and "continue_from" in said
    data = go_on("steps=6", "save.arrays=[x, noise]")
    assert data.x.sel(step=slice(3, 6))[:, 0].values.tolist() == [103, 113, 123, 133]
    np.testing.assert_array_equal(data.noise.sel(step=slice(4, 6)), whole.noise.sel(step=slice(4, 6)))
    assert store.read_head(lab.result.output).lineage and not lab.result.warnings


def test_a_setting_and_a_new_array_take_their_new_values_and_state_is_carried(lab, go_on):
    lab.write(WALK, WALK_JOB)
    lab.run()
    extra = "arrays.extra={dtype: f32, shape: [2], from: 7}"
    data = go_on("steps=5", "arrays.wind.from=2", "arrays.x.from=5", extra, "save.arrays=[x, extra]")
    assert data.x[-1, 0] == 107 and data.extra[-1, 0] == 7
    assert lab.result.warnings == ("`x` goes on from the checkpoint, so its new `from` has no effect.",)


def test_state_whose_layout_differs_starts_afresh_and_is_named(lab):
    lab.write(WALK, WALK_JOB)
    lab.run()
    lab.run("steps=4", "continue_from=out", "output=next", "arrays.noise.shape=[5]")
    assert "`noise` was float32[4] and is now float32[5]" in lab.result.warnings[0]


def test_a_solver_keeps_its_swapped_buffers_and_its_clock_and_takes_a_new_param(lab, go_on):
    code = """
        class Solver:
            def __init__(self, rate):
                self.rate, self.time = rate, 0.0
                self.now, self.next, self.source = (ti.field(ti.f64, 1) for _ in range(3))
                self.source[0] = 100 * rate

            def step(self):
                self.next[0] = self.now[0] + self.rate + self.source[0]
                self.now, self.next, self.time = self.next, self.now, self.time + 0.5
    """
    job = """
        params: {rate: 1}
        model: Solver(rate)
        arrays: {u: {is: model.now}}
        step: model.step()
        clock: model.time
        until: {time: 1.5}
        save: {}
    """
    lab.write(code, job)
    lab.run()
    data = go_on("params.rate=2", "until.time=2.5")
    assert (data.u[-1].item(), data.time[-1], data.step[-1]) == (3 * 101 + 2 * 202, 2.5, 5)
    assert go_on("params.rate=2", "until.time=3").u[-1].item() == 3 * 101 + 3 * 202 and lab.result.first_step == 5


def test_each_point_of_a_sweep_goes_on(lab):
    lab.write(WALK, WALK_JOB)
    lab.run("sweep.seeds=2")
    lab.edit("solver.py", "+= wind[i]", "-= wind[i]")
    assert "--accept-changes" in lab.refusal("sweep.seeds=2", "steps=5")
    assert main(["run", "job.yaml", "sweep.seeds=2", "steps=5", "--accept-changes", "--local"]) == 0
    assert (ti_flows.open("out").x.sel(step=5) == 101).all()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("save.arrays=[wind]", "holds `x`, which this job does not save"),
        ("arrays.x.shape=[3]", r"as float32\[4\], and this job would save it as float32\[3\]"),
        ("save=[{every: 1, arrays: [x]}, {name: mine, arrays: [x]}]", "mine.zarr was not written by the store"),
    ],
)
def test_series_that_the_store_cannot_take_are_refused_before_the_run_starts(lab, change, said):
    lab.write(WALK, WALK_JOB)
    lab.run()[["x"]].reset_coords(drop=True).to_zarr("out/mine.zarr", consolidated=False)
    with pytest.raises(store.Refused, match=said):
        stages.dry_run(ti_flows.load("job.yaml", ["steps=5", change]), stages.Options(accept_changes=True))


def test_continuing_from_a_run_that_ended_beyond_its_last_checkpoint_is_said(lab):
    lab.write(WALK, WALK_JOB)
    lab.run()
    lab.run("steps=5", "checkpoint=false")
    with pytest.raises(ti_flows.JobError, match="would replace finished results"):
        lab.run("steps=6", "arrays.wind.from=2", accept_changes=True)
    assert lab.run("steps=6", "continue_from=out", "output=next").step[0] == 3
    assert "no checkpoint of its end" in lab.result.warnings[0]


def test_a_changed_init_is_said_to_have_no_effect(lab, go_on):
    lab.write(WALK, WALK_JOB)
    lab.run()
    lab.edit("solver.py", "= 100", "= 200")
    assert go_on("steps=4").x[-1, 0] == 104 and "`init` has changed" in lab.result.warnings[0]


@pytest.mark.parametrize("step", ["add(x, rate)", "{graph: adding}", "add_from_python(x, rate)"])
def test_a_new_value_of_a_param_that_only_init_takes_is_said_to_have_no_effect(lab, go_on, step):
    code = """
        @ti.kernel
        def add(x: ti.types.ndarray(ti.f32, 1), amount: ti.f32):
            x[0] += amount

        def add_from_python(x, amount):
            add(x, amount)

        Arg, kind, adding = ti.graph.Arg, ti.graph.ArgKind, ti.graph.GraphBuilder()
        adding.dispatch(add, Arg(kind.NDARRAY, "x", ti.f32, ndim=1), Arg(kind.SCALAR, "rate", ti.f32))
    """
    job = f"""
        params: {{level: 100, rate: 1}}
        derived: {{first: level + rate}}
        arrays: {{x: {{dtype: f32, shape: [1]}}}}
        init: add(x, first)
        step: {step}
        steps: 1
        save: {{}}
    """
    lab.write(code, job)
    lab.run()
    assert go_on("steps=2", "params.level=200", "params.rate=10").x[-1, 0] == 112
    assert [each.split(",")[0] for each in lab.result.warnings] == ["Only `init` takes the param `level`"]


@pytest.mark.parametrize(("clock", "jumps"), [("hours", True), ("copy", False)])
def test_another_clock_is_named_if_it_shows_another_time(lab, go_on, clock, jumps):
    code = """
        minutes = hours = copy = 0.0
        def go():
            global minutes, hours, copy
            copy = minutes = minutes + 30
            hours += 0.5
    """
    lab.write(code, "step: go()\nclock: minutes\nsteps: 2")
    lab.run()
    go_on("steps=3", f"clock={clock}")
    said = "The clock was at 60 in the checkpoint, and this job's is at 1. The times of the snapshots jump at step 2."
    assert lab.result.warnings == (said,) * jumps


def test_what_was_saved_once_is_named_if_and_only_if_a_change_outdates_it(lab):
    code = """
        class Lake:
            def __init__(self, level):
                self.depth, self.shore = ti.field(ti.f32, 2), [1.0, 2.0]
                self.depth.fill(level)

            def step(self):
                pass
    """
    job = """
        params: {level: 1}
        model: Lake(level)
        arrays: {depth: {is: model.depth}, shore: {is: model.shore}}
        step: model.step()
        steps: 1
        save: {once: [depth, shore]}
    """
    lab.write(code, job)
    lab.run()
    assert (lab.run("steps=2", "params.level=2", accept_changes=True).depth == 1).all()
    assert [each.split(",")[0] for each in lab.result.warnings] == ["`depth` is saved once"]


def test_seeds_part_ways_after_one_checkpoint_with_every_generator_and_none_repeats_its_noise(lab):
    code = """
        import random
        import numpy as np

        own, fixed, old = np.random.default_rng(ti.cfg.random_seed), random.Random(1), np.random.RandomState(1)
        x = np.zeros(6)

        @ti.kernel
        def noise() -> ti.f32:
            return ti.random()

        def draw():
            x[:] = noise(), random.random(), np.random.rand(), own.random(), fixed.random(), old.rand()
    """
    lab.write(code, "step: draw()\nsteps: 3\nsave: {every: 1, arrays: [x]}")
    whole = lab.run("output=whole").x.values
    lab.run("steps=2")
    last = lab.run("continue_from=out", "output=next", "sweep.seeds=3").x.sel(step=3).values
    np.testing.assert_array_equal(last[0], whole[3])
    assert len({*last[1:].flat, *whole[1:].flat}) == 30


def test_a_run_never_replaces_the_store_that_it_continues_from(lab):
    lab.write(WALK, WALK_JOB)
    lab.run()
    with pytest.raises(ti_flows.JobError, match="own output"):
        lab.run("continue_from=out", overwrite=True)
    assert store.read_head("out").step == 3
