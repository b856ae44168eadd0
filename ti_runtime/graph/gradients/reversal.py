"""The schedules of one gradient, and the memory that they work in."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

from ti_runtime.base.dtypes import i32
from ti_runtime.frontend.routine import Routine
from ti_runtime.graph.gradients import copies
from ti_runtime.graph.gradients.chain import parts_of
from ti_runtime.graph.gradients.flow import Flow
from ti_runtime.graph.gradients.stretches import Shape, Stretch, in_order, shape_like
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import Node, Repeat, Schedule, Use, distinct
from ti_runtime.runtime.environment import Environment
from ti_runtime.runtime.launcher import Launcher
from ti_runtime.runtime.view import View

_SHARE_OF_FREE_MEMORY = 0.25


def size_of(array: ir.Buffer, shape: tuple[int, ...]) -> int:
    return math.prod(shape) * array.components * array.dtype.size


class Reversal:
    """For one pattern of arguments that are the same array, and any shapes."""

    def __init__(
        self,
        graph: Launcher,
        flow: Flow,
        loss: ir.Buffer,
        inputs: Collection[ir.Param],
        routines: Mapping[Any, Routine],
    ) -> None:
        self.program, self.flow, self.stretches = graph.program, flow, list[Stretch]()
        self.adjoints: dict[ir.Param, ir.Buffer] = {}
        self.shapes: dict[ir.Buffer, Shape] = {}  # of all its own arrays but the checkpoints
        for each in sorted(flow.active(loss, inputs), key=lambda p: p.attr if isinstance(p, ir.Value) else p.name):
            if isinstance(each, ir.Value):
                self.adjoints[each] = ir.Buffer(each.attr, ir.Kind.NDARRAY, each.dtype, 0)
            else:
                self.adjoints[each] = copies.like(each, each.name)
            self.shapes[self.adjoints[each]] = (lambda _: ()) if isinstance(each, ir.Value) else shape_like(each)

        @cache
        def stretch(uses: tuple[Use, ...]) -> Stretch:
            self.stretches.append(Stretch(uses, flow, self.adjoints, routines))
            return self.stretches[-1]

        self.parts = parts_of(graph.schedule.nodes, stretch)
        self.written = in_order({array for each in self.stretches for array in each.writes})
        read = {param for each in flow.effects.values() for param in each.reads}
        self.state = [array for array in self.written if array in read]
        self.first, self.last = ({a: copies.like(a, a.name) for a in arrays} for arrays in (self.written, self.written))
        self.slots = {array: copies.like(array, array.name, more_axes=1) for array in self.state}
        self.cursor = ir.Buffer("slot", ir.Kind.NDARRAY, i32, 0)
        self.shapes[self.cursor] = lambda _: ()
        self.shapes |= {copy: shape_like(array) for array, copy in (*self.first.items(), *self.last.items())}
        for each_stretch in self.stretches:
            self.shapes |= each_stretch.scratch
        more = [environment for each in self.stretches for environment in each.environments]
        self._environment = Environment.merged([graph.environment, *more])
        self._launchers: dict[Hashable, Launcher] = {}
        self._views: dict[ir.Buffer, View] = {}

    def launcher(self, key: Hashable, name: str, make: Callable[[], Sequence[Node]]) -> Launcher:
        if key not in self._launchers:
            nodes, params = tuple(make()), list[ir.Param]()
            for node in distinct(nodes):
                params += node.args if isinstance(node, Use) else [node.count] if isinstance(node, Repeat) else []
            schedule = Schedule(tuple(dict.fromkeys(params)), nodes)
            self._launchers[key] = Launcher(self.program, name, schedule, self._environment, as_kernel=False)
        return self._launchers[key]

    def views(self, shapes: Mapping[ir.Buffer, tuple[int, ...]]) -> dict[ir.Buffer, View]:
        """Those of the last run serve again."""
        for array, shape in shapes.items():
            if array not in self._views or self._views[array].shape != shape:
                self._views.pop(array, None)
                self._views[array] = View.allocate(self.program, array.dtype, shape, array.element_shape)
        return {array: self._views[array] for array in shapes}

    @cached_property
    def usual_memory(self) -> int:
        """As at the first run, whose arrays the next ones find."""
        return int(_SHARE_OF_FREE_MEMORY * self.program.backend.free_memory())
