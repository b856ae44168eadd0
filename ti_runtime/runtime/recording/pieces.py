"""The graphs that a stretch of calls could be.

The best is one graph for the whole stretch, as a person would build it. But that fits only a stretch of this very
length, so the stretch is also divided into parts that others may share:

- a loop whose turns have the same scalars is a repeat, whose count is an argument;
- so is a loop over large grids whose scalars change, which then come from a table. Tiling needs a repeat;
- any other loop whose scalars change is written out for some turns, and each call has scalars of its own;
- what lies between the loops is written out likewise.

Scalars are always arguments, so new values never need a new graph. Only a new pattern of equal values may.
"""

from __future__ import annotations

import math
import struct
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ti_runtime.base.dtypes import DataType
from ti_runtime.compiler import abi
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime.footprint import Footprint
from ti_runtime.runtime.periods import Run, run_of, runs, spelled
from ti_runtime.runtime.recording.calls import Call
from ti_runtime.runtime.recording.tables import HEAD_BYTES, MOST_ROWS, Column, steering_scalars

_MOST_WRITTEN_OUT = 32  # calls in one part
_MOST_EXTRA_USES = 48  # beyond the first of each kernel; every use goes through the passes by itself
_SHORTEST_LOOP = 8  # calls
_SHORTEST_STEADY = 32  # calls with the same scalars, within a loop whose scalars change now and then
_FEWEST_TURNS = 3  # of a repeat within a graph, or of one with a table
_LARGE_GRID = 1 << 17  # points; beside a pass over so many, reading a table costs nothing


class Use(NamedTuple):
    """The integers are positions among the arrays and the scalars of the form."""

    kernel: ir.Kernel
    arrays: tuple[int, ...]
    scalars: tuple[int | Column, ...]


class Repeat(NamedTuple):
    body: tuple[Use | Repeat, ...]
    turns: int | None  # None: as often as the first argument says


class Array(NamedTuple):
    dtype: DataType
    element_shape: tuple[int, ...]
    layout: ir.Layout
    slot: ir.FieldSlot | None  # of a field that is filled or copied


class Form(NamedTuple):
    """All that the code of a graph depends on."""

    nodes: tuple[Use | Repeat, ...]
    arrays: tuple[Array, ...]
    row_bytes: int  # of its table, if it has one


@dataclass(frozen=True, eq=False)
class Piece:
    """The calls from `start` to `stop` of a stretch, as a graph."""

    start: int
    stop: int
    form: Form
    arrays: tuple[Footprint, ...]
    calls: tuple[Call, ...]  # one for each distinct use
    turns: int | None  # the count, if the form takes one
    places: Sequence[Sequence[int]]
    """For each call of a turn, where each byte of its scalars goes: among the graph's, or as `~byte` in a row."""

    @cached_property
    def _spread(self) -> tuple[np.ndarray, int] | None:
        """The same for all turns, with the table after the scalars, and the size of both. None if no byte moves."""
        places = np.array([byte for each in self.places for byte in each], np.intp)
        size, turns = int(places.max(initial=-1)) + 1, self.turns or 1
        if row_bytes := self.form.row_bytes:
            rows = size + HEAD_BYTES + row_bytes * np.arange(turns)[:, None]
            return np.where(places < 0, rows + ~places, places).ravel(), int(rows[-1, 0]) + row_bytes
        return None if size == len(places) * turns else (np.tile(places, turns), size)

    def scalars(self, given: bytes) -> bytes | None:
        """Those of the graph and its table, from those of its calls. None if two that it takes as one differ."""
        if self._spread:
            places, size = self._spread
            found = np.zeros(size, np.uint8)
            found[places] = np.frombuffer(given, np.uint8)
            if found.take(places).tobytes() != given:
                return None
            given = found.tobytes()
        return given if self.turns is None else struct.pack("=i", self.turns) + given


_Given = tuple[bytes, ...] | int
"""The scalars of a call, in one turn or in each. A number in their place says that they are this call's alone."""


