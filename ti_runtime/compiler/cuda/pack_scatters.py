"""Adds several numbers with one atomic instruction, as a GPU of sm_90 or later can if they are neighbours in memory.

A particle adds its mass to one array and its momentum to another, at the same cell. Those adds go side by side into a
packed array instead. A loop afterwards adds that to the arrays and clears it, and mostly fuses with the next one.

Sound for arrays that the loop only adds to, by atomics whose results are unused.
"""

import math
from collections import defaultdict
from dataclasses import replace
from functools import reduce

from ti_runtime.base.dtypes import f32, i32, u1
from ti_runtime.base.options import Options
from ti_runtime.compiler.cuda.block_tables import MOST_TABLE_BYTES
from ti_runtime.compiler.optimize.privatize import scatter_targets
from ti_runtime.compiler.tiling.flatten import layout_of
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import with_blocks

_WIDEST = 4  # numbers that one instruction adds
_SAVED_FOR_A_CELL, _FEWEST_SAVED = 2, 1 << 16  # instructions, to pay for the loop afterwards

Number = tuple[ir.Buffer, int]  # an array and one of its components
Cell = tuple[ir.Value, ...]


def _is_by_data(add: ir.Atomic, loaded: set[ir.Value]) -> bool:
    """Other atomics go to neighbouring addresses in neighbouring threads, and are cheap as they are."""
    is_plain = add.place.component.op == "const" and add.value.op != "product"
    return is_plain and not loaded.isdisjoint(walk.postorder(add.place.indices))


def _instructions_for_an_element(array: ir.Buffer) -> int:
    layout, count = layout_of(array), array.components
    is_aligned = layout.component_stride == 1 and all(n % count == 0 for n in (*layout.strides, layout.alignment // 4))
    return 1 if count in (2, 4) and is_aligned else count


class _Packing:
    """Of arrays of one shape."""

    def __init__(self, arrays: list[ir.Buffer]) -> None:
        self._arrays, self.shape = arrays, layout_of(arrays[0]).shape
        self._numbers = [(array, component) for array in arrays for component in range(array.components)]
        self._width = 2 if len(self._numbers) <= 2 else _WIDEST
        count = -(-len(self._numbers) // self._width) * self._width
        layout = replace(ir.Layout.packed(self.shape, count), alignment=4 * self._width)
        self._packed = ir.Buffer("packed", ir.Kind.TMP, f32, len(self.shape), (count,), layout)
        self.bytes = math.prod(self.shape) * count * f32.size
        self.saved = 0.0
        """Instructions in each iteration, of the code that has been `redirected`."""

    def _adds(self, cell: Cell, values: dict[Number, ir.Value]) -> list[ir.Statement]:
        slots = {self._numbers.index(number): value for number, value in values.items()}
        starts = sorted({slot - slot % self._width for slot in slots})
        self.saved += sum(_instructions_for_an_element(array) / array.components for array, _ in values) - len(starts)
        return [
            ir.Atomic(None, "add", ir.Place(self._packed, cell, ir.const(slot)), slots.get(slot, ir.const(0, f32)))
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
        cell, builder = tuple(axis.index for axis in axes), Builder()
        places = [ir.Place(self._packed, cell, ir.const(slot)) for slot in range(self._packed.components)]
        sums = list(map(builder.load, places))
        is_hit = reduce(lambda a, b: a.apply("or", b), (each.apply("ne", 0, u1) for each in sums))
        for (array, component), total in zip(self._numbers, sums, strict=False):
            before = builder.load(place := ir.Place(array, cell, ir.const(component)))
            builder.store(place, ir.select(is_hit, before + total, before))
        with builder.when(is_hit):
            for place in places:
                builder.store(place, ir.ZERO)
        return ir.LoopTask(names, axes, body=builder.finish())


def pack_scatters(task: ir.LoopTask, options: Options) -> tuple[ir.LoopTask, ...]:
    if options.compute_capability < 90 or not (shape := walk.extents(task.axes)):
        return (task,)
    loaded = {each.result for each in walk.statements(task.body) if isinstance(each, ir.Load)}
    by_shape = defaultdict(list)
    for array, adds in scatter_targets(task).items():
        is_scattered = all(_is_by_data(add, loaded) and add.place.component.attr < array.components for add in adds)
        if array.dtype is f32 and is_scattered and array not in walk.buffers(task.epilogue):
            by_shape[layout_of(array).shape].append(array)
    unpacking = []
    for packing in map(_Packing, by_shape.values()):
        body = packing.redirected(task.body)
        pays = packing.saved * math.prod(shape) >= max(_SAVED_FOR_A_CELL * math.prod(packing.shape), _FEWEST_SAVED)
        if pays and packing.bytes > MOST_TABLE_BYTES and options.may_take(packing.bytes):
            task = replace(task, body=body)
            unpacking.append(packing.unpacking(task.names))
    return task, *unpacking
