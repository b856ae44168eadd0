"""Factorisations of 2x2 and 3x3 matrices. None branches, so loops that use them stay vectorised.

Each scales its matrix to a largest entry of one first, so that squares neither overflow nor vanish.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ti_runtime.base.dtypes import DataType, f32, f64
from ti_runtime.base.errors import TaichiTypeError
from ti_runtime.ir import nodes as ir
from ti_runtime.values import trace, variables
from ti_runtime.values.expr import Expr, as_condition, as_value, require_primitive
from ti_runtime.values.matrix import Matrix, Vector
from ti_runtime.values.ops import cast, rsqrt, select, sqrt
from ti_runtime.values.ops import max as maximum

_PAIRS = ((0, 1), (0, 2), (1, 2))
_SWEEPS = {f32: 4, f64: 6}  # Jacobi's method converges quadratically: these reach the rounding error
_NEGLIGIBLE = 1e-30  # a sum of squares below this counts as zero; f64 takes its square


class _Problem:
    """`matrix` is the given one over `scale`, in a type of at least 32 bits."""

    def __init__(self, given: Any, dt: Any, name: str, sizes: tuple[int, ...] = (2, 3)) -> None:
        given = Matrix(given)
        if given.ndim != 2 or given.n != given.m or given.n not in sizes:
            supported = " and ".join(f"{size}D" for size in sizes)
            raise TaichiTypeError(f"{name} only supports {supported} matrices. This one has shape {given.get_shape()}")
        wanted = require_primitive(dt or float)
        self.dtype: DataType = f64 if f64 in (wanted, given.element_type()) or trace.active.trace is None else f32
        given = given.cast(self.dtype)
        self.given, largest = given, abs(given).max()
        self.scale = select(largest > 0, largest, self.number(1))
        self.matrix, self.n = given / self.scale, given.n
        self.negligible = self.number(_NEGLIGIBLE ** (self.dtype.bits // 32))

    def number(self, value: Any) -> Any:
        return cast(value, self.dtype)

    def identity(self) -> list[Any]:
        return [Vector.unit(self.n, k, self.dtype) for k in range(self.n)]

    def direction(self, x: Any, y: Any) -> tuple[Any, Any]:
        """The cosine and the sine of the angle of (x, y), which is zero at the origin."""
        square = x * x + y * y
        regular, inverse = square > self.negligible, rsqrt(maximum(square, self.negligible))
        return select(regular, x * inverse, 1), select(regular, y * inverse, 0)

    def jacobi(self, pp: Any, qq: Any, pq: Any) -> tuple[Any, Any]:
        """The smaller of the rotations that make a symmetric 2x2 matrix diagonal."""
        half = (qq - pp) * 0.5
        return self.direction(abs(half) + sqrt(half * half + pq * pq), select(half < 0, -pq, pq))

    def marked(self, name: str, factors: list[Any], *results: Any) -> Any:
        """The results as values of their own, which derivatives know by the factors and not by the steps to them."""
        if (tracing := trace.active.trace) is None:
            return results

        def numbers(thing: Any) -> tuple[ir.Value, ...]:
            return tuple(as_value(each).cast(self.dtype) for each in variables.scalars(thing))

        copies = variables.transform(list(results), lambda each: Expr(replace(as_value(each))))
        own = tuple(each.value for each in variables.scalars(copies))
        tracing.factorisations.append(ir.Factorisation(name, numbers(self.given), tuple(map(numbers, factors)), own))
        return copies

    def sweep(self, state: Any, step: Callable[[Any], Any]) -> Any:
        """Applies `step` until it has converged. In a kernel that is a loop, which keeps the code short."""
        if (tracing := trace.active.trace) is None:
            for _ in range(_SWEEPS[self.dtype]):
                state = step(state)
            return state
        state = variables.variable(state)
        with tracing.loop(ir.ZERO, ir.const(_SWEEPS[self.dtype])):
            variables.assign(state, step(variables.read(state)))
        return variables.read(state)


def _rotate(items: list[Any], p: int, q: int, c: Any, s: Any) -> None:
    items[p], items[q] = c * items[p] - s * items[q], s * items[p] + c * items[q]


def _sort(keys: list[Any], *columns: list[Any]) -> None:
    """Puts the greatest key first. Columns move with their keys, by quarter turns, which keep the determinant."""
    for p, q in _PAIRS[: 2 * len(keys) - 3]:
        swap = keys[p] < keys[q]
        keys[p], keys[q] = select(swap, keys[q], keys[p]), select(swap, keys[p], keys[q])
        for items in columns:
            items[p], items[q] = select(swap, items[q], items[p]), select(swap, -items[p], items[q])


def _diagonal(entries: list[Any]) -> Any:
    return Matrix([[entry if i == j else 0 for j in range(len(entries))] for i, entry in enumerate(entries)])


def _require(condition: Any, text: str) -> None:
    if (state := trace.active.trace) and state.config.debug:
        state.require(as_condition(condition), ir.Message((f"{text}\n{state.locate()}",)), ())


def _polar_2d(problem: _Problem) -> tuple[Any, Any]:
    matrix = problem.matrix
    (a, b), (c, d) = matrix.to_list()
    sign = select(matrix.determinant() < 0, problem.number(-1), 1)
    cos, sin = problem.direction(a + sign * d, c - sign * b)
    orthogonal = Matrix([[cos, -sign * sin], [sin, sign * cos]])
    (p, q), (_, r) = (orthogonal.transpose() @ matrix).to_list()
    return orthogonal, Matrix([[p, q], [q, r]])


def _eigen_2d(problem: _Problem, symmetric: Any) -> tuple[list[Any], list[Any]]:
    (p, q), (_, r) = symmetric.to_list()
    c, s = problem.jacobi(p, r, q)
    shift, vectors = s / c * q, [Vector([c, -s]), Vector([s, c])]
    values = [p - shift, r + shift]
    _sort(values, vectors)
    return values, vectors


def _svd_2d(problem: _Problem, orthogonal: Any, symmetric: Any) -> tuple[Any, list[Any], Any]:
    values, vectors = _eigen_2d(problem, symmetric)
    v = Matrix.cols(vectors)
    return orthogonal @ v, values, v


def _svd_3d(problem: _Problem) -> tuple[Any, list[Any], Any]:
    """Hestenes' method turns the columns until they are orthogonal. Givens rotations then give U at any rank."""

    def orthogonalise(state: list[list[Any]]) -> list[list[Any]]:
        columns, v = state
        for p, q in _PAIRS:
            c, s = problem.jacobi(columns[p].norm_sqr(), columns[q].norm_sqr(), columns[p].dot(columns[q]))
            _rotate(columns, p, q, c, s)
            _rotate(v, p, q, c, s)
        return [columns, v]

    columns, v = problem.sweep([[problem.matrix[:, k] for k in range(3)], problem.identity()], orthogonalise)
    _sort([column.norm_sqr() for column in columns], columns, v)
    rows, u = [*map(Vector, Matrix.cols(columns).to_list())], problem.identity()
    for p, q in _PAIRS:
        c, s = problem.direction(rows[p][p], -rows[q][p])
        _rotate(rows, p, q, c, s)
        _rotate(u, p, q, c, s)
    return Matrix.cols(u), [abs(rows[0][0]), abs(rows[1][1]), rows[2][2]], Matrix.cols(v)


