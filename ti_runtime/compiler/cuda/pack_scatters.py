"""Adds several numbers with one atomic instruction, as a GPU of sm_90 or later can if they are neighbours in memory.

A particle adds its mass to one array and its momentum to another, at the same cell. Those adds go side by side into a
packed array instead. A loop afterwards adds that to the arrays and clears it, and mostly fuses with the next one.

Adds to one cell wait for each other. So where many particles share a cell, the warps are spread over several copies of
the packed array. An index that is the same for all adds, such as the time step, needs no room in it.

Sound for arrays that the loop only adds to, by atomics whose results are unused.
"""

import math
import operator
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from functools import reduce

from ti_runtime.base.dtypes import f32, i32, u1
from ti_runtime.base.options import Options
from ti_runtime.compiler.cuda.map_threads import block_tables_for
from ti_runtime.compiler.optimize.privatize import scatter_targets
from ti_runtime.compiler.tiling.flatten import layout_of
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import with_blocks

_WIDEST = 4  # numbers that one instruction adds
_SAVED_FOR_A_CELL, _FEWEST_SAVED = 2, 1 << 16  # instructions, to pay for the loop afterwards
_ADDS_FOR_A_COPY = 8  # to each of its cells
_MOST_COPIES, _MOST_COPIED_BYTES = 16, 4 << 20
_WARP_BITS = 5

Number = tuple[ir.Buffer, int]  # an array and one of its components
Cell = tuple[ir.Value, ...]
Slice = tuple[int | ir.Value, ...]  # for each axis, its extent or the one index that all adds have


def is_by_data(add: ir.Atomic, loaded: set[ir.Value]) -> bool:
    """Other atomics go to neighbouring addresses in neighbouring threads, and are cheap as they are."""
    is_plain = add.place.component.op == "const" and add.value.op != "product"
    return is_plain and not loaded.isdisjoint(walk.postorder(add.place.indices))


