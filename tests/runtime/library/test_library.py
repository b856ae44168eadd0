"""Sorting, prefix sums, iterative solvers and images."""

import numpy as np
import pytest

import ti_runtime as ti


def field_of(array, **options):
    field = ti.field(array.dtype, array.shape, **options)
    field.from_numpy(array)
    return field


@pytest.mark.parametrize("count", [1, 1001])
def test_sort_moves_values_with_their_keys(arch, count):
    numbers = np.random.default_rng(0).normal(size=count).astype(np.float32)
    keys, values = field_of(numbers, offset=-3), field_of(np.arange(count, dtype=np.int32))
    ti.algorithms.parallel_sort(keys, values)
    np.testing.assert_array_equal(keys.to_numpy(), np.sort(numbers))
    np.testing.assert_array_equal(values.to_numpy(), np.argsort(numbers))
    ti.algorithms.parallel_sort(values)
    np.testing.assert_array_equal(values.to_numpy(), np.arange(count))


def test_prefix_sum_covers_only_its_length(arch):
    numbers = np.random.default_rng(0).integers(-9, 9, 10_010).astype(np.int32)
    ti.algorithms.PrefixSumExecutor(10_007).run(field := field_of(numbers))
    np.testing.assert_array_equal(field.to_numpy(), [*np.cumsum(numbers[:10_007]), *numbers[10_007:]])
    with pytest.raises(ti.TaichiRuntimeError, match="fewer than"):
        ti.algorithms.PrefixSumExecutor(20_000).run(field)
    with pytest.raises(ti.TaichiRuntimeError, match="one-dimensional"):
        ti.algorithms.parallel_sort(ti.field(int, (2, 2)))


@pytest.mark.parametrize(("solver", "below"), [(ti.linalg.MatrixFreeCG, 1.0), (ti.linalg.MatrixFreeBICGSTAB, 1.5)])
def test_solvers_agree_with_numpy(arch, solver, below):
    n = 30

    @ti.kernel
    def multiply(x: ti.template(), out: ti.template()):
        for i in x:
            out[i] = 3 * x[i] - (below * x[i - 1] if i > 0 else 0) - (x[i + 1] if i < n - 1 else 0)

    right = np.random.default_rng(0).normal(size=n)
    operator, b, x = ti.linalg.LinearOperator(multiply), field_of(right), ti.field(ti.f64, n)
    assert not solver(operator, b, x, tol=1e-10, maxiter=2)
    assert solver(operator, b, x, tol=1e-10, maxiter=n + 5)
    matrix = 3 * np.eye(n) - below * np.eye(n, k=-1) - np.eye(n, k=1)
    np.testing.assert_allclose(x.to_numpy(), np.linalg.solve(matrix, right), atol=1e-9)


def test_images_have_their_origin_at_the_bottom_left(tmp_path):
    from PIL import Image

    pixels = np.zeros((3, 2, 3), np.float32)
    pixels[2, 0] = 1, 0.5, 7
    ti.tools.imwrite(pixels, path := tmp_path / "picture.png")
    with Image.open(path) as image:
        assert (image.size, image.getpixel((2, 1))) == ((3, 2), (255, 127, 255))
    assert ti.tools.imread(path)[2, 0].tolist() == [255, 127, 255] and ti.tools.imread(path, 1).shape == (3, 2, 1)
    assert ti.tools.imresize(np.arange(8).reshape(2, 4), 4, 2).tolist() == [[0, 2], [0, 2], [4, 6], [4, 6]]
    assert ti.rgb_to_hex(ti.hex_to_rgb(0xFF8000)) == 0xFF8000


def test_a_seed_starts_the_numbers_of_a_new_program_with_that_seed(arch):
    @ti.kernel
    def draw() -> ti.u64:
        return ti.random(ti.u64)

    ti.init(arch=arch, random_seed=7)
    wanted = [draw(), draw()]
    ti.init(arch=arch)
    assert draw() not in wanted
    for _ in range(2):
        ti.seed(7)
        assert [draw(), draw()] == wanted
    with pytest.raises(TypeError, match=r"must be an integer, not 0\.5"):
        ti.seed(0.5)
