"""Runs neighbouring points side by side in the lanes of vectors, through branches and loops, as a GPU's warp does.

Sound because the iterations of a parallel loop may be interleaved in any way. Each keeps the order of its own
statements and the rounding of each operation, and touches no memory that it would not touch alone. An iteration that
waits for another could wait for ever, so a loop is left alone if an inner loop reads by atomics.

This file decides where it pays. `emit/lockstep.py` writes the code.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from ti_runtime.base import dtypes
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import cost
from ti_runtime.compiler.analysis.carried import carried
from ti_runtime.compiler.cpu.lanes import WIDEST_ROW, Lanes, is_wide_sinusoid
from ti_runtime.compiler.cpu.past_branches import carry_past_branches
from ti_runtime.compiler.optimize.demote_atomics import demote
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import with_blocks

_FEWEST_OF_A_LINE, _FEWEST_OF_A_GRID, _NARROWEST_ROW = 512, 2048, 12  # points
_SHORTEST_LONG_ROW = 256
_MOST_NUMBERS = 1024  # in the variables of one iteration, which are all on the stack once for each lane

# Prices, in simple scalar operations.
_BRANCH = 4  # for the times that it is not foreseen
_GATHER, _BY_LANE = 6, 3  # for each lane: of a load from anywhere, and of a statement that lanes run in turn
_GAIN = 8  # of a vector operation on numbers of 32 bits
_IDLING = 1.5  # in a loop that lanes leave at different times
_UNKNOWN_TURNS = 16
_MARGIN = 1.25

_LARGEST_DOUBLED, _LEAST_OF_A_PARTICLE = 60, 100  # statements and values
_MOST_UNROLLED, _LARGEST_UNROLLED = 9, 300  # turns, and the statements and values of all of them


def is_wide_enough(task: ir.LoopTask) -> bool:
    """Otherwise the stretches of a row that fall to one part would leave most lanes empty."""
    shape, fewest = walk.extents(task.axes), _FEWEST_OF_A_LINE if len(task.axes) == 1 else _FEWEST_OF_A_GRID
    return not 0 < walk.known_turns(task.axes[-1]) < _NARROWEST_ROW and (not shape or math.prod(shape) >= fewest)


def is_possible(loop: ir.For) -> bool:
    numbers, lanes = 0, Lanes(loop)
    for statement in walk.statements(loop.body):
        match statement:
            case ir.Declare(local):
                numbers += local.components
            case ir.Call(name=name, target=target) if isinstance(target, ir.Local) and name.startswith("ti_fold<"):
                pass
            case ir.Call() | ir.Recursion() | ir.Invoke() | ir.Atomic(value=ir.Value(dtype=dtypes.u1)):
                return False
            case ir.Atomic(op="cas"):
                return False
            case ir.Store(ir.Place(ir.Local() as local) as place) if local not in lanes.own and not lanes.stride(place):
                return False
            case ir.Load(place=place) | ir.Store(place=place) | ir.Atomic(place=place):
                # Messages keep their order.
                if place.storage in (ir.LOG, ir.FAULT) or place.storage.dtype is dtypes.f16:
                    return False
            case ir.For(body=body) | ir.Forever(body):
                if any(isinstance(each, ir.Atomic) and each.result for each in walk.statements(body)):
                    return False
    has_halves = any(value.dtype is dtypes.f16 for value in walk.values(loop.body))
    return numbers <= _MOST_NUMBERS and not has_halves and not walk.escapes(loop)


def _has_loops_or_atomics(loop: ir.For) -> bool:
    return any(isinstance(each, ir.For | ir.Forever | ir.Atomic) for each in walk.statements(loop.body))


def _takes_wide_sinusoids(loop: ir.For) -> bool:
    return any(map(is_wide_sinusoid, walk.values(loop.body)))


def _vectorises_alone(loop: ir.For) -> bool:
    """Whether the C++ compiler is likely to put this inner loop's own turns into vectors."""
    statements, lanes = list(walk.statements(loop.body)), Lanes(loop)
    if _has_loops_or_atomics(loop) or walk.escapes(loop):
        return False
    places = [each.place for each in statements if isinstance(each, ir.Load | ir.Store)]
    return (
        loop.hint is not ir.Hint.SCALAR
        and not _takes_wide_sinusoids(loop)
        and all(lanes.stride(place) in range(WIDEST_ROW + 1) for place in places)
        and not any(local.dtype.is_float and local.components == 1 for local in carried(loop))
    )


