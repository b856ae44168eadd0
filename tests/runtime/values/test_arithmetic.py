"""Scalars: their types, operators, casts, bits, atomics and random numbers."""

import math

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.calling import assert_all_close, in_kernel, plain


def test_types_combine_without_widening(arch):
    def body(i8, i32, u32, i64, f16):
        return i8 + i8, i32 + u32, f16 + i64, i8 * 2, i32 < i64, i32 / i32, i8 << i64, ti.sqrt(i32), i32 * 0.5

    results = in_kernel(body, np.int8(100), np.int32(-4), np.uint32(1), np.int64(1), np.float16(0.5))
    names = ["int8", "uint32", "float16", "int32", "bool", "float32", "int8", "float32", "float32"]
    assert [result.dtype.name for result in results] == names
    assert plain(results[:7]) == [-56, 2**32 - 3, 1.5, 200, True, 1.0, -56]


def test_literals_take_the_default_types(arch):
    ti.init(arch=arch, default_fp=ti.f64, default_ip=ti.i64)

    def body(x):
        return 0.1, 2**40, x / 3, ti.math.uvec2(x), ti.f32(0.1)

    tenth, large, third, unsigned, single = in_kernel(body, 1)
    assert (tenth, large, third, single) == (0.1, 2**40, 1 / 3, np.float32(0.1))
    assert unsigned.dtype == np.uint64


def test_python_evaluates_literals_and_typed_literals_are_exact(arch):
    def body():
        return 2**40 // 2**38, ti.f64(0.1), ti.u64(2**64 - 1), ti.i64(-(2**63)), ti.round(2.5), int(-1.7)

    assert plain(in_kernel(body)) == [4, 0.1, 2**64 - 1, -(2**63), 2.0, -1]


def test_division_floors_and_raw_division_truncates(arch):
    def body(a, b, x):
        return a // b, a % b, ti.raw_div(a, b), ti.raw_mod(a, b), x // b, x % b, *divmod(a, b)

    a, b = np.array([7, -7, 7, -7], np.int32), np.array([2, 2, -2, -2], np.int32)
    x = (a + 0.5).astype(np.float32)
    expected = [a // b, a % b, np.trunc(a / b), np.fmod(a, b), x // b, x % b, a // b, a % b]
    assert_all_close(in_kernel(body, a, b, x), expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 2e-3), (np.float32, 2e-6), (np.float64, 1e-14)])
def test_functions_agree_with_numpy(arch, dtype, tolerance):
    def body(x, y):
        unary = [f(x) for f in [ti.sqrt, ti.rsqrt, ti.exp, ti.log, ti.sin, ti.cos, ti.tan, ti.asin, ti.acos, ti.tanh]]
        return *unary, ti.atan2(y, x), x**y, y**3, y**-2, abs(y), ti.floor(y), ti.ceil(y), ti.round(y), min(x, y, 1)

    x, y = 0.375, -2.5
    expected = [
        math.sqrt(x),
        x**-0.5,
        *(getattr(math, f)(x) for f in ["exp", "log", "sin", "cos", "tan", "asin", "acos"]),
    ]
    expected += [math.tanh(x), math.atan2(y, x), x**y, y**3, y**-2, 2.5, -3, -2, -3, y]
    results = in_kernel(body, dtype(x), dtype(y))
    angle = np.promote_types(dtype, np.float32)
    assert [result.dtype for result in results] == [dtype] * 10 + [angle] + [dtype] * 8
    assert_all_close(results, expected, tolerance)


