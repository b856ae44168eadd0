"""That the optimisations happen. The property tests check that they never change a result."""

import numpy as np
import pytest

import ti_runtime as ti
from ti_runtime.compiler import abi

Line = ti.types.ndarray(ndim=1)


@ti.kernel
def kick(v: Line, x: Line):
    for i in v:
        v[i] -= 0.125 * x[i]


@ti.kernel
def drift(x: Line, v: Line):
    for i in x:
        x[i] += 0.125 * v[i]


@ti.kernel
def energy(x: Line, v: Line, total: Line):
    gathered, fastest = 0.0, -1.0
    for i in x:
        gathered += x[i] ** 2 + v[i] ** 2
        ti.atomic_max(fastest, v[i])
    total[0], total[1] = gathered, fastest


@ti.kernel
def count_into(bins: Line, x: Line):
    for i in x:
        bins[int(x[i] * 64)] += 1


def entry_points(source):
    return source.split("_args {", 1)[1]


def test_element_wise_kernels_and_their_repeat_become_one_task_without_atomics(arch, scene, noise):
    x, v = noise(1001), noise(1001) - 1
    springs = scene([(kick, "v x"), (drift, "x v")], 50, x=x.copy(), v=v.copy())
    for _ in range(50):
        v -= 0.125 * x
        x += 0.125 * v
    np.testing.assert_allclose(springs.run()["x"], x, atol=1e-5)
    build = springs.on_cuda()
    assert [type(step) for step in build.steps] == [abi.Launch]
    assert "ti_atomic" not in entry_points(build.source)


def test_reductions_and_their_serial_code_join_the_loop_before_them(arch, scene, noise):
    x, v = noise(100_003), -noise(100_003) / 2
    v[17] = np.nan
    system = scene([(kick, "v x"), (energy, "x v total")], x=x, v=v, total=np.zeros(2, np.float32))
    after = v - 0.125 * x
    total = system.run()["total"]
    assert np.isnan(total[0])
    assert total[1] == np.nanmax(after)
    system.values["v"] = np.nan_to_num(v)
    after = system.values["v"] - 0.125 * x
    np.testing.assert_allclose(system.run()["total"][0], np.sum(x**2 + after**2, dtype=float), rtol=1e-5)
    assert len(system.on_cuda().steps) == 1


def test_a_float_sum_keeps_its_own_range_and_with_it_its_order(arch, scene, noise):
    @ti.kernel
    def inner_total(v: ti.types.ndarray(), total: ti.types.ndarray()):
        for i in range(1, v.shape[0]):
            total[0] += v[i]

    values = {"x": noise(100_003), "v": noise(100_003), "total": np.zeros(1, np.float32)}
    system = scene([(kick, "v x"), (inner_total, "v total")], **values)
    system.run()
    assert "a wider range would change the order of the sum in inner_total" in system.graph.explain()


def test_a_large_scatter_on_the_cpu_goes_through_private_copies(scene, noise):
    ti.init(arch=ti.cpu, cpu_max_num_threads=3)
    x = noise(1_000_003)
    histogram = scene([(count_into, "bins x")], 2, bins=np.ones(64, np.int32), x=x)
    assert histogram.run()["bins"].tolist() == (1 + 2 * np.bincount((x * 64).astype(int))).tolist()
    assert "ti_atomic" not in entry_points(histogram.graph.source())


def test_one_switch_turns_the_optimisations_off(arch, scene, noise):
    ti.init(arch=arch, advanced_optimization=False)
    springs = scene([(kick, "v x"), (drift, "x v")], x=noise(9), v=noise(9))
    np.testing.assert_allclose(springs.run()["v"], 0.875 * noise(9), rtol=1e-6)
    assert entry_points(springs.graph.source()).count("ti_atomic") == 2


def test_a_histogram_on_a_gpu_is_gathered_by_each_block(arch, scene, noise):
    x = noise(1_000_003)
    histogram = scene([(count_into, "bins x")], 2, bins=np.ones(64, np.float32), x=x)
    assert histogram.run()["bins"].tolist() == (1 + 2 * np.bincount((x * 64).astype(int))).tolist()
    assert "__shared__ f32" in entry_points(histogram.on_cuda().source)


@ti.kernel
def damp(x: Line):
    for i in x:
        x[i] = (x[i] + 0.3) * 0.937


@ti.kernel
def tick(x: Line):
    x[0] += 0.1
    x[1] = (x[1] + 0.3) * 0.937


@pytest.mark.parametrize("kernel", [damp, tick], ids=["parallel", "serial"])
def test_a_repeat_inside_a_task_gives_the_same_bits_however_it_is_chunked(arch, scene, noise, kernel):
    steps = scene([(kernel, "x")], None, x=noise(2003))
    whole = steps.run(70)["x"]
    assert "repeat count" not in steps.graph.explain()
    assert np.array_equal(whole, steps.run(*[1] * 70)["x"])
    assert np.array_equal(whole, steps.run(3, 0, 50, 17)["x"])


def test_on_the_cpu_a_store_to_a_component_picked_at_run_time_stays_apart_from_its_reader(cpu):
    rates, total = ti.Vector.field(4, ti.f32, 64), ti.field(ti.f32, 64)

    @ti.kernel
    def store_and_sum(stage: ti.i32):
        for i in total:
            rates[i][stage] = i
        for i in total:
            total[i] = rates[i].sum()

    builder = ti.graph.GraphBuilder()
    builder.dispatch(store_and_sum, ti.graph.Arg(ti.graph.ArgKind.SCALAR, "stage", ti.i32))
    (graph := builder.compile()).run({"stage": 2})
    assert total.to_numpy().tolist() == list(range(64))
    assert "would not vectorise" in graph.explain()
