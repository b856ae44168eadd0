"""What is masked, or does not fit, is never taken in silence, and any byte but 0 is a true bool."""

import warnings

import numpy as np
import pytest

import ti_runtime as ti
from ti_runtime.graph import Arg, ArgKind, GraphBuilder
from ti_runtime.runtime import losses

pytestmark = pytest.mark.filterwarnings("error")
READINGS = np.ma.masked_greater(np.array([1, 2, 9.97e36], np.float32), 1e30)


@ti.kernel
def total(x: ti.types.ndarray(ti.f32, ndim=1)) -> float:
    result = 0.0
    for i in x:
        result += x[i]
    return result


@ti.kernel
def double(x: ti.types.ndarray(ti.f32, ndim=1)):
    for i in x:
        x[i] *= 2


def run_in_a_graph(array):
    builder = GraphBuilder()
    builder.dispatch(double, Arg(ArgKind.NDARRAY, "x", ti.f32, ndim=1))
    builder.compile().run({"x": array.copy()})


MASK_DOORS = {
    "argument": total,
    "graph": run_in_a_graph,
    "field": lambda a: ti.field(float, 3).from_numpy(a),
    "ndarray": lambda a: ti.ndarray(float, 3).from_numpy(a),
    "struct": lambda a: ti.Struct.field({"t": float}, shape=3).from_numpy({"t": a}),
    "texture": lambda a: ti.Texture(ti.Format.r32f, (3,)).from_numpy(a),
    "normalised texture": lambda a: ti.Texture(ti.Format.r8, (3,)).from_numpy(a),
    "element": lambda a: ti.field(float, 3).__setitem__(0, a[2]),
    "fill": lambda a: ti.ndarray(float, 3).fill(a[2]),
    "image": lambda a: ti.tools.imresize(a.reshape(3, 1), 2),
}


@pytest.mark.parametrize("door", MASK_DOORS)
def test_masked_cells_draw_a_warning_at_the_callers_line(cpu, door):
    MASK_DOORS[door](np.ma.masked_invalid(np.ones(3, np.float32)))
    with pytest.warns(UserWarning, match="has masked cells") as seen:
        MASK_DOORS[door](READINGS)
    assert [each.filename for each in seen] == [__file__]


def test_a_filled_array_gives_numpys_sum(cpu):
    assert total(READINGS.filled(0)) == READINGS.sum() == 3


def test_masked_cells_are_refused_as_numbers_and_vectors(cpu):
    @ti.kernel
    def last(v: ti.math.vec3, scale: float) -> float:
        return v.z * scale

    @ti.kernel
    def captured() -> float:
        return READINGS[2]

    for refused in (
        lambda: last(READINGS, 1),
        lambda: last([1, 2, 3], READINGS[2]),
        lambda: ti.math.vec3.field(shape=1).fill(READINGS),
        captured,
    ):
        with pytest.raises(TypeError, match=r"[mM]asked"):
            refused()


def holding(numbers):
    array = ti.ndarray(numbers.dtype, numbers.shape)
    array.from_numpy(numbers)
    return array


def copied(numbers, dtype):
    (target := ti.ndarray(dtype, numbers.shape)).copy_from(holding(numbers))
    return target


def loaded(numbers, dtype):
    (target := ti.field(dtype, numbers.shape)).from_numpy(numbers)
    return target


# The type given, the type wanted, the numbers at the edges of what fits, and those just beyond.
RANGES = [
    (np.int64, ti.i32, [-(2**31), 2**31 - 1], [-(2**31) - 1, 2**31]),
    (np.int8, ti.u64, [0, 127], [-1]),
    (np.uint64, ti.i64, [0, 2**63 - 1], [2**63]),
    (np.float32, ti.u8, [-0.5, 255.5], [-1.0, 256.0, np.nan]),
    (np.float64, ti.i64, [-(2.0**63), 2.0**62], [2.0**63, -np.inf]),
]


@pytest.mark.parametrize("door", [loaded, copied])
@pytest.mark.parametrize(("given", "dtype", "fitting", "beyond"), RANGES)
def test_numbers_that_do_not_fit_draw_a_warning(arch, door, given, dtype, fitting, beyond):
    assert door(np.array(fitting, given), dtype).to_numpy().tolist() == [*map(int, fitting)]
    for number in beyond:
        with pytest.warns(UserWarning, match=f"out of range for {dtype}") as seen:
            door(np.array([0, number], given), dtype)
        assert f"holds {number}," in str(seen[0].message)


@pytest.mark.parametrize(("given", "dtype", "fitting", "beyond"), RANGES)
def test_the_kernel_that_checks_a_range_on_a_gpu_finds_the_same_numbers(arch, given, dtype, fitting, beyond):
    for number in [0, *beyond]:
        view = holding(np.array([*fitting, number, 1][-3:], given))._view
        np.testing.assert_equal(losses._outlier(view, 1, dtype.limits), number)


def test_an_integer_beyond_f16_draws_a_warning(cpu):
    field = loaded(np.array([65519]), ti.f16)
    assert field[0] == 65504
    for store in (lambda: field.from_numpy(np.array([65520])), lambda: field.fill(65520)):
        with pytest.raises(UserWarning, match="65520, which is out of range for f16"):
            store()


def test_as_an_error_the_warning_leaves_the_array_alone_and_otherwise_integers_wrap(cpu):
    field = loaded(np.array([5]), ti.u8)
    with pytest.raises(UserWarning):
        field.from_numpy(np.array([300]))
    assert field[0] == 5
    with warnings.catch_warnings(action="ignore"):
        field.from_numpy(np.array([300]))
    assert field[0] == 44


def test_a_texture_checks_the_channels_that_it_takes(arch):
    texture, pairs = ti.Texture(ti.Format.r8u, (1,)), ti.Vector.ndarray(2, ti.i32, 1)
    pairs[0] = [255, 300]
    texture.from_ndarray(pairs)
    assert texture.to_numpy().tolist() == [255]
    pairs[0] = [256, 0]
    for store in (lambda: texture.from_ndarray(pairs), lambda: texture.from_numpy(np.array([256]))):
        with pytest.warns(UserWarning, match="256, which is out of range for u8"):
            store()


def test_a_constant_that_wraps_in_a_kernel_is_logged(cpu, caplog):
    field = ti.field(ti.u8, 2)

    @ti.kernel
    def paint():
        field[0] = 255
        field[1] = 300

    paint()
    assert field.to_numpy().tolist() == [255, 44]
    assert len(caplog.records) == 1 and "300 is out of range for u8" in caplog.text


@ti.kernel
def survey(solid: ti.types.ndarray(ti.u1, ndim=1)) -> ti.math.ivec3:
    counts = ti.math.ivec3(0)
    for i in solid:
        counts += [int(solid[i]), not solid[i], solid[i] == True]  # noqa: E712
    return counts


@ti.kernel
def keep(solid: ti.types.ndarray(ti.u1, ndim=1)) -> int:
    before = 0
    for i in range(2 * solid.shape[0]):
        before += int(ti.atomic_and(solid[i // 2], True))
    return before


def test_any_byte_but_zero_is_true(arch):
    mask = np.tile(np.array([0, 1, 2, 128, 255], np.uint8), 20).view(bool)
    assert survey(mask).to_list() == survey(holding(mask)).to_list() == [80, 20, 80]
    assert keep(shared := mask.copy()) == 160 and shared.tolist() == mask.tolist()
    for dtype in (ti.u1, ti.i8):
        assert loaded(mask, dtype).to_numpy().tobytes() == bytes([0, 1, 1, 1, 1] * 20)
