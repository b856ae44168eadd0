"""A job gives what the same calls give from a script, however the solver leads to its values."""

import sys
from pathlib import Path

import numpy as np
import pytest
import ti_flows

import ti_runtime as ti


def in_three_runs(lab, *overrides):
    for steps in (3, 4, 7):
        data = lab.run(f"steps={steps}", *overrides)
    return data


def test_a_template_that_python_changes_in_place_is_followed(lab, arch):
    code = """
        u, gravity, counts = ti.field(ti.f32, (), needs_grad=True), ti.Vector([0.0, 1.0]), [1, 2]

        @ti.kernel
        def add(target: ti.template(), a: ti.template(), b: ti.template()):
            target[None] += a[1] + b[0]

        def change():
            gravity[1] += 1
            counts[0] += 10
    """
    lab.write(code, "step: [change(), 'add(u, gravity, counts)']\nsave: {arrays: [u]}")
    assert in_three_runs(lab, f"arch={arch}").u[-1] == sum(2 + 11 * step for step in range(1, 8))


def test_a_vector_from_a_field_is_read_in_its_turn_and_a_kernel_may_give_way_to_a_function(lab, arch):
    code = """
        wind, u = ti.Vector.field(2, ti.f32, ()), ti.field(ti.f32, ())
        now = wind[None]

        @ti.kernel
        def rise():
            wind[None].y += 1

        @ti.kernel
        def blow(by: ti.math.vec2):
            u[None] += by.y

        def calm():
            global weather
            weather = lambda: None

        weather = rise
    """
    lab.write(code, "step: [rise(), blow(now), weather(), {every: 2, do: calm()}]\nsave: {arrays: [u]}")
    assert in_three_runs(lab, f"arch={arch}").u[-1] == 1 + 3 + 5 + 6 + 7 + 8 + 9


PROPERTIES = """
    @ti.data_oriented
    class Cart:
        def __init__(self):
            self.time, self.way, self.doubled = ti.field(ti.f64, 1), ti.field(ti.f32, ()), ti.field(ti.f32, ())

        @ti.kernel
        def tick(self):
            self.time[0] += 1

        @ti.kernel
        def roll(self, by: ti.f32):
            self.way[None] += by

        @ti.kernel
        def double(self):
            self.doubled[None] = 2 * self.way[None]

        @property
        def speed(self):
            return self.time[0]

        @property
        def there_and_back(self):
            self.double()
            return self.doubled

        def rolling(self):
            builder = ti.graph.GraphBuilder()
            builder.dispatch(self.roll, ti.graph.Arg(ti.graph.ArgKind.SCALAR, "by", ti.f32))
            return builder.compile()
"""


@pytest.mark.parametrize(
    "entry",
    ["model.roll(model.speed)", "model.roll(model.time[0])", {"graph": "model.rolling", "with": {"by": "model.speed"}}],
)
def test_an_argument_that_reads_the_device_sees_the_kernel_before_it(lab, arch, entry):
    lab.write(PROPERTIES, "model: Cart()\narrays: {way: {is: model.way}}\nstep: model.tick()\nsteps: 7\nsave: {}")
    assert ti_flows.run("job.yaml", {"step": ["model.tick()", entry], "arch": arch}, local=True).open().way[-1] == 28


def test_a_property_is_asked_at_each_snapshot_of_a_step_of_kernels(lab, arch):
    job = "model: Cart()\narrays: {x: {is: model.there_and_back}}\nstep: [model.tick(), model.roll(1)]"
    lab.write(PROPERTIES, job + "\nsave: {every: 1}")
    assert lab.run("steps=4", f"arch={arch}").x.values.tolist() == [0, 2, 4, 6, 8]
    timed = lab.run("clock=model.speed", "until.time=3", "output=timed", f"arch={arch}")
    assert timed.time.values.tolist() == [0, 1, 2, 3]


LATE = """
    @ti.data_oriented
    class Solver:
        u = None

        def setup(self, n):
            self.u, self.time, self.dt, self.advance = ti.field(ti.f32, n), 0.0, 0.5, self.tick

        def tick(self):
            self.time += self.dt

        @ti.kernel
        def add(self, dt: ti.f32):
            for i in self.u:
                self.u[i] += i * dt
"""
LATE_JOB = """
    model: Solver()
    arrays:
      u: {is: model.u, dtype: f32, shape: [3]}
      t: {is: model.time, dtype: f64, shape: []}
    init: model.setup(3)
    step: [model.add(model.dt), model.advance()]
    steps: 1
    clock: t
    save: {arrays: [u]}
"""


def test_what_init_makes_can_be_saved_passed_and_called(lab, arch):
    lab.write(LATE, LATE_JOB)
    data = in_three_runs(lab, f"arch={arch}")
    assert data.u[-1].values.tolist() == [0, 3.5, 7] and data.time[-1] == 3.5


