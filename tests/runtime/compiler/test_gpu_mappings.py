"""Results that come out wrong if a loop is laid onto a CUDA grid with one particular mistake."""

import numpy as np
import pytest

import ti_runtime as ti
from ti_runtime.compiler.cuda import alternate, map_threads
from ti_runtime.runtime import program

Line, Grid = ti.types.ndarray(ndim=1), ti.types.ndarray(ndim=2)


@pytest.fixture(autouse=True)
def a_grid_for_each_task(monkeypatch):
    monkeypatch.setenv("TI_SKIP_PASSES", "persist")


@pytest.fixture
def sm_90(cuda):
    if program.current().backend.compiler.dialect.options.compute_capability != 90:
        pytest.skip("needs sm_90")


@pytest.mark.parametrize("first_column", [0, 5])
@pytest.mark.parametrize("shape", [(3, 7), (5, 133), (3, 1061)], ids=str)
def test_each_point_of_a_box_runs_once_wherever_its_rows_begin(cuda, shape, first_column):
    @ti.kernel
    def count(x: Grid):
        for i, j in ti.ndrange(x.shape[0], (first_column, x.shape[1] - 1)):
            x[i, j] += 1

    count(x := np.zeros(shape, np.int32))
    assert x.tolist() == [[0] * first_column + [1] * (shape[1] - first_column - 1) + [0]] * shape[0]


def test_each_point_runs_once_in_a_run_time_range_that_is_larger_than_the_grid(cuda):
    @ti.kernel
    def count(x: Grid, rows: ti.i32):
        for i, j in ti.ndrange(rows, x.shape[1]):
            x[i, j] += 1

    count(x := np.zeros((1200, 1001), np.int32), 1199)
    assert (x[:-1] == 1).all() and not x[-1].any()


def test_the_code_after_a_loop_sees_all_that_every_block_wrote(cuda):
    @ti.kernel
    def fill_and_sum(x: Line, total: Line, number: ti.i32):
        for i in x:
            x[i] = number
        total[0] = 0
        ti.loop_config(serialize=True)
        for i in range(x.shape[0]):
            total[0] += x[i]

    x, total = ti.ndarray(ti.i32, 640), ti.ndarray(ti.i32, 1)
    for number in range(1, 5):
        fill_and_sum(x, total, number)
        assert total[0] == 640 * number


def test_no_lane_overwrites_what_another_has_yet_to_read(cuda, scene, noise):
    @ti.kernel
    def normalise(a: Grid, shift: Line):
        for i in shift:
            pivot = a[i, 0]
            for j in range(a.shape[1]):
                a[i, j] = a[i, j] / pivot + shift[i]
            shift[i] = pivot

    a, shift = 1 + noise(71, 203), noise(71)
    rows = scene([(normalise, "a shift")], a=a, shift=shift)
    result = rows.run()
    np.testing.assert_allclose(result["a"], a / a[:, :1] + shift[:, None], rtol=1e-5)
    assert np.array_equal(result["shift"], a[:, 0])
    assert "__syncwarp();" in rows.on_cuda().source


