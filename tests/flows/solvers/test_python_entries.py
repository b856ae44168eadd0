"""Python among the entries of `init` and `step`."""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import ti_flows
from ti_flows import store
from ti_flows.cli import main

SWAPPING = """
    Line = ti.types.ndarray(ti.i64, 1)
    old, new = ti.field(ti.i64, 3), ti.field(ti.i64, 3)
    log, rate = [], 1

    @ti.kernel
    def grow(source: ti.template(), target: ti.template(), by: ti.i64):
        for i in source:
            target[i] = 2 * source[i] + by + i

    @ti.kernel
    def add(total: Line, source: ti.template()):
        for i in total:
            total[i] += source[i]

    def swap(step):
        global old, new, rate
        old, new, rate = new, old, step % 3

    def note(total, step, word, scale=1):
        log.append((word, step))
        total[0] += scale * len(log)
"""
SWAPPING_JOB = """
    params: {k: 2}
    arrays: {total: {dtype: i64, shape: [3]}}
    step:
      - grow(old, new, rate)
      - add(total, new)
      - swap(step)
      - {every: 2 * k, do: ["note(total, step, 'a, b', scale=10 * k)"]}
    steps: 9
    save: {every: 1, arrays: [old, total]}
"""


def test_kernels_between_python_entries_see_what_python_has_swapped(lab, arch):
    lab.write(SWAPPING, SWAPPING_JOB)
    for steps in (3, 4, 9):
        data = lab.run(f"steps={steps}", f"arch={arch}")
    old, total, rate = np.zeros(3, int), np.zeros(3, int), 1
    for step in range(1, 10):
        old, rate = 2 * old + rate + np.arange(3), step % 3
        total += old
        total[0] += 20 * (step // 4) * (step % 4 == 0)
        np.testing.assert_array_equal([data.old[step], data.total[step]], [old, total])
    np.testing.assert_array_equal(store.open_input("out", "old").read(), old)
    outline = [(line.name, line.is_python) for line in ti_flows.check("job.yaml").dispatches]
    assert outline == [("grow", False), ("add", False), ("swap", True), ("every 2 * k", False), ("note", True)]


def test_kernels_capture_what_a_python_init_has_made_and_a_resumed_run_does_not_call_it(lab, arch):
    code = """
        u, table, factor = ti.field(ti.i32, 2), None, 0

        def setup(value):
            global table, factor
            open("calls", "a").write("x")
            table, factor = ti.field(ti.i32, 2), value
            table[1] = 5

        @ti.kernel
        def advance():
            for i in u:
                u[i] += factor + table[i]
    """
    lab.write(code, "init: setup(3)\nstep: advance()\nsteps: 2\nsave: {arrays: [u]}")
    lab.run(f"arch={arch}")
    np.testing.assert_array_equal(lab.run("steps=5", f"arch={arch}").u, np.outer([0, 2, 5], [3, 8]))
    assert Path("calls").read_text() == "x"


def test_random_numbers_are_those_of_a_seeded_script_across_a_resume(lab):
    code = """
        import random
        import numpy as np

        own, drawn = np.random.default_rng(5), np.array([random.random(), 0, 0])

        def draw():
            drawn[:] += random.random(), np.random.rand(), own.normal()
    """
    lab.write(code, "seed: 11\nstep: draw()\nsteps: 3\narrays: {drawn: {is: drawn}}\nsave: {}")
    before = random.getstate()
    lab.run()
    python, legacy, own = random.Random(11), np.random.RandomState(11), np.random.default_rng(5)
    expected = np.array([python.random(), 0, 0])
    for _ in range(7):
        expected += python.random(), legacy.rand(), own.normal()
    np.testing.assert_array_equal(lab.run("steps=7").drawn[-1], expected)
    assert random.getstate() == before


def test_a_taichi_script_needs_no_change(lab):
    code = """
        import argparse
        import taichi as ti
        import taichi.math as tm
        from taichi.types import vector

        parser = argparse.ArgumentParser()
        parser.add_argument("--size", default=2)
        ti.init(arch=ti.gpu)
        x = vector(2, float).field(shape=parser.parse_args().size)

        @ti.kernel
        def push():
            for i in x:
                x[i] += tm.vec2(1, i)

        def step():
            import taichi.math

            push()

        if __name__ == "__main__":
            ti.GUI("window")
    """
    lab.write(code, "step: step()\nsteps: 3\nsave: {arrays: [x]}")
    subprocess.run([sys.executable, "-m", "ti_flows", "run", "job.yaml", "--local"], check=True)
    assert ti_flows.open("out").x[-1].values.tolist() == [[3, 0], [3, 3]]
    lab.write("import taichi.absent", "step: step()\nsteps: 3")
    assert "solver.py:2" in (said := lab.refusal()) and "has no taichi.absent" in said
    assert "taichi" not in sys.modules


COUNTER = """
    class Counter:
        def __init__(self, by, kind="plain"):
            self.by, self.kind, self.count, self.left = by, kind, 0, 0
            self.cells = ti.Struct.field({"mass": ti.f64, "place": ti.math.vec2}, shape=2)

        def step(self):
            self.count += self.by * (2 if self.kind == "double" else 1)
            self.cells[1].mass += self.count
            self.left = 3
            if self.count == 99:
                self.broken()

        def settle(self):
            self.left -= 1

        def broken(self):
            return 1 / 0
"""
COUNTER_JOB = """
    params: {by: 1, kind: plain}
    model: Counter(by, kind=kind)
    arrays:
      count: {is: model.count}
      mass: {is: model.cells.mass, dims: [cell]}
    step: model.step()
    steps: 4
    save: {}
"""


def test_each_point_of_a_sweep_has_a_model_of_its_own(lab):
    lab.write(COUNTER, COUNTER_JOB + "    sweep: {by: [1, 0.5], kind: [plain, double], seeds: 2}")
    count = lab.run()["count"].sel(step=4, seed=1)
    assert count.sel(by=0.5, kind="plain") == 2 and count.sel(by=1, kind="double") == 8


def test_is_fills_a_number_and_a_struct_member(lab):
    np.save("mass.npy", [5.0, 7.0])
    lab.write(COUNTER, COUNTER_JOB)
    data = lab.run("arrays.count.from=10", "arrays.mass.from=mass.npy")
    assert data["count"].values.tolist() == [10, 14]
    assert data.mass.values.tolist() == [[5, 7], [5, 7 + 11 + 12 + 13 + 14]]
    assert "arrays.count.from" in lab.refusal("arrays.count.from=11", "arrays.mass.from=mass.npy")


def test_a_loop_on_a_python_flag_runs_and_counts_its_caps(lab):
    lab.write(COUNTER, COUNTER_JOB)
    lab.edit("job.yaml", "step: model.step()", "step: [model.step(), {repeat_while: left, max: 5, do: model.settle()}]")
    assert lab.run("arrays.left={is: model.left}").left[-1] == 0 and not lab.result.warnings
    assert lab.run("arrays.left={is: model.left}", "step.1.max=2", "output=short").left[-1] == 1
    assert "4 times" in lab.result.warnings[0]


def test_an_exception_shows_the_users_traceback_and_keeps_the_checkpoint(lab, capsys):
    lab.write(COUNTER, COUNTER_JOB)
    assert main(["run", "job.yaml", "steps=200", "checkpoint.every=40", "--local"]) == 1
    said = capsys.readouterr().err
    for part in ("solver.py", "in broken", "return 1 / 0", "ZeroDivisionError", "step 99", "step 80 is kept"):
        assert part in said
    assert "stepping" not in said and store.status("out").state == "failed"
    lab.edit("solver.py", "1 / 0", "1")
    assert "--accept-changes" in lab.refusal("steps=200")
    assert lab.run("steps=200", accept_changes=True)["count"][-1] == 200 and lab.result.first_step == 80


def test_sys_exit_in_a_step_fails_the_run(lab):
    lab.write("def step():\n    raise SystemExit(0)", "step: step()\nsteps: 2")
    assert "SystemExit" in lab.failure()


def test_an_array_that_changes_its_shape_or_stops_being_whole_fails_the_run(lab):
    lab.write("x, n = [1.0], 1\ndef step():\n    global n\n    x.append(1.0)\n    n /= 2", "step: step()\nsteps: 2")
    assert "was float64[1] at first, and is now list[3]" in lab.failure("save.arrays=[x]")
    assert "int64 cannot hold" in lab.failure("arrays={n: {is: n, dtype: i64}}", "save={}", "output=b")


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("arrays.count.is=model.cont", "'model' has no attribute 'cont'. Did you mean 'count'?"),
        ("arrays.count.is=model.cells", "field of structs. Name one of its members, such as model.cells.mass"),
        ("arrays.count.is=model.kind", "must be a field, an array or a number, but it is a str"),
        ("arrays.mass.dtype=f32", "has the dtype float64, not float32"),
        ("arrays.mass.shape=[3]", "has the shape [2], not [3]"),
        ("step=model.stap()", "no attribute 'stap'. Did you mean 'step'?"),
        ("step=model.step(by)", "does not fit model.step(): too many"),
        ("step=model.by()", "not a @ti.kernel or a function, but a int"),
        ("model=Counter(bye)", "'bye', which is no array or param of the job. Did you mean 'by'?"),
        ("model=Counter(step)", "made before the run"),
        ("clock=model.time", "no attribute 'time'"),
        ("clock=mass", "must be one number"),
    ],
)
def test_a_bad_job_is_refused_with_its_place_and_cause(lab, override, cause):
    lab.write(COUNTER, COUNTER_JOB)
    said = lab.refusal(override)
    assert cause in said and said.startswith(f"override {override.partition('=')[0]}")
    assert not Path("out").exists()


