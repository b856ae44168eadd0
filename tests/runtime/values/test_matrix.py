"""Vectors and matrices, in kernels and in Python."""

import copy
import pickle

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.calling import assert_all_close, in_kernel, plain

RANDOM = np.random.default_rng(3)


def in_python(function, *args):
    return [np.array(result) for result in function(*(ti.Matrix(arg) if np.ndim(arg) else arg for arg in args))]


@pytest.fixture(params=[in_kernel, in_python])
def scope(request, arch):
    return request.param


def test_methods_agree_with_numpy(scope):
    def body(m, u, v):
        products = m @ u, u @ m.transpose(), m @ m.transpose(), u @ v, u.dot(v), u.cross(v), u.outer_product(v)
        norms = u.norm(), u.norm(0.5), u.norm_sqr(), u.norm_inv(), u.normalized(), u.normalized(0.5), m.norm()
        folds = m.sum(), m.min(), m.max(), (m > 0).any(), (m > 0).all(), (m > 0).sum(), u.xy.cross(v.xy)
        return *products, *norms, *folds, m * m - 1, 2 / u, -abs(u), ti.max(u, v, 0), u + [1, 2, 3]  # noqa: RUF005

    m, u, v = RANDOM.normal(size=(2, 3)), RANDOM.normal(size=3), RANDOM.normal(size=3)
    norm = np.linalg.norm(u)
    expected = [m @ u, m @ u, m @ m.T, u @ v, u @ v, np.cross(u, v), np.outer(u, v)]
    expected += [norm, np.sqrt(u @ u + 0.5), u @ u, 1 / norm, u / norm, u / (norm + 0.5), np.linalg.norm(m)]
    expected += [m.sum(), m.min(), m.max(), (m > 0).any(), (m > 0).all(), (m > 0).sum(), np.cross(u, v)[2]]
    expected += [m * m - 1, 2 / u, -abs(u), np.maximum(np.maximum(u, v), 0), u + np.arange(1, 4)]
    assert_all_close(scope(body, m, u, v), expected, 1e-12)


def test_determinants_inverses_and_traces_up_to_four(scope):
    def body(m):
        squares = [m[:n, :n] for n in range(1, 5)]
        return [result for s in squares for result in (s.determinant(), s.inverse(), s.trace())]

    m = RANDOM.normal(size=(4, 4))
    expected = [f(m[:n, :n]) for n in range(1, 5) for f in (np.linalg.det, np.linalg.inv, np.trace)]
    assert_all_close(scope(body, m), expected, 1e-10)


def test_constructors(scope):
    def body(u, k):
        M, vec4, mat2 = ti.Matrix, ti.math.vec4, ti.math.mat2
        filled = M.zero(int, 2, 1), M.one(float, 2), M.identity(ti.f64, 2), M.diag(2, k), ti.Vector.unit(3, k)
        joined = M.rows([u, [5, 6]]), M.cols([u, u]), vec4(u, k, 9), mat2(u, [5, 6]), mat2(k), ti.Vector([k, 0.5])
        return *filled, *joined, ti.zero(u), ti.one(u), (u * 1.3).cast(int)

    filled = [[[0], [0]], [1, 1], np.eye(2), np.eye(2), [0, 1, 0]]
    joined = [[[3, 4], [5, 6]], [[3, 3], [4, 4]], [3, 4, 1, 9], [[3, 4], [5, 6]], np.ones((2, 2)), [1, 0.5]]
    assert_all_close(scope(body, [3, 4], 1), [*filled, *joined, [0, 0], [1, 1], [3, 5]])


def test_swizzles_slices_and_run_time_indices_read_and_write(scope):
    def body(v, m, i):
        before = v.wzx, v.rg, v.q, v[1:3], v[::2], m[i, :], m[:, i], m[i, i + 1], ti.Vector([10, 20, 30])[i]
        v.xy = v.yx
        v[i + 1] += 10
        v.w *= 2
        m[0, :] = m[i, :] * 2
        m[:, i + 1] = ti.Vector([-1, -2])
        m[ti.Vector([i, 0])] = 0
        return *before, v, m

    before = [[4, 3, 1], [1, 2], 4, [2, 3], [1, 3], [4, 5, 6], [2, 5], 6, 20]
    results = scope(body, [1, 2, 3, 4], [[1, 2, 3], [4, 5, 6]], 1)
    assert plain(results) == [*before, [2, 1, 13, 8], [[8, 10, -1], [0, 5, -2]]]


def test_assignment_copies_broadcasts_and_keeps_the_type(arch):
    def body(v):
        copied, filled, whole = v, v, v
        copied[0] = 9
        filled.fill(7)
        whole = 2.9
        swapped = ti.Matrix([[1, 2], [3, 4]])
        swapped = swapped.transpose()
        x, y = v
        return v, copied, filled, whole, swapped, y - x, v and ti.Vector([0, 1]), not v - 1

    assert plain(in_kernel(body, [1, 3])) == [[1, 3], [9, 3], [7, 7], [2, 2], [[1, 3], [2, 4]], 2, [0, 1], [1, 0]]


