"""Loads, stores and atomics on the fields of a tree."""

from collections.abc import Callable, Collection, Iterator, Sequence

from ti_runtime.base.dtypes import i32, u1, u64
from ti_runtime.compiler.trees.bits import Word, widened
from ti_runtime.compiler.trees.cells import Cell, Cells
from ti_runtime.compiler.trees.layout import Array, layout_of
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder, combined, pair
from ti_runtime.ir.ops import CAS
from ti_runtime.ir.trees import Leaf, MemberBuffer


def member_of(place: ir.Place) -> MemberBuffer:
    assert isinstance(place.storage, MemberBuffer)
    return place.storage


def _components(place: ir.Place) -> Sequence[int]:
    """Those that the place may be."""
    count = member_of(place).components
    if place.component.op == "const":
        return [k for k in range(count) if k == place.component.attr]
    return range(count)


def arrays_of(place: ir.Place) -> set[Array]:
    member = member_of(place)
    return {layout_of(member.slot).values[member.position, k] for k in _components(place)}


def is_in_one_word(place: ir.Place) -> bool:
    """Whether it is certain to be one quantized number."""
    member, components = member_of(place), _components(place)
    leaves = member.slot.tree.members[member.position].leaves
    return place.component.op == "const" and any(leaves[k].quant for k in components)


class Elements:
    """`owned` has the arrays of which no two threads write the same element. None stands for all, in serial code."""

    def __init__(self, cells: Cells, builder: Builder, owned: Collection[Array] | None) -> None:
        self._cells, self._layout, self._builder, self._owned = cells, cells.layout, builder, owned

    def _each(self, place: ir.Place) -> Iterator[ir.Place]:
        """The place, or else each that it may be, within a branch."""
        if self._layout.is_whole(member_of(place).position) or place.component.op == "const":
            yield place
            return
        for k in _components(place):
            with self._builder.when(place.component.apply("eq", k, u1)):
                known = dict(self._cells.known)
                yield ir.Place(place.storage, place.indices, ir.const(k))
                self._cells.known = known
        self._cells.forget(even_active=False)

    def _leaf(self, place: ir.Place) -> tuple[Leaf, Array]:
        position = member_of(place).position
        component = 0 if self._layout.is_whole(position) else place.component.attr
        return self._layout.tree.members[position].leaves[component], self._layout.values[position, component]

    def _find(self, place: ir.Place, activates: bool) -> tuple[Cell, ir.Place, Word]:
        """The cell, where the number or its word lies, and how to read that word."""
        leaf, array = self._leaf(place)
        cell = self._cells.find(leaf.node, place.indices, activates)
        number, shift = cell.number, ir.ZERO
        if leaf.quant and self._layout.tree.nodes[leaf.node].kind == "quant_array":
            count = self._layout.of_node[leaf.node].count
            number, shift = number // count, (number % count).cast(i32) * leaf.quant.bits
        return cell, array.at(number, place.component if array.element_shape else 0), Word(self._layout.sharers, shift)

    def _result(self, place: ir.Place, make: Callable[[ir.Place], ir.Value]) -> ir.Value:
        result = ir.Place(self._builder.local(place.storage.dtype))
        for each in self._each(place):
            self._builder.store(result, make(each))
        return self._builder.load(result)

    def load(self, place: ir.Place) -> ir.Value:
        def read(each: ir.Place) -> ir.Value:
            (cell, where, word), leaf = self._find(each, activates=False), self._leaf(each)[0]
            found = self._builder.load(where)
            number = word.number(widened(found), leaf) if leaf.quant else found
            return ir.select(cell.exists, number, ir.const(0, number.dtype))

        return self._result(place, read)

    def address(self, place: ir.Place) -> ir.Value:
        where, first = self._find(place, activates=False)[1], ir.var(u64)
        buffer = self._leaf(place)[1].buffer
        self._builder.emit(ir.Call((first,), "ti_address", (), buffer, header="address.h"))
        return first + (where.indices[0] * buffer.components + where.component) * buffer.dtype.size

    def _is_alone(self, array: Array) -> bool:
        return self._owned is None or array in self._owned

    def _change(self, where: ir.Place, array: Array, change: Callable[[ir.Value], ir.Value]) -> ir.Value:
        """Changes a word as one step, and gives what it was."""
        builder = self._builder
        first = builder.load(where)
        if self._is_alone(array):
            builder.store(where, change(widened(first)))
            return widened(first)
        builder.store(seen := ir.Place(builder.local(first.dtype)), first)
        with builder.collect() as attempt:
            before = builder.load(seen)
            found = builder.atomic(CAS, where, pair(before, change(widened(before)).cast(before.dtype)))
            builder.emit(ir.If(found.apply("eq", before, u1), (ir.Exit(done := ir.Label()),)))
            builder.store(seen, found)
        builder.emit(ir.Scope(done, (ir.Forever(tuple(attempt)),)))
        return widened(builder.load(seen))

    def store(self, place: ir.Place, value: ir.Value) -> None:
        for each in self._each(place):
            if self._leaf(each)[0].quant:
                self.store_in_word([(each, value)])
                continue
            cell, where, _ = self._find(each, activates=True)
            with self._builder.when(cell.exists):
                self._builder.store(where, value)

    def store_in_word(self, stores: Sequence[tuple[ir.Place, ir.Value]]) -> None:
        """The places are quantized numbers of one word."""
        cell, where, word = self._find(stores[0][0], activates=True)
        values = {self._leaf(place)[0]: value for place, value in stores}
        with self._builder.when(cell.exists):
            self._change(where, self._leaf(stores[0][0])[1], lambda bits: word.holding(bits, values))

    def atomic(self, op: str, place: ir.Place, value: ir.Value) -> ir.Value:
        def update(each: ir.Place) -> ir.Value:
            (cell, where, word), (leaf, array) = self._find(each, activates=True), self._leaf(each)
            before = ir.Place(self._builder.local(value.dtype))

            def change(bits: ir.Value) -> ir.Value:
                if op == "add" and leaf not in self._layout.sharers:
                    return word.plus(bits, leaf, value)
                return word.holding(bits, {leaf: combined(op, word.number(bits, leaf), value)})

            with self._builder.when(cell.exists):
                if leaf.quant:
                    self._builder.store(before, word.number(self._change(where, array, change), leaf))
                else:
                    apply = self._builder.update if self._is_alone(array) else self._builder.atomic
                    self._builder.store(before, apply(op, where, value))
            return self._builder.load(before)

        return self._result(place, update)
