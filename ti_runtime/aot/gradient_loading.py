"""Makes a gradient from its record. Its schedules have the module's code for their kernels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ti_runtime.ad.companions import buffer_of, environment_of
from ti_runtime.aot import gradient_records as records
from ti_runtime.aot.plans import RepeatRecord, UseRecord
from ti_runtime.frontend.kernel import Instance
from ti_runtime.graph.compiled import CompiledGraph
from ti_runtime.graph.gradients.gradient import Gradient
from ti_runtime.graph.gradients.reversal import NUMBERS, Parts, Reversal, States, Stretch, Turns, schedule_of
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import Node, Repeat, Schedule, Use
from ti_runtime.runtime.environment import Environment
from ti_runtime.runtime.view import View

Declare = Callable[[str, int, Sequence[ir.Param]], Instance]
"""Gives the kernel at a position of the module's code, with this name and these parameters if it is new."""


class _Reader:
    def __init__(self, graph: Schedule, record: records.ReversalRecord, views: Sequence[View], declare: Declare):
        self._record, self._declare = record, declare
        fields = [views[region] for region in record.fields]
        self._fields = {view.slot: buffer_of(view) for view in fields}
        self._arrays = [ir.Buffer(a.name, ir.Kind.NDARRAY, a.dtype, a.ndim, a.element_shape) for a in record.arrays]
        self._params: list[Any] = [*graph.params, *NUMBERS, *self._fields.values(), *self._arrays]
        self._environments = [environment_of(fields)]

    def _all(self, numbers: Any) -> tuple[Any, ...]:
        return tuple(self._params[number] for number in numbers)

    def _integer(self, record: records.Integer) -> ir.Value:
        if record.param is None:
            number = record.number if record.op == "const" else None
            return ir.Value(record.op, record.dtype, tuple(map(self._integer, record.args)), number)
        param = self._params[record.param]
        return ir.Value("extent", record.dtype, (), (param, record.number)) if record.op == "extent" else param

    def _schedule(self, record: records.ScheduleRecord, name: str) -> Schedule:
        params = self._all(record.params)

        def node(each: UseRecord | RepeatRecord) -> Node:
            if isinstance(each, RepeatRecord):
                assert each.count_arg is not None
                return Repeat(tuple(map(node, each.body)), params[each.count_arg])
            args = tuple(params[number] for number in each.args)
            instance = self._declare(name, each.code, [replace(arg) for arg in args])
            self._environments.append(instance.environment)
            return Use(instance.code, args)

        return schedule_of([*map(node, record.pattern)])

    def _states(self, record: records.StatesRecord) -> States:
        return States(
            self._all(record.stacks), self._schedule(record.save, "save"), self._schedule(record.restore, "restore")
        )

    def _stretch(self, record: records.StretchRecord) -> Stretch:
        advance, recording = (self._schedule(each, record.name) for each in (record.advance, record.record))
        undo = self._schedule(record.undo, f"the reverse of {record.name}")
        return Stretch(record.name, advance, recording, undo, self._all(record.stacks), record.draws)

    def _parts(self, parts: Sequence[int | records.TurnsRecord], stretches: Sequence[Stretch]) -> Parts:
        return tuple(
            stretches[each]
            if isinstance(each, int)
            else Turns(
                self._parts(each.parts, stretches),
                self._integer(each.count),
                None if each.flag is None else self._params[each.flag],
            )
            for each in parts
        )

    def same(self) -> tuple[Any, ...]:
        return tuple(map(self._all, self._record.same.items()))

    def reversal(self) -> Reversal:
        record = self._record
        shapes = (tuple(map(self._integer, each.shape)) for each in record.arrays)
        return Reversal(
            parts=self._parts(record.parts, [*map(self._stretch, record.stretches)]),
            fields=self._fields,
            written=frozenset(self._all(record.written)),
            adjoints=dict(map(self._all, record.adjoints.items())),
            shapes=dict(zip(self._arrays, shapes, strict=True)),
            clear=self._schedule(record.clear, "clear"),
            ends=self._states(record.ends),
            checkpoints=self._states(record.checkpoints),
            optimised=[{self._params[k]: shape for k, shape in each.items()} for each in record.optimised],
            environment=Environment.merged(self._environments),
        )


def load(
    record: records.GradientRecord,
    graph: CompiledGraph,
    fields: Mapping[str, Any],
    views: Sequence[View],
    declare: Declare,
) -> Gradient:
    """`fields` are the module's by name, and `views` its regions."""
    of, *wrt = (fields[each.name] if each.is_field else each.name for each in (record.of, *record.wrt))
    readers = [_Reader(graph._lowering.schedule, each, views, declare) for each in record.reversals]
    return Gradient(graph, of, wrt, record.memory, saved={each.same(): each.reversal() for each in readers})
