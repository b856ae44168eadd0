"""Whatever the kernels' file does as it loads, a job gives what a script would."""

import subprocess
import sys
import types

import numpy as np
import pytest
import ti_flows
from ti_flows import stages
from ti_flows.cli import main

import ti_runtime as ti

DRAWING = """
import ti_runtime as ti

position, kick = ti.field(ti.u32, 8), ti.field(ti.u32, 8)

@ti.kernel
def draw(into: ti.template()):
    for i in into:
        into[i] += ti.random(ti.u32)
"""
JOB = "{kernels: k.py, arch: cpu, step: draw(kick), steps: 2, save: {every: 1, arrays: [position, kick]}, output: out}"


@pytest.mark.parametrize(
    "fill",
    [
        "draw(position)",
        "import numpy\nposition.from_numpy(numpy.random.randint(1 << 30, size=8))",
        "import random\nposition[0] = random.randrange(1 << 30)",
        "position.fill(ti.cfg.random_seed)",
        "import os\nos.makedirs('data', exist_ok=True)\nos.chdir('data')\ndraw(position)",
    ],
)
def test_each_point_of_a_sweep_over_seeds_is_the_single_run_with_that_seed(folder, fill):
    folder.write("k.py", DRAWING + fill)
    ti_flows.run(folder.write("job.yaml", JOB), ["sweep.seeds=4"], local=True)
    ti_flows.run("job.yaml", ["seed=3", "output=alone"], local=True)
    points, alone = ti_flows.open("out"), ti_flows.open("alone")
    assert np.unique(points.position[:, 0, 0]).size == 4
    for name in ("position", "kick"):
        np.testing.assert_array_equal(points[name].sel(seed=3), alone[name])


@pytest.mark.parametrize("seed", ["", "ti.cfg.random_seed"])
def test_a_generator_without_a_seed_draws_a_warning(folder, seed):
    folder.write("k.py", f"{DRAWING}import numpy\nposition[0] = numpy.random.default_rng({seed}).integers(99)")
    found = ti_flows.check(folder.write("job.yaml", JOB)).warnings
    assert ["k.py:11: this generator has no seed" in each for each in found] == [True] * (not seed)


def test_a_job_and_its_module_draw_the_numbers_of_the_same_calls_in_a_script(folder):
    folder.write("k.py", DRAWING + "draw(position)\n")
    script = "import ti_runtime as ti; ti.init(ti.cpu, random_seed=5); from k import *; draw(kick); draw(kick)"
    script += "; import numpy; numpy.save('script', [position.to_numpy(), kick.to_numpy()])"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert main(["compile", folder.write("job.yaml", JOB), "seed=5", "-o", "k.tcm"]) == 0
    for overrides in ([], ["kernels=k.tcm", "step={graph: step}"]):
        ti_flows.run("job.yaml", ["seed=5", *overrides], local=True, overwrite=True)
        last = ti_flows.open("out").isel(step=-1)
        np.testing.assert_array_equal([last.position, last.kick], np.load("script.npy"))
    with pytest.raises(ti_flows.JobError, match="the module holds those of seed 5"):
        ti_flows.check("job.yaml", ["seed=6", *overrides])


@pytest.mark.parametrize("call", ["init(ti.vulkan, ti.f64, random_seed=1)", "ti.reset(); init(default_fp=ti.f64)"])
def test_init_obeys_the_job_even_if_it_was_imported_before_the_job(folder, monkeypatch, call):
    monkeypatch.setitem(sys.modules, "earlier", types.SimpleNamespace(init=ti.init))
    source = f"import ti_runtime as ti\nfrom earlier import init\n{call}\n{DRAWING}"
    folder.write("k.py", source + "assert (ti.cfg.random_seed, ti.cfg.default_fp) == (5, ti.f64)")
    ti_flows.check(folder.write("job.yaml", JOB), ["seed=5"])
    ti.init(random_seed=1)
    assert ti.cfg.random_seed == 1


def test_a_seed_that_is_written_into_the_settings_is_refused(folder):
    folder.write("k.py", DRAWING + "ti.cfg.random_seed = 1")
    with pytest.raises(ti_flows.JobError, match="changed the arch or the seed"):
        ti_flows.check(folder.write("job.yaml", JOB))


GROWING = """
import ti_runtime as ti
{}

@ti.kernel
def grow(x: ti.types.ndarray(), n: ti.template()):
    for i in x:
        x[i] += n * consts.RATE
"""
GROWING_JOB = """
{kernels: k.py, params: {n: 1}, arrays: {x: {dtype: i32, shape: [1]}}, step: "grow(x, n)", steps: 1, save: {every: 1}}
"""


@pytest.mark.parametrize(
    ("path", "statement"),
    [
        ("consts.py", "import consts"),
        ("lib/consts.py", "from lib import consts"),
        ("lib/deep/consts.py", "import lib.deep.consts as consts"),
        ("src/consts.py", "import os, sys\nsys.path.append(os.path.dirname(__file__) + '/src')\nimport consts"),
    ],
)
def test_each_job_uses_its_own_neighbours(folder, path, statement):
    for name, rate in {"a": 1, "b": 100}.items():
        folder.write(f"{name}/{path}", f"RATE = {rate}\n")
        folder.write(f"{name}/k.py", GROWING.format(statement))
        ti_flows.run(folder.write(f"{name}/{name}.yaml", GROWING_JOB), local=True)
        assert ti_flows.open(f"runs/{name}").x[-1] == rate
        assert (folder.path / f"runs/{name}/source/{path}").read_text() == f"RATE = {rate}\n"


def test_a_sweep_uses_the_code_as_it_was_when_the_command_started(folder):
    vandal = "import consts, pathlib\npathlib.Path(consts.__file__).write_text('RATE = 1000')\n"
    vandal += "pathlib.Path(__file__).write_text('raise SystemExit')"
    folder.write("consts.py", "RATE = 10")
    folder.write("k.py", GROWING.format(vandal))
    ti_flows.run(folder.write("job.yaml", GROWING_JOB), ["sweep.n=[1, 2, 3]"], local=True)
    assert ti_flows.open("runs/job").x.sel(step=1).values.ravel().tolist() == [10, 20, 30]
    assert (folder.path / "runs/job/n=3/source/consts.py").read_text() == "RATE = 10"


def test_an_input_that_changes_after_the_check_is_never_used(folder):
    np.save("x.npy", np.zeros(2048))
    built = stages.build(ti_flows.load("counter.yaml", ["arrays.x.from=x.npy"]))
    np.save("x.npy", np.ones(2048))
    with pytest.raises(Exception, match=r"x\.npy has changed since the command started"):
        stages.run(stages.compile(built), stages.Options(), print)


@pytest.mark.parametrize(
    ("overrides", "warning"),
    [
        (["sweep.spare=[1, 2]"], "takes the param 'spare'"),
        (["params.spare=3"], "takes the param 'spare'"),
        (["sweep.seeds=2"], "all seeds give the same results"),
        (["params.add=3"], None),
    ],
)
def test_varying_what_nothing_takes_draws_a_warning(folder, caplog, overrides, warning):
    folder.edit("counter.yaml", "add: 1", "add: 1, spare: 1")
    found = ti_flows.check("counter.yaml", overrides).warnings
    assert [warning in each and each in caplog.text for each in found] == [True] * bool(warning)
