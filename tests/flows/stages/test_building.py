from importlib.util import find_spec

import numpy as np
import pytest
import ti_flows
from ti_flows.cli import main

from tests.flows.helpers import counter_after
from ti_runtime import tooling

KERNELS = """
import ti_runtime as ti

Cells = ti.types.ndarray(dtype=ti.f64, ndim=1)
Vec = ti.types.vector(2, ti.f32)
Flag = ti.types.ndarray(dtype=ti.i32, ndim=0)

@ti.kernel
def add(x: Cells, single: ti.f32, double: ti.f64, whole: ti.i64):
    x[0] += single
    x[1] += double
    x[2] += whole

@ti.kernel
def turn(p: ti.types.ndarray(dtype=Vec, ndim=1), m: ti.types.matrix(2, 2, ti.f32), shift: Vec):
    for i in p:
        p[i] = m @ p[i] + shift

@ti.kernel
def halve(x: Cells, going: Flag):
    x[0] /= 2
    going[None] = x[0] > 1

@ti.kernel
def noise(x: Cells):
    for i in x:
        x[i] += ti.random(ti.f64)

@ti.kernel
def scale(x: Cells, by: ti.f64):
    for i in x:
        x[i] *= by

@ti.func
def helper():
    return 1

def scaled(times):
    Arg, Kind = ti.graph.Arg, ti.graph.ArgKind
    builder = ti.graph.GraphBuilder()
    for _ in range(times):
        builder.dispatch(scale, Arg(Kind.NDARRAY, "x", ti.f64, ndim=1), Arg(Kind.SCALAR, "by", ti.f64))
    return builder.compile()
"""


def last(folder, kernels=KERNELS, **keys):
    """The last snapshot of a job with these keys."""
    job = {"kernels": folder.write("k.py", kernels), "steps": 1, "save": {"every": 1}, "output": "out"}
    job["arrays"] = {"x": {"dtype": "f64", "shape": [3], "from": 1}}
    ti_flows.run(job | keys, local=True, overwrite=True)
    return ti_flows.open("out").isel(step=-1).load()


def refusal(folder, *overrides):
    with pytest.raises(ti_flows.JobError) as caught:
        ti_flows.run("heat.yaml", overrides, local=True)
    assert not (folder.path / "runs").exists()
    return str(caught.value)


def test_a_param_takes_the_type_of_each_kernel_parameter_that_it_is_passed_as(folder):
    x = last(folder, params={"v": 0.1, "big": 2**40}, step=["add(x, v, v, whole=big)"]).x
    assert x.values.tolist() == [1 + float(np.float32(0.1)), 1.1, 1 + 2**40]


def test_vectors_and_matrices_are_passed_as_params_and_as_literals(folder):
    arrays = {"p": {"dtype": "float32", "shape": 4, "element": [2], "from": 1}}
    p = last(folder, arrays=arrays, params={"m": [[1, 2], [3, 4]]}, step=["turn(p, m, [10, -0.5])"]).p
    assert p.values.tolist() == [[13, 6.5]] * 4


def test_repeats_nest_and_take_their_count_from_a_param(folder):
    step = [{"repeat": "k", "do": ["scale(x, 2)", {"repeat": 3, "do": ["scale(x, -1.5)"]}]}]
    assert (last(folder, params={"k": 2}, step=step, steps=2).x == (2 * (-1.5) ** 3) ** 4).all()


@pytest.mark.parametrize(("most", "expected"), [(50, 100 / 128), (3, 12.5)])
def test_repeat_while_ends_at_its_flag_or_its_limit(folder, most, expected):
    arrays = {"x": {"dtype": "f64", "shape": [3], "from": 100}, "going": {"dtype": "i32", "shape": [], "from": 1}}
    step = [{"repeat_while": "going", "max": "most", "do": ["halve(x, going)"]}]
    assert last(folder, arrays=arrays, params={"most": most}, step=step).x[0] == expected


def test_a_graph_comes_from_a_function_of_the_params_or_stands_ready(folder):
    params = {"times": 3, "by": 2}
    keys = {"params": params, "init": {"graph": "ready"}, "step": [{"graph": "scaled"}, "add(x, by, 0, 0)"]}
    assert last(folder, KERNELS + "ready = scaled(1)", **keys).x.values.tolist() == [18, 16, 16]


