"""Copies what a search reads of each listed particle into the order of the lists, in a loop before the search.

Each cell's list is gone through by the particles of all cells around it. They then read neighbouring numbers, which
fill a vector or a cache line, instead of a particle's number and then its position from anywhere.

Sound if the task writes neither the lists, nor their bounds, nor the arrays that are copied.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ti_runtime.base.dtypes import f32, i32
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import access
from ti_runtime.compiler.optimize.simplify import Simplifier
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter

_MOST_NUMBERS = 3  # With the particle's own number they fill a GPU's widest load.
_FEWEST_VISITS, _FEWEST_IN_ALL = 8, 1 << 16  # to each list, and to all of them
_MOST_ENTRIES = 1 << 28
_DEEPEST_FORMULA = 6

Formula = tuple[Any, ...]
"""A value in terms of some given ones and of memory, such that equal formulas compare equal."""


class _Lists(NamedTuple):
    """The bounds are in terms of a cell's indices, and the numbers in terms of an entry."""

    table: ir.Buffer
    bounds: tuple[Formula, ...]
    numbers: tuple[Formula, ...]


class _Visit(NamedTuple):
    lists: _Lists
    entry: ir.Load
    loads: dict[ir.Load, int]  # with the place of each among the numbers


def _evaluate(builder: Builder, formula: Formula, given: tuple[ir.Value, ...]) -> ir.Value:
    """A list that the search never visits may hold anything, so each index is kept within its array."""
    kind, subject, *parts = formula
    operands = tuple(_evaluate(builder, part, given) for part in parts)
    if kind == "load":
        return builder.load(access.kept_inside(ir.Place(subject, operands[:-1], operands[-1])))
    if kind == "operation":
        return ir.Value(subject[0], subject[1], operands, subject[2])
    value: ir.Value = given[subject] if kind == "given" else subject
    return value


class _Finder:
    def __init__(self, task: ir.LoopTask) -> None:
        self._steady = access.steady_loads(task.body)

    def _formula(self, value: ir.Value, given: tuple[ir.Value, ...], depth: int = _DEEPEST_FORMULA) -> Formula | None:
        if value in given:
            return "given", given.index(value)
        if walk.is_uniform(value):
            return "uniform", value
        if load := self._steady.get(value):
            head: Formula = "load", load.place.storage
        elif value.args and value.op != "assume" and not value.dtype.is_float:
            head = "operation", (value.op, value.dtype, None)  # What is known of its range holds only where it stood.
        else:
            return None
        parts = [
            depth and self._formula(each, given, depth - 1) for each in (walk.operands(load) if load else value.args)
        ]
        return (*head, *parts) if all(parts) else None

    def visit(self, loop: ir.For) -> _Visit | None:
        if loop.step != 1 or loop.hint or loop.axis.index.dtype is not i32 or walk.is_uniform(loop.axis.end):
            return None
        body = loop.body[0].body if len(loop.body) == 1 and isinstance(loop.body[0], ir.Scope) else loop.body
        loads = [each for each in body if isinstance(each, ir.Load) and each.result in self._steady]
        entry = next((each for each in loads if each.place.indices[-1:] == (loop.axis.index,)), None)
        if not entry or entry.result.dtype is not i32 or not isinstance(table := entry.place.storage, ir.Buffer):
            return None
        cell = entry.place.indices[:-1]
        if table.components > 1 or not cell or any(index.dtype is not i32 for index in cell):
            return None
        defined = {loop.axis.index, *(value for each in walk.statements(body) for value in walk.results(each))}
        if not defined.isdisjoint(walk.postorder(cell)):
            return None
        # Only the first array is copied. It may be read after a test, such as that of a particle against itself.
        within = (each for each in walk.statements(body) if isinstance(each, ir.Load) and each.result in self._steady)
        found = {
            load: formula
            for load in within
            if load.result.dtype is f32 and entry.result in walk.postorder(load.place.indices)
            if (formula := self._formula(load.result, (entry.result,)))
        }
        found = {load: formula for load, formula in found.items() if formula[1] is next(iter(found.values()))[1]}
        numbers = tuple(dict.fromkeys(found.values()))
        bounds = tuple(filter(None, (self._formula(bound, cell) for bound in walk.bounds([loop.axis]))))
        if len(bounds) < 2 or not 0 < len(numbers) <= _MOST_NUMBERS:
            return None
        return _Visit(_Lists(table, bounds, numbers), entry, {load: numbers.index(f) for load, f in found.items()})


def _loops(block: ir.Block, times: int) -> Iterator[tuple[ir.For, int]]:
    """Each loop, with how often it begins as far as that is known."""
    for statement in block:
        turns = 1
        if isinstance(statement, ir.For):
            yield statement, times
            turns = walk.known_turns(statement.axis) or 1
        for inner in walk.blocks(statement):
            yield from _loops(inner, times * turns)


