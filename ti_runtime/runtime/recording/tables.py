"""A table of the scalars that change from turn to turn of a loop, so that the loop can still be a repeat and be tiled.

The table begins with the number of the turn, which a small kernel advances, and then has a row for each turn. A kernel
reads its scalars from there before it does anything else.

That changes no bit, unless the scalar is part of an index or of a loop's bounds. Only there do the passes that fix the
rounding know more of an argument than of a number from memory. Such a scalar is never put in a table.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ti_runtime.base.dtypes import DataType, i32
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter

HEAD_BYTES = 8
MOST_ROWS = 1024


@dataclass(frozen=True)
class Column:
    dtype: DataType
    offset: int  # in bytes, within a row


def steering_scalars(kernel: ir.Kernel) -> set[ir.Value]:
    """Those of its parameters on which an index or a bound depends."""
    roots: list[ir.Value] = []
    for statement in walk.statements(kernel.body):
        if isinstance(statement, ir.Load | ir.Store | ir.Atomic):
            roots += *statement.place.indices, statement.place.component
        elif isinstance(statement, ir.For | ir.Parallel):
            roots += walk.operands(statement)
    return {value for value in walk.postorder(roots) if value.op == "arg"}


class Table:
    def __init__(self, row_bytes: int) -> None:
        self._row_bytes, self.size = row_bytes, HEAD_BYTES + MOST_ROWS * row_bytes
        self.offsets: dict[ir.Buffer, int] = {}
        """Where each of its fields begins, in bytes."""
        self._turn = ir.Place(self._field("turn", i32, ir.Layout((), ()), 0))
        self._columns: dict[Column, ir.Buffer] = {}

    def _field(self, name: str, dtype: DataType, layout: ir.Layout, offset: int) -> ir.Buffer:
        buffer = ir.Buffer(name, ir.Kind.FIELD, dtype, len(layout.shape), (), layout, owner=ir.FieldSlot())
        self.offsets[buffer] = offset
        return buffer

    def read_by(self, kernel: ir.Kernel, columns: Mapping[ir.Value, Column]) -> ir.Kernel:
        """The kernel without these parameters."""
        builder = Builder()
        turn, values = builder.load(self._turn), {}
        for param, column in columns.items():
            if column not in self._columns:
                layout = ir.Layout((MOST_ROWS,), (self._row_bytes // column.dtype.size,))
                self._columns[column] = self._field(param.attr, column.dtype, layout, HEAD_BYTES + column.offset)
            values[param] = builder.load(ir.Place(self._columns[column], (turn,)))
        params = tuple(param for param in kernel.params if param not in columns)
        body = builder.finish() + Rewriter(values).block(kernel.body)
        return replace(kernel, params=params, results=(), body=body, traced=None)

    def next_turn(self) -> ir.Kernel:
        builder = Builder()
        builder.update("add", self._turn, ir.const(1))
        return ir.Kernel("next_turn", (), (), builder.finish())
