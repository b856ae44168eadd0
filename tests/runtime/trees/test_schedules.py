"""Trees in graphs, recorded calls and modules."""

import json

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.recording.helpers import AT_ONCE, record, watch_launches
from ti_runtime import tooling


class Walkers:
    """A row of cells that moves one to the right in each step, and leaves blocks behind."""

    def __init__(self, block=4):
        x, age = self.x, self.age = ti.field(ti.i32), ti.field(ti.types.quant.int(6, False))
        self.blocks = blocks = ti.root.pointer(ti.i, 1024 // block)
        (pack := ti.BitpackedFields(8)).place(age)
        blocks.dense(ti.i, block).place(x, pack)
        self.first = first = ti.field(ti.i32, ())

        @ti.kernel
        def step(width: int):
            first[None] += 1
            for k in range(width):
                x[first[None] + k] += k + 1
            for i in age:
                age[i] += ti.u32(1)
            for b in blocks:
                if (b + 1) * block <= first[None]:
                    ti.deactivate(blocks, b)

        self.step = step

    def builder(self):
        builder, arg = ti.graph.GraphBuilder(), ti.graph.Arg
        body = builder.create_sequential()
        body.dispatch(self.step, arg(ti.graph.ArgKind.SCALAR, "width", ti.i32))
        builder.repeat(body, arg(ti.graph.ArgKind.SCALAR, "n", ti.i32))
        return builder


def assert_after(steps, x, age, width=6):
    values, ages, is_active = np.zeros(1024, int), np.zeros(1024, int), np.zeros(256, bool)
    for first in range(1, steps + 1):
        values[first : first + width] += np.arange(1, width + 1)
        is_active[first // 4 : (first + width + 3) // 4] = True
        ages += is_active.repeat(4)
        values[: first // 4 * 4], ages[: first // 4 * 4], is_active[: first // 4] = 0, 0, False
    np.testing.assert_array_equal([x.to_numpy(), age.to_numpy()], [values, ages])


def test_a_graph_activates_lists_and_frees_on_its_own(arch):
    walkers = Walkers()
    walkers.builder().compile().run({"width": 6, "n": 50})
    assert_after(50, walkers.x, walkers.age)
    assert walkers.blocks._num_dynamically_allocated <= 4


def test_calls_are_recorded_and_a_pool_that_runs_out_in_them_is_reported(cpu, monkeypatch):
    monkeypatch.setenv("TI_SPARSE_MEMORY_GB", "1e-6")
    record(monkeypatch, **AT_ONCE)
    walkers, launched = Walkers(), watch_launches(monkeypatch)
    for _ in range(20):
        walkers.step(6)
    ti.sync()
    assert launched == ["the calls of step"]
    assert_after(20, walkers.x, walkers.age)
    with pytest.raises(ti.TaichiRuntimeError, match=r"pointer \[256\] has run out of memory"):
        for _ in range(20):
            walkers.step(900)
        ti.sync()


def test_a_module_holds_the_active_blocks_and_gives_fields_with_their_snodes(cpu, tmp_path):
    walkers, module = Walkers(), ti.aot.Module(keep_values=True)
    for _ in range(7):
        walkers.step(6)
    module.add_graph("walk", walkers.builder())
    module.add_field("x", walkers.x)
    module.add_field("age", walkers.age)
    module.add_field("same", walkers.age)
    module.save(tmp_path)
    assert sum(path.stat().st_size for path in tmp_path.glob("*.bin")) < 1000
    assert json.loads((tmp_path / "module.json").read_text())["version"] == 2
    ti.init(arch=cpu)
    loaded = ti.aot.load(tmp_path)
    loaded.walk.run({"width": 6, "n": 5})
    assert_after(12, loaded.x, loaded.age)
    loaded.x.parent(2).deactivate_all()
    assert not loaded.same.to_numpy().any()


def test_a_fingerprint_knows_the_tree_but_not_the_size_of_its_pools():
    def fingerprint(block, **options):
        ti.init(arch=ti.cpu, **options)
        return tooling.fingerprint(Walkers(block).builder()).digest(lambda thing: thing.name)

    assert fingerprint(4) == fingerprint(4, sparse_memory_GB=1e-6) != fingerprint(8)
    assert fingerprint(4).startswith("4a1dc327f290258f")  # Stores hold it.