class _Copy:
    """For each entry of the table, its numbers and then the entry itself."""

    def __init__(self, lists: _Lists, on_cpu: bool) -> None:
        assert lists.table.layout
        self._lists, (*self.cells, self._capacity) = lists, lists.table.layout.shape
        self.entries, width = math.prod(lists.table.layout.shape), 2 if len(lists.numbers) == 1 else 4
        apart = ir.Layout((self.entries,), (1,), self.entries + 16)
        layout = apart if on_cpu else ir.Layout((self.entries,), (width,), alignment=4 * width)
        self.buffer = ir.Buffer("lined_up", ir.Kind.TMP, f32, 1, (width,), layout)

    def pays(self, visits: int, options: Options) -> bool:
        fits = self.entries <= _MOST_ENTRIES and options.may_take(self.entries * self.buffer.components * f32.size)
        return fits and visits >= max(_FEWEST_IN_ALL, _FEWEST_VISITS * math.prod(self.cells))

    def start(self, cell: tuple[ir.Value, ...]) -> ir.Value:
        flat = ir.ZERO
        for index, extent in zip(cell, self.cells, strict=True):
            flat = flat * extent + index
        return flat * self._capacity

    def at(self, position: ir.Value, number: int) -> ir.Place:
        return ir.Place(self.buffer, (position,), ir.const(number))

    def filling(self, names: tuple[str, ...]) -> ir.LoopTask:
        axes = tuple(ir.Axis(ir.var(i32), ir.ZERO, ir.const(extent)) for extent in self.cells)
        cell, builder = tuple(axis.index for axis in axes), Builder()
        begin, end = (_evaluate(builder, bound, cell) for bound in self._lists.bounds)
        with builder.loop(begin.apply("max", 0), end.apply("min", self._capacity)) as slot:
            entry = builder.load(ir.Place(self._lists.table, (*cell, slot)))
            numbers = [_evaluate(builder, number, (entry,)) for number in self._lists.numbers]
            numbers += [ir.Value("bit_cast", f32, (entry,))] * (self.buffer.components - len(numbers))
            for number, value in enumerate(numbers):
                builder.store(self.at(self.start(cell) + slot, number), value)
        return Simplifier().task(ir.LoopTask(names, axes, body=builder.finish()))


class _Redirector(Rewriter):
    """A loop over a list becomes one over its positions in the copy."""

    def __init__(self, visits: dict[ir.For, tuple[_Visit, _Copy]]) -> None:
        super().__init__()
        self._visits, self._instead = visits, dict[ir.Statement, ir.Block]()

    def statement(self, old: ir.Statement, out: list[ir.Statement]) -> None:
        if old in self._instead:
            out += self._instead[old]
        elif isinstance(old, ir.For) and old in self._visits:
            out.append(self._over_the_copy(old, *self._visits[old]))
        else:
            super().statement(old, out)

    def _over_the_copy(self, loop: ir.For, visit: _Visit, copy: _Copy) -> ir.For:
        start, position, loading = copy.start(self.all(visit.entry.place.indices[:-1])), ir.var(i32), Builder()
        axis = ir.Axis(position, start + self.value(loop.axis.begin), start + self.value(loop.axis.end))
        found = [loading.load(copy.at(position, number)) for number in range(copy.buffer.components)]
        self.values |= {load.result: found[number] for load, number in visit.loads.items()}
        self.values |= {visit.entry.result: ir.Value("bit_cast", i32, (found[-1],)), loop.axis.index: position - start}
        self._instead |= dict.fromkeys(visit.loads, ())
        self._instead[visit.entry] = loading.finish()
        return replace(loop, axis=axis, body=self.block(loop.body))


def line_up(task: ir.LoopTask, options: Options) -> tuple[ir.LoopTask, ...]:
    loops = [each for each in _loops(task.body, math.prod(walk.extents(task.axes) or (0,))) if each[1]]
    if not loops:
        return (task,)
    finder, visits, counts = _Finder(task), {}, Counter[_Lists]()
    for loop, times in loops:
        if visit := finder.visit(loop):
            visits[loop] = visit
            counts[visit.lists] += times
    copies = {lists: _Copy(lists, on_cpu=not options.compute_capability) for lists in counts}
    copies = {lists: copy for lists, copy in copies.items() if copy.pays(counts[lists], options)}
    if not copies:
        return (task,)
    chosen = {loop: (visit, copies[visit.lists]) for loop, visit in visits.items() if visit.lists in copies}
    search = Simplifier().task(replace(task, body=_Redirector(chosen).block(task.body)))
    return *(copy.filling(task.names) for copy in copies.values()), search
