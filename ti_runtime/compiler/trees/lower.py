"""Replaces all that a kernel does with trees by code on ordinary buffers, so that no later pass needs to know of them.

It runs on simplified code, in which equal indices are one value. A cell is looked up once, and that serves until a
statement may have changed it. An update is not atomic where each iteration owns the elements that it writes.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby

from ti_runtime.base.dtypes import i32
from ti_runtime.compiler.analysis import access
from ti_runtime.compiler.optimize.simplify import simplify_kernel
from ti_runtime.compiler.trees import lists, pools
from ti_runtime.compiler.trees.cells import TRUE, Cells
from ti_runtime.compiler.trees.elements import Elements, arrays_of, is_in_one_word, member_of
from ti_runtime.compiler.trees.layout import Array, layout_of
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import trees, walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter, with_blocks
from ti_runtime.ir.trees import MemberBuffer, NodeBuffer, TreeBuffer, TreeSlot


def _place(statement: ir.Statement) -> ir.Place | None:
    """If it is an access to a field of a tree."""
    is_access = isinstance(statement, ir.Load | ir.Store | ir.Atomic)
    return statement.place if is_access and isinstance(statement.place.storage, MemberBuffer) else None  # type: ignore[union-attr]


def _calls(block: ir.Block, name: str) -> list[NodeBuffer]:
    calls = (each for each in walk.statements(block) if isinstance(each, ir.Call) and each.name == name)
    return [each.target for each in calls if isinstance(each.target, NodeBuffer)]


def _loop_over_cells(statement: ir.Statement) -> tuple[tuple[ir.Axis, ...], ir.Call, ir.Block] | None:
    """The axes, the test and the rest of the body, if the statement is a loop over active cells."""
    axes, body = (statement.axes, statement.body) if isinstance(statement, ir.Parallel) else ((), (statement,))
    while not isinstance(statement, ir.Parallel) and len(body) == 1 and isinstance(loop := body[0], ir.For):
        axes, body = (*axes, loop.axis), loop.body
    if body and isinstance(test := body[0], ir.Call) and test.name == trees.VISIT and len(test.args) == len(axes):
        return axes, test, body[1:]
    return None


def _owned(loop: ir.Parallel) -> set[Array]:
    """The cells of a quant_array share words, so no iteration owns those."""
    writes: defaultdict[Array, list[access.Access]] = defaultdict(list)
    shared: set[Array] = set()
    for statement in filter(walk.is_write, walk.statements(loop.body)):
        if place := _place(statement):
            tree, member = member_of(place).slot.tree, member_of(place).position
            for array in arrays_of(place):
                writes[array].append(access.Access(array.buffer, place, True, statement))
                if any(tree.nodes[leaf.node].kind == "quant_array" for leaf in tree.members[member].leaves):
                    shared.add(array)
    return {array for array, found in writes.items() if access.is_owned((found, loop.axes))} - shared


class _Located(Builder):
    current: ir.Line | None = None

    def line(self) -> ir.Line | None:
        return self.current


class _Lowering(Rewriter):
    def __init__(self, kernel: ir.Kernel, slots: Sequence[TreeSlot]) -> None:
        super().__init__()
        self.builder, passive = _Located(), _calls(kernel.body, trees.NO_ACTIVATE)
        self._cells = {
            slot: Cells(layout_of(slot), self.builder, {node.position for node in passive if node.slot is slot})
            for slot in slots
        }
        self._owned: set[Array] | None = None
        self._is_at_top = True

    def lower(self, body: ir.Block) -> None:
        has_retired = set()
        for is_loop, run in groupby(body, lambda each: isinstance(each, ir.Parallel) or bool(_loop_over_cells(each))):
            for piece in [(loop,) for loop in run] if is_loop else [tuple(run)]:
                self._owned = _owned(piece[0]) if isinstance(piece[0], ir.Parallel) else None
                self._extend(piece)
                for cells in self._cells.values():
                    pools.recycle(self.builder, cells.layout, cells.retiring)
                    has_retired |= {cells} if cells.retiring else set()
                    cells.retiring.clear()
                    cells.forget(even_active=True)
        for cells in self._cells.values():
            pools.report_losses(self.builder, cells, cells in has_retired)

    @contextmanager
    def _nested(self) -> Iterator[None]:
        known, was_at_top = {cells: dict(cells.known) for cells in self._cells.values()}, self._is_at_top
        self._is_at_top = False
        yield
        self._is_at_top = was_at_top
        for cells, before in known.items():
            cells.known = before

    def block(self, old: ir.Block) -> ir.Block:
        with self._nested(), self.builder.collect() as out:
            self._extend(old)
        return tuple(out)

    def _extend(self, block: ir.Block) -> None:
        """Stores to one word wait for each other, as far as nothing between them can tell."""
        waiting: list[ir.Store] = []
        for statement in block:
            place = _place(statement)
            is_packed = isinstance(statement, ir.Store) and place and is_in_one_word(place)
            if waiting:
                word, indices = arrays_of(waiting[0].place), waiting[0].place.indices
                joins = place and is_packed and (arrays_of(place), place.indices) == (word, indices)
                if not (joins or (isinstance(statement, ir.Load) and not (place and arrays_of(place) & word))):
                    self._store_in_word(waiting)
            if isinstance(statement, ir.Store) and is_packed:
                waiting.append(statement)
            else:
                self._statement(statement)
        self._store_in_word(waiting)

    def _elements(self, place: ir.Place) -> Elements:
        return Elements(self._cells[member_of(place).slot], self.builder, self._owned)

    def _store_in_word(self, stores: list[ir.Store]) -> None:
        if stores:
            self._elements(stores[0].place).store_in_word([(self.place(s.place), self.value(s.value)) for s in stores])
            stores.clear()

    def _forget_changes(self, statement: ir.Statement) -> None:
        """Before a statement that has blocks, or runs code that stands elsewhere."""
        is_unknown = any(isinstance(each, ir.Invoke | ir.Recursion) for each in walk.statements((statement,)))
        written = {each.slot for each in walk.written((statement,)) if isinstance(each, TreeBuffer)}
        deactivated = {node.slot for node in _calls((statement,), trees.DEACTIVATE)}
        for slot, cells in self._cells.items():
            if is_unknown or slot in written:
                cells.forget(even_active=is_unknown or slot in deactivated)

    def _statement(self, old: ir.Statement) -> None:
        self.builder.current = old.line
        match old:
            case ir.Load(result, place) if _place(old):
                self.values[result] = self._elements(place).load(self.place(place))
            case ir.Store(place, value) if _place(old):
                self._elements(place).store(self.place(place), self.value(value))
            case ir.Atomic(before, op, place, value) if _place(old):
                found = self._elements(place).atomic(op, self.place(place), self.value(value))
                self.values |= {before: found} if before else {}
            case ir.Call(results, trees.LOCATE, args, MemberBuffer() as member):
                place = self.place(ir.Place(member, args[:-1], args[-1]))
                self.values[results[0]] = self._elements(place).address(place)
            case ir.Call(results, name, args, NodeBuffer() as node):
                self.values.update(zip(results, self._call(name, node, self.all(args)), strict=True))
            case _:
                self._forget_changes(old)
                if loop := _loop_over_cells(old):
                    self._loop(old, *loop)
                else:
                    self.builder.emit(self.copy(old))

    def _call(self, name: str, node: NodeBuffer, indices: tuple[ir.Value, ...]) -> list[ir.Value]:
        cells = self._cells[node.slot]
        if name == trees.ACTIVATE:
            cells.find(node.position, indices, activates=True, insists=True)
        elif name == trees.DEACTIVATE:
            cells.deactivate(node.position, indices)
        elif name != trees.NO_ACTIVATE:
            ask = {trees.IS_ACTIVE: cells.is_active, trees.LENGTH: cells.length, trees.APPEND: cells.append}[name]
            return [ask(node.position, indices)]
        return []

    def _loop(self, old: ir.Statement, axes: tuple[ir.Axis, ...], test: ir.Call, body: ir.Block) -> None:
        node = test.target
        assert isinstance(node, NodeBuffer) and node.layout
        cells, shape = self._cells[node.slot], node.layout.shape
        target, stays_active = cells.layout.of_node[node.position], not _may_deactivate(body, node.slot)

        def visit(cell: lists.Visit) -> None:
            for axis, number, extent in zip(axes, target.axes, shape, strict=True):
                index = ir.Value("assume", i32, (cell.indices[number],), (0, extent - 1))
                self.values[axis.index] = index.cast(axis.index.dtype) + axis.begin
            self.values[test.results[0]] = TRUE
            with self._nested():
                if stays_active:
                    cells.note(target, self.all(test.args), cell.numbers)
                self._extend(body)

        if self._is_at_top:
            block_dim = old.block_dim if isinstance(old, ir.Parallel) else None
            lists.through_lists(self.builder, cells.layout, target, visit, isinstance(old, ir.Parallel), block_dim)
        else:
            lists.walking(self.builder, target.path, visit)


def _may_deactivate(body: ir.Block, slot: TreeSlot) -> bool:
    recurses = any(isinstance(each, ir.Invoke) for each in walk.statements(body))
    return recurses or any(node.slot is slot for node in _calls(body, trees.DEACTIVATE))


def _joined(block: ir.Block) -> ir.Block:
    """Neighbouring branches on one condition become one, so that the components of an element are written together."""
    out: list[ir.Statement] = []
    for statement in block:
        match out[-1:], with_blocks(statement, [_joined(inner) for inner in walk.blocks(statement)]):
            case [ir.If(condition, first, ()) as last], ir.If(same, second, ()) if same is condition:
                out[-1] = replace(last, then=first + second)
            case _, other:
                out.append(other)
    return tuple(out)


def lower(kernel: ir.Kernel, slots: list[TreeSlot]) -> ir.Kernel:
    lowering = _Lowering(kernel, slots)
    lowering.lower(kernel.body)
    messages = (*kernel.messages, *lowering.builder.messages)
    lowered = simplify_kernel(replace(kernel, body=lowering.builder.finish(), messages=messages))
    return replace(lowered, body=_joined(lowered.body))