class _Uses:
    """Numbers the arrays and the scalars of calls, in the order in which they come."""

    def __init__(self) -> None:
        self.arrays: dict[Hashable, tuple[int, Footprint]] = {}
        self.calls: dict[Use, Call] = {}
        self.row_bytes = 0
        self._scalars: dict[Hashable, tuple[int | Column, Sequence[int]]] = {}
        self._count = self._size = 0

    def add(self, call: Call, given: _Given) -> tuple[Use, list[int]]:
        """Scalars of the same name and values are one."""
        arrays = [self.arrays.setdefault(each.key, (len(self.arrays), each))[0] for each in call.arrays]
        scalars, places, names = [], list[int](), Counter[str]()
        for param in call.kernel.params:
            if isinstance(param, ir.Value):
                names[param.attr] += 1  # the components of a vector have one name
                span = slice(len(places), len(places) + param.dtype.size)
                values: tuple[Hashable, ...] = (given,) if isinstance(given, int) else tuple([t[span] for t in given])
                changes = len(set(values)) > 1
                key = param.attr, names[param.attr], param.dtype, values if changes else values[0]
                if key not in self._scalars:
                    self._scalars[key] = (self._column if changes else self._argument)(param.dtype)
                scalars.append(self._scalars[key][0])
                places += self._scalars[key][1]
        use = Use(call.kernel, tuple(arrays), tuple(scalars))
        self.calls.setdefault(use, call)
        return use, places

    def _argument(self, dtype: DataType) -> tuple[int | Column, Sequence[int]]:
        self._count, self._size = self._count + 1, self._size + dtype.size
        return self._count - 1, range(self._size - dtype.size, self._size)

    def _column(self, dtype: DataType) -> tuple[int | Column, Sequence[int]]:
        offset = abi.align(self.row_bytes, dtype.size)
        self.row_bytes = offset + dtype.size
        return Column(dtype, offset), [~byte for byte in range(offset, self.row_bytes)]


def _may_use_its_table(use: Use) -> bool:
    params = (param for param in use.kernel.params if isinstance(param, ir.Value))
    tabled = [param for param, each in zip(params, use.scalars, strict=True) if isinstance(each, Column)]
    return not tabled or steering_scalars(use.kernel).isdisjoint(tabled)


def _has_a_large_grid(call: Call) -> bool:
    shapes = (each.layout.shape for each in (*call.arrays, *call.fields.values()))
    return any(len(shape) > 1 and math.prod(shape) >= _LARGE_GRID for shape in shapes)


def _rolled(text: str, uses: Sequence[Use]) -> tuple[Use | Repeat, ...]:
    return tuple(
        Repeat(_rolled(text[start : start + period], uses), turns) if turns > 1 else uses[ord(text[start])]
        for start, period, turns in runs(text, _FEWEST_TURNS, len(text))
    )


