"""Which operations fast_math changes, and that the choices hold wherever the code ends up."""

import numpy as np
import pytest

import ti_runtime as ti

Line = ti.types.ndarray(ti.f32, 1)


def fused(a, b, c):
    """The product of two f32 is exact in f64. These operands are near 1, so their sum is too."""
    return (a.astype(float) * b + c).astype(np.float32)


@pytest.fixture
def operands(noise):
    return 1 + noise(3, 1000)


@pytest.mark.parametrize("fast_math", [True, False])
def test_a_product_is_not_rounded_if_it_is_only_added(arch, operands, fast_math):
    ti.init(arch=arch, enable_fallback=False, fast_math=fast_math)

    @ti.kernel
    def combine(x: Line, y: Line, z: Line, out: ti.types.ndarray()):
        for i in x:
            out[0, i] = x[i] * y[i] + z[i]
            out[1, i] = z[i] - x[i] * z[i]
            product = y[i] * z[i]
            out[2, i] = product - ti.floor(product)
            z[i] -= x[i] * x[i]

    x, y, z = operands
    expected = [fused(x, y, z), fused(-x, z, z)] if fast_math else [x * y + z, z - x * z]
    expected += [y * z - np.floor(y * z), fused(-x, x, z) if fast_math else z - x * x]
    combine(x.copy(), y.copy(), z := z.copy(), out := np.zeros((3, 1000), np.float32))
    np.testing.assert_array_equal([*out, z], expected)


def test_an_update_rounds_alike_where_it_has_to_stay_atomic(arch, operands):
    @ti.kernel
    def push(x: Line, low: Line, high: Line):
        for i in x:
            low[i] += x[i] * x[i]
            high[i] -= 3 * x[i]

    x, low, high = operands
    both = np.concatenate([low, high])
    push(x.copy(), both[:1001], both[1000:])  # they overlap, though not where they are used
    np.testing.assert_array_equal(both, np.concatenate([fused(x, x, low), fused(x, -3, high)]))


def test_sums_are_not_regrouped_so_a_compensated_sum_works(arch):
    @ti.kernel
    def kahan(x: Line) -> ti.f32:
        total, lost = 0.0, 0.0
        ti.loop_config(serialize=True)
        for i in range(x.shape[0]):
            term = x[i] - lost
            larger = total + term
            lost = (larger - total) - term
            total = larger
        return total

    assert kahan(np.array([1] + [1e-8] * 1000, np.float32)) == np.float32(1.00001)


def test_a_sum_stays_atomic_if_an_overlapping_argument_is_read_after_it(arch):
    @ti.kernel
    def count(whole: Line, tail: Line, seen: Line):
        for _ in range(1):
            whole[1] += 5
            seen[0] = tail[0]

    count(memory := np.ones(3, np.float32), memory[1:], seen := np.zeros(1, np.float32))
    assert seen[0] == memory[1] == 6


@pytest.mark.parametrize("turns", [0, 15, 16, 47, 64, 333])
def test_a_split_sum_has_every_term_once(arch, turns):
    @ti.kernel
    def totals(first: ti.i32, out: Line, x: Line):
        for i in out:
            total = 0.5
            for j in range(3, x.shape[0]):
                if j % 5 == 0:
                    continue
                total += (first + i) * x[j]
            out[i] = total

    x = np.arange(3 + turns, dtype=np.float32)
    totals(2, out := np.zeros(9, np.float32), x)
    assert out.tolist() == (0.5 + np.arange(2, 11) * x[3:][x[3:] % 5 != 0].sum()).tolist()
