"""Takes the turns of a serial loop from the last to the first, each with the variables as it found them.

Those come from a small stack, which never overflows. A short loop has a place there for every turn. A long one keeps
the middle of what remains and computes the rest again, so that n turns cost about n log n.
"""

from collections.abc import Callable, Sequence

from ti_runtime.base.dtypes import i32, u1
from ti_runtime.compiler.optimize.prune import prune
from ti_runtime.compiler.transform.replay import components, outer_locals
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder

Turn = Callable[[ir.Value], ir.Block]
"""The code for the turn with this number, counted from 0."""


class _Stack:
    def __init__(self, builder: Builder, state: Sequence[ir.Local], depth: int) -> None:
        self._builder, self.top = builder, ir.Place(builder.local(i32))
        self._saved = {local: builder.local(local.dtype, depth * local.components) for local in state}
        builder.store(self.top, ir.ZERO)

    def _move(self, is_saving: bool) -> None:
        builder, top = self._builder, self._builder.load(self.top)
        for local, saved in self._saved.items():
            for k in components(builder, local):
                own, slot = ir.Place(local, (), k), ir.Place(saved, (), top * local.components + k)
                builder.store(slot if is_saving else own, builder.load(own if is_saving else slot))

    def save(self) -> None:
        self._move(is_saving=True)

    def restore(self) -> None:
        self._move(is_saving=False)


def backwards(builder: Builder, turns: ir.Value, carried: Sequence[ir.Local], advance: Turn, undo: Turn) -> None:
    """`carried` hold their values from before the loop. Both `advance` and `undo` take them one turn further."""
    countdown = ir.Axis(ir.var(turns.dtype), ir.const(0, turns.dtype), turns)
    turn = turns - 1 - countdown.index
    body = undo(turn)
    body = prune(body, *(local for local in outer_locals(body) if local not in carried))
    if not (needed := [local for local in outer_locals(body) if local in carried]):
        return builder.emit(ir.For(countdown, body))
    earlier = ir.var(turns.dtype)
    step = prune(advance(earlier), *needed)
    reached = ir.Place(builder.local(turns.dtype))
    builder.store(reached, ir.ZERO)
    # Halving needs a place for each bit of the count.
    depth = min(walk.known_turns(countdown) or turns.dtype.bits, turns.dtype.bits)
    state = [local for local in carried if local in {*needed, *outer_locals(step)}]
    stack = _Stack(builder, [*state, reached.storage], depth)  # type: ignore[list-item]
    stack.save()
    with builder.collect() as approach:
        start, arrived = builder.load(reached), ir.Label()
        left = turn - start
        builder.emit(ir.If(left.apply("eq", 0, u1), (ir.Exit(arrived),)))
        has_room = left < ir.const(depth) - builder.update("add", stack.top, ir.const(1))
        stop = start + ir.select(has_room, ir.const(1, turns.dtype), left - left // 2)
        builder.emit(ir.For(ir.Axis(earlier, start, stop), step))
        builder.store(reached, stop)
        stack.save()
    with builder.collect() as start_of_turn:
        stack.restore()
        builder.emit(ir.Scope(arrived, (ir.Forever(tuple(approach)),)))
        builder.update("add", stack.top, ir.const(-1))
    builder.emit(ir.For(countdown, (*start_of_turn, *body)))
