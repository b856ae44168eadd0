"""`ti.linalg`: sparse matrices, and iterative solvers for A x = b where A is a kernel and the vectors are fields."""

import math
from collections.abc import Callable
from typing import Any

from ti_runtime.arrays.annotations import Template
from ti_runtime.arrays.declare import field
from ti_runtime.base.dtypes import f32, f64
from ti_runtime.base.errors import TaichiRuntimeError, TaichiTypeError
from ti_runtime.frontend.kernel import kernel
from ti_runtime.lang import paths
from ti_runtime.library.sparse_matrices import SparseMatrix, SparseMatrixBuilder
from ti_runtime.library.sparse_solvers import SparseCG, SparseSolver
from ti_runtime.values.loops import Grouped
from ti_runtime.values.ops import cast

__all__ = [
    "LinearOperator",
    "MatrixFreeBICGSTAB",
    "MatrixFreeCG",
    "SparseCG",
    "SparseMatrix",
    "SparseMatrixBuilder",
    "SparseSolver",
]

_Field: Any = Template
_Double: Any = f64


class LinearOperator:
    """`matvec_kernel(x, Ax)` stores A times the field `x` in the field `Ax`."""

    def __init__(self, matvec_kernel: Callable[[Any, Any], None]) -> None:
        self._matvec = matvec_kernel

    def matvec(self, x: Any, Ax: Any) -> None:
        if x.shape != Ax.shape:
            raise TaichiRuntimeError(f"Dimension mismatch x.shape{x.shape} != Ax.shape{Ax.shape}.")
        self._matvec(x, Ax)


@kernel
def _dot(a: _Field, b: _Field) -> _Double:
    total = cast(0, f64)
    for index in Grouped(a):
        total += cast(a[index], f64) * b[index]
    return total


@kernel
def _combine(out: _Field, a: _Field, factor: _Double, b: _Field) -> None:
    for index in Grouped(out):
        out[index] = a[index] + cast(factor, out.dtype) * b[index]


def _workspace(A: LinearOperator, b: Any, x: Any, count: int) -> list[Any]:
    """That many fields like `b`. The first holds the residual."""
    if b.dtype is not x.dtype or b.dtype not in (f32, f64):
        raise TaichiTypeError(f"Dtype mismatch b.dtype({b.dtype}) != x.dtype({x.dtype}), or they are not f32 or f64.")
    if b.shape != x.shape:
        raise TaichiRuntimeError(f"Dimension mismatch b.shape{b.shape} != x.shape{x.shape}.")
    fields = [field(b.dtype, b.shape, offset=b._origin) for _ in range(count)]
    A.matvec(x, fields[0])
    _combine(fields[0], b, -1, fields[0])
    return fields


def _converged(square: float, tol: float, iteration: int, quiet: bool) -> bool:
    if not quiet:
        print(f"Iteration {iteration}: residual {math.sqrt(square):e}")
    return math.sqrt(square) < tol


def MatrixFreeCG(A: LinearOperator, b: Any, x: Any, tol: float = 1e-6, maxiter: int = 5000, quiet: bool = True) -> bool:
    """Conjugate gradients from the guess in `x`, for a symmetric positive-definite A.

    Returns whether the norm of the residual fell below `tol`.
    """
    r, p, Ap = _workspace(A, b, x, 3)
    p.copy_from(r)
    square, iteration = _dot(r, r), 0
    while not (done := _converged(square, tol, iteration, quiet)) and iteration < maxiter:
        A.matvec(p, Ap)
        if not (square and (curvature := _dot(p, Ap))):
            break
        _combine(x, x, square / curvature, p)
        _combine(r, r, -square / curvature, Ap)
        before, square, iteration = square, _dot(r, r), iteration + 1
        _combine(p, r, square / before, p)
    return done


def MatrixFreeBICGSTAB(
    A: LinearOperator, b: Any, x: Any, tol: float = 1e-6, maxiter: int = 5000, quiet: bool = True
) -> bool:
    """As `MatrixFreeCG`, by the stabilised biconjugate gradient method, for any regular A."""
    r, shadow, p, v, t = _workspace(A, b, x, 5)
    iteration, rho, omega = 0, 0.0, 0.0
    while not (done := _converged(_dot(r, r), tol, iteration, quiet)) and iteration < maxiter:
        if not (rho and omega):  # the start, or a breakdown
            shadow.copy_from(r)
            p.copy_from(r)
            rho = _dot(r, r)
        A.matvec(p, v)
        if not (projection := _dot(shadow, v)):
            break
        _combine(x, x, rho / projection, p)
        _combine(r, r, -rho / projection, v)
        A.matvec(r, t)
        omega = _dot(t, r) / (_dot(t, t) or 1.0)
        _combine(x, x, omega, r)
        _combine(r, r, -omega, t)
        rho, iteration = _dot(shadow, r), iteration + 1
        if omega:
            _combine(p, p, -omega, v)
            _combine(p, r, rho / projection / omega, p)
    return done


def __dir__() -> list[str]:
    return __all__


paths.offer_within(__name__)