class Stretch:
    def __init__(self, calls: Sequence[Call], scalars: Sequence[bytes]) -> None:
        self.calls, self._scalars = calls, scalars

    def _piece(self, start: int, turns: int | None, given: Sequence[_Given]) -> Piece | None:
        """`given` has an entry for each call of a turn. None if it cannot be a graph, or is too much to compile."""
        items = list(zip(self.calls[start : start + len(given)], given, strict=True))
        distinct, numbering = dict.fromkeys(items), _Uses()
        if len(distinct) > len({call.kernel for call, _ in distinct}) + _MOST_EXTRA_USES:
            return None
        uses, places = zip(*[numbering.add(*item) for item in distinct], strict=True)
        if numbering.row_bytes and not all(map(_may_use_its_table, uses)):
            return None
        nodes = _rolled(text := spelled(items), uses)
        arrays = tuple(each for _, each in numbering.arrays.values())
        kinds = tuple(Array(each.dtype, each.element_shape, each.layout, each.slot) for each in arrays)
        form = Form(nodes if turns is None else (Repeat(nodes, None),), kinds, abi.align(numbering.row_bytes, 8))
        stop, in_order = start + len(given) * (turns or 1), [places[ord(letter)] for letter in text]
        return Piece(start, stop, form, arrays, tuple(numbering.calls.values()), turns, in_order)

    def whole(self) -> Piece | None:
        """None also if it would write out a loop that a table keeps as a repeat."""
        if any(map(_has_a_large_grid, set(self.calls))) and any(part.form.row_bytes for part in self.parts):
            return None
        return self._piece(0, None, list(zip(self._scalars)))

    @cached_property
    def loops(self) -> list[Run]:
        return list(self._loops(spelled(self.calls), 0, min(_SHORTEST_LOOP, len(self.calls) // 2)))

    def turn_near(self, position: int) -> int:
        """Within a loop, the nearest position at which a turn begins."""
        for loop in self.loops:
            if loop.start < position < loop.stop:
                return loop.start + round((position - loop.start) / loop.period) * loop.period
        return position

    @cached_property
    def parts(self) -> list[Piece]:
        """One after the other, they make up the stretch."""
        return list(_filled(self.loops, 0, len(self.calls), self._loop, self._written_out))

    def _loops(self, text: str, offset: int, shortest: int) -> Iterator[Run]:
        """`text` spells the calls from `offset` on."""
        for run in runs(text, 2, len(text)):
            if run.turns > 1 and run.stop - run.start >= shortest:
                # A loop may be met anywhere in its turn. To get one form, begin with the call that was first made.
                begin = offset + run.start
                serials = [call.serial for call in self.calls[begin : begin + run.period]]
                first = min(serials)
                firsts = (k for k, serial in enumerate(serials) if serial == first)
                shift = min(firsts, key=lambda k: serials[k:] + serials[:k])
                yield Run(begin + shift, run.period, run_of(text[: run.stop], run.start + shift, run.period).turns)

    def _loop(self, loop: Run) -> Iterator[Piece]:
        """The same calls come in every turn, but perhaps not the same scalars."""
        span = slice(loop.start, loop.stop)
        text = spelled(zip(self.calls[span], self._scalars[span], strict=True))
        if text == text[: loop.period] * loop.turns:
            return self._steady(loop)
        steady = self._loops(text, loop.start, min(_SHORTEST_STEADY, len(text) * 3 // 4))

        def changing(start: int, stop: int) -> Iterator[Piece]:
            begin = min(stop, start + (loop.start - start) % loop.period)
            yield from self._written_out(start, begin)
            run = Run(begin, loop.period, (stop - begin) // loop.period)
            if piece := self._with_a_table(run):
                yield piece
                run = Run(run.stop, run.period, 0)
            yield from self._turns(run, stop)

        return _filled(steady, loop.start, loop.stop, self._steady, changing)

    def _steady(self, loop: Run) -> Iterator[Piece]:
        if piece := self._piece(
            loop.start, loop.turns, list(zip(self._scalars[loop.start : loop.start + loop.period]))
        ):
            yield piece
        else:
            yield from self._turns(loop, loop.stop)

    def _with_a_table(self, loop: Run) -> Piece | None:
        start, period, turns = loop
        if not (
            _FEWEST_TURNS <= turns <= MOST_ROWS and any(map(_has_a_large_grid, self.calls[start : start + period]))
        ):
            return None
        return self._piece(start, turns, [tuple(self._scalars[start + k : loop.stop : period]) for k in range(period)])

    def _turns(self, loop: Run, stop: int) -> Iterator[Piece]:
        """In powers of two, so that few forms serve for any number of turns. Then comes what is left up to `stop`."""
        start, period, turns = loop
        while turns:
            taken = 1 << min(turns, _MOST_WRITTEN_OUT // period or 1).bit_length() - 1
            yield from self._written_out(start, start + taken * period)
            start, turns = start + taken * period, turns - taken
        yield from self._written_out(start, stop)

    def _written_out(self, start: int, stop: int) -> Iterator[Piece]:
        for begin in range(start, stop, _MOST_WRITTEN_OUT):
            scalars = self._scalars[begin : min(begin + _MOST_WRITTEN_OUT, stop)]
            piece = self._piece(begin, None, [k if each else (b"",) for k, each in enumerate(scalars)])
            assert piece is not None
            yield piece


def _filled(
    loops: Iterable[Run],
    start: int,
    stop: int,
    of_loop: Callable[[Run], Iterator[Piece]],
    of_gap: Callable[[int, int], Iterator[Piece]],
) -> Iterator[Piece]:
    for loop in loops:
        yield from of_gap(start, loop.start)
        yield from of_loop(loop)
        start = loop.stop
    yield from of_gap(start, stop)
