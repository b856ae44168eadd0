"""Cases beyond the generators' reach, and the faults that they found."""

import itertools

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import Ints, array_arg, graph_of, sequence
from ti_runtime.graph import GraphBuilder

Longs = ti.types.ndarray(ti.i64, ndim=1)


def test_no_generated_name_shadows_a_type(arch):
    @ti.kernel
    def loops(x: Ints, turns: ti.i32):
        for i in x:
            for _ in ti.static(range(3)):
                for shift in ti.static(range(8)):
                    for turn in range(turns):
                        x[i] = ti.i32(ti.i64(ti.i16(ti.i8(turn))) + x[i])
                    if ti.static(shift % 3):
                        x[i] += turns

    loops(x := np.zeros(3, np.int32), 4)
    assert x.tolist() == [3 * (8 * 6 + 5 * 4)] * 3


@pytest.mark.parametrize("shape", [(4_200_003,), (2051, 2053)])
def test_stencils_and_sums_over_more_points_than_a_cache_holds(arch, shape):
    """On CUDA every other such loop runs backwards, and a block of a reduction takes several turns."""
    Grid = ti.types.ndarray(ti.i32, ndim=len(shape))

    @ti.kernel
    def step(x: Grid, y: Grid):
        for index in ti.grouped(x):
            y[index] = 3 * x[(index + 1) % ti.Vector(shape)] + x[index]

    @ti.kernel
    def advance_and_sum(x: Grid, y: Grid, total: Longs):
        for index in ti.grouped(x):
            y[index] = x[(index - 1) % ti.Vector(shape)]
            total[0] += y[index]

    x, y, total = array_arg("x", ndim=len(shape)), array_arg("y", ndim=len(shape)), array_arg("total", ti.i64)
    builder, axes = GraphBuilder(), tuple(range(len(shape)))
    summing = [(advance_and_sum, x, y, total), (advance_and_sum, y, x, total)]
    builder.repeat(sequence(builder, (step, x, y), (step, y, x), *summing), 2)
    expected, expected_total = np.random.default_rng(0).integers(-1000, 1000, shape, np.int32), 0
    args = {"x": expected.copy(), "y": expected.copy(), "total": np.zeros(1, np.int64)}
    builder.compile().run(args)
    for _ in range(2):
        for _ in range(2):
            expected = 3 * np.roll(expected, -1, axes) + expected
        expected = np.roll(expected, 2, axes)
        expected_total += 2 * expected.sum(dtype=np.int64)
    assert np.array_equal(args["x"], expected)
    assert args["total"] == expected_total


def test_rows_that_threads_share_give_what_numpy_does(arch):
    Matrix, Column = ti.types.ndarray(ti.f64, ndim=2), ti.types.ndarray(ti.f64, ndim=1)

    @ti.kernel
    def rows(a: Matrix, softmax: Matrix, scan: Matrix, peaks: Column, total: Column):
        for i in peaks:
            top, weight = ti.f64(-1e300), ti.f64(0.0)
            for j in range(a.shape[1]):
                top = ti.max(top, a[i, j])
            for j in range(a.shape[1]):
                weight += ti.exp(a[i, j] - top)
                total[0] += a[i, j]
            for j in range(a.shape[1]):
                softmax[i, j] = ti.exp(a[i, j] - top) / weight
            peaks[i] += top
            total[1] += 1
        for i in range(1, a.shape[0]):
            running = ti.f64(0.0)
            for j in range(a.shape[1]):
                running += a[i, j]
                scan[i, j] = running

    a = np.random.default_rng(0).normal(size=(37, 203))
    rows(a, softmax := a * 0, scan := a * 0, peaks := np.ones(37), total := np.zeros(2))
    assert np.allclose(softmax, np.exp(a) / np.exp(a).sum(1, keepdims=True), 1e-12, 0)
    assert np.allclose(scan[1:], a.cumsum(1)[1:], 0, 1e-12)
    assert np.array_equal(peaks, a.max(1) + 1)
    assert np.allclose(total, [a.sum(), 37], 0, 1e-10)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_float_reductions_with_nan_infinity_and_no_points(arch, dtype):
    @ti.kernel
    def reduce(x: ti.types.ndarray(ndim=1), count: ti.i32, out: ti.types.ndarray(ndim=1)):
        for i in range(count):
            ti.atomic_min(out[0], x[i])
            ti.atomic_max(out[1], x[i])
            out[2] += x[i]

    nan, inf, tiny = np.nan, np.inf, np.finfo(dtype).smallest_subnormal
    for numbers in [[], [nan], [nan, -3, -2], [inf], [-inf, 5], [inf, -inf], [-tiny, tiny], [-0.0]]:
        for start in (1, nan):
            x, out = np.array(numbers + [99] * (3 - len(numbers)), dtype), np.full(3, start, dtype)
            reduce(x, len(numbers), out)
            every = np.array([*numbers, start], dtype)
            with np.errstate(invalid="ignore"):
                np.testing.assert_array_equal(out, [np.fmin.reduce(every), np.fmax.reduce(every), every.sum()])


