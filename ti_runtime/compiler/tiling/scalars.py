"""The part of a chain that is the same at every point: clocks, counters, the launch number and what follows from them.

It never depends on the grid, so each thread can work it out for all the turns of a pass before it starts.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ti_runtime.compiler.tiling.flatten import Flat, NotTileable, Read, Write, array_of, existing
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter

Values = dict[ir.Value, ir.Value]
_Cell = tuple[ir.Buffer, tuple[int, ...]]


def _cell(access: Read | Write) -> _Cell:
    coordinates = (*access.place.indices, access.place.component)
    if any(coordinate.op != "const" for coordinate in coordinates):
        raise NotTileable(f"indexes `{array_of(access).name}`, which serial code writes, at run time")
    return array_of(access), tuple(coordinate.attr for coordinate in coordinates)


class Scalars:
    """Is shown the code of one turn in order, by `take_from`."""

    def __init__(self, writes: Iterable[Write]) -> None:
        """`writes` are all those that are not to the grid."""
        places = {_cell(write): write.place for write in writes}
        self._arrays = {array for array, _ in places}
        self._at_start = {cell: ir.var(cell[0].dtype) for cell in places}
        self._now = dict(self._at_start)
        self.places = {self._at_start[cell]: place for cell, place in places.items()}
        """Of each number that a turn changes, by the variable for its value at the turn's start."""
        self._read_places: dict[ir.Value, ir.Place] = {}
        self.given: Values = {}
        """The variables that the grid's code uses, and what each stands for."""

    def _is_uniform(self, value: ir.Value) -> bool:
        known = self.places, self._read_places
        return all(leaf.op != "var" or any(leaf in each for each in known) for leaf in walk.postorder([value]))

    def take_from(self, flat: Flat, grid: Collection[ir.Buffer]) -> Flat:
        """The code that is left for the grid, in terms of `given`."""
        copier, reads, writes = Rewriter(), [], []
        for read in flat.reads:
            place, array = copier.place(read.place), array_of(read)
            if array in self._arrays and _cell(read) in self._now:
                copier.values[read.result] = self._now[_cell(read)]
            elif array not in grid and all(map(self._is_uniform, (*place.indices, place.component))):
                self._read_places[copier.define(read.result)] = place
            else:
                reads.append(replace(read, place=place))
        for write in flat.writes:
            new = Write(copier.place(write.place), copier.value(write.value), copier.value(write.condition))
            if array_of(write) in grid:
                writes.append(new)
            elif self._is_uniform(new.value) and self._is_uniform(new.condition):
                self._now[_cell(write)] = ir.select(new.condition, new.value, self._now[_cell(write)])
            else:
                raise NotTileable(f"copies from the grid into `{array_of(write).name}`")
        return self._with_given(Flat(flat.axes, tuple(reads), tuple(writes)))

    def _with_given(self, flat: Flat) -> Flat:
        roots = [value for write in flat.writes for value in (write.value, write.condition)]
        roots += [value for read in flat.reads for value in (*read.place.indices, read.place.component)]
        varying: set[ir.Value] = set()
        for value in walk.postorder(list(roots)):
            if not varying.isdisjoint(value.args) or (value.op == "var" and not self._is_uniform(value)):
                varying.add(value)
                roots += value.args
        names = {v: ir.var(v.dtype) for v in roots if v not in varying and v.op not in ("const", "arg")}
        self.given |= {name: value for value, name in names.items()}
        copier = Rewriter(names)
        reads = (replace(read, place=copier.place(read.place)) for read in flat.reads)
        writes = (Write(w.place, copier.value(w.value), copier.value(w.condition)) for w in flat.writes)
        return Flat(flat.axes, tuple(reads), tuple(writes))

    def _changing(self) -> set[ir.Value]:
        """The values that differ from turn to turn."""
        changing = set(self.places)

        def changes(roots: Sequence[ir.Value]) -> bool:
            for value in walk.postorder(roots):
                if not changing.isdisjoint(value.args):
                    changing.add(value)
            return not changing.isdisjoint(roots)

        for name, place in self._read_places.items():
            if changes((*place.indices, place.component)):
                changing.add(name)
        changes(list(self.given.values()))
        return changing

    def _load(self, builder: Builder, copier: Rewriter, wanted: Iterable[ir.Value]) -> None:
        for result in wanted:
            copier.values[result] = builder.load(existing(copier.place(self._read_places[result])))

    def unchanging(self, builder: Builder) -> Values:
        """Those of `given` that are the same in every turn."""
        copier, changing = Rewriter(), self._changing()
        self._load(builder, copier, (result for result in self._read_places if result not in changing))
        return {name: copier.value(value) for name, value in self.given.items() if value not in changing}

    def start(self, builder: Builder) -> dict[ir.Value, ir.Place]:
        """A private copy of each number that a turn changes."""
        copies = {name: ir.Place(builder.local(name.dtype)) for name in self.places}
        for name, copy in copies.items():
            builder.store(copy, builder.load(self.places[name]))
        return copies

    def turn(self, builder: Builder, places: dict[ir.Value, ir.Place]) -> Values:
        """Takes one turn on the numbers in these places, and returns the rest of `given` for it."""
        copier, changing = Rewriter({name: builder.load(place) for name, place in places.items()}), self._changing()
        self._load(builder, copier, self._read_places)
        for cell, name in self._at_start.items():
            builder.store(places[name], copier.value(self._now[cell]))
        return {name: copier.value(value) for name, value in self.given.items() if value in changing}
