"""Which edits of a job let its run go on, and which make another job."""

import numpy as np
import pytest
import ti_flows
from ti_flows import store

KERNELS = """
import numpy as np
import ti_runtime as ti

ti.init(debug=False, fast_math=True)
slow = ti.field(ti.f32, 2)
fast = ti.field(ti.f32, 2)
depth = ti.field(ti.f32, 2)
depth.from_numpy(np.array([1, 2]))

@ti.func
def doubled(value):
    return 2 * value

@ti.kernel
def grow(x: ti.types.ndarray(), rate: ti.f32):
    for i in x:
        slow[i] += rate
        fast[i] += doubled(slow[i])
        x[i] += fast[i]
"""
JOB = """
kernels: k.py
params: {rate: 1, spare: 0}
arrays: {x: {dtype: f32, shape: [2]}, image: {texture: r8, shape: [2]}}
step: grow(x, rate)
steps: 2
save: {every: 1, arrays: [x, depth]}
output: out
"""
SLOW, FAST = "slow = ti.field(ti.f32, 2)\n", "fast = ti.field(ti.f32, 2)\n"


@pytest.fixture
def begun(folder):
    folder.write("k.py", KERNELS)
    ti_flows.run(folder.write("job.yaml", JOB), local=True)
    return folder


def test_edits_that_change_no_value_let_the_run_go_on(begun):
    edits = [
        ("k.py", "debug=False", "debug=True"),
        ("k.py", "import numpy", "# Lines move.\nimport numpy"),
        ("k.py", SLOW + FAST, f"extra = ti.field(ti.f32, 2)\n{FAST}{SLOW}"),
        ("k.py", "        x[i] +=", "        print(i, extra[i], fast[i])\n        assert x[i] >= 0\n        x[i] +="),
        ("k.py", "def doubled(value):\n    return 2 * value", "def twice(v):\n    return 2 * v\ndoubled = twice"),
        ("job.yaml", "spare: 0", "spare: 1, unheard_of: 2"),
    ]
    for steps, edit in enumerate(edits, 3):
        begun.edit(*edit)
        assert ti_flows.run("job.yaml", {"steps": steps}, local=True).first_step == steps - 1
    expected = np.cumsum(np.cumsum(2 * np.arange(steps + 1)))
    assert ti_flows.open("out").x[:, 0].values.tolist() == expected.tolist()
    assert {"slow", "fast"} < store.read_head("out").checkpoints[-1].arrays.keys()


def test_edits_that_may_change_a_value_are_refused_by_name_and_the_store_stays(begun):
    edits = [
        ("k.py", "fast_math=True", "fast_math=False", "fast_math"),
        ("k.py", "[1, 2]", "[7, 8]", "the field depth"),
        ("k.py", "2 * value", "3 * value", "kernels.step"),
        ("k.py", SLOW, "slow = ti.field(ti.f64, 2)\n", "fields.slow"),
        ("k.py", SLOW, SLOW + "slow[1] = -0.0\n", "the field slow"),
        ("job.yaml", "r8", "r8u", "image"),
        ("job.yaml", "rate: 1", "rate: 2", "params.rate"),
    ]
    before = store.read_head("out")
    for file, old, new, name in edits:
        begun.edit(file, old, new)
        with pytest.raises(ti_flows.JobError, match=f"different job:\n(.*\n)*.*{name}"):
            ti_flows.run("job.yaml", ["steps=3"], local=True)
        begun.edit(file, new, old)
    assert store.read_head("out") == before


def test_fields_have_the_names_of_their_paths(folder):
    kernels = """
import ti_runtime as ti

class Solver:
    def __init__(self):
        self.levels = [{"u": ti.field(ti.i32, ())} for _ in range(2)]
        self.body = ti.Struct.field({"mass": ti.i32}, shape=())

def make():
    hidden = ti.field(ti.i32, ())
    @ti.kernel
    def step():
        solver.levels[1]["u"][None] += 1
        solver.body[None].mass += 2
        hidden[None] += 3
    return step

solver, step = Solver(), make()
"""
    for steps in (1, 5):
        job = {"kernels": folder.write("k.py", kernels), "step": "step()", "steps": steps, "output": "out"}
        ti_flows.run(job, local=True)
    found = {name: store.open_input("out", name).read() for name in store.read_head("out").checkpoints[-1].arrays}
    assert found == {"solver.levels[1]['u']": 5, "solver.body.mass": 10, "field 1": 15}


def test_an_array_may_not_hide_a_field_that_the_kernels_use(folder):
    folder.write("k.py", KERNELS)
    with pytest.raises(ti_flows.JobError, match="the kernels use their own field 'slow'"):
        ti_flows.run(folder.write("job.yaml", JOB), ["arrays.slow={dtype: f32, shape: [2], from: 3}"], local=True)
