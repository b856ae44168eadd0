"""How the values and addresses in a loop differ between neighbouring turns, which would share a vector."""

from collections.abc import Iterator

from ti_runtime.base.dtypes import f64, i32, i64
from ti_runtime.compiler.optimize.algebra import address_of
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.ops import EXACT

Step = int | None
"""By how much something grows from one turn to the next: 0 if it is the same in all, and None if there is no rule."""

ENQUEUE = "ti_enqueue"  # the `Call` that appends a number to a queue if a test holds; lanes do so in their order

_LONGEST_STEP = 1 << 20  # so that a turn which is masked off is too near the others for its index to wrap
WIDEST_ROW = 4  # of elements that are moved in whole vectors if they lie one after the other
_WIDEST_GATHER = 8
_NEAR = 4  # points


def is_wide_sinusoid(value: ir.Value) -> bool:
    """Its scalar form has a branch, so the C++ compiler does not put it into vectors."""
    return value.op in ("sin", "cos") and value.dtype is f64


class Lanes:
    def __init__(self, loop: ir.For) -> None:
        self._index = loop.axis.index
        self._steps: dict[ir.Value, Step] = {self._index: 1 if self._index.dtype in (i32, i64) else None}
        self.own: set[ir.Storage] = set()
        """The variables of which each turn has its own."""
        for statement in walk.statements(loop.body):
            match statement:
                case ir.Declare(local):
                    self.own.add(local)
                case ir.Load(result, place):
                    self._steps[result] = 0 if place.storage not in self.own and self.stride(place) == 0 else None
                case ir.For(axis):
                    self._steps[axis.index] = None if self.varies(axis.begin) else 0
                case _:
                    self._steps.update(dict.fromkeys(walk.results(statement)))

    def step(self, value: ir.Value) -> Step:
        if value not in self._steps:
            for each in walk.postorder([value], self._steps):
                step = self._derive(each, [self._steps[arg] for arg in each.args])
                self._steps[each] = step if abs(step or 0) <= _LONGEST_STEP else None
        return self._steps[value]

    def varies(self, value: ir.Value) -> bool:
        return self.step(value) != 0

    def _derive(self, value: ir.Value, steps: list[Step]) -> Step:
        if all(step == 0 for step in steps):
            return 0
        if value.dtype not in (i32, i64):
            return None
        match value.op, steps:
            case "add", [int(a), int(b)]:
                return a + b
            case "sub", [int(a), int(b)]:
                return a - b
            case "mul", [int(a), 0] if value.args[1].op == "const":
                return a * int(value.args[1].attr)
            case "assume", [a]:
                return a
            case "cast", [a] if value.dtype is i32 or value.args[0] is self._index or value.args[0].attr == EXACT:
                return a
        return None

    def stride(self, place: ir.Place) -> Step:
        """Of the place's address, in numbers."""
        steps = [self.step(coordinate) for coordinate in (*place.indices, place.component)]
        if isinstance(place.storage, ir.Local):
            return steps[-1]
        if not (layout := place.storage.layout):
            return 0 if all(step == 0 for step in steps) else None
        total = 0
        for step, stride in zip(steps, (*layout.strides, layout.component_stride), strict=True):
            if step is None:
                return None
            total += step * stride
        return total

    def row_at(self, block: ir.Block, position: int) -> ir.Block:
        """The load or store at this position, and those like it after it that take the next numbers in memory."""
        first, end = block[position], position + 1
        assert isinstance(first, ir.Load | ir.Store)
        buffer, stride = first.place.storage, self.stride(first.place)
        if isinstance(buffer, ir.Buffer) and buffer.layout and buffer.dtype.size >= 4 and stride not in (0, 1):
            terms, start = address_of(first.place, buffer.layout)
            for each in block[end : position + (stride if stride and 0 < stride <= WIDEST_ROW else _WIDEST_GATHER)]:
                if not (isinstance(each, type(first)) and each.place.storage is buffer):
                    break
                if address_of(each.place, buffer.layout) != (terms, start + end - position):
                    break
                end += 1
        return block[position:end]

    def stores_elements(self, block: ir.Block, position: int) -> bool:
        """Whether the statements from here on store whole elements, which lie one after the other."""
        first = block[position]
        stride = self.stride(first.place) or 0 if isinstance(first, ir.Store) else 0
        return 1 < stride <= WIDEST_ROW and len(self.row_at(block, position)) == stride


def reads_beside_its_stores(loop: ir.For) -> bool:
    """Whether a turn loads from just before a place that it stores to, as a sweep in place does."""
    lanes = Lanes(loop)

    def addresses(kind: type[ir.Load | ir.Store]) -> Iterator[tuple[object, int]]:
        for place in (each.place for each in walk.statements(loop.body) if isinstance(each, kind)):
            if isinstance(array := place.storage, ir.Buffer) and array.layout and lanes.stride(place) == 1:
                terms, offset = address_of(place, array.layout)
                yield (array, *terms), offset

    loads = set(addresses(ir.Load))
    return any((row, at - back) in loads for row, at in addresses(ir.Store) for back in range(1, _NEAR + 1))
