"""Puts innermost the axis along which a loop's arrays are contiguous. Always sound: iterations have no order."""

from collections import Counter
from dataclasses import replace

from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import access
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk


def order_axes(task: ir.LoopTask, options: Options) -> ir.LoopTask:
    if len(task.axes) < 2:
        return task
    strides: Counter[ir.Value] = Counter()
    for each in (each for found in access.accesses(task.body).values() for each in found):
        if each.place and each.buffer.layout:
            for index, stride in zip(each.place.indices, each.buffer.layout.strides, strict=True):
                strides.update(dict.fromkeys(walk.postorder([index]), stride))
    if not all(strides[axis.index] for axis in task.axes):
        return task
    return replace(task, axes=tuple(sorted(task.axes, key=lambda axis: -strides[axis.index])))
