"""Lets a long loop with a flag launch many turns between two tests of the flag, for a test costs as much as five tasks.

Each task then returns at once if the flag is clear. That is sound if only the very end of a turn can change the flag.
The turns that are launched in vain cost time too, so it is done only for a loop that is expected to be long.
"""

from dataclasses import replace

from ti_runtime.base.options import Options
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.schedule import Node, Repeat, Schedule


def _guarded(node: Node) -> Node:
    if not (isinstance(node, Repeat) and node.is_long and node.flag and node.flag.overlap is None and node.body):
        return node
    tasks = [task for task in node.body if isinstance(task, ir.MappedTask)]
    if len(tasks) < len(node.body):
        return node
    *earlier, last = (function for task in tasks for function in task.functions)
    code = [function.main + function.finish for function in earlier]
    code += [last.main] if last.parts.attr * last.block_dim > 1 and not last.has_phases else []
    if any(node.flag in walk.written(block) for block in code):
        return node
    body = (replace(task, functions=tuple(replace(f, guard=node.flag) for f in task.functions)) for task in tasks)
    return replace(node, body=tuple(body), is_guarded=True)


def guard_turns(schedule: Schedule, options: Options) -> Schedule:
    return replace(schedule, nodes=tuple(map(_guarded, schedule.nodes)))
