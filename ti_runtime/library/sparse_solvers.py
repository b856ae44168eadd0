"""Solvers for sparse matrices. The direct ones run on the host, and conjugate gradients on the device."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse.linalg  # type: ignore[import-untyped]

from ti_runtime.backends.protocol import HostArray
from ti_runtime.base.dtypes import f32
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.base.stateful import Stateful
from ti_runtime.library.placement import HOST, device_library, like
from ti_runtime.library.sparse_matrices import DimensionError, SparseMatrix, float_type, vector_of

_KINDS, _ORDERINGS = ["LLT", "LDLT", "LU"], ["AMD", "COLAMD"]
_SYMMETRIC = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}


def _require_square(matrix: Any) -> None:
    if not isinstance(matrix, SparseMatrix):
        raise TaichiRuntimeError(f"A solver takes a ti.linalg.SparseMatrix, not a {type(matrix).__name__}")
    if matrix.n != matrix.m:
        raise DimensionError(f"A solver needs a square matrix, not one of shape {matrix.shape}")


class SparseSolver(Stateful):
    """Factorises a matrix once, for many solves. "LLT" and "LDLT" read only the lower triangle of a symmetric one.

    CuPy's `splu` factorises on the host too, and its substitution on a GPU takes over ten times as long as SuperLU's.
    """

    _path, _derived = "linalg.SparseSolver", ("_factors",)

    def __init__(self, dtype: Any = f32, solver_type: str = "LLT", ordering: str = "AMD") -> None:
        if solver_type not in _KINDS or ordering not in _ORDERINGS:
            raise TaichiRuntimeError(
                f"The solver type {solver_type} with {ordering} is not supported. "
                f"Only {_KINDS} with {_ORDERINGS} are supported."
            )
        self._dtype, self._kind = float_type(dtype).name, solver_type
        self._matrix: SparseMatrix | None = None

    def analyze_pattern(self, sparse_matrix: SparseMatrix) -> None:
        """Only checks the matrix, as `factorize` does its own analysis."""
        _require_square(sparse_matrix)
        if sparse_matrix.dtype.name != self._dtype:
            raise TaichiRuntimeError(
                f"The SparseSolver's dtype {self._dtype} is not consistent with the SparseMatrix's dtype "
                f"{sparse_matrix.dtype}."
            )

    def factorize(self, sparse_matrix: SparseMatrix) -> None:
        """Later changes to the matrix have no effect."""
        _require_square(sparse_matrix)
        entries = sparse_matrix._entries()
        if self._kind != "LU":
            entries = scipy.sparse.tril(entries) + scipy.sparse.tril(entries, -1).T
        self._matrix = SparseMatrix._of(entries.copy(), HOST)
        vars(self).pop("_factors", None)

    compute = factorize

    @cached_property
    def _factors(self) -> Any:
        """None if the matrix is singular."""
        if self._matrix is None:
            raise TaichiRuntimeError("Please call compute() before calling solve().")
        try:
            return scipy.sparse.linalg.splu(
                self._matrix._entries().tocsc(), **({} if self._kind == "LU" else _SYMMETRIC)
            )
        except RuntimeError:
            return None

    def solve(self, b: Any) -> Any:
        """Gives an ndarray for an ndarray, and otherwise NumPy's array."""
        if self._factors is None or self._matrix is None:
            raise TaichiRuntimeError("The matrix is singular, or holds NaN, so there is no solution to give")
        with device_library() as library:
            right = library.to_host(vector_of(b, self._matrix, self._matrix.n, library))
            return like(b, library.numpy.asarray(self._factors.solve(right)), self._matrix.dtype, library)

    def info(self) -> bool:
        """Whether the matrix is regular and, for "LLT", positive definite."""
        if (factors := self._factors) is None or self._kind != "LLT":
            return factors is not None
        return bool(np.array_equal(factors.perm_r, factors.perm_c) and (factors.U.diagonal() > 0).all())


class SparseCG(Stateful):
    """Conjugate gradients, preconditioned by the diagonal, for a symmetric positive-definite `A`.

    As on Taichi's CPU, `atol` bounds the norm of the residual relative to that of `b`.
    """

    _path = "linalg.SparseCG"

    def __init__(self, A: SparseMatrix, b: Any, x0: Any = None, max_iter: int = 50, atol: float = 1e-6) -> None:
        _require_square(A)
        self._matrix, self._max_iter, self._tolerance = A, max_iter, atol
        with device_library() as library:
            vectors = [vector_of(each, A, A.n, library) for each in (b, np.zeros(A.n) if x0 is None else x0)]
            self._b, self._guess = (library.to_host(each).astype(np.float64) for each in vectors)

    def solve(self) -> tuple[HostArray, bool]:
        """The solution, and whether it has converged."""
        with device_library() as library, np.errstate(all="ignore"):
            numpy, solvers = library.numpy, library.solvers
            matrix = self._matrix._entries(library).astype(np.float64)
            b, x = numpy.asarray(self._b), numpy.asarray(self._guess)

            def is_close(x: Any) -> bool:
                return bool(numpy.linalg.norm(b - library.product(matrix, x)) <= self._tolerance * numpy.linalg.norm(b))

            # CuPy would divide by zero for an exact guess, and SciPy does not test the result of its last iteration.
            if not (converged := is_close(x)) and self._max_iter > 0:
                diagonal = matrix.diagonal()
                scales = 1 / numpy.where(diagonal == 0, 1, diagonal)
                operator = partial(solvers.LinearOperator, matrix.shape, dtype=np.float64)
                A, scaling = operator(partial(library.product, matrix)), operator(lambda residual: scales * residual)
                x, unfinished = solvers.cg(A, b, x, rtol=self._tolerance, maxiter=self._max_iter, M=scaling)
                converged = not unfinished or is_close(x)
            return library.to_host(x).astype(self._matrix.dtype.numpy), converged