@pytest.mark.parametrize("skipped", [1, 2])
def test_vectors_that_start_at_an_odd_address_move_in_smaller_pieces(cuda, noise, skipped):
    Quads = ti.types.ndarray(ti.types.vector(4, ti.f32), ndim=1)

    @ti.kernel
    def reverse_and_add(x: Quads, sums: Quads):
        for i in x:
            x[i] = x[i].wzyx
            sums[i // 2] += x[i]

    def misaligned(data):
        memory = np.zeros(data.size + 8, np.float32)
        start = (skipped - memory.ctypes.data // 4) % 4
        memory[start : start + data.size] = data.ravel()
        return memory[start : start + data.size].reshape(data.shape)

    data = noise(100, 4)
    reverse_and_add(x := misaligned(data), sums := misaligned(np.zeros((50, 4))))
    assert np.array_equal(x, data[:, ::-1])
    assert np.array_equal(sums, x[::2] + x[1::2])


def test_fused_products_keep_their_signs(cuda, scene, noise):
    def step(x, y):
        x = x - x * y
        y = x * y - y
        return x / (2 - y) + x * x, y * y + (x - y) / 4

    step_in_kernel = ti.func(step)

    @ti.kernel
    def advance(x: Line, y: Line):
        for i in x:
            x[i], y[i] = step_in_kernel(x[i], y[i])

    x, y = noise(2003) / 2, noise(2004)[1:] / 2
    result = scene([(advance, "x y")], None, x=x, y=y).run(2)
    np.testing.assert_allclose([result["x"], result["y"]], step(*step(x, y)), atol=1e-6)


def test_a_repeat_that_is_a_whole_number_of_tiled_passes_leaves_neither_array_stale(cuda, scene):
    @ti.kernel
    def roll(source: Grid, target: Grid):
        for i, j in source:
            target[i, j] = source[i, (j + 1) % source.shape[1]]

    a = np.arange(37 * 64, dtype=np.int32).reshape(37, 64)
    for count, runs in (15, ()), (None, (15,)):  # a pass takes 3 or 5 steps
        steps = scene([(roll, "a b"), (roll, "b a")], count, a=a, b=-a)
        result = steps.run(*runs)
        assert "steps at once" in steps.graph.explain()
        assert np.array_equal(result["a"], np.roll(a, -30, 1))
        assert np.array_equal(result["b"], np.roll(a, -29, 1))


def test_stores_that_are_brought_together_keep_their_branches_and_never_pass_a_continue(cuda, noise):
    @ti.kernel
    def order(x: Line, pairs: Line):
        for i in x:
            a, b = x[i][0], x[i][1]
            if a < b:
                pairs[i][0] = a
            else:
                pairs[i][0] = b
            if a > 0.5:
                continue
            pairs[i][1] = a

    values = noise(70, 2)
    x, pairs = (ti.Vector.ndarray(2, ti.f32, 70) for _ in range(2))
    x.from_numpy(values)
    order(x, pairs)
    np.testing.assert_array_equal(pairs.to_numpy().T, [values.min(1), np.where(values[:, 0] > 0.5, 0, values[:, 0])])


def test_each_point_of_a_picture_runs_once_where_warps_take_patches(cuda, scene):
    @ti.kernel
    def count_down(a: ti.types.ndarray()):
        for i, j in ti.ndrange((1, 68), (3, 78)):
            left = (i * j) % 5
            while left >= 0:
                a[i, j] += 1
                left -= 1

    i, j = np.indices((70, 80))
    expected = np.where((i >= 1) & (i < 68) & (j >= 3) & (j < 78), i * j % 5 + 1, 0)
    np.testing.assert_array_equal(scene([(count_down, "a")], a=np.zeros((70, 80), np.int32)).run()["a"], expected)


@pytest.mark.parametrize("length", [700, 2000, 4500, 30_001])
def test_a_long_sum_has_the_same_bits_backwards_and_with_bounds_from_memory(cuda, scene, noise, monkeypatch, length):
    for module, name, value in (map_threads, "_MOST_REDUCING_BLOCKS", 3), (map_threads, "_MOST_COUNTED_BLOCKS", 6):
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(alternate, "_LARGE", 1)
    monkeypatch.setenv("TI_SKIP_PASSES", "persist,fuse,rotate")

    @ti.kernel
    def total(a: ti.types.ndarray(), s: ti.types.ndarray()):
        for i in a:
            s[0] += a[i]

    @ti.kernel
    def total_of_some(a: ti.types.ndarray(), s: ti.types.ndarray(), count: ti.types.ndarray()):
        for i in range(count[0]):
            s[0] += a[i]

    a, sums = noise(length), {name: np.zeros(1, np.float32) for name in "stu"}
    steps = [(total, "a s"), (total, "a t"), (total_of_some, "a u some")]
    found = scene(steps, a=a, some=np.array([length], np.int32), **sums).run()
    assert found["s"] == found["t"] == found["u"] == pytest.approx(a.sum(dtype=float), rel=1e-6)


def test_serial_code_runs_beside_loops_that_have_no_points(cuda, scene, noise, monkeypatch):
    monkeypatch.setenv("TI_SKIP_PASSES", "persist,fuse")

    @ti.kernel
    def count(a: ti.types.ndarray(), s: ti.types.ndarray()):
        for i in range(1, a.shape[0]):
            s[0] += a[i]
        s[1] += 1

    a = noise(3000)
    found = scene([(count, "a s"), (count, "one t")], 5, a=a, one=noise(1), s=np.zeros(2), t=np.zeros(2)).run()
    np.testing.assert_allclose([found["s"], found["t"]], [[5 * a[1:].sum(dtype=float), 5], [0, 5]])


def test_crowded_adds_to_one_time_step_go_through_copies_which_are_left_empty(sm_90):
    particles, steps, cells = 1 << 16, 3, 2000
    grid, at, given = (
        ti.Vector.field(2, ti.f32, (steps, cells)),
        ti.field(ti.i32, particles),
        ti.field(ti.f32, particles),
    )

    @ti.kernel
    def deposit(t: ti.i32):
        for p in at:
            if t < steps:
                grid[t, at[p]][1] += given[p]
                grid[t, at[p]][0] += 2 * given[p]

    rng, expected = np.random.default_rng(0), np.zeros((steps, cells, 2), np.float32)
    for t in (1, 1 << 28, 2, 1):
        places, amounts = rng.integers(cells, size=particles), rng.integers(-1, 2, particles)  # Some sums cancel.
        at.from_numpy(places), given.from_numpy(amounts)
        deposit(t)
        if t < steps:
            np.add.at(expected[t], places, np.outer(amounts, [2, 1]))
        np.testing.assert_array_equal(grid.to_numpy(), expected)
    (builder := ti.graph.GraphBuilder()).dispatch(deposit, ti.graph.Arg(ti.graph.ArgKind.SCALAR, "t", ti.i32))
    (graph := builder.compile()).run({"t": 0})
    assert f"deposit: a loop over {cells}\n" in graph.explain() + "\n"


def test_adds_to_one_vector_in_any_order_are_one_instruction_and_none_is_lost(sm_90):
    at, pairs = ti.field(ti.f32, 100), ti.Vector.field(2, ti.f32, 50_000)

    @ti.kernel
    def deposit():
        for p in at:
            cell = int(at[p])
            pairs[cell][1] += 1
            pairs[cell][1] += 2
            at[p] = -1
            pairs[cell][0] += 4

    at.from_numpy(np.arange(100, dtype=np.float32) % 10)
    (builder := ti.graph.GraphBuilder()).dispatch(deposit)
    (graph := builder.compile()).run({})
    assert pairs.to_numpy()[:11].tolist() == [[40, 30]] * 10 + [[0, 0]]
    assert graph.source().count("ti_atomic_add_vector(&") == 1


@pytest.mark.parametrize(("components", "reach", "rows"), [(3, 3, 3), (4, 4, 4), (7, 3, 3), (2, 3, 0)])
def test_each_row_of_a_particles_cells_is_added_whole_before_the_next_loop_reads(sm_90, components, reach, rows):
    particles, side = 40_001, 90
    grid, seen = (ti.Vector.field(components, ti.f32, (side, side)) for _ in range(2))
    corners = ti.Vector.field(2, ti.i32, particles)

    @ti.kernel
    def deposit():
        for p in corners:
            corner = corners[p]
            if p % 5:
                for j, i in ti.static(ti.ndrange(reach, reach)):
                    grid[corner + ti.Vector([i, j])] += ti.Vector(list(range(components))) + i - 2 * j + p % 3
        for i, j in grid:
            seen[j, i] = grid[i, j]

    at = np.random.default_rng(0).integers(side - reach + 1, size=(particles, 2))
    corners.from_numpy(at)
    (builder := ti.graph.GraphBuilder()).dispatch(deposit)
    graph, expected, p = builder.compile(), np.zeros((side, side, components)), np.flatnonzero(np.arange(particles) % 5)
    for _ in range(2):
        graph.run({})
        for i, j in np.ndindex(reach, reach):
            np.add.at(expected, (at[p, 0] + i, at[p, 1] + j), np.arange(components) + i - 2 * j + p[:, None] % 3)
        np.testing.assert_array_equal(seen.to_numpy(), expected.swapaxes(0, 1))
    assert graph.source().count("  ti_add_row<") == rows


def test_loads_that_leave_the_test_for_an_interior_stay_in_bounds_and_change_no_rim(cuda, scene, noise):
    @ti.kernel
    def smooth_and_scale(a: Grid, b: Grid, c: Grid, at: Grid):
        for i, j in a:
            if (i > 0) & (j < 40):
                left, right = a[i - 1, j], a[ti.i32(at[i, j]), j]
                b[i, j], c[i, j] = left + right, left
            at[i, j] = 2 * b[i, j]

    a, b, c = noise(30, 50), noise(30, 50) + 1, noise(30, 50) + 2
    at = np.full((30, 50), 1e9, np.float32)
    at[1:, :40] = 7
    found = scene([(smooth_and_scale, "a b c at")], a=a, b=b, c=c, at=at).run()
    b[1:, :40], c[1:, :40] = a[:-1, :40] + a[7, :40], a[:-1, :40]
    for name, expected in {"b": b, "c": c, "at": 2 * b}.items():
        np.testing.assert_array_equal(found[name], expected)
