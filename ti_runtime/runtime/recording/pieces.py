"""The graphs that a stretch of calls could be.

The best is one graph for the whole stretch, as a person would build it. But that fits only a stretch of this very
length, so the stretch is also divided into parts that others may share:

- a loop whose turns have the same scalars is a repeat, whose count is an argument;
- a loop whose scalars change is written out for some turns, and each call has scalars of its own;
- what lies between the loops is written out likewise.

Scalars are always arguments, so new values never need a new graph. Only a new pattern of equal values may.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ti_runtime.base.dtypes import DataType
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime.footprint import Footprint
from ti_runtime.runtime.periods import Run, run_of, runs, spelled
from ti_runtime.runtime.recording.calls import Call

_MOST_WRITTEN_OUT = 32  # calls in one part
_MOST_EXTRA_USES = 48  # beyond the first of each kernel; every use goes through the passes by itself
_SHORTEST_LOOP = 8  # calls
_SHORTEST_STEADY = 32  # calls with the same scalars, within a loop whose scalars change now and then
_FEWEST_TURNS = 3  # of a repeat within a graph


class Use(NamedTuple):
    """The numbers are positions among the arrays and the scalars of the form."""

    kernel: ir.Kernel
    arrays: tuple[int, ...]
    scalars: tuple[int, ...]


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


@dataclass(frozen=True, eq=False)
class Piece:
    """The calls from `start` to `stop` of a stretch, as a graph."""

    start: int
    stop: int
    form: Form
    arrays: tuple[Footprint, ...]
    calls: tuple[Call, ...]  # one for each distinct use
    turns: int | None  # the count, if the form takes one
    sources: Sequence[Sequence[int]]  # for each call of one turn, where each byte of its scalars is in the graph's

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Where to find the graph's bytes among those of the calls, and the reverse. None if they are the same."""
        spread = np.array([byte for each in self.sources for byte in each] * (self.turns or 1), np.intp)
        gather = np.unique(spread, return_index=True)[1]
        return None if len(gather) == len(spread) else (gather, spread)

    def scalars(self, given: bytes) -> bytes | None:
        """Those of the graph, from those of its calls, joined. None if two that it takes as one are not equal."""
        if self._tables:
            gather, spread = self._tables
            found = np.frombuffer(given, np.uint8).take(gather)
            if found.take(spread).tobytes() != given:
                return None
            given = found.tobytes()
        return given if self.turns is None else struct.pack("=i", self.turns) + given


class _Uses:
    """Numbers the arrays and the scalars of calls, in the order in which they come."""

    def __init__(self) -> None:
        self.arrays: dict[Hashable, tuple[int, Footprint]] = {}
        self.calls: dict[Use, Call] = {}
        self._scalars: dict[Hashable, tuple[int, range]] = {}
        self._size = 0

    def add(self, call: Call, scalars: bytes | int) -> tuple[Use, list[int]]:
        """Scalars of the same name and value are one. Given a number in their place, they are this call's alone."""
        arrays = [self.arrays.setdefault(each.key, (len(self.arrays), each))[0] for each in call.arrays]
        numbers, sources, names = [], list[int](), Counter[str]()
        for param in call.kernel.params:
            if isinstance(param, ir.Value):
                size, at = param.dtype.size, len(sources)
                names[param.attr] += 1  # the components of a vector have one name
                value = scalars[at : at + size] if isinstance(scalars, bytes) else scalars
                if (key := (param.attr, names[param.attr], param.dtype, value)) not in self._scalars:
                    self._scalars[key] = len(self._scalars), range(self._size, self._size + size)
                    self._size += size
                numbers.append(self._scalars[key][0])
                sources += self._scalars[key][1]
        use = Use(call.kernel, tuple(arrays), tuple(numbers))
        self.calls.setdefault(use, call)
        return use, sources


def _rolled(text: str, uses: Sequence[Use]) -> tuple[Use | Repeat, ...]:
    return tuple(
        Repeat(_rolled(text[start : start + period], uses), turns) if turns > 1 else uses[ord(text[start])]
        for start, period, turns in runs(text, _FEWEST_TURNS, len(text))
    )


class Stretch:
    def __init__(self, calls: Sequence[Call], scalars: Sequence[bytes]) -> None:
        self.calls, self._scalars = calls, scalars

    def _piece(self, start: int, period: int, turns: int | None, shares_scalars: bool) -> Piece | None:
        """None if it would be too much to compile."""
        calls, given = self.calls[start : start + period], self._scalars[start : start + period]
        tags = given if shares_scalars else [k if scalars else b"" for k, scalars in enumerate(given)]
        items = list(zip(calls, tags, strict=True))
        distinct, numbering = dict.fromkeys(items), _Uses()
        if len(distinct) > len({call.kernel for call, _ in distinct}) + _MOST_EXTRA_USES:
            return None
        uses, sources = zip(*[numbering.add(*item) for item in distinct], strict=True)
        nodes = _rolled(text := spelled(items), uses)
        arrays = tuple(each for _, each in numbering.arrays.values())
        kinds = tuple(Array(each.dtype, each.element_shape, each.layout, each.slot) for each in arrays)
        form = Form(nodes if turns is None else (Repeat(nodes, None),), kinds)
        stop, in_order = start + period * (turns or 1), [sources[ord(letter)] for letter in text]
        return Piece(start, stop, form, arrays, tuple(numbering.calls.values()), turns, in_order)

    def whole(self) -> Piece | None:
        return self._piece(0, len(self.calls), None, shares_scalars=True)

    @cached_property
    def loops(self) -> list[Run]:
        return list(self._loops(spelled(self.calls), 0, min(_SHORTEST_LOOP, len(self.calls) // 2)))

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
            yield from self._turns(Run(begin, loop.period, (stop - begin) // loop.period), stop)

        return _filled(steady, loop.start, loop.stop, self._steady, changing)

    def _steady(self, loop: Run) -> Iterator[Piece]:
        if piece := self._piece(*loop, shares_scalars=True):
            yield piece
        else:
            yield from self._turns(loop, loop.stop)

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
            piece = self._piece(begin, min(_MOST_WRITTEN_OUT, stop - begin), None, shares_scalars=False)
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