def svd(A: Any, dt: Any = None) -> tuple[Any, Any, Any]:
    """U, a diagonal S and V with A = U @ S @ V.transpose(), the greatest singular value first.

    V is a rotation. Where A has a negative determinant, U is a reflection in 2D, and S[2, 2] is negative in 3D.
    """
    problem = _Problem(A, dt, "SVD")
    u, values, v = _svd_3d(problem) if problem.n == 3 else _svd_2d(problem, *_polar_2d(problem))
    factors = [u, [value * problem.scale for value in values], v]
    u, values, v = problem.marked("svd", factors, *factors)
    return u, _diagonal(values), v


def polar_decompose(A: Any, dt: Any = None) -> tuple[Any, Any]:
    """An orthogonal R and a symmetric S with A = R @ S. In 3D, R is always a rotation."""
    problem = _Problem(A, dt, "Polar decomposition")
    if problem.n == 2:
        orthogonal, symmetric = _polar_2d(problem)
        return orthogonal, symmetric * problem.scale  # These few steps are smooth, so they need no rule.
    u, values, v = _svd_3d(problem)
    stretched = Matrix.cols([v[:, k] * (values[k] * problem.scale) for k in range(3)])
    factors = [u, [value * problem.scale for value in values], v]
    rotation, symmetric = problem.marked("polar_decompose", factors, u @ v.transpose(), stretched @ v.transpose())
    return rotation, symmetric


