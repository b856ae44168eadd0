"""Makes constants of the shapes and strides that `link` has noted, and drops the tasks that are then empty.

The passes before this one cannot see a shape, so they choose the same for a plan that reads its shapes at run time.
"""

from dataclasses import replace
from typing import Any

from ti_runtime.base.options import Options
from ti_runtime.compiler.optimize.simplify import Simplifier
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.schedule import Node, Repeat, Schedule, Use


def _does_something(task: ir.SerialTask | ir.LoopTask) -> bool:
    return bool(task.body) and (isinstance(task, ir.SerialTask) or 0 not in (walk.extents(task.axes) or ()))


def specialise(schedule: Schedule, options: Options) -> Schedule:
    known = [param for param in schedule.params if isinstance(param, ir.Buffer) and param.coming_layout]
    buffers: dict[Any, Any] = {each: replace(each, layout=each.coming_layout, coming_layout=None) for each in known}
    done: dict[Node, tuple[Node, ...]] = {}

    def change(node: Node) -> tuple[Node, ...]:
        if isinstance(node, Repeat):
            return (replace(node, body=sequence(node.body), flag=buffers.get(node.flag, node.flag)),)
        if isinstance(node, Use):
            return (replace(node, args=tuple(buffers.get(arg, arg) for arg in node.args)),)
        assert isinstance(node, ir.SerialTask | ir.LoopTask)
        task = Simplifier(storages=buffers).task(node)
        return (task,) if _does_something(task) else ()

    def sequence(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        done.update({node: change(node) for node in dict.fromkeys(nodes) if node not in done})
        return tuple(piece for node in nodes for piece in done[node])

    params = tuple(buffers.get(param, param) for param in schedule.params)
    return replace(schedule, params=params, nodes=sequence(schedule.nodes))