def test_ranges_at_the_limits_of_their_type(arch):
    top, bottom = 2**31 - 1, -(2**31)

    @ti.kernel
    def sums(begin: ti.i32, end: ti.i32, out: Longs):
        for i in range(begin, end):
            out[0] += i
        for i in range(top - 100_000, top):
            out[1] += ti.i64(i + 5) + (i + 3) % 7 + (i + 2 < top)
        for i in range(bottom, bottom + 100_000):
            out[2] += ti.i64(i - 5) + (i - 3) // 7 + (i - 2 > bottom)
        for _ in range(3):
            row = ti.i64(0)
            for j in range(top - 100, top):
                row += j
            out[3] += row
        for i, j in ti.ndrange((top - 3, top), (top - 200, top)):
            out[4] += j - i

    high, low = np.arange(top - 100_000, top, dtype=np.int32), np.arange(bottom, bottom + 100_000, dtype=np.int32)
    constant = [
        (high + 5).sum() + ((high + 3) % 7).sum() + (high + 2 < top).sum(),
        (low - 5).sum() + ((low - 3) // 7).sum() + (low - 2 > bottom).sum(),
        3 * high[-100:].sum(),
        (high[-200:] - high[-3:, None]).sum(),
    ]
    for begin, end in [(top - 1000, top), (bottom, bottom + 1000), (top, bottom), (5, 5)]:
        sums(begin, end, out := np.zeros(5, np.int64))
        assert out.tolist() == [sum(range(begin, end)), *constant]


def test_atomics_whose_results_are_used_hand_out_each_place_once(arch):
    @ti.kernel
    def compact(x: Ints, kept: Ints, count: Ints):
        count[0] = 0
        for i in x:
            if x[i] % 3 == 0:
                kept[ti.atomic_add(count[0], 1)] = x[i]

    x = np.random.default_rng(0).permutation(600_000).astype(np.int32)
    args = {"x": x, "kept": np.zeros_like(x), "count": np.ones(1, np.int32)}
    graph_of((compact, *map(array_arg, args))).run(args)
    assert np.array_equal(np.sort(args["kept"][: args["count"][0]]), range(0, 600_000, 3))


@pytest.mark.parametrize("threads", [2, 7])
def test_a_large_scatter_adds_to_what_was_there_on_every_run(arch, threads):
    ti.init(arch=arch, enable_fallback=False, cpu_max_num_threads=threads)

    @ti.kernel
    def deposit(cells: Ints, grid: ti.types.ndarray(ti.types.vector(2, ti.f32), ndim=2), seen: Ints):
        for p in cells:
            grid[cells[p] // 31, cells[p] % 31] += ti.Vector([1.0, -2.0])
            seen[cells[p] % 5] += 1
        seen[5] = seen[0]

    cells = np.random.default_rng(0).integers(0, 17 * 31, 500_000, np.int32)
    grid, seen = np.ones((17, 31, 2), np.float32), np.zeros(6, np.int32)
    for _ in range(2):
        deposit(cells, grid, seen)
    assert np.array_equal(grid, 1 + 2 * np.bincount(cells).reshape(17, 31, 1) * [1, -2])
    assert np.array_equal(seen, 2 * np.bincount(cells % 5)[[0, 1, 2, 3, 4, 0]])


def test_without_fast_math_an_integer_zero_has_no_sign(arch):
    """GCC 12 makes one rounding of the two casts, if it may assume that none traps."""
    ti.init(arch=arch, enable_fallback=False, fast_math=False)

    @ti.kernel
    def invert(x: ti.f32) -> ti.f32:
        return 1 / ti.f32(ti.i32(x))

    assert invert(-0.5) == np.inf


def test_loops_over_boxes_that_nearly_coincide_fuse_and_keep_their_own_bounds(arch):
    Grid = ti.types.ndarray(ti.i32, ndim=2)

    @ti.kernel
    def boxes(x: Grid):
        for i, j in ti.ndrange((1, 50), (0, 129)):
            x[i, j] += 1
        for i, j in ti.ndrange((0, 49), (2, 131)):
            x[i, j] = 10 * x[i, j] + 2

    graph, x, expected = graph_of((boxes, array_arg("x", ndim=2))), *np.zeros((2, 50, 131), np.int32)
    graph.run({"x": x})
    expected[1:, :129] += 1
    expected[:49, 2:] = 10 * expected[:49, 2:] + 2
    assert np.array_equal(x, expected)
    assert graph.explain() == "boxes: a loop over 50 x 131"


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_the_least_number_is_its_own_absolute_value_even_when_widened(arch, dtype):
    """The CUDA assembler keeps the absolute value of a 16-bit number in 32 bits, where it does not wrap."""

    @ti.kernel
    def widen(x: ti.types.ndarray(ndim=1), out: ti.types.ndarray(ti.i64, ndim=2)):
        for i in x:
            out[i, 0], out[i, 1], out[i, 2], out[i, 3] = abs(x[i]), -x[i], abs(x[i]) > 0, ti.f32(abs(x[i]))

    x = np.array([np.iinfo(dtype).min, -5, 0, np.iinfo(dtype).max], dtype)
    widen(x, out := np.zeros((4, 4), np.int64))
    assert np.array_equal(out.T, [abs(x), -x, abs(x) > 0, abs(x)])


def test_debugging_does_not_change_the_random_numbers(arch):
    @ti.kernel
    def draw(x: Ints, count: ti.i32):
        for i in range(count - 1):  # with debug=True, a check of this subtraction is a task of its own
            x[i] = ti.random(ti.i32)
        assert count > 0
        x[count - 1] = ti.random(ti.i32)

    drawn = np.zeros((2, 8), np.int32)
    for debug in (0, 1):
        ti.init(arch=arch, enable_fallback=False, debug=bool(debug))
        draw(drawn[debug], 8)
    assert np.array_equal(*drawn) and len(set(drawn[0])) == 8


def test_atomics_aimed_at_rows_columns_and_small_tables(arch):
    """Rows gather in a variable; on CUDA, each block has its own copy of a small table."""
    Grid, Pairs = ti.types.ndarray(ti.i32, ndim=2), ti.types.ndarray(ti.types.vector(2, ti.f32), ndim=1)

    @ti.kernel
    def tally(x: Grid, rows: Grid, columns: Ints, table: Pairs):
        for i, j in x:
            if x[i, j] == 0:
                continue
            rows[i // 2, 0] += x[i, j]
            ti.atomic_max(rows[i, 1], x[i, j] - j)
        for i, j in x:
            columns[j] -= x[i, j]
        for i in range(x.shape[0]):
            for j in range(x.shape[1]):
                rows[i, 2] += x[i, j]
                rows[i, 3] += rows[i, 2]  # reads the sum so far, which therefore cannot wait
        for i, j in x:
            table[x[i, j]] += ti.Vector([1.0, -2.0])
        columns[0] = ti.i32(table[0][0])

    x = np.random.default_rng(0).integers(0, 7, (1202, 501), np.int32)
    rows, columns, table = np.zeros((1202, 4), np.int32), np.ones(501, np.int32), np.ones((7, 2), np.float32)
    tally(x, rows, columns, table)
    halves, peaks = np.pad(x.reshape(601, -1).sum(1), (0, 601)), np.where(x, x - np.arange(501), 0).max(1)
    assert np.array_equal(rows.T, [halves, peaks.clip(0), x.sum(1), x.cumsum(1).sum(1)])
    assert np.array_equal(table, 1 + np.bincount(x.ravel())[:, None] * [1, -2])
    assert np.array_equal(columns, [table[0, 0], *(1 - x.sum(0)[1:])])


def test_a_float_remainder_has_the_sign_of_its_divisor(arch):
    @ti.kernel
    def remainders(x: ti.types.ndarray(ndim=1), by: ti.f32):
        for i in x:
            x[i] %= by

    remainders(x := (np.arange(1, 200) / 10).astype(np.float32), 0.1)
    assert x.min() >= 0
    assert np.minimum(x, 0.1 - x).max() < 2e-6


def test_a_double_is_rounded_to_half_precision_once(arch):
    @ti.kernel
    def narrow(x: ti.types.ndarray(ndim=1), out: ti.types.ndarray(ndim=1)):
        for i in x:
            out[i] = ti.cast(x[i], ti.f16)

    ties = np.array([1 + 2**-11, 1 + 3 * 2**-11, 2**-25, 65520.0])
    x = np.concatenate([ties, ties * (1 + 1e-12), -ties * (1 - 1e-12), [0, 1e-300, 1e300, np.inf, np.nan]])
    narrow(x, out := np.zeros(len(x), np.float16))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(out, x.astype(np.float16))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 64])  # The second runs in lockstep on the CPU.
def test_a_clamp_ignores_nan_even_after_a_choice_with_the_same_bound(arch, dtype, width):
    @ti.kernel
    def clamp(x: ti.types.ndarray(), above: ti.types.ndarray(), below: ti.types.ndarray()):
        for i, j in x:
            above[i, j] = ti.max(ti.select(x[i, j] < 0, 0, x[i, j]), 0) + ti.max(x[i, j] % 8, 0)
            held = x[i, j]
            if held > 1:
                held = 1
            below[i, j] = ti.min(1, held)

    x = np.resize(np.array([np.nan, -2, 0, 0.5, 1, 3, np.finfo(dtype).tiny], dtype), (70, width))
    clamp(x, above := np.zeros_like(x), below := np.zeros_like(x))
    np.testing.assert_array_equal(above, np.fmax(x, 0) + np.fmax(x % 8, 0))
    np.testing.assert_array_equal(below, np.fmin(x, 1))


@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 0), (np.float32, -1), (np.float64, 0)])
@pytest.mark.parametrize(("width", "optimised"), [(1, True), (64, True), (1, False)])
def test_the_second_of_two_clamps_to_one_bound_is_kept(arch, dtype, bound, width, optimised):
    ti.init(arch=arch, enable_fallback=False, advanced_optimization=optimised)
    tests = [np.less, np.less_equal, np.greater, np.greater_equal]
    pairs = list(itertools.product(itertools.product(range(4), (False, True)), repeat=2))

    @ti.func
    def clamped(value, test: ti.template(), keeps: ti.template()):
        limit = ti.cast(bound, dtype)
        holds = [value < limit, value <= limit, value > limit, value >= limit][test]
        if ti.static(keeps):
            value = value if holds else limit
        elif holds:
            value = limit
        return value

    @ti.kernel
    def clamp_twice(x: ti.types.ndarray(), out: ti.types.ndarray()):
        for i, j in x:
            for number, (first, second) in ti.static(enumerate(pairs)):
                out[number, i, j] = clamped(clamped(x[i, j], *first), *second)

    x = np.resize(np.array([np.nan, -np.inf, -2, -1, -0.0, 0, 1], dtype), (70, width))
    clamp_twice(x, out := np.zeros((len(pairs), *x.shape), dtype))
    for pair, found in zip(pairs, out, strict=True):
        expected = x
        for test, keeps in pair:
            expected = np.where(tests[test](expected, bound) == keeps, expected, dtype(bound))
        found[np.isnan(found)] = np.nan  # A GPU gives its own kind of NaN.
        assert found.tobytes() == expected.tobytes(), pair
