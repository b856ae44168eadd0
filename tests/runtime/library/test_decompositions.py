"""Factorisations, on random, nearly diagonal, singular and badly scaled matrices."""

import numpy as np
import pytest

import ti_runtime as ti

CASES = pytest.mark.parametrize(
    ("n", "dtype", "tolerance"), [(2, ti.f32, 4e-6), (2, ti.f64, 1e-14), (3, ti.f32, 1e-5), (3, ti.f64, 3e-14)]
)


def matrices(n, dtype, count=2000):
    random, size = np.random.default_rng(n), (count, n, n)
    diagonals = [np.diag(each[:n]) for each in ([3, 8, 1], [8, 3, 8], [5, 5, 5], [2, 2, 6], [0, 0, 0], [1, -1, 0])]
    kinds = [
        random.normal(size=size),
        np.eye(n) + random.normal(size=size) * 10.0 ** random.uniform(-12, 0, (count, 1, 1)),
        random.integers(-1, 2, size),
        random.normal(size=size) * 10.0 ** random.uniform(-30, 30, (count, 1, 1)),
        diagonals,
    ]
    return np.concatenate(kinds).astype(dtype.numpy)


def apply(function, a, *shapes):
    """The results of the function on each matrix, as f64."""
    dtype = ti.lang.util.to_taichi_type(a.dtype)
    outputs = [
        ti.Matrix.field(*shape, dtype, len(a)) if shape[1:] else ti.Vector.field(*shape, dtype, len(a))
        for shape in shapes
    ]

    @ti.kernel
    def run(a: ti.types.ndarray(ti.types.matrix(*a.shape[1:], dtype))):
        for i in a:
            for output, result in ti.static(zip(outputs, function(a[i], dtype), strict=True)):
                output[i] = result

    run(a)
    return [output.to_numpy().astype(np.float64) for output in outputs]


def t(a):
    return a.swapaxes(1, 2)


def error(got, wanted, relative_to=None):
    scale = 1 if relative_to is None else np.maximum(abs(relative_to).max((1, 2)), 1e-35)
    return (abs(got - wanted).reshape(len(got), -1).max(1) / scale).max()


@CASES
def test_svd_and_polar_decomposition(arch, n, dtype, tolerance):
    a = matrices(n, dtype)
    u, s, v, r, p = apply(lambda m, dt: (*ti.svd(m, dt), *ti.polar_decompose(m, dt)), a, *[(n, n)] * 5)
    assert error(u @ s @ t(v), a, a) < tolerance and error(r @ p, a, a) < tolerance and error(p, t(p), a) < tolerance
    assert max(error(each @ t(each), np.eye(n)) for each in (u, v, r)) < tolerance
    values = s.diagonal(axis1=1, axis2=2)
    assert error(abs(values), np.linalg.svd(a.astype(float), compute_uv=False), a) < tolerance
    rotations = (u, v, r) if n == 3 else (v,)
    assert all(np.linalg.det(each).min() > 0 for each in rotations) and (values[:, :-1] >= 0).all()


@CASES
def test_symmetric_eigenvectors_are_orthonormal_and_rebuild_the_matrix(arch, n, dtype, tolerance):
    a = matrices(n, dtype)
    a = (a + t(a)) / 2
    values, vectors = apply(ti.sym_eig, a, (n,), (n, n))
    assert error(vectors @ t(vectors), np.eye(n)) < tolerance
    assert error(vectors * values[:, None] @ t(vectors), a, a) < tolerance
    assert error(values[:, ::-1] if n == 2 else values, np.linalg.eigvalsh(a.astype(float)), a) < tolerance


def test_general_eigenvectors_may_be_complex(arch):
    a = matrices(2, ti.f64)
    values, vectors = apply(ti.eig, a, (2, 2), (4, 2))
    values, vectors = values[..., 0] + 1j * values[..., 1], vectors[:, ::2] + 1j * vectors[:, 1::2]
    assert error(a @ vectors, vectors * values[:, None], a) < 1e-13
    assert error(np.linalg.norm(vectors, axis=1), 1) < 1e-14
    assert error(values.sum(1), a.trace(axis1=1, axis2=2), a) < 1e-14 and abs(values.imag).max() > 0


@pytest.mark.parametrize("n", [2, 3])
def test_solve_pivots(arch, n):
    a = matrices(n, ti.f64)
    a = a[np.linalg.cond(a) < 1e4]
    assert (a[:, 0, 0] == 0).any()
    b = np.arange(1.0, n + 1)
    (x,) = apply(lambda m, dt: [ti.solve(m, ti.Vector(b), dt)], a, (n,))
    assert error((a @ x[..., None])[..., 0], b) < 1e-10


def test_they_work_in_python_and_refuse_other_sizes():
    u, s, v = ti.svd(a := ti.Matrix([[1, 2, 0], [3, 4, 1], [2, 0, 7]]))
    np.testing.assert_allclose(u @ s @ v.transpose(), a, atol=1e-13)
    for function in (ti.svd, ti.polar_decompose, ti.sym_eig, ti.eig):
        with pytest.raises(ti.TaichiCompilationError, match=r"only supports 2D.*\(4, 4\)"):
            function(ti.Matrix.identity(float, 4))


def test_debug_mode_notices_unsuitable_matrices(arch):
    ti.init(arch=arch, debug=True)

    @ti.kernel
    def use(m: ti.math.mat2) -> float:
        return ti.sym_eig(m)[0].x + ti.solve(m, ti.Vector([1, 1])).x

    assert use([[2, 0], [0, 1]]) == pytest.approx(2.5)
    with pytest.raises(ti.TaichiAssertionError, match="needs to be symmetric"):
        use([[1, 2], [3, 4]])
    with pytest.raises(ti.TaichiAssertionError, match="singular"):
        use([[1, 1], [1, 1]])