def _instructions_for_an_element(array: ir.Buffer) -> int:
    layout, count = layout_of(array), array.components
    is_aligned = layout.component_stride == 1 and all(n % count == 0 for n in (*layout.strides, layout.alignment // 4))
    return 1 if count in (2, 4) and is_aligned else count


def _slice(array: ir.Buffer, adds: list[ir.Atomic]) -> Slice:
    axes = zip(layout_of(array).shape, *(add.place.indices for add in adds), strict=True)
    return tuple(first if walk.is_uniform(first) and set(rest) <= {first} else extent for extent, first, *rest in axes)


def _copies_for(adds_to_a_cell: int, size: int) -> int:
    """A power of two."""
    most = min(adds_to_a_cell // _ADDS_FOR_A_COPY, _MOST_COPIES, _MOST_COPIED_BYTES // size)
    return 1 << max(most.bit_length() - 1, 0)


class _Packing:
    """Of arrays with the same slice, and their adds in a loop over so many points."""

    def __init__(self, task: ir.LoopTask, points: int, part: Slice, arrays: dict[ir.Buffer, list[ir.Atomic]]) -> None:
        self._arrays, self._slice = arrays, part
        self.shape = tuple(each for each in part if isinstance(each, int))
        self._numbers = [(array, component) for array in arrays for component in range(array.components)]
        self._width = 2 if len(self._numbers) <= 2 else _WIDEST
        count, cells = -(-len(self._numbers) // self._width) * self._width, math.prod(self.shape)
        adds = points * sum(map(len, arrays.values()))
        self.copies = _copies_for(adds // (len(self._numbers) * cells), cells * count * f32.size)
        warp = task.axes[-1].index.cast(i32).apply("shr", _WARP_BITS)
        self._own_copy = warp & (self.copies - 1) if self.copies > 1 else ir.ZERO
        layout = replace(ir.Layout.packed((self.copies, *self.shape), count), alignment=4 * self._width)
        self._packed = ir.Buffer("packed", ir.Kind.TMP, f32, 1 + len(self.shape), (count,), layout)
        self.bytes = self.copies * cells * count * f32.size
        self.instructions, self.saved = 0, 0.0
        """In each iteration of the code that has been `redirected`."""

    def _adds(self, cell: Cell, values: dict[Number, ir.Value]) -> list[ir.Statement]:
        slots = {self._numbers.index(number): value for number, value in values.items()}
        starts = sorted({slot - slot % self._width for slot in slots})
        self.instructions += len(starts)
        self.saved += sum(_instructions_for_an_element(array) / array.components for array, _ in values) - len(starts)
        at = self._own_copy, *(index for index, each in zip(cell, self._slice, strict=True) if isinstance(each, int))
        return [
            ir.Atomic(None, "add", ir.Place(self._packed, at, ir.const(slot)), slots.get(slot, ir.const(0, f32)))
            for start in starts
            for slot in range(start, start + self._width)
        ]

    def redirected(self, block: ir.Block) -> ir.Block:
        """An add waits for the others to its cell, as long as nothing can leave the block."""
        out: list[ir.Statement] = []
        waiting: defaultdict[Cell, dict[Number, ir.Value]] = defaultdict(dict)

        def send(*cells: Cell) -> None:
            out.extend(add for cell in cells for add in self._adds(cell, waiting.pop(cell)))

        for statement in block:
            if isinstance(statement, ir.Atomic) and isinstance(array := statement.place.storage, ir.Buffer):
                if array in self._arrays:
                    cell, number = statement.place.indices, (array, statement.place.component.attr)
                    if number in waiting[cell]:
                        send(cell)
                    waiting[cell][number] = statement.value
                    if len(waiting[cell]) == len(self._numbers):
                        send(cell)
                    continue
            elif any(isinstance(each, ir.Exit) for each in walk.statements((statement,))):
                send(*waiting)
            out.append(with_blocks(statement, [self.redirected(inner) for inner in walk.blocks(statement)]))
        send(*waiting)
        return tuple(out)

    def unpacking(self, names: tuple[str, ...]) -> ir.LoopTask:
        axes = tuple(ir.Axis(ir.var(i32), ir.ZERO, ir.const(extent)) for extent in self.shape)
        free, builder = [axis.index for axis in axes], Builder()
        places = [
            ir.Place(self._packed, (ir.const(copy), *free), ir.const(slot))
            for copy in range(self.copies)
            for slot in range(self._packed.components)
        ]
        sums = list(map(builder.load, places))
        is_hit = reduce(lambda a, b: a.apply("or", b), (each.apply("ne", 0, u1) for each in sums))
        cell = tuple(free.pop(0) if isinstance(each, int) else each for each in self._slice)
        # A fixed index may be out of bounds if no add is reached.
        with builder.when(is_hit) if len(cell) > len(axes) else nullcontext():
            for slot, (array, component) in enumerate(self._numbers):
                before = builder.load(place := ir.Place(array, cell, ir.const(component)))
                builder.store(
                    place,
                    ir.select(is_hit, before + reduce(operator.add, sums[slot :: self._packed.components]), before),
                )
        with builder.when(is_hit):
            for place in places:
                builder.store(place, ir.ZERO)
        return ir.LoopTask(names, axes, body=builder.finish())


def pack_scatters(task: ir.LoopTask, options: Options) -> tuple[ir.LoopTask, ...]:
    if options.compute_capability < 90 or not (shape := walk.extents(task.axes)):
        return (task,)
    if not (targets := scatter_targets(task.body)):
        return (task,)
    points, loaded = math.prod(shape), {each.result for each in walk.statements(task.body) if isinstance(each, ir.Load)}
    taken = {*walk.buffers(task.epilogue), *block_tables_for(task, points, options).copies}
    by_slice: defaultdict[Slice, dict[ir.Buffer, list[ir.Atomic]]] = defaultdict(dict)
    for array, adds in targets.items():
        is_scattered = all(is_by_data(add, loaded) and add.place.component.attr < array.components for add in adds)
        if array.dtype is f32 and is_scattered and array not in taken:
            by_slice[_slice(array, adds)][array] = adds
    unpacking = []
    for packing in (_Packing(task, points, *each) for each in by_slice.items()):
        body = packing.redirected(task.body)
        is_shorter = packing.saved * points >= max(_SAVED_FOR_A_CELL * math.prod(packing.shape), _FEWEST_SAVED)
        is_less_crowded = packing.copies > 1 and packing.instructions * points >= _FEWEST_SAVED
        if (is_shorter or is_less_crowded) and options.may_take(packing.bytes):
            task = replace(task, body=body)
            unpacking.append(packing.unpacking(task.names))
    return task, *unpacking
