"""Loops whose points take different paths. On the CPU, `lockstep`, `sift` and `squares` rewrite these."""

import numpy as np
import pytest

import ti_runtime as ti
from ti_runtime.compiler.cpu import lockstep

Floats, Ints = ti.types.ndarray(ti.f32, ndim=1), ti.types.ndarray(ti.i32, ndim=1)


def is_in_lockstep(graph):
    return "for (i64 first = " in graph.source()


def test_each_point_leaves_its_loop_at_its_own_time(arch, scene):
    @ti.kernel
    def collatz(start: Ints, turns: Ints, peak: Ints):
        for i in start:
            n = start[i]
            while n != 1:
                turns[i] += 1
                if n % 2 == 0:
                    n //= 2
                    continue
                n = 3 * n + 1
                peak[i] = ti.max(peak[i], n)

    start = np.arange(1, 1000, dtype=np.int32)
    made = scene([(collatz, "start turns peak")], start=start, turns=0 * start, peak=start)
    found = made.run()
    assert (found["turns"][27 - 1], found["peak"][27 - 1]) == (111, 9232)
    assert (found["turns"].argmax() + 1, found["turns"].max()) == (871, 178)
    assert arch != ti.cpu or is_in_lockstep(made.graph)


def test_a_point_that_skips_a_branch_reads_and_writes_nothing_there(arch, scene):
    @ti.kernel
    def settle(x: Floats, where: Ints, out: Floats):
        for i in x:
            value = x[i]
            while value > 1:
                value = ti.exp(ti.log(value) / 2) - ti.sin(value) ** 2
            if where[i] < 1000:
                out[where[i]] = x[where[i]] + (value > 1)
            if value > 2:
                out[i + 10**9] = x[10**9]

    where = np.where(np.arange(999) % 3 == 1, np.arange(999)[::-1], 2**31 - 1).astype(np.int32)
    x = np.arange(999, dtype=np.float32)
    made = scene([(settle, "x where out")], x=x, where=where, out=0 * x)
    assert np.array_equal(made.run()["out"], x * (x % 3 == 1))
    assert arch != ti.cpu or is_in_lockstep(made.graph)


def test_points_that_take_a_lock_in_turn_do_not_wait_for_each_other_in_one_vector(cpu, scene):
    @ti.kernel
    def queue_up(x: Floats, state: Ints):
        for i in x:
            while x[i] > 1:
                x[i] = ti.exp(ti.log(x[i]) / 2) - 1
            for _ in range(1 << 30):
                if not ti.atomic_or(state[0], 1):
                    break
            ti.atomic_add(state[1], 1)
            ti.atomic_and(state[0], 0)

    made = scene([(queue_up, "x state")], x=np.arange(1 << 16, dtype=np.float32), state=np.zeros(2, np.int32))
    made.graph.run(made.arrays)
    assert made.arrays["state"].to_numpy().tolist() == [0, 1 << 16] and not is_in_lockstep(made.graph)