def test_run_time_indices_reach_the_elements_of_arrays(arch):
    @ti.kernel
    def mark(x: ti.types.ndarray(ti.math.mat3)):
        for i in x:
            x[i][i % 3, i // 3] += i + 1

    mark(x := np.zeros((9, 3, 3), np.float32))
    np.testing.assert_array_equal(x.sum(0), np.arange(1, 10).reshape(3, 3).T)


def test_constant_matrices_divide_by_zero_as_run_time_ones_do(arch):
    def body():
        return ti.Vector([1.0, -1.0]) / 0, ti.Vector([0.0, 0.0]).normalized(), ti.round(ti.Vector([0.5, 2.5]))

    infinite, undefined, rounded = in_kernel(body)
    assert infinite.tolist() == [np.inf, -np.inf] and np.isnan(undefined).all() and rounded.tolist() == [1, 3]


def test_matrices_are_ordinary_objects_in_python():
    v, m = ti.math.vec3(1, 2, 3), ti.Matrix([[1, 2], [3, 4]])
    assert (str(v), len(m), list(m), m.n, v.m, v.ndim) == ("[1. 2. 3.]", 2, [[1, 2], [3, 4]], 2, 1, 1)
    assert v.to_numpy().dtype == np.float32 and v == pytest.approx([1, 2, 3])
    assert pickle.loads(pickle.dumps(m)).to_list() == copy.deepcopy(m).to_list() == m.entries.tolist()
    np.testing.assert_allclose(np.sin(v), np.sin([1, 2, 3]), rtol=1e-6)
    assert (np.float32(2) * v).to_list() == (np.array([1, 2, 3]) + v).to_list() == [2, 4, 6]
    np.testing.assert_array_equal(np.ones((4, 3)) - v, np.ones((4, 3)) - [1, 2, 3])
    whole = ti.math.ivec2(0)
    whole.x = 2.5
    real = ti.Vector([1.0, 2.0])
    real.fill(0)
    assert whole.to_list() == [2, 0] and real.element_type() is ti.f32


@pytest.mark.parametrize(
    ("misuse", "error", "text"),
    [
        (lambda: ti.Vector(1), ti.TaichiTypeError, "array-like"),
        (lambda: ti.Matrix([[1, 2], [3]]), ti.TaichiTypeError, "equal length"),
        (lambda: ti.Vector([1, 2])[2], IndexError, "out of range"),
        (lambda: ti.Vector([1, 2]).xyz, ti.TaichiSyntaxError, "vec2 only has attributes"),
        (lambda: ti.Vector([1, 2]) + ti.Vector([1, 2, 3]), ValueError, "Cannot broadcast"),
        (lambda: ti.Vector([1, 2]).transpose(), ti.TaichiTypeError, "outer_product"),
        (lambda: ti.Vector([1, 2]).dot([1, 2, 3]), ti.TaichiTypeError, "dimension mismatch"),
        (lambda: ti.Matrix([[1, 2]]) @ ti.Matrix([[1, 2]]), ti.TaichiTypeError, r"between \(1, 2\) and \(1, 2\)"),
        (lambda: ti.Matrix([[1, 2]]).trace(), ti.TaichiTypeError, "expected a square matrix"),
        (lambda: ti.Matrix.identity(float, 5).inverse(), ti.TaichiTypeError, "only dimension < 5"),
        (lambda: ti.Matrix.rows([[1], [1, 2]]), ti.TaichiTypeError, "required shapes to be the same"),
        (lambda: ti.math.vec3(1, 2), ti.TaichiSyntaxError, "got 2 numbers"),
    ],
)
def test_misuse_names_its_cause(misuse, error, text):
    with pytest.raises(error, match=text):
        misuse()


def test_a_matrix_of_constants_wraps_and_promotes_as_any_other(arch):
    def body(n):
        chosen = ti.select(1, 2, 0.5)
        chosen += 0.5
        return ti.Vector([73856093, 19349663]) * 200 + n, chosen, n + [1, 2]  # noqa: RUF005

    wrapped = np.array([73856093, 19349663], np.int32) * 200 + 1
    assert [result.tolist() for result in in_kernel(body, 1)] == [wrapped.tolist(), 2.5, [2, 3]]


def test_a_large_matrix_draws_a_warning():
    with pytest.warns(UserWarning, match="6x6 > 32 entries") as caught:
        ti.Matrix(np.eye(6)).transpose()
    assert [each.filename for each in caught] == [__file__]


def test_narrow_types_widen_in_products_norms_and_zeros(arch):
    def body(m, v, half):
        return m @ v, ti.zero(v), ti.Matrix.diag(2, v.x), half.norm(), ti.atan2(half.x, half.y), ti.math.cconj(v * 1)

    results = in_kernel(body, np.full((2, 2), 10, np.uint8), np.full(2, 20, np.uint8), np.ones(2, np.float16))
    assert [result.dtype.name for result in results] == ["int32"] * 3 + ["float32"] * 3
    assert results[0].tolist() == [400, 400]


def test_a_list_beside_a_run_time_scalar_is_a_vector(arch):
    def body(x):
        return x * [1, 2], [[1, 2], [3, 4]] - x, ti.math.mix([0, 4], (8, 8), x / 12)

    assert [result.tolist() for result in in_kernel(body, 3)] == [[3, 6], [[-2, -1], [0, 1]], [2, 5]]