class _Estimate:
    """The prices of one iteration, when it runs alone and as one of a vector."""

    def __init__(self, loop: ir.For, options: Options) -> None:
        self._lanes, self._options = Lanes(loop), options
        self._seen: set[ir.Value] = set()

    def _is_by_lane(self, value: ir.Value) -> bool:
        if value.op in ("quot", "rem", "floordiv", "mod", "pow") and not value.dtype.is_float:
            return value.args[1].op != "const"
        is_from_library = value.dtype is dtypes.f64 and value.op in ("tan", "pow")
        return is_from_library or (value.op in cost.TRANSCENDENTAL and not self._options.fast_math)

    def block(self, block: ir.Block) -> tuple[float, float]:
        alone = together = 0.0
        in_rows: set[ir.Statement] = set()
        for position, statement in enumerate(block):
            new = walk.postorder(walk.operands(statement), self._seen)
            self._seen.update(new)
            for value in (value for value in new if value.args and self._lanes.varies(value)):
                price = cost.price([value])
                alone += price
                together += price * _IDLING if self._is_by_lane(value) else price * max(value.dtype.size / 4, 1) / _GAIN
            own, shared = self._statement(statement)
            alone, together = alone + own, together + (1 / _GAIN if statement in in_rows else shared)
            if statement not in in_rows and (
                isinstance(statement, ir.Load) or self._lanes.stores_elements(block, position)
            ):
                in_rows.update(self._lanes.row_at(block, position))
        return alone, together

    def _statement(self, statement: ir.Statement) -> tuple[float, float]:
        lanes = self._lanes
        match statement:
            case ir.Load(place=place) | ir.Store(place=place) if place.storage in lanes.own:
                return (1, _GATHER) if lanes.varies(place.component) else (0, 0.5 / _GAIN)
            case ir.Load(place=place):
                stride = lanes.stride(place)
                return 1, _GATHER if stride is None or not 0 <= stride <= WIDEST_ROW else max(stride**2, 1) / _GAIN
            case ir.Store(place=place):
                return 1, 1 / _GAIN if lanes.stride(place) == 1 else _BY_LANE
            case ir.Atomic(place=place):
                price = 20 if isinstance(place.storage, ir.Buffer) else 1
                return price, price + _BY_LANE
            case ir.If(condition, then, otherwise):
                alone, together = map(sum, zip(self.block(then), self.block(otherwise), strict=True))
                if not lanes.varies(condition):
                    return alone / 2, together / 2
                return alone / 2 + _BRANCH, together + _BRANCH / _GAIN
            case ir.For(axis, body):
                alone, together = self.block(body)
                is_ragged = lanes.varies(axis.begin) or lanes.varies(axis.end) or walk.escapes(statement)
                turns = walk.known_turns(axis) or _UNKNOWN_TURNS
                alone = (alone + 1) / (_GAIN if _vectorises_alone(statement) else 1)
                return turns * alone, turns * (together + 1 / _GAIN) * (_IDLING if is_ragged else 1)
            case ir.Forever(body):
                alone, together = self.block(body)
                return _UNKNOWN_TURNS * alone, _UNKNOWN_TURNS * together * _IDLING
            case ir.Scope(_, body):
                return self.block(body)
        return 0, 0


def _stays_a_loop(statement: ir.Statement) -> bool:
    """The C++ compiler unrolls the others, and can then put the points into vectors by itself."""
    if isinstance(statement, ir.For):
        turns = walk.known_turns(statement.axis)
        is_short = 0 < turns <= _MOST_UNROLLED and turns * cost.size(statement.body) <= _LARGEST_UNROLLED
        return not is_short or walk.escapes(statement)
    return isinstance(statement, ir.Forever)


def is_plain(loop: ir.For) -> bool:
    """Whether it is simple arithmetic on floats that lie side by side."""
    lanes = Lanes(loop)
    for each in walk.statements(loop.body):
        if isinstance(each, ir.Load | ir.Store | ir.Atomic):
            storage, stride = each.place.storage, lanes.stride(each.place)
            if isinstance(each, ir.Load) or isinstance(storage, ir.Local):
                is_quick = stride in (0, 1)
            else:
                is_quick = isinstance(each, ir.Store) and stride == 1
            if not (is_quick and (storage.dtype.is_float or storage in lanes.own)):
                return False
        elif not isinstance(each, ir.Declare | ir.If):
            return False
    return not any(value.op in cost.TRANSCENDENTAL for value in walk.values(loop.body)) and is_possible(loop)


def has_dear_loops(loop: ir.For, options: Options) -> bool:
    """Whether it has inner loops, and its points would get through them sooner together."""
    if not (any(map(_stays_a_loop, walk.statements(loop.body))) and is_possible(loop)):
        return False
    return _is_sooner_together(loop, options)


def _is_sooner_together(loop: ir.For, options: Options, margin: float = _MARGIN) -> bool:
    alone, together = _Estimate(loop, options).block(loop.body)
    return together * margin < alone


def _is_in_place(loop: ir.For) -> bool:
    """Whether it reads its neighbours in an array that it writes.

    The C++ compiler takes those for the results of earlier points, and so runs the points one by one.
    """
    statements = [each for each in walk.statements(loop.body) if isinstance(each, ir.Load | ir.Store)]
    stores = {each.place.storage: each.place.indices for each in statements if isinstance(each, ir.Store)}
    return any(stores.get(each.place.storage, each.place.indices) != each.place.indices for each in statements)


