"""One run of a gradient: the host follows the binomial order, and launches a schedule for each action."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.graph.gradients import copies
from ti_runtime.graph.gradients.binomial import actions
from ti_runtime.graph.gradients.chain import Chain, has_flags, runs_of
from ti_runtime.graph.gradients.reversal import Reversal, size_of
from ti_runtime.graph.gradients.stretches import SEED, SLOT, TURNS, Stretch
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import Node
from ti_runtime.runtime import hosted, transfer
from ti_runtime.runtime.launcher import Launcher

_SHARE_OF_FREE_MEMORY = 0.25


def _listed(arrays: Sequence[ir.Buffer]) -> str:
    return ", ".join(dict.fromkeys(array.name for array in arrays)) or "nothing"


class Run:
    """`given` has the value of each argument and field, and the arrays for the results. The caller holds the lock."""

    def __init__(self, reversal: Reversal, given: Mapping[Any, Any], memory: int | None) -> None:
        self._reversal, self._program, self._chain = reversal, reversal.program, Chain()
        self._shapes = {array: shape(given) for array, shape in reversal.shapes.items()}
        self._least = sum(size_of(*pair) for pair in self._shapes.items())
        if memory is None:
            free = self._program.backend.free_memory() + reversal.held_bytes
            memory = max(self._least, int(_SHARE_OF_FREE_MEMORY * free))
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

    def _copy(self, move: Callable[..., Node], pairs: Mapping[ir.Buffer, ir.Buffer], *slot: ir.Value) -> None:
        key = move, *pairs.values()
        self._launch(key, "a checkpoint", lambda: [move(array, copy, *slot) for array, copy in pairs.items()])

    def _advance(self, stretch: Stretch, count: int) -> None:
        self._given[TURNS] = count
        self._advanced[stretch] += count
        self._launch((stretch, "advance"), f"the graph of {stretch.name}", lambda: stretch.advance)

    def _undo(self, position: int) -> None:
        ((stretch, _),) = self._chain.between(position, position + 1)
        first = self._first_launch + self._chain.draws_before(position)
        self._given.update((arg, first + k) for k, arg in enumerate(stretch.launch_numbers))
        self._undoing[stretch] = self._launch((stretch, "undo"), f"the reverse of {stretch.name}", lambda: stretch.undo)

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
        """The chain has one step more than the graph, and to undo that is to keep the results and to seed the loss."""
        reversal, chain, has_ended = self._reversal, self._chain, False
        self._launch("clear", "a gradient", lambda: [*map(copies.clear, reversal.adjoints.values())])
        self._copy(copies.save, reversal.first)
        self._find_steps()
        self._make_slots()
        first_varying = chain.first_varying
        try:
            for kind, position, other in actions(chain.length + 1, self._count + 1):
                if kind == "advance":
                    for stretch, count in chain.between(position, other):
                        self._advance(stretch, count)
                elif kind == "undo" and position < chain.length:
                    self._undo(position)
                elif kind == "undo":
                    self._copy(copies.save, reversal.last)
                    transfer.fill(self._given[reversal.adjoints[loss]], [1.0])
                    has_ended = True
                elif other:
                    self._given[SLOT] = other - 1
                    self._copy(copies.save if kind == "save" else copies.restore, self._slots, SLOT)
                elif kind == "restore":
                    self._copy(copies.restore, reversal.first)
                if kind == "restore":
                    self._rewind_random_numbers(position)
                if kind == "undo" and position == first_varying:
                    break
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
