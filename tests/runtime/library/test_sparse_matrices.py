"""Sparse matrices, against NumPy's dense ones."""

import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import ti_runtime as ti
from ti_runtime.graph import Arg, ArgKind, GraphBuilder
from ti_runtime.runtime import program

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


def test_triplets_are_printed_with_no_more_digits_than_their_type_has(arch, capsys):
    @ti.kernel
    def three(entries: Builder):
        entries[0, 1] += 0.1
        entries[1, 0] -= 1
        entries[1, 1] += 123456789.0

    three(builder := ti.linalg.SparseMatrixBuilder(2, 2, 5))
    builder.print_triplets()
    lines = ["n=2, m=2, num_triplets=3 (max=5)", "[0, 1] = 0.1", "[1, 0] = -1", "[1, 1] = 123456790"]
    assert capsys.readouterr().out.splitlines()[-4:] == lines


def assembling(dtype):
    builder = GraphBuilder()
    entries, places = (
        Arg(ArgKind.SPARSE_MATRIX_BUILDER, "entries", dtype),
        Arg(ArgKind.NDARRAY, "places", ti.math.ivec2, ndim=1),
    )
    (body := builder.create_sequential()).dispatch(add, entries, places, Arg(ArgKind.NDARRAY, "values", ti.f64, ndim=1))
    builder.repeat(body, 3)
    return builder.compile()


@pytest.mark.parametrize("dtype", [ti.f32, ti.f64])
def test_a_graph_adds_to_whichever_builder_a_run_gives_it(arch, dtype):
    graph = assembling(dtype)
    for whole in (A, B[:4]):
        entries = ti.linalg.SparseMatrixBuilder(*whole.shape, 6 * whole.size, dtype)
        graph.run({"entries": entries, "places": np.argwhere(whole).astype(np.int32), "values": whole[whole != 0]})
        assert np.allclose(dense(entries.build()), 6 * whole, atol=1e-5)


def test_a_graph_refuses_what_is_not_its_kind_of_builder_and_a_module_any(cpu):
    graph, others = assembling(ti.f32), {"places": np.zeros((1, 2), np.int32), "values": np.ones(1)}
    with pytest.raises(TypeError, match=r"entries \(dispatch 0, kernel add\) .* dtype=f32, but got dtype=f64"):
        graph.run(others | {"entries": ti.linalg.SparseMatrixBuilder(2, 2, 9, ti.f64)})
    with pytest.raises(TypeError, match="SparseMatrixBuilder, not a ScalarNdarray"):
        graph.run(others | {"entries": ti.ndarray(ti.f32, 3)})
    with pytest.raises(ti.TaichiCompilationError, match="needs an Arg of the kind SPARSE_MATRIX_BUILDER"):
        GraphBuilder().dispatch(add, *[graph.args["places"]] * 3)
    with pytest.raises(RuntimeError, match="holds f32 or f64, not i32"):
        assembling(ti.i32)
    with pytest.raises(RuntimeError, match="A module cannot store the type sparse_matrix_builder"):
        ti.aot.Module().add_graph("assemble", graph)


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


def test_arithmetic_entries_and_files(arch, tmp_path):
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


def test_a_solver_tells_of_a_matrix_that_does_not_suit_it(arch):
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


def test_conjugate_gradients_converge_in_as_many_steps_as_there_are_rows(arch):
    x, converged = ti.linalg.SparseCG(sparse(A @ A.T), RIGHT, max_iter=6, atol=1e-8).solve()
    assert converged and np.allclose(x, np.linalg.solve(A @ A.T, RIGHT))
    assert not ti.linalg.SparseCG(sparse(A @ A.T), RIGHT, max_iter=2).solve()[1]
    assert ti.linalg.SparseCG(sparse(A @ A.T), RIGHT, x, max_iter=1).solve()[1]


def test_an_exact_guess_and_a_zero_right_side_need_no_iteration(arch):
    x, converged = ti.linalg.SparseCG(sparse(2 * np.eye(6)), RIGHT, RIGHT / 2, atol=0).solve()
    assert converged and np.array_equal(x, RIGHT / 2)
    x, converged = ti.linalg.SparseCG(sparse(A @ A.T), np.zeros(6), RIGHT).solve()
    assert converged and not x.any()


