"""Compares the square of a length with a constant, instead of the length, so that no test waits for a root.

Exact, because the CPU rounds roots correctly, so that they never fall as their operand grows. The bound is the very
float at which the outcome changes. The square must not be negative, for its root would then fail every test.
"""

import numpy as np

from ti_runtime.base.dtypes import f32, f64
from ti_runtime.compiler.analysis.signs import is_sum_of_squares
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import Rewriter


def _least_square(length: ir.Value, exceeds: bool) -> ir.Value:
    """The least float whose root reaches the length, or exceeds it."""
    bound = length.dtype.numpy.type(length.attr)
    square, up = bound * bound, length.dtype.numpy.type(np.inf)
    while np.sqrt(square) >= bound:
        square = np.nextafter(square, -up)
    while np.sqrt(square) <= bound if exceeds else np.sqrt(square) < bound:
        square = np.nextafter(square, up)
    return ir.const(float(square), length.dtype)


def _is_comparable(root: ir.Value, length: ir.Value) -> bool:
    is_ordinary = length.op == "const" and length.dtype in (f32, f64) and 1e-15 < length.attr < 1e15
    return is_ordinary and root.op == "sqrt" and is_sum_of_squares(root.args[0])


class _Squarer(Rewriter):
    def node(self, old: ir.Value, args: tuple[ir.Value, ...]) -> ir.Value:
        match old.op, args:
            case "lt" | "le", (root, length) if _is_comparable(root, length):
                return root.args[0] < _least_square(length, exceeds=old.op == "le")
            case "lt" | "le", (length, root) if _is_comparable(root, length):
                return _least_square(length, exceeds=old.op == "lt").apply("le", root.args[0], old.dtype)
        return super().node(old, args)


def compare_squares(block: ir.Block) -> ir.Block:
    return _Squarer().block(block) if any(value.op == "sqrt" for value in walk.values(block)) else block