def test_a_texture_is_filled_sampled_written_and_checkpointed(folder):
    kernels = """
import ti_runtime as ti

@ti.kernel
def between(t: ti.types.texture(num_dimensions=1), x: ti.types.ndarray(dtype=ti.f32, ndim=1)):
    for i in x:
        x[i] = t.sample_lod(ti.Vector([(i + 1) / 4]), 0).x

@ti.kernel
def double(t: ti.types.rw_texture(num_dimensions=1, fmt=ti.Format.r32f)):
    for i in range(4):
        t.store(ti.Vector([i]), 2 * t.load(ti.Vector([i])))
"""
    np.save("t.npy", [0, 2, 4, 8])
    arrays = {"t": {"texture": "r32f", "from": "t.npy"}, "x": {"dtype": "f32", "shape": 3}}
    assert last(folder, kernels, arrays=arrays, step=["between(t, x)", "double(t)"]).x.values.tolist() == [1, 3, 6]
    assert ti_flows.run("out/job.yaml", ["steps=2"], local=True).first_step == 1
    assert ti_flows.open("out").t[-1].values.tolist() == [0, 8, 16, 32]
    for fmt, message in {"r32": "Did you mean", "r32i": "r32f"}.items():
        with pytest.raises(ti_flows.JobError, match=message):
            ti_flows.check("out/job.yaml", {"arrays.t.texture": fmt})


