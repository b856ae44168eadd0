"""Fuses the last loop of a repeat's turn with the first of the next, which saves a launch and a pass over memory.

Particles then go from the grid and back to it in one loop. Sound wherever `fuse` would merge the two: A B C, n times,
is the same as A, then B C A n - 1 times, then B C.
"""

from ti_runtime.base.options import Options
from ti_runtime.compiler.optimize.fuse import fused
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import Node, Repeat, Schedule, times, with_repeats_replaced

_FEWEST_TURNS = 4  # for one more task to be worth compiling
_LARGEST_TASK = 3000


def _rotated(repeat: Repeat) -> tuple[Node, ...] | None:
    match repeat:
        case Repeat((ir.LoopTask() as first, *middle, ir.LoopTask() as last), count, None, divisor=0):
            is_innermost = not any(isinstance(node, Repeat) for node in middle)
            pays = is_innermost and count.op == "const" and count.attr >= _FEWEST_TURNS
            if pays and (both := fused(last, first, _LARGEST_TASK)):
                return first, *times((*middle, both), count.attr - 1), *middle, last
    return None


def rotate(schedule: Schedule, options: Options) -> Schedule:
    return with_repeats_replaced(schedule, _rotated)
