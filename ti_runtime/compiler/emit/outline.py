"""What a schedule launches, in the words that `explain` shows."""

from collections.abc import Sequence

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.schedule import Node, Repeat, Use

_MOST_NODES = 200


def _loop(axes: Sequence[ir.Axis]) -> str:
    shape = walk.extents(axes)
    return f"a loop over {' x '.join(map(str, shape)) if shape else 'a run-time range'}"


def _work(task: ir.Task) -> str:
    if isinstance(task, ir.TiledTask):
        return f"{_loop(task.first.axes)}, {task.tiling.steps} steps at once"
    if isinstance(task, ir.MappedTask):
        return f"{_loop(task.axes)}, {task.work}"
    if not isinstance(task, ir.LoopTask):
        return "serial code"
    parts = [_loop(task.axes)]
    parts += [f"{len(task.reductions)} reduction(s)"] if task.reductions else []
    parts += ["serial code"] if task.epilogue else []
    return ", ".join(parts)


def outline(nodes: Sequence[Node], indent: str = "") -> list[str]:
    lines = []
    for node in nodes[:_MOST_NODES]:
        if isinstance(node, Repeat):
            condition = f" while {node.flag.name}" if node.flag else ""
            count = f"{node.count.attr}{f' / {node.divisor}' if node.divisor else ''}"
            times = f"for what is left of {node.count.attr}" if node.is_remainder else f"{count} times"
            lines += [f"{indent}repeat {times}{condition}:", *outline(node.body, indent + "  ")]
        elif isinstance(node, Use):
            lines.append(f"{indent}{node.kernel.name}: precompiled")
        else:
            lines.append(f"{indent}{walk.title(node)}: {_work(node)}")
    return lines + [f"{indent}and {len(nodes) - _MOST_NODES} more"] * (len(nodes) > _MOST_NODES)
