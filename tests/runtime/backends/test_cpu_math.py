"""The CPU's own transcendental functions, which fast_math uses, against NumPy in a wider type."""

import numpy as np
import pytest

import ti_runtime as ti

MOST_ULPS = 4
UNARY = {"sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos}
UNARY |= {"tanh": np.tanh, "exp": np.exp, "log": np.log}
BINARY = {"atan2": np.arctan2, "pow": np.power}


def operands(dtype):
    """Pairs of special numbers, of numbers of every size, and of those in the ranges where results are neither."""
    rng, info, count = np.random.default_rng(0), np.finfo(dtype), 20_000
    special = np.array([0, 1, 0.5, 2, 3, 1e9, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal], dtype)
    special = np.concatenate([special, -special])
    anything = rng.integers(0, 256, (2, count * info.bits // 8), np.uint8).view(dtype)
    usual = [rng.uniform(-limit, limit, (2, count)) for limit in (1, 4, 30, 110, 750)]
    near_zeros = np.tile(np.arange(count) * (np.pi / 2), (2, 1))
    far_zeros = (np.round(2 ** rng.uniform(0, 44, (2, count))) * (np.arctan(np.longdouble(1)) * 2)).astype(np.float64)
    near_one = [1 - 2 ** rng.uniform(-info.nmant, 0, count), rng.integers(-900, 900, count)]
    pairs = np.reshape(np.meshgrid(special, special), (2, -1))
    everything = [pairs, anything, *usual, near_zeros, far_zeros, near_one]
    return np.concatenate(everything, axis=1, dtype=dtype, casting="same_kind")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_is_accurate_everywhere_and_the_same_wherever_in_a_loop(cpu, dtype):
    functions = [getattr(ti, name) for name in UNARY | BINARY]

    @ti.kernel
    def apply(x: ti.types.ndarray(), y: ti.types.ndarray(), out: ti.types.ndarray()):
        for k in ti.static(range(len(functions))):
            for i in x:
                if ti.static(k < len(UNARY)):
                    out[k, i] = functions[k](x[i])
                else:
                    out[k, i] = functions[k](x[i], y[i])

    with np.errstate(all="ignore"):
        x, y = operands(dtype)
        apply(x, y, found := np.zeros((len(functions), len(x)), dtype))
        apply(x[3:].copy(), y[3:].copy(), shifted := np.zeros_like(found[:, 3:]))
        np.testing.assert_array_equal(shifted, found[:, 3:])
        wide = x.astype(np.longdouble), y.astype(np.longdouble)
        for ours, (name, function) in zip(found, (UNARY | BINARY).items(), strict=True):
            exact = function(*wide[: function.nin])
            rounded = exact.astype(dtype)
            ulps = abs(ours - exact) / np.spacing(np.minimum(abs(rounded), np.finfo(dtype).max / 2))
            right = np.where(np.isnan(exact), np.isnan(ours), (ours == rounded) | (ulps <= MOST_ULPS))
            right &= np.isnan(exact) | (np.signbit(ours) == np.signbit(exact))
            assert right.all(), (name, x[~right][:5], y[~right][:5], ours[~right][:5], rounded[~right][:5])


@pytest.mark.parametrize("fast_math", [True, False])
def test_sines_in_f64_have_the_same_bits_in_lockstep_and_one_by_one(cpu, fast_math):
    ti.init(arch=cpu, fast_math=fast_math, default_fp=ti.f64)

    @ti.kernel
    def turn(x: ti.types.ndarray(), out: ti.types.ndarray(), is_serial: ti.template()):
        ti.loop_config(serialize=is_serial)
        for i in range(x.shape[0]):
            angle, turns = x[i], 0
            while turns <= i % 40:
                angle, turns = ti.sin(angle) - 3 * ti.cos(angle * 2), turns + 1
            out[i] = angle

    x = np.random.default_rng(0).permutation(operands(np.float64)[0])[:5000].copy()
    turn(x, together := np.zeros_like(x), False)
    turn(x, alone := np.zeros_like(x), True)
    np.testing.assert_array_equal(together, alone)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(together[::40], np.sin(x[::40]) - 3 * np.cos(2 * x[::40]), atol=1e-14)
