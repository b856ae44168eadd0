"""The reverse of a kernel's code.

Each block is computed again from the variables that it began with, and then its statements are undone from the last to
the first. An inner block is treated likewise when its turn comes, so only loops need a stack.
"""

from collections.abc import Mapping
from dataclasses import replace

from ti_runtime.base.dtypes import u1
from ti_runtime.compiler.transform.activity import active_in
from ti_runtime.compiler.transform.adjoints import Adjoints
from ti_runtime.compiler.transform.exits import Flattener
from ti_runtime.compiler.transform.kept import Kept
from ti_runtime.compiler.transform.normal_form import contended
from ti_runtime.compiler.transform.refusal import name_of, refusal
from ti_runtime.compiler.transform.replay import Replay, copy_of, outer_locals, zeros_like
from ti_runtime.compiler.transform.reverse_loops import backwards
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder

_Copies = dict[ir.Local, ir.Local]


def _extremes(statement: ir.Statement) -> set[ir.Storage]:
    atomics = (each for each in walk.statements((statement,)) if isinstance(each, ir.Atomic))
    return {each.place.storage for each in atomics if each.op in ("min", "max") and each.value.dtype.is_float}


class Sweep(Builder):
    """`adjoints` has an array for each array and each argument that varies."""

    def __init__(self, kernel: ir.Kernel, adjoints: Mapping[ir.Param, ir.Buffer]) -> None:
        super().__init__()
        self._kernel, self._active = kernel, active_in(kernel, adjoints)
        self._adjoints: dict[object, ir.Storage] = dict(adjoints.items())
        self._flattener = Flattener()
        self._private: set[ir.Storage] = set()  # adjoints that only one thread has
        self._added_to: set[ir.Value] = set()  # variables that inner blocks use
        self._contended: set[ir.Storage] | None = None  # None outside parallel loops
        self._current: ir.Line | None = None

    def line(self) -> ir.Line | None:
        return self._current

    def reversed(self, kept: Mapping[ir.Value, Kept]) -> ir.Block:
        scalars = {arg: array for arg, array in self._adjoints.items() if isinstance(arg, ir.Value)}
        for arg in scalars:
            self._declare_adjoint(arg)
        self.emit(*self._block(self._flattener.block(self._kernel.body, {}), Replay(kept)))
        for arg, array in scalars.items():
            if arg in self._added_to:
                self.emit(ir.Atomic(None, "add", ir.Place(array), self.load(ir.Place(self._adjoints[arg]))))
        return self.finish()

    def _declare_adjoint(self, of: ir.Local | ir.Value) -> None:
        adjoint = self._adjoints[of] = zeros_like(self, of if isinstance(of, ir.Local) else ir.Local(of.dtype))
        if self._contended is not None:
            self._private.add(adjoint)

    def _accumulate(self, place: ir.Place, change: ir.Value) -> None:
        if isinstance(place.storage, ir.Local) and (self._contended is None or place.storage in self._private):
            self.update("add", place, change)
        else:
            self.emit(ir.Atomic(None, "add", place, change))

    def _take(self, place: ir.Place, is_contended: bool) -> ir.Value:
        """Leaves a zero. If several threads wrote the same place, one of them stands for all."""
        if is_contended:
            return self.atomic("mul", place, ir.ZERO)
        change = self.load(place)
        self.store(place, ir.ZERO)
        return change

    def _block(self, block: ir.Block, replay: Replay) -> ir.Block:
        with self.collect() as out:
            starts = self._compute_again(block, replay)
            first_used, seen = [], set[ir.Value]()
            for statement in block:
                first_used.append(walk.postorder(walk.operands(statement), seen))
                seen.update(first_used[-1])
                own = [statement.local] if isinstance(statement, ir.Declare) else walk.results(statement) * bool(starts)
                for each in filter(self._active.__contains__, own):
                    self._declare_adjoint(each)  # type: ignore[arg-type]
            adjoints = Adjoints(self._active, replay.value)
            for statement, values in zip(reversed(block), reversed(first_used), strict=True):
                self._current = statement.line
                if statement in starts:
                    self._undo_blocks(statement, replay, starts[statement])
                else:
                    self._undo(statement, replay, adjoints)
                for value in reversed(values):
                    adjoints.pass_on(value)
            for variable, change in adjoints.remaining():
                self._added_to.add(variable)
                self._accumulate(ir.Place(self._adjoints[variable]), change)
        return tuple(out)

    def _compute_again(self, block: ir.Block, replay: Replay) -> dict[ir.Statement, _Copies]:
        """Gives, for each statement with blocks, copies of the variables that have changed since it began."""
        starts: dict[ir.Statement, _Copies] = {}
        last_writes = {each: k for k, statement in enumerate(block) for each in walk.written((statement,))}
        for position, statement in enumerate(block):
            if not walk.blocks(statement):
                replay.emit(self, (statement,))
                continue
            changing = [local for local in outer_locals((statement,)) if last_writes.get(local, -1) >= position]
            # The reverse of a shared minimum or maximum looks for the turn that gave the final one.
            late = [local for local in changing if local in _extremes(statement)]
            starts[statement] = {local: copy_of(self, replay.storage(local)) for local in changing if local not in late}
            if not walk.written((statement,)).isdisjoint(changing):
                replay.fork().emit(self, (statement,))
            starts[statement] |= {local: copy_of(self, replay.storage(local)) for local in late}
        return starts

    def _change_of(self, result: ir.Value, adjoints: Adjoints) -> ir.Value | None:
        if result in self._added_to:
            adjoints.add(result, self.load(ir.Place(self._adjoints[result])))
        return adjoints.take(result)

    def _undo(self, old: ir.Statement, replay: Replay, adjoints: Adjoints) -> None:
        changes = [change for result in walk.results(old) if (change := self._change_of(result, adjoints))]
        if isinstance(old, ir.Call) and changes:
            raise refusal(self._kernel.name, old, "a texture has no derivative with respect to where it is sampled.")
        if not isinstance(old, ir.Load | ir.Store | ir.Atomic) or old.place.storage not in self._active:
            return
        place = replace(replay.place(old.place), storage=self._adjoints[old.place.storage])
        match old:
            case ir.Load():
                for change in changes:
                    self._accumulate(place, change)
            case ir.Store(value=value):
                adjoints.add(value, self._take(place, old.place.storage in (self._contended or ())))
            case ir.Atomic(op="add", value=value) if not changes:
                adjoints.add(value, self.load(place))
            case ir.Atomic(op="min" | "max", value=value) if not changes:
                has_won = self.load(replay.place(old.place)).apply("eq", replay.value(value), u1)
                taken = ir.Place(zeros_like(self, ir.Local(value.dtype)))
                with self.when(has_won):
                    self.store(taken, self._take(place, is_contended=True))
                adjoints.add(value, self.load(taken), has_won)
            case ir.Atomic(op=op):
                what = f"ti.atomic_{op} on {name_of(old.place.storage)}, which threads share,"
                reason = f"the result of {what} depends on their order." if changes else f"{what} has no rule."
                raise refusal(self._kernel.name, old, reason)

    def _undo_blocks(self, old: ir.Statement, replay: Replay, start: _Copies) -> None:
        if self._active.isdisjoint(map(walk.touched, walk.statements((old,)))):
            return
        match old:
            case ir.If(condition, then, otherwise):
                branches = [self._block(branch, replay.fork(start)) for branch in (then, otherwise)]
                self.emit(ir.If(replay.value(condition), *branches))
            case ir.Parallel(axes, body):
                inner, self._contended = replay.fork(start), contended(old)
                self.emit(replace(old, axes=tuple(map(inner.axis, axes)), body=self._block(body, inner)))
                self._contended = None
            case ir.For(axis):
                begin, end = replay.all((axis.begin, axis.end))
                is_fixed = begin.op == end.op == "const"
                turns = ir.const(end.attr - begin.attr, end.dtype) if is_fixed else end.apply("max", begin) - begin
                self._undo_loop(old, turns, replay, start)
            case ir.Scope():
                ended = self._flattener.ended[old]
                self._undo_loop(ended.loop, self.load(replay.place(ended.turns)), replay, start)

    def _undo_loop(self, loop: ir.For | ir.Forever, turns: ir.Value, replay: Replay, start: _Copies) -> None:
        def at(turn: ir.Value) -> Replay:
            inner = replay.fork(start)
            if isinstance(loop, ir.For):
                inner.values[loop.axis.index] = inner.value(loop.axis.begin) + turn
            return inner

        # What threads share is only ever gathered into, so no turn depends on it.
        written = walk.written(loop.body) - (self._contended or set())
        carried = [copy for local, copy in start.items() if local in written]
        backwards(self, turns, carried, lambda k: at(k).block(loop.body), lambda k: self._block(loop.body, at(k)))