def test_the_identity_covers_python_late_imports_and_declared_files_but_not_comments(lab, tmp_path, monkeypatch):
    code = """
        total = 0.0

        def step():
            global total
            import helper
            total += helper.twice(float(open("rate.txt").read()))
    """
    lab.write(code, "files: [rate.txt]\nstep: step()\nsteps: 2\nsave: {arrays: [total]}")
    Path("helper.py").write_text("def twice(x):\n    return 2 * x\n")
    Path("rate.txt").write_text("1.5")
    assert lab.run().total[-1] == 6
    lab.edit("solver.py", "def step():", 'def step():  # a comment\n    """And a docstring."""')
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir(tmp_path.parent)
        result = ti_flows.run(tmp_path / "job.yaml", {"steps": 3, "output": tmp_path / "out"}, local=True)
        assert (result.first_step, Path.cwd()) == (2, tmp_path.parent)
    for name, old, new in [("helper.py", "2 * x", "3 * x"), ("rate.txt", "1.5", "2.5"), ("solver.py", "+=", "-=")]:
        lab.edit(name, old, new)
        assert name.replace("solver.py", "kernels") in lab.refusal("steps=4")
        lab.edit(name, new, old)
    assert lab.run("steps=4").total[-1] == 12


def test_what_cannot_be_saved_is_named_before_the_run(lab):
    code = "log, numbers = open('log', 'w'), (n for n in range(9))\ndef step():\n    next(numbers)"
    lab.write(code, "step: step()\nsteps: 2")
    assert "cannot hold numbers (a generator)" in lab.refusal()
    assert lab.run("checkpoint=false") is not None
    lab.edit("solver.py", "(n for n in range(9))", "None")
    assert "leave out log" in ti_flows.check("job.yaml").warnings[0]


def test_check_resume_proves_a_job_or_names_what_differs(lab, capsys):
    code = """
        import functools, time

        u, began = ti.field(ti.f32, 4), time.time()

        @ti.kernel
        def add(amount: ti.f32):
            for i in u:
                u[i] += amount * ti.random()

        @functools.cache
        def first_value():
            return u[0]

        def step():
            add(1.0)
    """
    lab.write(code, "step: step()\nsteps: 1000")
    assert main(["check", "job.yaml", "--resume"]) == 0
    said = capsys.readouterr().out
    assert "It resumes exactly" in said and "leaves out began" in said
    lab.edit("solver.py", "add(1.0)", "add(1.0 + first_value())")
    assert main(["check", "job.yaml", "--resume"]) == 2
    assert "differs from an unbroken one in u." in capsys.readouterr().err
    assert not Path("out").exists()
