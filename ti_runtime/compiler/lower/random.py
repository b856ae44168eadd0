"""Turns random draws into arithmetic on (seed, launch number, task, loop index, number of the draw).

The generator is SplitMix64 (Steele, Lea and Flood, 2014), started at a hash of the first four. Nothing depends on the
thread that runs an iteration, so results are the same on every back end, and after any fusion.
"""

from dataclasses import replace

from ti_runtime.base.dtypes import u64
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import CodeTask, Rewriter

SEED, LAUNCH = (ir.Place(ir.RANDOM_STATE, (ir.const(position),)) for position in range(2))
_GOLDEN = 0x9E3779B97F4A7C15


def _mix(z: ir.Value) -> ir.Value:
    z = z.apply("xor", z.apply("shr", 30)) * 0xBF58476D1CE4E5B9
    z = z.apply("xor", z.apply("shr", 27)) * 0x94D049BB133111EB
    return z.apply("xor", z.apply("shr", 31))


def _absorb(key: ir.Value, word: ir.Value) -> ir.Value:
    return _mix(key + (word.cast(u64) + 1) * _GOLDEN)


def is_draw(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Call) and statement.name == ir.RANDOM


def draws(task: ir.SerialTask | ir.LoopTask) -> bool:
    return any(map(is_draw, walk.statements(walk.whole(task))))


def start(builder: Builder, seed: ir.Value, launch: ir.Value, ordinal: int, axes: tuple[ir.Axis, ...]) -> ir.Place:
    """Declares the generator of one turn of a loop."""
    key = _absorb(_absorb(_mix(seed), launch), ir.const(ordinal))
    for axis in axes:
        key = _absorb(key, axis.index)
    builder.store(state := ir.Place(builder.local(u64)), key)
    return state


def draw(builder: Builder, state: ir.Place) -> ir.Value:
    return _mix(builder.update("add", state, ir.const(_GOLDEN, u64)) + _GOLDEN)


class _Drawer(Rewriter):
    def __init__(self, state: ir.Place) -> None:
        super().__init__()
        self._state = state

    def statement(self, old: ir.Statement, out: list[ir.Statement]) -> None:
        if not is_draw(old):
            return super().statement(old, out)
        builder = Builder()
        self.values[walk.results(old)[0]] = draw(builder, self._state)
        out.extend(builder.finish())


def lower_random(task: CodeTask, launches_ahead: int, ordinal: int) -> CodeTask:
    """`ordinal` tasks of its kernel draw before this one. The kernel is `launches_ahead` of the stored number."""
    builder, axes = Builder(), task.axes if isinstance(task, ir.LoopTask) else ()
    state = start(builder, builder.load(SEED), builder.load(LAUNCH) + launches_ahead, ordinal, axes)
    return replace(task, body=builder.finish() + _Drawer(state).block(task.body))


def advance(launches: int) -> ir.SerialTask:
    """The task that adds to the stored launch number."""
    builder = Builder()
    builder.update("add", LAUNCH, ir.const(launches))
    return ir.SerialTask((), builder.finish())
