"""The derivatives of the factorisations, from the equations that define them and not from the steps that find them.

Those steps branch and stop early just where matrices are most ordinary, as at the identity. Each rule here gives
expressions that are linear in the matrix, with the factors as constants, so it serves both modes. Where two singular
values or eigenvalues are equal, the turning of their vectors into each other is left out: it has no derivative there.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ti_runtime.ir import nodes as ir
from ti_runtime.ir.derivatives import constant

Matrix = Any  # a NumPy array of values, for its products and transposes
_EQUAL = {32: 1e-6, 64: 1e-14}  # by bits: a gap below this share of the values is rounding


def _size(x: ir.Value) -> ir.Value:
    return ir.Value("abs", x.dtype, (x,))


def _over_gap(x: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    """`x / (a + b)`, or zero where those cancel."""
    is_clear = (_size(a) + _size(b)) * ir.const(_EQUAL[x.dtype.bits], x.dtype) < _size(a + b)
    return x * ir.select(is_clear, ir.const(1, x.dtype).apply("div", a + b), ir.const(0, x.dtype))


def _negated(x: ir.Value) -> ir.Value:
    return ir.Value("neg", x.dtype, (x,))


def _off_diagonal(like: Matrix, entry: Callable[[int, int], ir.Value]) -> Matrix:
    zero, places = ir.const(0, like[0, 0].dtype), range(len(like))
    return np.array([[zero if i == j else entry(i, j) for j in places] for i in places])


def _half(matrix: Matrix) -> Matrix:
    return matrix * np.array(ir.const(0.5, matrix[0, 0].dtype))


def _spin(p: Matrix, s: Matrix) -> Matrix:
    """How U turns against V. It stays finite where singular values are equal."""
    return _off_diagonal(p, lambda i, j: _over_gap(p[i, j] - p[j, i], s[i], s[j]))


def _common_turn(p: Matrix, s: Matrix) -> Matrix:
    return _off_diagonal(p, lambda i, j: _over_gap(p[i, j] + p[j, i], s[j], _negated(s[i])))


def _svd(a: Matrix, u: Matrix, s: Matrix, v: Matrix) -> list[Matrix]:
    p = u.T @ a @ v
    common, spin = _common_turn(p, s), _spin(p, s)
    return [u @ _half(common + spin), p.diagonal(), v @ _half(common - spin)]


def _polar(a: Matrix, u: Matrix, s: Matrix, v: Matrix) -> list[Matrix]:
    p = u.T @ a @ v
    spin = _spin(p, s)
    return [u @ spin @ v.T, v @ (p - spin * s) @ v.T]


def _sym_eig(a: Matrix, values: Matrix, vectors: Matrix) -> list[Matrix]:
    p = vectors.T @ a @ vectors
    return [p.diagonal(), vectors @ _half(_common_turn(p, values))]


_RULES: dict[str, Callable[..., list[Matrix]]] = {"svd": _svd, "polar_decompose": _polar, "sym_eig": _sym_eig}


def linearised(name: str, matrix: Sequence[ir.Value], factors: Sequence[Sequence[ir.Value]]) -> list[ir.Value]:
    """For each number of the results, an expression in `matrix` that has its derivatives. Matrices are row by row."""
    n = round(len(matrix) ** 0.5)

    def shaped(numbers: Sequence[ir.Value]) -> Matrix:
        return np.array(numbers).reshape((n, n) if len(numbers) > n else n)

    results = _RULES[name](shaped(matrix), *(shaped([*map(constant, factor)]) for factor in factors))
    return [number for result in results for number in result.flat]