def test_a_field_that_init_places_has_the_size_of_each_point(lab):
    code = """
        u = ti.field(ti.i32)

        def place(n):
            ti.root.dense(ti.i, n).place(u)

        def step():
            u[u.shape[0] - 1] += 1
    """
    lab.write(code, "params: {n: 2}\narrays: {u: {is: u, dtype: i32, shape: [n]}}\nstep: step()\nsteps: 1\nsave: {}")
    assert lab.refusal().startswith("job.yaml:4: ") and "not placed" in lab.refusal()
    for steps in (2, 5):
        lab.run("init=place(n)", "sweep.n=[2, 3]", f"steps={steps}")
    assert [ti_flows.open(f"out/n={n}").u[-1].values.tolist() for n in (2, 3)] == [[0, 5], [0, 0, 5]]


def test_a_field_for_an_ndarray_is_a_bad_job(lab):
    code = "u = ti.field(ti.i32, 2)\n@ti.kernel\ndef k(a: ti.types.ndarray()):\n    pass"
    lab.write(code, "arrays: {named: {is: u}}\nstep: k(named)\nsteps: 1")
    assert lab.refusal() == "job.yaml:4: 'a' of k is an ndarray, but u is a field."


def test_what_init_makes_must_be_declared_rightly(lab):
    lab.write(LATE, LATE_JOB)
    assert "needs `dtype` and `shape`" in lab.refusal("arrays.u.shape=null")
    assert "no attribute 'v'" in lab.refusal("arrays.u.is=model.v")
    assert "no attribute 'dx'" in lab.refusal("step=model.add(model.dx)")
    assert "Name it under `arrays`" in lab.refusal("clock=model.dt")
    assert "float32[4] at first, and is now float32[3]" in lab.failure("arrays.u.shape=[4]")


def test_a_new_program_in_an_entry_fails_the_run(lab):
    lab.write("def setup():\n    ti.init(ti.cpu, default_fp=ti.f64)", "init: setup()\nstep: setup()\nsteps: 1")
    assert "setup called ti.init" in lab.failure()


def test_a_module_that_imports_the_kernels_file_works_on_its_fields_or_draws_a_warning(lab):
    lab.write("import forces\nu = ti.field(ti.i32, ())", "step: forces.push()\nsteps: 1\nsave: {arrays: [u]}")
    Path("forces.py").write_text("def push():\n    import solver\n    solver.u[None] += 1")
    assert in_three_runs(lab).u[-1] == 7 and not lab.result.warnings and "solver" not in sys.modules
    Path("forces.py").write_text("import solver\ndef push():\n    solver.u[None] += 1")
    assert "there are two of `u`" in ti_flows.check("job.yaml").warnings[0]
    Path("job.py").write_text("from solver import *")
    assert in_three_runs(lab, "kernels=job.py", "output=mended").u[-1] == 7


def test_python_gets_true_as_it_is_also_from_the_stores_copy_of_the_job(lab):
    code = "seen = 0\ndef note(*given, last):\n    global seen\n    seen += all(x is True for x in (*given, last))"
    lab.write(code, "params: {wrap: true}\nstep: note(true, wrap, last=True)\nsteps: 1\nsave: {arrays: [seen]}")
    lab.run()
    assert ti_flows.run("out/job.yaml", {"steps": 2}, local=True).open().seen[-1] == 2


def test_sparse_matrices_are_in_the_checkpoint(lab):
    code = """
        import numpy as np
        import scipy.sparse

        loaded, u = scipy.sparse.csr_matrix([[1.0, 0], [1, 1]]), np.ones(2)

        def assemble():
            global made
            made = scipy.sparse.diags_array([1.0, 2.0]).tocsc()

        def step():
            loaded.data[1] += 1
            u[:] = made @ (loaded @ u)
    """
    lab.write(code, "init: assemble()\nstep: step()\nsave: {arrays: [u]}")
    expected = np.linalg.multi_dot([[[1, 0], [2 * k, 2]] for k in range(8, 1, -1)]).sum(axis=1)
    np.testing.assert_array_equal(in_three_runs(lab).u[-1], expected)
    assert not lab.result.warnings


def test_files_that_the_identity_misses_are_named(lab):
    code = """
        import importlib

        def step(table):
            open("mesh.obj").close()
            open("log.txt", "a").close()
            importlib.import_module("plugin")
    """
    lab.write(code, "params: {table: rates.csv}\nstep: step(table)\nsteps: 1")
    for name in ("mesh.obj", "log.txt", "rates.csv", "plugin.py"):
        Path(name).touch()
    param, source = ti_flows.check("job.yaml").warnings
    assert "job.yaml:3: if the code reads rates.csv" in param and "solver.py:6: if the code reads mesh.obj" in source
    assert not ti_flows.check("job.yaml", ["files=[mesh.obj, rates.csv]"]).warnings
    lab.run()
    assert "plugin.py go unnoticed" in lab.result.warnings[0]


@pytest.mark.parametrize("call", [ti_flows.check, lambda job: ti_flows.run(job, local=True)])
def test_a_caller_without_a_program_is_left_with_one_like_the_jobs(lab, call):
    lab.write("ti.init(default_fp=ti.f64)\n@ti.kernel\ndef k():\n    pass", "arch: cpu\nseed: 5\nstep: k()\nsteps: 1")
    ti.reset()
    try:
        call("job.yaml")
        assert (ti.ndarray(float, 2).dtype, ti.cfg.random_seed) == (ti.f64, 5)
    finally:
        ti.reset()
