"""The runs of a gradient: the host follows the binomial order of the blocks, and launches a schedule for each move."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from ti_runtime.graph.gradients.binomial import actions
from ti_runtime.graph.gradients.budget import SHARE_OF_FREE_MEMORY, Budget, Shapes
from ti_runtime.graph.gradients.chain import Chain, runs_of
from ti_runtime.graph.gradients.reversal import LAUNCH, SEED, SLOT, TURNS, Reversal, States, Stretch
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import Schedule
from ti_runtime.runtime import hosted, transfer
from ti_runtime.runtime.accessors import accessors_of
from ti_runtime.runtime.launcher import Launcher
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import View

_START, _END = range(2)  # the slots of `Reversal.ends`


def _listed(arrays: Iterable[ir.Buffer]) -> str:
    return ", ".join(dict.fromkeys(array.name for array in arrays)) or "nothing"


class Workspace:
    """The code and the memory that one run of a gradient leaves to the next."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.launchers: dict[Schedule, Launcher] = {}
        self._views: dict[ir.Buffer, View] = {}

    @cached_property
    def usual_memory(self) -> int:
        """As at the first run, whose arrays the next ones find."""
        return int(SHARE_OF_FREE_MEMORY * self.program.backend.free_memory())

    def views(self, shapes: Shapes) -> dict[ir.Buffer, View]:
        """Those of the last run serve again. Those of other shapes are freed before any is allocated."""
        self._views = {
            array: view for array, view in self._views.items() if shapes.get(array, view.shape) == view.shape
        }
        for array, shape in shapes.items():
            if array not in self._views:
                self._views[array] = View.allocate(self.program, array.dtype, shape, array.element_shape)
        return {array: self._views[array] for array in shapes}


