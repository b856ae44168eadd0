"""Sends a particle's adds to a row of neighbouring cells as one request, through the copy engine of sm_90.

The second-level cache does atomics one sector of 32 bytes at a time. Three cells of four numbers then take two turns
there in place of three, and no turn in the first-level cache, which is left to the loads.

Sound for an array that the function only adds to, by atomics whose results are unused. A thread waits for its last row.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from ti_runtime.base.dtypes import f32, i64
from ti_runtime.base.options import Options
from ti_runtime.compiler.cuda.pack_scatters import is_by_data
from ti_runtime.compiler.optimize.algebra import address_of
from ti_runtime.compiler.optimize.privatize import scatter_targets
from ti_runtime.compiler.tiling.flatten import layout_of
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import with_blocks

_UNIT = 4  # numbers, to which a row's start and length are aligned
_SHORTEST, _MOST_BYTES = 3 * _UNIT, 24 << 10  # a row's numbers, and the rows of a whole block
_FEWEST_THREADS = 1 << 15  # Fewer cannot hide the engine's latency.

Terms = tuple[tuple[ir.Value, int], ...]


@dataclass(frozen=True)
class _Row:
    terms: Terms
    first: int
    adds: list[ir.Atomic]


def _rows(array: ir.Buffer, adds: list[ir.Atomic]) -> Iterator[_Row]:
    """Each add is in one of them."""
    by_terms: defaultdict[Terms, list[tuple[int, ir.Atomic]]] = defaultdict(list)
    for add in adds:
        terms, offset = address_of(add.place, layout_of(array))
        by_terms[tuple(terms)].append((offset, add))
    for key, found in by_terms.items():
        found.sort(key=lambda each: each[0])
        for _, neighbours in groupby(enumerate(found), lambda each: each[1][0] - each[0]):
            row = [each for _, each in neighbours]
            yield _Row(key, row[0][0], [add for _, add in row])


class _Sender:
    """All rows of a function have one length, so that they can take turns in its shared memory."""

    def __init__(self, arrays: set[ir.Buffer], block_dim: int) -> None:
        self._arrays, self._block_dim, self._length = arrays, block_dim, 0

    def _array(self, statement: ir.Statement) -> ir.Buffer | None:
        array = walk.touched(statement)
        return array if isinstance(array, ir.Buffer) and array in self._arrays else None

    def _takes(self, row: _Row) -> bool:
        length = len(row.adds)
        is_aligned = all(n % _UNIT == 0 for n in (row.first, length, *(stride for _, stride in row.terms)))
        if is_aligned and not self._length and _SHORTEST <= length <= _MOST_BYTES // (self._block_dim * f32.size):
            self._length = length
        return is_aligned and length == self._length

    def _call(self, array: ir.Buffer, row: _Row, is_last: bool) -> ir.Call:
        offset = sum((base.cast(i64) * stride for base, stride in row.terms), ir.const(row.first, i64))
        name = f"ti_add_row<{self._block_dim}, {str(is_last).lower()}>"
        return ir.Call((), name, (offset, *(add.value for add in row.adds)), array, True, "row_adds.h")

    def block(self, block: ir.Block) -> ir.Block:
        out: list[ir.Statement] = []
        for array, run in groupby(block, self._array):
            if array is None:
                out += (with_blocks(each, list(map(self.block, walk.blocks(each)))) for each in run)
                continue
            adds = [each for each in run if isinstance(each, ir.Atomic)]
            rows = list(filter(self._takes, _rows(array, adds)))
            sent = {add for row in rows for add in row.adds}
            out += (add for add in adds if add not in sent)
            out += (self._call(array, row, row is rows[-1]) for row in rows)
        return tuple(out)


def _with_rows(function: ir.Function) -> ir.Function:
    if function.parts.attr * function.block_dim < _FEWEST_THREADS or function.finish or function.has_phases:
        return function
    targets = scatter_targets(function.main)
    if not targets or any(buffer.kind is ir.Kind.SHARED for buffer in walk.buffers(function.main)):
        return function
    loaded = {each.result for each in walk.statements(function.main) if isinstance(each, ir.Load)}
    arrays = {
        array
        for array, adds in targets.items()
        if array.dtype is f32 and layout_of(array).alignment % (_UNIT * f32.size) == 0
        if all(is_by_data(add, loaded) for add in adds)
    }
    return replace(function, main=_Sender(arrays, function.block_dim).block(function.main)) if arrays else function


def row_adds(task: ir.MappedTask, options: Options) -> ir.MappedTask:
    if options.compute_capability != 90 or options.for_members:  # Later GPUs can do it, at speeds that are unknown.
        return task
    return replace(task, functions=tuple(map(_with_rows, task.functions)))
