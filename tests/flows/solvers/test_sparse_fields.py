"""Jobs whose state is in sparse fields: their checkpoints hold the active blocks, and runs resume exactly."""

from pathlib import Path

import numpy as np
import pytest
from ti_flows import cli, store

GROWTH = """
    heat, seen, total = ti.field(ti.f32), ti.field(ti.i32), ti.field(ti.f32, ())
    blocks = ti.root.pointer(ti.ij, 64).pointer(ti.ij, 64)
    blocks.dense(ti.ij, 4).place(heat)
    ti.root.dynamic(ti.i, 8, 2).place(seen)
    heat[9000, 9000] = 1

    @ti.kernel
    def grow():
        count = 0
        total[None] = 0
        for i, j in heat:
            count += 1
            heat[i, j] += ti.random()
            total[None] += heat[i, j]
        for b in ti.grouped(blocks):
            ti.activate(blocks, b + [1, 0])
        seen.append(count)
"""


def test_a_job_of_kernels_resumes_exactly_from_its_active_blocks(lab, arch):
    lab.write(GROWTH, "step: [grow()]\nsave: {arrays: [total, seen], every: 1}")
    whole = lab.run("steps=5", "output=whole", f"arch={arch}")
    lab.run("steps=2", f"arch={arch}")
    resumed = lab.run("steps=5", f"arch={arch}")
    assert resumed.seen[-1].values.tolist() == [16, 32, 48, 64, 80, 0, 0, 0]
    np.testing.assert_array_equal([resumed.total, resumed.seen[:, 1]], [whole.total, whole.seen[:, 1]])
    ends = [store.read_head(output).checkpoints[-1].arrays for output in ("whole", "out")]
    assert store.read_head("out").attempt.first_step == 2 and set(ends[0]) == {"heat.tree", "seen.tree", "total"}
    assert ends[0]["heat.tree"].hash == ends[1]["heat.tree"].hash and ends[0]["heat.tree"].spec.nbytes < 2000
    continued = lab.run("steps=6", "output=later", "continue_from=out", f"arch={arch}")
    assert continued.seen[-1, 5] == 96


def test_a_saved_module_resumes_the_job_that_it_was_made_of(lab):
    lab.write(GROWTH, "arch: cpu\nstep: [grow()]\nsave: {arrays: [seen]}")
    lab.run("steps=2")
    assert cli.main(["compile", "job.yaml", "steps=2", "-o", "growth.tcm"]) == 0
    assert lab.run("steps=4", "kernels=growth.tcm").seen[-1].values.tolist() == [16, 32, 48, 64, 0, 0, 0, 0]
    assert store.read_head("out").attempt.first_step == 2


@pytest.mark.parametrize("placing", ["self.place()", "pass"])
def test_a_model_in_python_resumes_whether_it_places_its_fields_at_once_or_in_init(lab, placing):
    code = f"""
        @ti.data_oriented
        class Tally:
            def __init__(self):
                self.x, self.step, self.blocks = ti.field(ti.i32), 0, None
                {placing}

            def place(self):
                if self.blocks is None:
                    self.y, self.blocks = ti.field(ti.i32), ti.root.pointer(ti.i, 1 << 12)
                    self.blocks.dense(ti.i, 1 << 10).place(self.x, self.y, offset=-5)

            def advance(self):
                self.step += 1
                if self.step == 4:
                    self.blocks.deactivate_all()
                self.x[self.step << 12] = self.y[7] = self.y[7] + self.step
                self.sum()

            @ti.kernel
            def sum(self):
                total[None] = 0
                for i in self.x:
                    total[None] += self.x[i]

        total = ti.field(ti.i32, ())
    """
    lab.write(code, "model: Tally()\ninit: [model.place()]\nstep: [model.advance()]\nsave: {arrays: [total], every: 1}")
    for steps in (1, 2, 5):
        data = lab.run(f"steps={steps}", "arch=cpu")
    assert data.total.values.tolist() == [0, 1, 4, 10, 4, 13] and store.read_head("out").attempt.first_step == 2
    assert lab.run("steps=6", "arch=cpu", "output=later", "continue_from=out").total[-1] == 13 + 15


def test_an_input_activates_a_sparse_field_where_it_is_not_zero(lab):
    np.save(Path("start.npy"), np.array([0, 0, 0, 0, 0, 3, 0, 0], np.int32))
    code = """
        x = ti.field(ti.i32)
        ti.root.pointer(ti.i, 4).dense(ti.i, 2).place(x)

        @ti.kernel
        def add():
            for i in x:
                x[i] += 1
    """
    lab.write(code, "arrays: {u: {is: x, from: start.npy}}\nstep: [add()]\nsave: {arrays: [u]}")
    assert lab.run("steps=2", "arch=cpu").u[-1].values.tolist() == [0, 0, 0, 0, 2, 5, 0, 0]


def test_each_member_of_an_ensemble_has_a_tree_of_its_own(lab):
    lab.write(GROWTH, "arch: cpu\nstep: [grow()]\nsave: {arrays: [total, seen]}")
    single = lab.run("steps=3", "seed=1", "output=single")
    members = lab.run("steps=3", "ensemble={seeds: 2}")
    assert members.seen[:, -1, :4].values.tolist() == [[16, 32, 48, 0]] * 2
    assert members.total.sel(seed=1)[-1] == single.total[-1] != members.total.sel(seed=0)[-1]
