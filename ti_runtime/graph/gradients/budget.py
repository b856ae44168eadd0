"""How a gradient spends its memory.

The steps are undone in blocks. A block is run once with what its adjoints need going on stacks, and these are then
unwound. Where the stacks have room for every step, there is one block and nothing is computed again. Otherwise each
block is reached from checkpoints. Longer blocks are fewer, and leave room for fewer checkpoints.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.graph.gradients.binomial import advances
from ti_runtime.graph.gradients.reversal import Reversal, Stretch, size_of
from ti_runtime.ir import nodes as ir

Shapes = Mapping[ir.Buffer, tuple[int, ...]]
Counts = Mapping[Stretch, int]
SHARE_OF_FREE_MEMORY = 0.25


@dataclass(frozen=True)
class Division:
    block: int  # the most steps in one
    blocks: int
    checkpoints: int
    shapes: Shapes  # of the gradient's own arrays, with their slots
    size: int

    @property
    def steps_again(self) -> int:
        return self.block * advances(self.blocks, self.checkpoints + 1)


class Budget:
    """`shapes` are those of the gradient's own arrays, and of one slot of each stack."""

    def __init__(self, reversal: Reversal, shapes: Shapes) -> None:
        self._reversal, self._shapes = reversal, shapes
        self._stretches = [each for each in reversal.stretches if each.stacks]
        self._has_flags = any(loop.flag for loop in reversal.loops)
        self._has_fixed_length = not self._has_flags and all(loop.count.op == "const" for loop in reversal.loops)

    def slot_size(self, stacks: Iterable[ir.Buffer]) -> int:
        return sum(size_of(each, self._shapes[each]) for each in stacks)

    def _divided(self, steps: Counts, room: Counts, memory: int) -> Division:
        """With `room` for so many steps of each stretch. It takes more than `memory` if it must."""
        reversal, length = self._reversal, sum(steps.values())
        block = min((room[each] for each in self._stretches if room[each] < steps.get(each, 0)), default=length or 1)
        blocks = -(-length // block)
        slots = {array: room[each] for each in self._stretches for array in each.stacks}
        slots |= dict.fromkeys(reversal.ends.stacks, 2 if blocks > 1 or self._has_flags else 0)
        slots |= dict.fromkeys(reversal.checkpoints.stacks, 0)
        size = sum(slots.get(array, 1) * size_of(array, shape) for array, shape in self._shapes.items())
        state = self.slot_size(reversal.checkpoints.stacks)
        count = max(0, min(blocks - 2, (memory - size) // state if state else blocks))
        slots |= dict.fromkeys(reversal.checkpoints.stacks, count)
        shapes = {array: (slots[array], *shape) if array in slots else shape for array, shape in self._shapes.items()}
        return Division(block, blocks, count, shapes, size + count * state)

    def _rooms(self, steps: Counts) -> Iterator[Counts]:
        """Code is compiled for the stacks' shapes, so a graph whose length can change has few of them if it can."""
        length = sum(steps.values())
        exact = {each: max(1, steps.get(each, 0)) for each in self._stretches}
        rounded = {each: 1 << (count - 1).bit_length() for each, count in exact.items()}
        blocks = [1 << k for k in reversed(range(length.bit_length() + 1))]
        if self._has_fixed_length:
            blocks = sorted({*blocks, *(-(-length // count) or 1 for count in range(1, 9))}, reverse=True)
        for most in [exact] if self._has_fixed_length else [rounded, exact]:
            yield from ({each: min(block, count) for each, count in most.items()} for block in blocks)

    def _optimised_rooms(self) -> Iterator[Counts]:
        for shapes in self._reversal.optimised:
            if all(shape[1:] == self._shapes[array] for array, shape in shapes.items()):
                yield {each: shapes[each.stacks[0]][0] for each in self._stretches}

    def least(self, steps: Counts) -> int:
        """If only a run tells the steps, it is enough for any."""
        if self._has_flags:
            return self._divided(steps, dict.fromkeys(self._stretches, 1), 0).size
        return min(self._divided(steps, room, 0).size for room in self._rooms(steps))

    def require(self, steps: Counts, memory: int) -> None:
        if memory < (least := self.least(steps)):
            raise TaichiRuntimeError(
                f"memory={memory} is too little for this gradient. The least that would do is {least} bytes, "
                "with which steps are computed again from the start."
            )

    def divide(self, steps: Counts, memory: int) -> Division:
        """`steps` are those to undo. Of the ways that fit, it takes one that computes the fewest again."""
        rooms = (self._optimised_rooms(), self._rooms(steps))
        fitting = ([d for room in each if (d := self._divided(steps, room, memory)).size <= memory] for each in rooms)
        return min(next(filter(None, fitting)), key=lambda division: division.steps_again)
