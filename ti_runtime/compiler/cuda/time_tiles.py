"""Takes several steps of a repeated pair of stencils in one pass over memory.

The pair A, B overwrites one set of arrays from another and back. A pass of an odd number of steps, A B A, reads only
the second set and needs to write only the first, so tiles that recompute their borders can run in any order. It leaves
the second set stale exactly where B overwrites it, which the next step does without reading it. The last step always
runs on its own, so at the end both sets hold what they would have held, bit for bit.
"""

from ti_runtime.base.options import Options
from ti_runtime.compiler.cuda.map_tiles import is_small, tiling_for
from ti_runtime.compiler.cuda.stencils import alternating_pair
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import Node, Repeat, Schedule, times, with_repeats_replaced


def _tiled(repeat: Repeat) -> tuple[Node, ...] | None:
    match repeat:
        case Repeat((ir.LoopTask() as a, ir.LoopTask() as b), count, None, divisor=0):
            pair = alternating_pair(a, b)
        case _:
            return None
    if pair is None or (tiling := tiling_for(*pair)) is None:
        return None
    if count.op == "const" and 2 * count.attr <= tiling.steps:
        return None
    passes = (ir.TiledTask(a, b, tiling), ir.TiledTask(b, a, tiling))
    if count.op != "const":
        remainder = Repeat((a, b), count, divisor=tiling.steps, is_remainder=True)
        return Repeat(passes, count, divisor=tiling.steps), remainder
    tiled = (2 * count.attr - 1) // tiling.steps
    odd = (passes[0], b) if tiled % 2 else ()
    return *times(passes, tiled // 2), *odd, *times((a, b), (2 * count.attr - tiled * tiling.steps) // 2)


def is_small_pair(repeat: Repeat) -> bool:
    """Whether this pass takes it, and its grid is so small that a step costs little more than its launch."""
    return isinstance(first := repeat.body[0], ir.LoopTask) and is_small(first) and _tiled(repeat) is not None


def tile_time(schedule: Schedule, options: Options) -> Schedule:
    return with_repeats_replaced(schedule, _tiled)
