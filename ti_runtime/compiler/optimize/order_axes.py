"""Puts innermost the axis along which a loop's arrays are contiguous. Always sound: iterations have no order."""

from collections import Counter
from dataclasses import replace

from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import access
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.trees import TreeSlot

_ASSUMED_EXTENT = 100  # real ones must not count: the order of the axes is also that of the float reductions


def _runs_through_a_list(task: ir.LoopTask) -> bool:
    return not walk.is_uniform(task.axes[0].end) and any(
        isinstance(buffer.owner, TreeSlot) for buffer in walk.buffers(task.body)
    )


def order_axes(task: ir.LoopTask, options: Options) -> ir.LoopTask:
    if len(task.axes) < 2 or _runs_through_a_list(task):
        return task
    indices, uses = {axis.index for axis in task.axes}, set()
    for each in (each for found in access.accesses(task.body).values() for each in found):
        for rank, axis in enumerate(access.axes_by_stride(each.buffer) if each.place else ()):
            assert each.place is not None
            uses.add((each.buffer, rank, frozenset(indices.intersection(walk.postorder([each.place.indices[axis]])))))
    strides: Counter[ir.Value] = Counter()
    for _, rank, used in uses:
        strides.update(dict.fromkeys(used, _ASSUMED_EXTENT**rank))
    if not all(strides[axis.index] for axis in task.axes):
        return task
    return replace(task, axes=tuple(sorted(task.axes, key=lambda axis: -strides[axis.index])))
