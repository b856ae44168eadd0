"""Divides a repeat's turns among passes, and gives those their shadows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from ti_runtime.base.options import Options
from ti_runtime.compiler.cuda.streams.flow import Flow
from ti_runtime.compiler.cuda.streams.shapes import Estimates, Shape
from ti_runtime.compiler.cuda.streams.strips import Pass
from ti_runtime.compiler.cuda.time_tiles import is_small_pair
from ti_runtime.compiler.optimize.simplify import simplify
from ti_runtime.compiler.tiling.chain import Chain
from ti_runtime.compiler.tiling.flatten import NotTileable
from ti_runtime.compiler.tiling.search import with_chains_tiled
from ti_runtime.compiler.tiling.shadows import bytes_of, shadow_of
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter
from ti_runtime.ir.schedule import Node, Repeat, Schedule, times

_FEWEST_POINTS = 1 << 14
_MOST_TURNS, _MOST_STEPS = 12, 48  # in one pass
_LEAST_GAIN = 1.2
_LIKELY_COUNTS = (10, 50, 1000)  # of a repeat whose count is an argument

Shadows = dict[ir.Buffer, ir.Buffer]


@dataclass(frozen=True)
class _Way:
    """Passes of so many turns each. The last of all must store the temporaries too, unless plain turns follow."""

    flow: Flow
    shape: Shape
    time: float
    last: "_Way | None" = None


class _Tiler:
    """All chains of a schedule use the same shadows, as each ends with its results in the arrays."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._shadows: dict[tuple[ir.Buffer, int], ir.Buffer] = {}

    def _sets_that_fit(self, arrays: Sequence[ir.Buffer]) -> int:
        """Of shadows for these arrays. A second set lets an odd number of passes end in the arrays."""
        taken = dict(self._shadows)
        for number in range(2):
            taken |= {(array, number): shadow_of(array) for array in arrays}
            if bytes_of(taken.values()) > self._options.spare_memory:
                return number
        return 2

    def _ways(self, chain: Chain, estimates: Estimates, most_turns: int) -> Iterator[_Way]:
        def best(turns: int, stored: frozenset[ir.Buffer]) -> _Way | None:
            flows = [Flow(chain, turns, stored, prefetches) for prefetches in (False, True)] if stored else []
            ways = (_Way(flow, shape, time) for flow in flows for time, shape in estimates.ways(flow))
            return min(ways, key=lambda way: way.time, default=None)

        for turns in range(1, min(most_turns, _MOST_TURNS, max(1, _MOST_STEPS // len(chain.stages))) + 1):
            last = best(turns, frozenset(chain.arrays))
            way = (best(turns, frozenset(chain.arrays) - chain.temporaries) if chain.temporaries else None) or last
            if way is None:
                return
            yield replace(way, last=last)

    def _passes(self, way: _Way, count: int, is_known: bool) -> int:
        """How many to take of a count. If that is known only at run time, one turn at least is left to plain tasks."""
        passes = max(0, count - (not is_known or way.last is None)) // way.flow.turns
        if not (shadowed := _shadowed(way)):
            return passes
        sets = self._sets_that_fit(shadowed)
        return 0 if not sets else passes if is_known and sets == 2 and passes > 1 else passes // 2 * 2

    def tiled(self, chain: Chain, count: ir.Value | None) -> tuple[Node, ...]:
        known = 1 if count is None else count.attr if count.op == "const" else None
        estimates = Estimates(chain, self._options)

        def loss(way: _Way) -> float:
            """Its time over that of plain turns."""
            ratios = []
            for turns in _LIKELY_COUNTS if known is None else [known]:
                passes = self._passes(way, turns, known is not None)
                left = turns - passes * way.flow.turns
                ending = way.last.time - way.time if way.last and not left else 0
                ratios.append((passes * way.time + ending + left * estimates.plain_turn) / turns / estimates.plain_turn)
            return float(math.prod(ratios) ** (1 / len(ratios)))

        if not (ways := list(self._ways(chain, estimates, known or _MOST_TURNS))):
            raise NotTileable("one turn does not fit in a thread's registers")
        if loss(way := min(ways, key=loss)) * _LEAST_GAIN > 1:
            if (shadowed := _shadowed(way)) and not self._sets_that_fit(shadowed):
                raise NotTileable(f"there is no memory to spare for a shadow of `{shadowed[0].name}`")
            raise NotTileable("working out the rims twice would cost more than it saves")
        return self._counted(way, count) if count and known is None else self._nodes(way, known or 1)

    def _set(self, way: _Way, number: int) -> Shadows:
        return {array: self._shadows.setdefault((array, number), shadow_of(array)) for array in _shadowed(way)}

    def _counted(self, way: _Way, count: ir.Value) -> tuple[Node, ...]:
        launch, there = _Launches(way, self._set(way, 0)), self._set(way, 0)
        body = launch.of({}, there) + (launch.of(there, {}) if there else ())
        divisor = way.flow.turns * (2 if there else 1)
        remainder = Repeat(way.flow.chain.tasks, count, divisor=divisor, is_remainder=True)
        return Repeat(body, count, divisor=divisor), remainder

    def _nodes(self, way: _Way, count: int) -> tuple[Node, ...]:
        passes, there = self._passes(way, count, True), self._set(way, 0)
        launch, left = _Launches(way, there), count - passes * way.flow.turns
        ending = launch if left or not way.last or not way.flow.chain.temporaries else _Launches(way.last, there)
        if not there:
            return *times(launch.of({}, {}), passes - 1), *ending.of({}, {}), *times(way.flow.chain.tasks, left)
        nodes = *times(launch.of({}, there) + launch.of(there, {}), passes // 2 - 1), *launch.of({}, there)
        if passes % 2:
            nodes, there = (*nodes, *launch.of(there, self._set(way, 1))), self._set(way, 1)
        return *nodes, *ending.of(there, {}), *times(way.flow.chain.tasks, left)


def _shadowed(way: _Way) -> list[ir.Buffer]:
    return list(dict.fromkeys(way.flow.shadowed + (way.last.flow.shadowed if way.last else [])))


class _Launches:
    """One pass, from and to any set of shadows. No set stands for the arrays themselves."""

    def __init__(self, way: _Way, shadows: Shadows) -> None:
        self._chain, self._turns, self._shadows = way.flow.chain, way.flow.turns, shadows
        self._function = Pass(way.flow, way.shape, shadows).function()
        self._made = cache(self._make)

    def of(self, sources: Shadows, targets: Shadows) -> tuple[Node, ...]:
        return self._made(*(tuple(each.get(array, array) for array in self._shadows) for each in (sources, targets)))

    def _make(self, sources: tuple[ir.Buffer, ...], targets: tuple[ir.Buffer, ...]) -> tuple[Node, ...]:
        chain, builder = self._chain, Builder()
        swapped = zip([*self._shadows, *self._shadows.values()], sources + targets, strict=True)
        function = replace(self._function, main=Rewriter(storages=dict(swapped)).block(self._function.main))
        work = f"{self._turns} turns at once" if self._turns > 1 else "all these loops at once"
        if shadows := [each for each in targets if each.kind is ir.Kind.TMP]:
            work += f", into {', '.join(f'a {each.name}' for each in shadows)} ({bytes_of(shadows) / 2**20:.1f} MiB)"
        task = ir.MappedTask(chain.names, chain.axes, (function,), work)
        if not chain.scalars.places:
            return (task,)
        with builder.loop(ir.ZERO, ir.const(self._turns), hint=ir.Hint.ROLLED):
            chain.scalars.turn(builder, chain.scalars.places)
        return task, ir.SerialTask(chain.names, simplify(builder.finish()))


def stream_chains(schedule: Schedule, options: Options) -> Schedule:
    leaves = is_small_pair if options.runs("time_tiles") else lambda repeat: False
    return with_chains_tiled(schedule, _Tiler(options).tiled, _FEWEST_POINTS, leaves)