class Run:
    """`given` has the value of each argument and field, and the arrays for the results. The caller holds the lock."""

    def __init__(self, reversal: Reversal, workspace: Workspace, given: Mapping[Any, Any], memory: int | None) -> None:
        self._reversal, self._workspace, self._program, self._chain = reversal, workspace, workspace.program, Chain()
        self._given = {SEED: self._program.config.random_seed % (1 << 64), **given}
        self._draws = any(stretch.draws for stretch in reversal.stretches)
        self._first_launch = self._program.launch_number if self._draws else 0
        self._computed = Counter[Stretch]()
        shapes, has_flags = reversal.shapes_for(given), any(loop.flag for loop in reversal.loops)
        self._budget = budget = Budget(reversal, shapes)
        for stretch, count in () if has_flags else runs_of(reversal.parts, given, bool):
            self._chain.append(stretch, count)
        steps = self._chain.steps_from(self._chain.first_varying)
        self._memory = max(budget.least(steps), workspace.usual_memory) if memory is None else memory
        budget.require(steps, self._memory)
        if has_flags:
            self._count_turns({stack: (2, *shapes[stack]) for stack in reversal.ends.stacks})
        self.division = budget.divide(self._chain.steps_from(self._chain.first_varying), self._memory)
        self._given |= workspace.views(
            {each: shape for each, shape in self.division.shapes.items() if each not in given}
        )

    def _count_turns(self, ends: Shapes) -> None:
        """Only a run tells how many turns a `repeat_while` takes. It leaves everything as it was."""

        def is_set(flag: ir.Buffer) -> object:
            return accessors_of(self._given[flag]).read(self._given[flag].pointer)

        self._given |= self._workspace.views(ends)
        self._save(self._reversal.ends, _START)
        for stretch, count in runs_of(self._reversal.parts, self._given, is_set):
            self._chain.append(stretch, count)
            self._steps(stretch.advance, f"the graph of {stretch.name}", count)
            self._computed[stretch] += count
        self._restore(self._reversal.ends, _START)
        self._rewind_random_numbers(0)

    def _launch(self, schedule: Schedule, name: str) -> None:
        launchers = self._workspace.launchers
        if schedule.nodes:
            if schedule not in launchers:
                launchers[schedule] = Launcher(self._program, name, schedule, self._reversal.environment, False)
            launchers[schedule].run([self._given[param] for param in schedule.params])

    def _steps(self, schedule: Schedule, name: str, count: int, slot: int = 0, launch: int = 0) -> None:
        self._given |= {TURNS: count, SLOT: slot, LAUNCH: launch % (1 << 64)}
        self._launch(schedule, name)

    def _save(self, states: States, slot: int) -> None:
        self._steps(states.save, "a checkpoint", 1, slot)

    def _restore(self, states: States, slot: int) -> None:
        self._steps(states.restore, "a checkpoint", 1, slot)

    def _launch_number(self, position: int) -> int:
        return self._first_launch + self._chain.draws_before(position)

    def _rewind_random_numbers(self, position: int) -> None:
        if self._draws:
            self._program.launch_number = self._launch_number(position)

    def _advance(self, begin: int, end: int) -> None:
        self._rewind_random_numbers(begin)
        for stretch, _, count in self._chain.between(begin, end):
            self._steps(stretch.advance, f"the graph of {stretch.name}", count)
            self._computed[stretch] += count

    def _record(self, begin: int, end: int) -> list[tuple[Stretch, int, int, int]]:
        """Gives each run of a stretch that is to be undone, with its count, its last slot and its `LAUNCH`."""
        recorded, used = [], Counter[Stretch]()
        for stretch, position, count in self._chain.between(begin, end):
            if not stretch.undo.nodes:
                self._advance(position, position + count)
                continue
            launch = self._launch_number(position) - used[stretch] * stretch.draws
            self._steps(stretch.record, f"the graph of {stretch.name}", count, used[stretch], launch)
            self._computed[stretch] += count
            used[stretch] += count
            recorded.append((stretch, count, used[stretch] - 1, launch))
        return recorded

    def run(self, loss: ir.Buffer) -> None:
        reversal, chain, division, has_saved_end = self._reversal, self._chain, self.division, False
        first, blocks = chain.first_varying, division.blocks

        def edge(block: int) -> int:
            """Only the first block may be short, as it is the one that is computed most often."""
            return max(first, chain.length - (blocks - block) * division.block)

        self._launch(reversal.clear, "a gradient")
        transfer.fill(self._given[reversal.adjoints[loss]], [1.0])
        self._advance(0, first)
        try:
            for kind, block, other in actions(blocks, division.checkpoints + 1):
                if kind == "advance":
                    self._advance(edge(block), edge(other))
                elif kind == "undo":
                    recorded = self._record(edge(block), edge(block + 1))
                    if block and block == blocks - 1:
                        self._save(reversal.ends, _END)
                        has_saved_end = True
                    for stretch, *numbers in reversed(recorded):
                        self._steps(stretch.undo, f"the reverse of {stretch.name}", *numbers)
                elif blocks > 1:
                    copy = self._save if kind == "save" else self._restore
                    copy(reversal.checkpoints, other - 1) if other else copy(reversal.ends, _START)
        finally:
            if has_saved_end:
                self._restore(reversal.ends, _END)
            self._rewind_random_numbers(chain.length)
            self._given.clear()

    def notes(self) -> list[str]:
        reversal, division, size = self._reversal, self.division, self._budget.slot_size
        notes = [
            f"{self._chain.length} steps, in {division.size} of {self._memory} bytes.",
            f"Adjoints: {_listed(reversal.adjoints.values())}.",
        ]
        if division.blocks > 1:
            states = reversal.checkpoints.stacks
            notes += [
                f"They are undone in {division.blocks} blocks of at most {division.block}.",
                f"Stored at the start and at the end: {_listed(reversal.ends.stacks)}.",
                f"Stored in {division.checkpoints} checkpoints of {size(states)} bytes: {_listed(states)}.",
            ]
        for stretch, count in self._chain.steps_from(0).items():
            notes.append(f"{stretch.name}: {count} steps, and {self._computed[stretch] - count} computed again.")
            notes.append(
                f"  Stored for each step of a block, in {size(stretch.stacks)} bytes: {_listed(stretch.stacks)}."
            )
            for title, schedule in ("Recorded by", stretch.record), ("Undone by", stretch.undo):
                if (launcher := self._workspace.launchers.get(schedule)) and (plan := launcher.latest):
                    notes += [f"  {title}:", *(f"    {n}" for n in plan.build.notes + hosted.notes(plan.executable))]
        return notes