@pytest.mark.parametrize("dtype", [ti.f32, ti.f64], ids=str)
def test_a_length_is_compared_exactly_at_the_floats_around_its_bound(cpu, dtype):
    bounds = [dtype.numpy.type(each) for each in (0.04, 1.0, 2.0, 3.3e7)]
    ti.init(arch=cpu, default_fp=dtype, fast_math=False)

    @ti.kernel
    def compare(x: ti.types.ndarray(), y: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in x:
            length = ti.sqrt(x[i] * x[i] + y[i] * y[i])
            for k, bound in ti.static(enumerate(map(float, bounds))):
                out[i, k] = (length < bound) + 2 * (length <= bound) + 4 * (length > bound) + 8 * (length >= bound)

    angle = np.linspace(0, 1.5, 500)
    x, y = (np.append(np.outer(bounds, f(angle)), [np.nan, np.inf, 0]).astype(dtype.numpy) for f in (np.cos, np.sin))
    compare(x, y, out := np.zeros((len(x), 4), np.int32))
    length = np.sqrt(x * x + y * y)[:, None]
    assert np.array_equal(
        out, (length < bounds) + 2 * (length <= bounds) + 4 * (length > bounds) + 8 * (length >= bounds)
    )
    assert set(out[:2000].reshape(4, 500, 4).diagonal(axis1=0, axis2=2).flat) == {3, 10, 12}


def test_a_search_through_sorted_cells_finds_each_neighbour_once_and_in_order(arch, scene, noise):
    @ti.kernel
    def search(x: Floats, starts: Ints, digest: Ints):
        for i in x:
            home, seen = int(x[i] * 8), 0
            for cell in range(ti.max(home - 1, 0), ti.min(home + 2, 8)):
                for j in range(starts[cell], starts[cell + 1]):
                    if j == i or abs(x[i] - x[j]) >= 0.125:
                        continue
                    seen = seen * 3 + j
            digest[i] = seen

    x = np.sort(noise(700))
    starts = np.searchsorted(x, np.arange(9) / 8).astype(np.int32)
    expected = np.zeros(700, np.int32)
    for j in range(700):
        is_near = (abs(x - x[j]) < 0.125) & (np.arange(700) != j)
        expected[is_near] = expected[is_near] * 3 + j
    made = scene([(search, "x starts digest")], x=x, starts=starts, digest=0 * expected)
    assert np.array_equal(made.run()["digest"], expected)
    assert arch != ti.cpu or "ti_enqueue(l" in made.graph.source()


@pytest.mark.parametrize("shape", [(70, 61), (9, 1000)], ids=["short rows", "long rows"])
def test_sums_have_the_same_bits_whether_or_not_their_points_run_in_lockstep(cpu, scene, noise, monkeypatch, shape):
    Plane = ti.types.ndarray(ti.f32, ndim=2)

    @ti.kernel
    def roughness(x: Plane, sums: Floats):
        for i, j in x:
            if 0 < j < x.shape[1] - 1:
                sums[0] += (x[i, j - 1] - x[i, j + 1]) ** 2

    @ti.kernel
    def halvings(x: Plane, sums: Floats):
        for i, j in ti.ndrange(x.shape[0], x.shape[1] - 1):
            left = x[i, j]
            while left > 0.01:
                left = ti.sqrt(left * left / 4)
            sums[1] += left

    x, found = noise(*shape), []
    for is_wide in False, True:
        monkeypatch.setattr(lockstep, "is_wide_enough", lambda task, is_wide=is_wide: is_wide)
        made = scene([(roughness, "x sums"), (halvings, "x sums")], x=x, sums=np.zeros(2, np.float32))
        found.append(made.run()["sums"].tolist())
        assert (made.graph.source().count("for (i64 first = ") >= 2) == is_wide
    left = x[:, :-1] / 2 ** np.ceil(np.log2(x[:, :-1] / 0.01)).clip(0)
    assert found[0] == found[1] == pytest.approx([((x[:, :-2] - x[:, 2:]) ** 2).sum(), left.sum()], rel=1e-3)


def test_a_metropolis_sweep_changes_only_its_own_colour(cpu, scene):
    @ti.kernel
    def flip(spins: ti.types.ndarray(ti.i8, 2), chance: ti.types.ndarray(ti.f32, 2)):
        for i, j in ti.ndrange((1, 69), (1, 69)):
            if (i + j) % 2:
                continue
            around = spins[i - 1, j] + spins[i + 1, j] + spins[i, j - 1] + spins[i, j + 1]
            if chance[i, j] < ti.exp(-0.5 * spins[i, j] * around):
                spins[i, j] = -spins[i, j]

    rng, (i, j) = np.random.default_rng(0), np.mgrid[:70, :70]
    spins, chance = rng.choice([-1, 1], (70, 70)).astype(np.int8), rng.integers(0, 8, (70, 70)).astype(np.float32) / 7.5
    around = sum(np.roll(spins, shift, axis) for shift in (-1, 1) for axis in (0, 1))
    flips = ((i + j) % 2 == 0) & (i % 69 > 0) & (j % 69 > 0) & (chance < np.exp(-0.5 * spins * around))
    made = scene([(flip, "spins chance")], spins=spins, chance=chance)
    np.testing.assert_array_equal(made.run()["spins"], np.where(flips, -spins, spins))
    assert is_in_lockstep(made.graph)


def test_a_root_of_a_subnormal_number_is_lost_only_where_nothing_shows_it(cuda, scene):
    @ti.kernel
    def roots(x: Floats, y: Floats, out: ti.types.ndarray()):
        for i in x:
            out[i, 0] = ti.sqrt(x[i] * x[i] + y[i] * y[i]) + y[i] - 0.5
            out[i, 1] = ti.sqrt(x[i] * x[i]) + 1e-25
            out[i, 2] = ti.sqrt(x[i] * x[i] + 1e-44) > 1e-21
            out[i, 3] = ti.sqrt(-x[i] * x[i]) + 1

    x = np.array([1e-20, 0, 3], np.float32)
    made = scene([(roots, "x y out")], x=x, y=np.array([0, 0, 4], np.float32), out=np.zeros((3, 4), np.float32))
    expected = [[-0.5, 1e-20, 1, np.nan], [-0.5, 1e-25, 0, 1], [8.5, 3, 1, np.nan]]
    np.testing.assert_allclose(made.run()["out"], expected, rtol=1e-4)
    assert made.graph.source().count("f32(ti_quick_sqrt(") == 1


def test_a_few_long_turns_such_as_those_of_an_svd_run_in_lockstep(cpu):
    def singular_values(matrices: ti.types.ndarray(ti.math.mat3, 1), values: ti.types.ndarray(ti.math.vec3, 1)):
        for p in matrices:
            diagonal = ti.svd(matrices[p])[1]
            values[p] = ti.Vector([diagonal[0, 0], diagonal[1, 1], abs(diagonal[2, 2])])

    kernel, values = ti.kernel(singular_values), np.zeros((1000, 3), np.float32)
    matrices = np.random.default_rng(0).normal(size=(1000, 3, 3)).astype(np.float32)
    kinds = {"matrices": ti.math.mat3, "values": ti.math.vec3}
    builder = ti.graph.GraphBuilder()
    builder.dispatch(kernel, *(ti.graph.Arg(ti.graph.ArgKind.NDARRAY, *each, ndim=1) for each in kinds.items()))
    (graph := builder.compile()).run({"matrices": matrices, "values": values})
    np.testing.assert_allclose(values, np.linalg.svd(matrices, compute_uv=False), atol=1e-5)
    assert is_in_lockstep(graph)
