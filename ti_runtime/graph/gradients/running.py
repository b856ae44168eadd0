"""One run of a gradient: the host follows the binomial order, and launches a schedule for each move."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from ti_runtime.base.dtypes import i32
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.graph.gradients import copies
from ti_runtime.graph.gradients.chain import Chain, has_flags, runs_of
from ti_runtime.graph.gradients.moves import Move, moves
from ti_runtime.graph.gradients.reversal import Reversal, size_of
from ti_runtime.graph.gradients.stretches import SEED, Stretch
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import Node, Repeat
from ti_runtime.runtime import hosted, transfer
from ti_runtime.runtime.launcher import Launcher

_TURNS, _SLOT = ir.Value("arg", i32, (), "turns"), ir.Value("arg", i32, (), "slot")


def _listed(arrays: Sequence[ir.Buffer]) -> str:
    return ", ".join(dict.fromkeys(array.name for array in arrays)) or "nothing"


class Run:
    """`given` has the value of each argument and field, and the arrays for the results. The caller holds the lock."""

    def __init__(self, reversal: Reversal, given: Mapping[Any, Any], memory: int | None) -> None:
        self._reversal, self._program, self._chain = reversal, reversal.program, Chain()
        self._shapes = {array: shape(given) for array, shape in reversal.shapes.items()}
        self._least = sum(size_of(*pair) for pair in self._shapes.items())
        if memory is None:
            memory = max(self._least, reversal.usual_memory)
        if memory < self._least:
            raise TaichiRuntimeError(
                f"memory={memory} is too little for this gradient. The least that would do is {self._least} bytes, "
                "with which every step is computed again from the start."
            )
        self._memory, self._given = memory, {SEED: self._program.config.random_seed % (1 << 64), **given}
        self._given |= reversal.views({array: shape for array, shape in self._shapes.items() if array not in given})
        self._draws = any(stretch.launch_numbers for stretch in reversal.stretches)
        self._first_launch = self._program.launch_number if self._draws else 0
        self._advanced = Counter[Stretch]()
        self._undoing: dict[Stretch, Launcher] = {}

    def _launch(self, key: Hashable, name: str, make: Callable[[], Sequence[Node]]) -> Launcher:
        launcher = self._reversal.launcher(key, name, make)
        if launcher.schedule.nodes:
            launcher.run([self._given[param] for param in launcher.schedule.params])
        return launcher

    def _copy(self, move: Callable[..., Node], pairs: Mapping[ir.Buffer, ir.Buffer]) -> None:
        self._launch((move, *pairs.values()), "a checkpoint", lambda: [move(*pair) for pair in pairs.items()])

    def _advance(self, stretch: Stretch, count: int) -> None:
        self._given[_TURNS] = count
        self._advanced[stretch] += count
        self._launch(stretch, f"the graph of {stretch.name}", lambda: [Repeat(stretch.uses, _TURNS)])

    def _sweep(self, move: Move, name: str, body: Sequence[Node], copy: Callable[..., Node], way: int) -> Launcher:
        """Each turn runs the body, and then copies to or from the next slot."""
        cursor, slots = self._reversal.cursor, self._slots

        def make() -> list[Node]:
            turn = *body, *(copy(array, each, cursor) for array, each in slots.items()), copies.move_cursor(cursor, way)
            return [copies.set_cursor(cursor, _SLOT), Repeat(turn, _TURNS)]

        self._given[_TURNS], self._given[_SLOT] = move.count, move.slot - 1
        return self._launch((name, move.stretch, *slots), name, make)

    def _make(self, move: Move, loss: ir.Buffer) -> None:
        reversal = self._reversal
        match move:
            case Move("advance", stretch=Stretch() as stretch):
                self._advance(stretch, move.count)
            case Move("keep", stretch=Stretch() as stretch):
                self._advanced[stretch] += move.count
                self._sweep(move, f"the graph of {stretch.name}", stretch.uses, copies.save, 1)
            case Move("undo", stretch=Stretch() as stretch):
                first = self._first_launch + self._chain.draws_before(move.position)
                self._given.update((arg, first + k) for k, arg in enumerate(stretch.launch_numbers))
                name = f"the reverse of {stretch.name}"
                self._undoing[stretch] = self._sweep(move, name, stretch.undo, copies.restore, -1)
            case Move("end"):
                self._copy(copies.save, reversal.last)
                transfer.fill(self._given[reversal.adjoints[loss]], [1.0])
            case Move("restore", slot=0):
                self._copy(copies.restore, reversal.first)
            case Move("restore"):
                self._sweep(move, "a checkpoint", (), copies.restore, -1)
            case Move("rewind"):
                self._rewind_random_numbers(move.position)

    def _rewind_random_numbers(self, position: int) -> None:
        if self._draws:
            self._program.launch_number = self._first_launch + self._chain.draws_before(position)

    def _find_steps(self) -> None:
        """Only a run tells how many turns a `repeat_while` takes."""
        reversal = self._reversal
        must_run = has_flags(reversal.parts)
        for stretch, count in runs_of(reversal.parts, self._given):
            self._chain.append(stretch, count)
            if must_run:
                self._advance(stretch, count)
        if must_run:
            self._copy(copies.restore, reversal.first)
            self._rewind_random_numbers(0)

    def _make_slots(self) -> None:
        """What only the first step writes, as an initial condition may be, is in no checkpoint but the first."""
        reversal, later = self._reversal, self._chain.written_from(1)
        self._slots = {array: slots for array, slots in reversal.slots.items() if array in later}
        self._state_bytes = sum(size_of(array, self._given[array].shape) for array in self._slots)
        self._count = min(max(self._chain.length - 1, 0), (self._memory - self._least) // max(self._state_bytes, 1))
        shapes = {slots: (self._count, *self._given[array].shape) for array, slots in self._slots.items()}
        self._given |= reversal.views(shapes)

    def run(self, loss: ir.Buffer) -> None:
        reversal, chain, has_ended = self._reversal, self._chain, False
        self._launch("clear", "a gradient", lambda: [*map(copies.clear, reversal.adjoints.values())])
        self._copy(copies.save, reversal.first)
        self._find_steps()
        self._make_slots()
        try:
            for move in moves(chain, self._count + 1):
                self._make(move, loss)
                has_ended |= move.kind == "end"
        finally:
            if has_ended:
                self._copy(copies.restore, reversal.last)
                self._rewind_random_numbers(chain.length)
        self._given.clear()

    def notes(self) -> list[str]:
        reversal, chain, steps = self._reversal, self._chain, Counter[Stretch]()
        for stretch, count in chain.between(0, chain.length):
            steps[stretch] += count
        notes = [
            f"{chain.length} steps, in {self._least + self._count * self._state_bytes} of {self._memory} bytes.",
            f"Adjoints: {_listed([*reversal.adjoints.values()])}.",
            f"Stored at the start and at the end: {_listed(reversal.written)}.",
            f"Stored in {self._count} checkpoints of {self._state_bytes} bytes: {_listed([*self._slots])}.",
        ]
        for stretch, count in steps.items():
            notes.append(f"{stretch.name}: {count} steps, and {self._advanced[stretch] - count} computed again.")
            notes.append(f"  Stored while one is undone: {_listed([*stretch.scratch])}.")
            if stretch in self._undoing and (plan := self._undoing[stretch].latest):
                notes += [f"  {note}" for note in plan.build.notes + hosted.notes(plan.executable)]
        return notes
