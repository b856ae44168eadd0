"""Sparse matrices, against NumPy's dense ones."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import ti_runtime as ti

Builder = ti.types.sparse_matrix_builder()
RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 6, 6)) * (RANDOM.random((2, 6, 6)) < 0.5) + 3 * np.eye(6)
RIGHT = RANDOM.normal(size=6)


@ti.func
def subtract(entries: Builder, place, value):
    entries[place] -= value


@ti.kernel
def add(entries: Builder, places: ti.types.ndarray(ti.math.ivec2, 1), values: ti.types.ndarray()):
    for k in values:
        entries[places[k].x, places[k].y] += 3 * values[k]
        subtract(entries, places[k], values[k])


def sparse(dense):
    return ti.linalg.SparseMatrix(sm=scipy.sparse.coo_array(dense))


def dense(matrix):
    return np.array([[matrix[i, j] for j in range(matrix.m)] for i in range(matrix.n)])


@pytest.mark.parametrize("dtype", [ti.f32, ti.f64])
def test_threads_add_entries_which_a_build_sums_and_takes_away(arch, dtype):
    random = np.random.default_rng(1)
    places, values = random.integers(0, (5, 7), (20_000, 2), np.int32), random.integers(-9, 9, 20_000) / 4
    np.add.at(wanted := np.zeros((5, 7)), tuple(places.T), 2 * values)
    builder = ti.linalg.SparseMatrixBuilder(5, 7, 80_000, dtype)
    for times in (2, 1, 0):
        for _ in range(times):
            add(builder, places, values)
        assert (matrix := builder.build()).dtype is dtype and np.array_equal(dense(matrix), times * wanted)


def test_too_many_entries_and_entries_outside_are_refused_by_the_build(arch):
    builder = ti.linalg.SparseMatrixBuilder(2, 2, 4)
    add(builder, np.zeros((5000, 2), np.int32), np.ones(5000))
    with pytest.raises(RuntimeError, match="added 10000 entries, but max_num_triplets is 4"):
        builder.build()
    add(builder, np.array([[1, 1], [-1, 1]], np.int32), np.ones(2))
    with pytest.raises(RuntimeError, match=r"entry \[-1, 1\] is outside a sparse matrix of shape \(2, 2\)"):
        builder.build()


def test_a_kernel_can_only_add_to_an_entry(cpu):
    @ti.kernel
    def misuse(entries: Builder, way: ti.template()):
        if ti.static(way == 0):
            entries[0, 0] = 1
        elif ti.static(way == 1):
            entries[0, 0] *= 2
        elif ti.static(way == 2):
            print(entries[0, 0])
        else:
            ti.atomic_max(entries[0, 0], 1)

    for way in range(4):
        with pytest.raises(ti.TaichiSyntaxError, match=r"(?s)line \d+.*Only \+= and -="):
            misuse(ti.linalg.SparseMatrixBuilder(2, 2, 4), way)
    with pytest.raises(TypeError, match=r"must be a ti\.linalg\.SparseMatrixBuilder, not a SparseMatrix"):
        misuse(sparse(A), 0)


def test_arithmetic_entries_and_files(cpu, tmp_path):
    a, b = sparse(A), sparse(B)
    pairs = [(a + b, A + B), (a - b, A - B), (a * b, A * B), (a @ b, A @ B), (np.float32(2) * a, 2 * A), (-a, -A)]
    for got, wanted in [*pairs, (a.transpose(), A.T)]:
        assert np.allclose(dense(got), wanted)
    same = a
    a -= b
    a[0, 5] = 7
    same.mmwrite(tmp_path / "a.txt")
    wanted = A - B
    wanted[0, 5] = 7
    assert np.allclose(scipy.io.mmread(tmp_path / "a.txt").toarray(), wanted)
    (triplets := ti.Vector.ndarray(3, ti.f32, 3)).from_numpy(np.array([[0, 2, 1.5], [1, 0, -1], [0, 2, 1]]))
    (small := ti.linalg.SparseMatrix(2, 3)).build_from_ndarray(triplets)
    assert str(small) == "[  0,   0, 2.5]\n[ -1,   0,   0]"
    for misuse in (lambda: small + a, lambda: small @ small, lambda: small @ np.ones(2)):
        with pytest.raises(ValueError, match="Dimension mismatch"):
            misuse()


@pytest.mark.parametrize(
    ("kind", "whole"), [("LLT", A @ A.T), ("LDLT", A + A.T - 6 * np.eye(6) + np.diag(RIGHT)), ("LU", A)]
)
def test_a_direct_solver_takes_every_kind_of_vector(arch, kind, whole):
    solver, matrix = ti.linalg.SparseSolver(ti.f64, kind), sparse(whole if kind == "LU" else np.tril(whole))
    solver.analyze_pattern(matrix)
    solver.factorize(matrix)
    matrix[0, 0] = 99
    field, array = ti.field(ti.f64, 6), ti.ndarray(ti.f64, 6)
    field.from_numpy(RIGHT)
    array.from_numpy(RIGHT)
    for found in (solver.solve(RIGHT), solver.solve(field), solver.solve(array).to_numpy()):
        assert np.allclose(found, np.linalg.solve(whole, RIGHT))
    assert solver.info() and np.allclose((sparse(whole) @ solver.solve(array)).to_numpy(), RIGHT)


def test_a_solver_tells_of_a_matrix_that_does_not_suit_it():
    solver = ti.linalg.SparseSolver(ti.f64)
    with pytest.raises(RuntimeError, match=r"call compute\(\) before"):
        solver.solve(RIGHT)
    for unsuitable in (np.diag([1.0, -1]), np.array([[0.0, 1], [1, 0]]), np.ones((2, 2))):
        solver.compute(sparse(unsuitable))
        assert not solver.info()
    with pytest.raises(RuntimeError, match="singular"):
        solver.solve(np.ones(2))
    with pytest.raises(RuntimeError, match="f32 is not consistent with the SparseMatrix's dtype f64"):
        ti.linalg.SparseSolver().analyze_pattern(sparse(A))


def test_conjugate_gradients_converge_in_as_many_steps_as_there_are_rows():
    x, converged = ti.linalg.SparseCG(sparse(A @ A.T), RIGHT, max_iter=6, atol=1e-8).solve()
    assert converged and np.allclose(x, np.linalg.solve(A @ A.T, RIGHT))
    assert not ti.linalg.SparseCG(sparse(A @ A.T), RIGHT, max_iter=2).solve()[1]
    assert ti.linalg.SparseCG(sparse(A @ A.T), RIGHT, x, max_iter=1).solve()[1]


def test_the_manuals_example_prints_what_it_says(cpu, tmp_path, capsys):
    page = (Path(__file__).parents[3] / "docs/sparse-matrices.md").read_text()
    source, output = re.search(r"```python\n(.*?)```\n+```text\n(.*?)```", page, re.DOTALL).groups()
    (script := tmp_path / "example.py").write_text(source.replace("ti.gpu", "ti.cpu"))
    runpy.run_path(str(script))
    assert capsys.readouterr().out == output