def test_matrices_with_no_entries_and_of_two_types_mix(arch):
    a, none, single = sparse(A), ti.linalg.SparseMatrix(6, 6), sparse(B.astype(np.float32))
    for zeros in (none + none, none @ none, a @ none, none @ a, a * none, none.transpose(), a - a):
        assert not dense(zeros).any() and not (zeros @ RIGHT).any()
    assert np.allclose(dense(none - a), -A) and np.allclose(dense(single @ a), B @ A, atol=1e-5)
    single += a
    assert (single.dtype, (single * 2).dtype, (single + a).dtype) == (ti.f32, ti.f32, ti.f64)
    assert (ti.linalg.SparseMatrixBuilder(0, 0).build() @ np.zeros(0)).shape == (0,)


@pytest.mark.parametrize(("density", "index"), [(0.001, "i4"), (0.005, "i8"), (0.3, "i4")])
def test_products_and_conjugate_gradients_have_the_same_bits_each_time(arch, density, index):
    random = np.random.default_rng(2)
    whole = (random.normal(size=(1001, 900)) * (random.random((1001, 900)) < density)).astype("f4")
    entries, x = scipy.sparse.csr_array(whole), random.normal(size=900)
    entries.indices, entries.indptr = entries.indices.astype(index), entries.indptr.astype(index)
    matrix, found = ti.linalg.SparseMatrix(sm=entries), set()
    for _ in range(3):
        square = matrix.transpose() @ matrix
        results = matrix @ x, square @ x, ti.linalg.SparseCG(square, square @ x, max_iter=5).solve()[0]
        found.add(np.concatenate(results).tobytes())
    assert len(found) == 1 and np.allclose(results[0], whole @ x, atol=1e-4)
    assert np.allclose(results[1], whole.T @ (whole @ x), atol=1e-2)


def test_a_product_takes_fields_of_any_layout(arch):
    pairs, strided, masked = ti.Vector.field(2, ti.f64, 3, layout=ti.Layout.SOA), ti.field(ti.f64), ti.field(ti.f64)
    ti.root.dense(ti.i, 6).place(ti.field(ti.f64), strided)
    ti.root.bitmasked(ti.i, 6).place(masked)
    pairs.from_numpy(RIGHT.reshape(3, 2)), strided.from_numpy(RIGHT), masked.copy_from(strided)
    for vector in (pairs, strided, masked):
        assert np.allclose(sparse(A) @ vector, A @ RIGHT)


def test_changes_on_the_host_reach_the_device_and_a_matrix_outlives_its_program(arch):
    matrix, wanted = sparse(A) + sparse(B), A + B
    matrix[2, 3] = wanted[2, 3] = 5
    assert np.allclose(matrix @ RIGHT, wanted @ RIGHT)
    matrix.matrix.data *= 2
    assert np.allclose(matrix @ RIGHT, 2 * wanted @ RIGHT)
    copied, negative = pickle.loads(pickle.dumps(-matrix)), -matrix
    (solver := ti.linalg.SparseSolver(ti.f64, "LU")).compute(negative)
    solver.solve(RIGHT)
    ti.init(arch=ti.cpu)
    assert np.allclose([copied @ RIGHT, negative @ RIGHT], -2 * wanted @ RIGHT)
    assert np.allclose(negative @ solver.solve(RIGHT), RIGHT)


def test_on_a_gpu_no_matrix_comes_to_the_host_and_of_the_vectors_only_those_asked_for(cuda, monkeypatch):
    library, fetched = program.current().backend.library(), []
    monkeypatch.setattr(library, "to_host", lambda each: fetched.append(each.shape) or each.get())
    builder, right = ti.linalg.SparseMatrixBuilder(6, 6, 72, ti.f64), ti.ndarray(ti.f64, 6)
    add(builder, np.argwhere(A).astype(np.int32), A[A != 0] / 2), right.from_numpy(RIGHT)
    matrix = builder.build()
    matrix = matrix @ matrix.transpose()
    matrix += 2 * matrix * matrix - matrix
    wanted = 2 * (A @ A.T) ** 2
    assert np.allclose((matrix @ right).to_numpy(), wanted @ RIGHT) and not fetched
    x, converged = ti.linalg.SparseCG(matrix, right, atol=1e-10).solve()
    assert converged and np.allclose(wanted @ x, RIGHT) and set(fetched) == {(6,)}


def test_the_manuals_example_prints_what_it_says(cpu, tmp_path, capsys):
    page = (Path(__file__).parents[3] / "docs/sparse-matrices.md").read_text()
    source, output = re.search(r"```python\n(.*?)```\n+```text\n(.*?)```", page, re.DOTALL).groups()
    (script := tmp_path / "example.py").write_text(source.replace("ti.gpu", "ti.cpu"))
    runpy.run_path(str(script))
    assert capsys.readouterr().out == output
