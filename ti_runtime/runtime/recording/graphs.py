"""A recorded graph: its schedule, its compilation, and its launches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

from ti_runtime.backends.protocol import Memory
from ti_runtime.base.dtypes import i32
from ti_runtime.compiler import abi
from ti_runtime.compiler.emit.assemble import Assembly
from ti_runtime.compiler.lower.link import Facts
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import schedule
from ti_runtime.ir.rewrite import Rewriter
from ti_runtime.runtime.environment import Environment
from ti_runtime.runtime.footprint import Footprint
from ti_runtime.runtime.launcher import Launcher
from ti_runtime.runtime.plan import Binding, Plan, results_in
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.recording.calls import Call, Results, make_room
from ti_runtime.runtime.recording.pieces import Piece, Repeat, Use
from ti_runtime.runtime.recording.relay import Relay
from ti_runtime.runtime.recording.tables import Column, Table

_MOST_BINDINGS = 16
_SMALL_BYTES = 1 << 20
_WORTH_TIMING_SECONDS = 0.002
_TRIAL_LAUNCHES = 6
_SINGLE = ir.Layout((), ())


def name_of(piece: Piece) -> str:
    kernels = list(dict.fromkeys(call.kernel.name for call in piece.calls))
    return f"{', '.join(kernels[:8])}{', ...' * (len(kernels) > 8)}"


def _as_field(
    name: str, dtype: Any, element_shape: tuple[int, ...], layout: ir.Layout, slot: ir.FieldSlot
) -> ir.Buffer:
    return ir.Buffer(name, ir.Kind.FIELD, dtype, len(layout.shape), element_shape, layout, owner=slot)


class _Lowering:
    """From a piece to a schedule, whose parameters are the count if there is one, the scalars, and the ndarrays."""

    def __init__(self, piece: Piece) -> None:
        self._piece, self._count = piece, ir.Value("arg", i32, (), "n")
        self._scalars: dict[int, ir.Value] = {}
        self._arrays: dict[int, ir.Buffer] = {}
        self._lowered: dict[Use | Repeat, schedule.Node] = {}
        self.results: list[ir.Buffer] = []
        self.table = Table(piece.form.row_bytes) if piece.form.row_bytes else None
        nodes = tuple(map(self._node, piece.form.nodes))
        scalars = [*[self._count] * (piece.turns is not None), *(each for _, each in sorted(self._scalars.items()))]
        arrays = sorted(self._arrays)
        self.schedule = schedule.Schedule((*scalars, *(self._arrays[k] for k in arrays)), nodes)
        self.facts = (*[None] * len(scalars), *(Facts(piece.arrays[k].layout) for k in arrays))

    def _node(self, node: Use | Repeat) -> schedule.Node:
        if node not in self._lowered:
            if isinstance(node, Use):
                self._lowered[node] = self._use(node)
            else:
                count = self._count if node.turns is None else ir.const(node.turns)
                body = tuple(map(self._node, node.body))
                if self.table and node.turns is None:
                    body += (schedule.Use(self.table.next_turn(), ()),)
                self._lowered[node] = schedule.Repeat(body, count)
        return self._lowered[node]

    def _use(self, use: Use) -> schedule.Use:
        kernel, arrays, scalars = use.kernel, iter(use.arrays), iter(use.scalars)
        args: dict[ir.Param, ir.Param] = {}
        columns: dict[ir.Value, Column] = {}
        # A graph throws results away, so they go to fields. And only by its slot can the compiler tell that a field
        # which is filled or copied is the one that other kernels use.
        self.results += (_as_field(r.name, r.dtype, r.element_shape, _SINGLE, ir.FieldSlot()) for r in kernel.results)
        fields: dict[ir.Storage, ir.Storage] = dict(zip(kernel.results, self.results, strict=False))
        for param in kernel.params:
            if isinstance(param, ir.Value):
                if isinstance(scalar := next(scalars), Column):
                    columns[param] = scalar
                else:
                    args[param] = self._scalars.setdefault(scalar, replace(param))
            elif (array := self._piece.arrays[number := next(arrays)]).slot:
                fields[param] = _as_field(array.name, array.dtype, array.element_shape, array.layout, array.slot)
            else:
                args[param] = self._arrays.setdefault(number, replace(param))
        if fields:
            body = Rewriter(storages=fields).block(kernel.body)
            kernel = replace(kernel, params=tuple(args), results=(), body=body, traced=None)
        if self.table and columns:
            kernel = self.table.read_by(kernel, columns)
        return schedule.Use(kernel, tuple(args.values()))


class RecordedGraph:
    """It holds no array's memory. Only a stretch of calls that keep their arrays alive can lead to it."""

    def __init__(self, program: Program, piece: Piece, judge: Callable[[float], None]) -> None:
        """After its first few launches, `judge` is told the least that a call has taken in it, if they were long."""
        self._judge, self._least = judge, float("inf")
        lowering, self._program, self.name = _Lowering(piece), program, name_of(piece)
        self._facts, self._results, self._table = lowering.facts, lowering.results, lowering.table
        self._launcher = Launcher(program, f"the calls of {self.name}", lowering.schedule, Environment(), False)
        self._dialect = self._launcher.dialect_now()
        self._fields = {slot: each for call in piece.calls for slot, each in call.fields.items()}
        self._fields |= {each.slot: each for each in piece.arrays if each.slot}
        self._plan: Plan | None = None
        self._bindings: dict[tuple[str, ...], Binding] = {}
        self.launches = self.calls = 0
        self.last_used = 0.0
        self.relay: Relay | None = None

    def assemble(self) -> Assembly:
        """In any thread, without the lock."""
        return self._launcher.assemble(self._facts, self._dialect)

    def adopt(self, build: abi.Build, roots: Sequence[ir.FieldSlot]) -> None:
        context = abi.KernelContextAttributes.lay_out((), self._results)
        self._rets, self._rets_size = context.rets, context.rets_bytes
        # A loop has no results, so the graph's own memory holds either those or a table.
        offsets = {buffer: ret.offset_in_mem for buffer, ret in zip(self._results, self._rets, strict=True)}
        offsets, size = (self._table.offsets, self._table.size) if self._table else (offsets, self._rets_size)
        self._memory = self._program.backend.allocate(size) if size else Memory(0, 0, None)
        fields: dict[Any, Footprint] = dict(self._fields)
        for buffer, offset in offsets.items():
            assert buffer.layout is not None
            fields[buffer.owner] = Footprint(self._memory.pointer + offset, buffer.dtype, (), buffer.layout, "")
        self.build, self._roots = build, [fields[slot] for slot in roots]
        self._loaded()

    def _loaded(self) -> Plan:
        if self._plan is None:
            self._plan = Plan(self._program, self._launcher.name, self.build, self._roots)
        return self._plan

    def unload_if_large(self) -> bool:
        """Its temporaries may be as large as its arrays, which may be long gone."""
        if is_large := self._plan is not None and self.build.tmp_size > _SMALL_BYTES:
            self._plan = self._launcher.latest = None
            self._bindings.clear()
        return is_large

    def bind(self, piece: Piece) -> Binding:
        arrays = [each for each in piece.arrays if not each.slot]
        if (key := tuple([each.token for each in arrays])) not in self._bindings:
            make_room(self._bindings, _MOST_BINDINGS)
            values = [*[None] * (len(self._facts) - len(arrays)), *arrays]
            self._bindings[key] = Binding(self._loaded(), values, self._launcher.packing)
        return self._bindings[key]

    def launch(self, binding: Binding, scalars: bytes, calls: Sequence[Call]) -> Results:
        start = perf_counter()
        if self._table:
            size = self._launcher.packing.size
            self._program.backend.write(self._memory.pointer, scalars[size:])
            scalars = scalars[:size]
        self._launcher.launch(binding, scalars)
        self.last_used = end = perf_counter()
        self.launches += 1
        self.calls += len(calls)
        if end - start > _WORTH_TIMING_SECONDS or not self.launches % 16:
            # The queue is bounded by what its calls take, which may change as the program goes on.
            scale = (end - start) / sum([call.seconds for call in calls])
            for call in set(calls):
                call.seconds *= scale
        if self.launches <= _TRIAL_LAUNCHES:
            self._least = min(self._least, (end - start) / len(calls) if end - start > _WORTH_TIMING_SECONDS else 0.0)
            if self.launches == _TRIAL_LAUNCHES:
                self._judge(self._least)
        if not self._rets:
            return None
        return results_in(self._program.backend.read(self._memory.pointer, self._rets_size), self._rets)