def _is_dear_in_place(loop: ir.For, options: Options) -> bool:
    """Whether it also sums a series, as a Metropolis sweep does."""
    has_series = any(value.op in cost.TRANSCENDENTAL for value in walk.values(loop.body))
    return _is_in_place(loop) and has_series and is_possible(loop) and _is_sooner_together(loop, options)


def has_wide_sinusoids(loop: ir.For, options: Options) -> bool:
    has_some = options.fast_math and _takes_wide_sinusoids(loop)
    return has_some and is_possible(loop) and _is_sooner_together(loop, options)


def _is_of_particles(loop: ir.For, options: Options) -> bool:
    """Whether it gathers by indices from data, or fills the tables of `scatter_later`, and has much to work out.

    The C++ compiler would fetch each number by itself, and gives up at most branches.
    """
    if cost.size(loop.body) < _LEAST_OF_A_PARTICLE or not is_possible(loop):
        return False
    lanes, loads = Lanes(loop), [each for each in walk.statements(loop.body) if isinstance(each, ir.Load)]
    loaded = {each.result for each in loads if lanes.varies(each.result)}
    gathers = any(not loaded.isdisjoint(walk.postorder(each.place.indices)) for each in loads)
    has_tables = any(local.components > 1 for local in carried(loop))
    return (gathers or has_tables) and _is_sooner_together(loop, options, 2 * _MARGIN)


def is_short_and_plain(loop: ir.For) -> bool:
    """The C++ compiler would spend much of a short row on the points that are left over from its vectors."""
    has_slots = any(local.components > 1 for local in carried(loop))  # a partial sum for each point, so few points
    return (has_slots or _NARROWEST_ROW <= walk.known_turns(loop.axis) < _SHORTEST_LONG_ROW) and is_plain(loop)


def _tests_parity(branch: ir.If, lanes: Lanes) -> bool:
    masks = (value.args for value in walk.postorder([branch.condition]) if value.op == "and")
    return any(mask.op == "const" and mask.attr == 1 and lanes.step(value) == 1 for value, mask in masks)


def _has_hard_branches(loop: ir.For, options: Options) -> bool:
    """Whether it touches memory in a branch that the C++ compiler would take point by point.

    That is one which all points take alike, or which stores whole elements. A sweep in place counts only if it goes by
    colours: any other is a race, whose authors may count on the order that the CPU mostly keeps.
    """
    branches = [each for each in walk.statements(loop.body) if isinstance(each, ir.If)]
    if not branches or _has_loops_or_atomics(loop):
        return False
    lanes = Lanes(loop)
    if _is_in_place(loop):
        return any(_tests_parity(branch, lanes) for branch in branches) and is_plain(loop)
    for branch in branches:
        inner = [each for each in walk.statements((branch,)) if isinstance(each, ir.Load | ir.Store)]
        inner = [each for each in inner if isinstance(each.place.storage, ir.Buffer)]
        if inner and not lanes.varies(branch.condition) and is_plain(loop):
            return True
        if any(isinstance(each, ir.Store) and (lanes.stride(each.place) or 0) > 1 for each in inner):
            return is_possible(loop) and _is_sooner_together(loop, options)
    return False


def pays(loop: ir.For, options: Options) -> bool:
    tests = has_dear_loops, _is_dear_in_place, has_wide_sinusoids, _is_of_particles, _has_hard_branches
    return is_short_and_plain(loop) or any(test(loop, options) for test in tests)


def _usual_hint(loop: ir.For) -> ir.Hint | None:
    """A series is one long chain of operations, which leaves room for a second vector."""
    is_straight = not any(walk.blocks(each) for each in loop.body) and cost.size(loop.body) <= _LARGEST_DOUBLED
    has_series = any(value.op in cost.TRANSCENDENTAL for value in walk.values(loop.body))
    return ir.Hint.UNROLLED if is_straight and has_series and not carried(loop) else None


def where_it_pays(block: ir.Block, options: Options, pays: Callable[[ir.For, Options], bool] = pays) -> ir.Block:
    """Takes the hint from the other loops that have it. By now the code is simplified, and its addresses are plain."""
    out: list[ir.Statement] = []
    for statement in block:
        if isinstance(statement, ir.For) and statement.hint is ir.Hint.LOCKSTEP:
            own = walk.declared(statement.body)
            loop = replace(statement, body=demote(statement.body, own.__contains__))
            if not pays(loop, options):
                loop = replace(statement, hint=_usual_hint(statement))
            elif is_plain(loop):
                loop = replace(loop, body=carry_past_branches(loop.body))
            out.append(loop)
        else:
            out.append(
                with_blocks(statement, [where_it_pays(inner, options, pays) for inner in walk.blocks(statement)])
            )
    return tuple(out)