def test_the_seed_decides_the_random_numbers(folder):
    first, again, other = (last(folder, seed=seed, step=["noise(x)"]).x.values for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()


def test_a_changed_literal_makes_a_different_job(folder):
    last(folder, step=["scale(x, 2)", "scale(x, 3)"])
    for step in (["scale(x, 2)", "scale(x, 4)"], ["scale(x, 3)", "scale(x, 2)"]):
        with pytest.raises(ti_flows.JobError, match="different job"):
            ti_flows.run("out/job.yaml", {"step": step}, local=True)


def test_a_taichi_program_with_its_own_init_and_fields_is_a_job(folder):
    kernels = """
import numpy as np
import ti_runtime as ti
ti.init(arch=ti.gpu, default_fp=ti.f64)
level = ti.field(float, shape=3)
level.from_numpy(np.array([1.0, 2.0, 3.0]))

@ti.kernel
def grow(f: ti.template(), power: ti.template()):
    for i in f:
        f[i] = f[i] ** power + 0.1
"""
    keys = {"arrays": None, "arch": "cpu", "params": {"p": 2}, "step": ["grow(level, p)"], "save": {"arrays": "level"}}
    assert last(folder, kernels, **keys).level.values.tolist() == [1.1, 4.1, 9.1]
    folder.edit("k.py", "3.0]", "4.0]")
    with pytest.raises(ti_flows.JobError, match="different job"):
        ti_flows.run("out/job.yaml", local=True)


def test_kernels_may_import_their_neighbours_and_edits_to_those_are_seen(folder):
    kernels = KERNELS + "\nfrom constants import BY\n@ti.kernel\ndef by_constant(x: Cells):\n    x[0] *= BY\n"
    for by in (2, 3):
        folder.write("constants.py", f"BY = {by}")
        assert last(folder, kernels, step=["by_constant(x)"]).x[0] == by
    assert (folder.path / "out/source/constants.py").read_text() == "BY = 3"


def test_kernels_may_be_an_importable_module(folder, monkeypatch):
    folder.write("site/lab_of_tests/__init__.py", "")
    (folder.path / "counter.py").rename("site/lab_of_tests/counter.py")
    monkeypatch.syspath_prepend(folder.path / "site")
    ti_flows.run("counter.yaml", ["kernels=lab_of_tests.counter"], local=True)
    assert (ti_flows.open("out").x[-1] == counter_after(10)).all()


@pytest.mark.parametrize("module", ["saved.tcm", "saved"])
def test_a_saved_module_gives_the_same_values_without_source_or_compiler(folder, monkeypatch, module):
    keys = {"params": {"times": 3, "by": 2}, "step": [{"graph": "scaled"}, "add(x, by, by, 1)"]}
    assert last(folder, **keys).x.values.tolist() == [10, 10, 9]
    assert main(["compile", "out/job.yaml", "-o", module]) == 0
    (folder.path / "k.py").unlink()
    monkeypatch.setenv("TI_CXX", "no-such-compiler")
    for output, step in {"calls": keys["step"], "whole": {"graph": "step"}}.items():
        ti_flows.run("out/job.yaml", {"kernels": module, "params.by": 3, "step": step, "output": output}, local=True)
        assert ti_flows.open(output).x[-1].values.tolist() == [30, 30, 28]
    with pytest.raises(ti_flows.JobError, match=r"no graph 'scaled\(times=4\)'"):
        ti_flows.check("out/job.yaml", {"kernels": module, "params.times": 4})


@pytest.mark.skipif(not find_spec("cuda"), reason="NVRTC is not installed")
def test_a_cuda_module_is_built_anywhere_and_refused_on_the_cpu(folder):
    assert main(["compile", "heat.yaml", "arch=cuda", "-o", "heat.tcm"]) == 0
    assert "cuda" in refusal(folder, "kernels=heat.tcm", "arch=cpu").lower()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("hot_spot(u)", "hotspot(u)", "heat.yaml:11: unknown kernel 'hotspot'. Did you mean 'hot_spot'?"),
        ("hot_spot(u)", "Plate(u)", "heat.yaml:11: 'Plate' is not a @ti.kernel"),
        ("hot_spot(u)", "hot_spot(u, n)", "heat.yaml:11: hot_spot takes 1 argument (u), but is given 2"),
        ("hot_spot(u)", "hot_spot(n)", "heat.yaml:11: 'u' of hot_spot is an array, but 'n' is a param"),
        ("hot_spot(u)", "{graph: hot_spot}", "heat.yaml:11: 'hot_spot' is a kernel, not a graph"),
        ("hot_spot(u)", "{graph: none}", "heat.yaml:11: the kernels have no graph 'none'"),
        ("hot_spot(u)", "{repeat: alpha, do: [hot_spot(u)]}", "0.2"),
        ("hot_spot(u)", "{repeat_while: u, max: 2, do: [hot_spot(u)]}", "needs an array of integers"),
        ("scratch, alpha)", "scratch, alhpa)", "heat.yaml:13: 'alpha' of diffuse needs 'alhpa'"),
        ("scratch, alpha)", "scratch, alfa=1)", "heat.yaml:13: diffuse has no parameter 'alfa'. Did you mean 'alpha'?"),
        ("scratch, alpha)", "scratch, u)", "heat.yaml:13: 'alpha' of diffuse is f32, but 'u' is an array"),
        ("0.2", "[1, 2]", "heat.yaml:13: 'alpha' of diffuse is f32, but alpha (see heat.yaml:6) is [1, 2]"),
        ("0.2", "1e40", "1e+40, which float32 cannot hold"),
        ("scratch: {dtype: f32", "scratch: {dtype: f64", "heat.yaml:13: 'dst' of diffuse has dtype f32, but"),
        ("scratch: {dtype: f32", "scratch: {dtype: f23", "heat.yaml:9: unknown dtype 'f23'"),
        ("scratch: {dtype: f32", "scratch: {element: 2, dtype: f32", "'scratch' has element: [2]"),
        ("[n, n]}", "[n]}", "heat.yaml:13: 'dst' of diffuse has rank 2, but 'scratch' has rank 1"),
        ("n: 16", "n: 0", "heat.yaml:5: n is 0, but as a size of u it must be a whole number from 1"),
        ("n: 16", "n: 1e7", "heat.yaml:8: the arrays need 727.6 TiB of memory"),
        ("[y, x]", "[y]", "heat.yaml:8: dims names 1 axes, but u has 2"),
        ("[y, x]", "[step, x]", "heat.yaml:8: 'step' cannot name this axis"),
        ("arrays: [u]", "arrays: [uu]", "heat.yaml:16: save names 'uu', which is no array. Did you mean 'u'?"),
        ("heat.py", "heet.py", "heet.py does not exist. Did you mean 'heat.py'?"),
        ("heat.py", "no.such.module", "heat.yaml:3: 'no.such.module' is not a file beside the job"),
    ],
)
def test_a_job_that_does_not_fit_its_kernels_is_refused_before_anything_is_written(folder, old, new, message):
    folder.edit("heat.yaml", old, new)
    assert message in refusal(folder)


@pytest.mark.parametrize(
    ("old", "new", "parts"),
    [
        ("around - 4", "arund - 4", ['heat.py", line 19', "^^^^^", "arund"]),
        ("Plate = ", "Plate = = ", ["heat.py:5: SyntaxError"]),
        ("Plate = ", "import missing_package\nPlate = ", ["heat.py:5: ModuleNotFoundError"]),
        ("Plate = ", "raise SystemExit(0)\nPlate = ", ["heat.py:5: SystemExit"]),
    ],
)
def test_a_fault_in_the_kernels_is_shown_at_its_line(folder, old, new, parts):
    folder.edit("heat.py", old, new)
    message = refusal(folder)
    assert all(part in message for part in parts), message


@pytest.mark.skipif(tooling.cuda_available(), reason="this machine has a GPU")
def test_cuda_without_a_gpu_is_refused(folder):
    assert "override arch: arch is cuda, but" in refusal(folder, "arch=cuda")