def test_bit_operations(arch):
    def body(a, b, x):
        shifts = a >> 2, ti.bit_shr(a, 2), b << 3
        counts = ti.math.popcnt(a), ti.math.clz(b), ti.math.clz(ti.cast(b, ti.u64))
        return a & b, a | b, a ^ b, ~a, *shifts, *counts, ti.bit_cast(x, ti.u32), ti.bit_cast(b, ti.f32), b**b

    a, b = -20, 6
    expected = [a & b, a | b, a ^ b, ~a, -5, (2**32 + a) >> 2, 48, (2**32 + a).bit_count(), 29, 61, 0x3FC00000]
    assert plain(in_kernel(body, a, b, 1.5)) == [*expected, np.int32(6).view(np.float32), 6**6]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_floats_are_recognised_and_split(arch, dtype):
    ti.init(arch=arch, fast_math=False)

    def body(x):
        return ti.math.isnan(x), ti.math.isinf(x), *ti.frexp(x)

    x = np.array(
        [np.nan, np.inf, -np.inf, 0, -12.5, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal * 3], dtype
    )
    for got, wanted in zip(in_kernel(body, x), [np.isnan(x), np.isinf(x), *np.frexp(x)], strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("dtype", [ti.i32, ti.u64, ti.i8])
def test_every_atomic_is_atomic(arch, dtype):
    @ti.kernel
    def combine(x: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in x:
            for k, atomic in ti.static(enumerate(atomics)):
                atomic(out[k], x[i])

    atomics = [getattr(ti, f"atomic_{op}") for op in ["add", "sub", "mul", "min", "max", "and", "or", "xor"]]
    x = (np.random.default_rng(0).integers(1, 60, 20_000) * 2 + 1).astype(dtype.numpy)
    out = np.array([0, 0, 1, 127, 0, 127, 0, 0], dtype.numpy)
    combine(x, out)
    folds = [np.add, np.add, np.multiply, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor]
    operands = [x, np.negative(x), *[x] * 6]
    assert out.tolist() == [fold.reduce(each, dtype=x.dtype) for fold, each in zip(folds, operands, strict=True)]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_atomics_on_floats(arch, dtype):
    @ti.kernel
    def combine(x: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in x:
            out[i % 2] += x[i]
            out[2] -= x[i]
            ti.atomic_min(out[3], x[i] - 5)
            ti.atomic_max(out[4], x[i] - 5)
            ti.atomic_mul(out[5], 2.0 if i < 8 else 1.0)

    x, out = np.tile([-1, 2], 500).astype(dtype), np.array([0, 0, 0, 9, -9, 1], dtype)
    combine(x, out)
    assert out.tolist() == [-500, 1000, -500, -6, -3, 256]


def test_atomics_return_the_old_value_and_cast_their_operand_first(arch):
    @ti.kernel
    def tickets(out: ti.types.ndarray()) -> tuple[int, int, ti.math.vec2]:
        next_ticket, truncated, pair = 0, 0, ti.math.vec2(0)
        for i in out:
            out[i] = ti.atomic_add(next_ticket, 1)
            truncated += -1.75
            ti.atomic_max(pair, ti.math.vec2(i, -i))
        return next_ticket, truncated, pair

    out = np.zeros(5000, np.int32)
    count, truncated, pair = tickets(out)
    assert sorted(out) == list(range(5000))
    assert (count, truncated, pair.to_list()) == (5000, -5000, [4999, 0])


def test_random_numbers_have_their_distributions_and_follow_the_seed(arch):
    @ti.kernel
    def draw(out: ti.types.ndarray()):
        for i in range(out.shape[1]):
            out[0, i], out[1, i], out[2, i] = ti.random(), ti.random(ti.f64), ti.random(ti.u8) / 255
            out[3, i], out[4, i] = ti.randn(), ti.randn(ti.f64)

    def sample(seed):
        ti.init(arch=arch, random_seed=seed)
        draw(out := np.zeros((5, 100_000)))
        return out

    out = sample(1)
    assert out[:2].min() >= 0 and out[:2].max() < 1
    np.testing.assert_allclose(out.mean(1), [0.5, 0.5, 0.5, 0, 0], atol=0.015)
    np.testing.assert_allclose(out.var(1), [1 / 12] * 3 + [1, 1], rtol=0.025)
    np.testing.assert_allclose((out[3:] ** 4).mean(1), 3, rtol=0.06)
    np.testing.assert_allclose(np.corrcoef(out), np.eye(5), atol=0.02)
    assert np.array_equal(out, sample(1)) and not np.array_equal(out, sample(2))


def test_functions_work_in_python_on_numbers_and_arrays():
    grid = np.arange(24.0).reshape(2, 3, 4)
    np.testing.assert_allclose(ti.sqrt(grid), np.sqrt(grid))
    np.testing.assert_array_equal(ti.max(grid, 5), np.maximum(grid, 5))
    assert (ti.floor(1.5, int), ti.raw_mod(-7, 2), ti.select(0, 1, 2), ti.pow(2, 10)) == (1, -1, 2, 1024)
    assert math.isnan(ti.sqrt(-1)) and ti.log(0) == -math.inf
    with pytest.raises(ti.TaichiSyntaxError, match="cannot be called in Python-scope"):
        ti.random()
    with pytest.raises(ti.TaichiSyntaxError, match="cannot be called outside Taichi kernels"):
        ti.f32(1.0)


def test_an_integer_in_a_division_counts_as_the_default_float(arch):
    def body(half, n):
        return half / n, n / half, half / half

    assert [result.dtype.name for result in in_kernel(body, np.float16(3), 7)] == ["float32", "float32", "float16"]