def _marked_eigenpairs(problem: _Problem, values: list[Any], vectors: list[Any]) -> tuple[Any, Any]:
    factors = [Vector(values) * problem.scale, Matrix.cols(vectors)]
    marked_values, marked_vectors = problem.marked("sym_eig", factors, *factors)
    return marked_values, marked_vectors


def sym_eig(A: Any, dt: Any = None) -> tuple[Any, Any]:
    """The eigenvalues of a symmetric matrix, falling in 2D and rising in 3D, and its eigenvectors as columns."""
    problem = _Problem(A, dt, "Symmetric eigen solver")
    _require(abs(problem.matrix - problem.matrix.transpose()).max() <= 1e-5, "A needs to be symmetric")
    if problem.n == 2:
        values, vectors = _eigen_2d(problem, problem.matrix)
        return _marked_eigenpairs(problem, values, vectors)

    def diagonalise(state: list[list[Any]]) -> list[list[Any]]:
        diagonal, off, vectors = state  # off[k] is the entry in neither row k nor column k
        for p, q in _PAIRS:
            k = 3 - p - q
            c, s = problem.jacobi(diagonal[p], diagonal[q], off[k])
            shift = s / c * off[k]
            diagonal[p], diagonal[q], off[k] = diagonal[p] - shift, diagonal[q] + shift, problem.number(0)
            _rotate(off, q, p, c, s)
            _rotate(vectors, p, q, c, s)
        return [diagonal, off, vectors]

    a = problem.matrix
    start = [[a[k, k] for k in range(3)], [a[1, 2], a[0, 2], a[0, 1]], problem.identity()]
    values, _, vectors = problem.sweep(start, diagonalise)
    _sort(values, vectors)
    return _marked_eigenpairs(problem, values[::-1], vectors[::-1])


def eig(A: Any, dt: Any = None) -> tuple[Any, Any]:
    """The complex eigenvalues of a 2x2 matrix as rows (re, im), and its eigenvectors as columns (re, im, re, im)."""
    problem = _Problem(A, dt, "Eigen solver", (2,))
    (a, b), (c, d) = problem.matrix.to_list()
    mean, half = (a + d) * 0.5, (a - d) * 0.5
    discriminant = half * half + b * c
    real, imaginary = sqrt(maximum(discriminant, 0)), sqrt(maximum(-discriminant, 0))
    values, vectors = [], []
    for position, sign in enumerate((1, -1)):
        values.append([mean + sign * real, sign * imaginary])
        # Both columns of A, less the other eigenvalue, point along this eigenvector, unless they vanish.
        first = Vector([half + sign * real, sign * imaginary, c, 0])
        second = Vector([b, 0, sign * real - half, sign * imaginary])
        vector = select(first.norm_sqr() * 64 >= second.norm_sqr(), first, second)
        vector = select(vector.norm_sqr() > problem.negligible, vector, Vector.unit(4, 2 * position))
        vectors.append(vector.normalized())
    return Matrix(values) * problem.scale, Matrix.cols(vectors)


def solve(A: Any, b: Any, dt: Any = None) -> Any:
    """The x with A @ x = b, by Gaussian elimination with partial pivoting."""
    problem, right = _Problem(A, dt, "Linear solver"), Vector(b)._read()
    n = problem.n
    if len(right) != n:
        raise TaichiTypeError(f"Matrix and Vector dimension mismatch: {n} and {len(right)}")
    rows = [Vector([*row, problem.number(last)]) for row, last in zip(problem.matrix.to_list(), right, strict=True)]
    for k in range(n):
        for i in range(k + 1, n):
            swap = abs(rows[i][k]) > abs(rows[k][k])
            rows[k], rows[i] = select(swap, rows[i], rows[k]), select(swap, rows[k], rows[i])
        _require(rows[k][k] != 0, "Matrix is singular in linear solve.")
        rows[k] = rows[k] / rows[k][k]
        rows[k + 1 :] = [row - row[k] * rows[k] for row in rows[k + 1 :]]
    for k in reversed(range(n)):
        rows[:k] = [row - row[k] * rows[k] for row in rows[:k]]
    return Vector([row[n] for row in rows]) / problem.scale
