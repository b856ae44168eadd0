"""What each kernel of a graph reads and writes, and which arrays carry a derivative from the inputs to the loss."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ti_runtime.ad.companions import buffer_of
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.schedule import External, Schedule, Use, distinct, fields_of, written_by
from ti_runtime.ir.trees import TreeSlot
from ti_runtime.runtime.environment import Environment


@dataclass(frozen=True)
class Effects:
    """In terms of the graph's own arguments and fields, of which `outer` gives one for each of the kernel's."""

    kernel: ir.Kernel | External  # as it was traced
    outer: Mapping[Any, Any]
    reads: frozenset[ir.Param]
    writes: frozenset[ir.Buffer]


def _depends_on_memory(statement: ir.Statement, used: set[ir.Value]) -> bool:
    """What is only added to need not be right when a step is computed again."""
    return not used.isdisjoint(walk.results(statement)) or (isinstance(statement, ir.Atomic) and statement.op != "add")


class Flow:
    """`same` maps each argument that is the very array of an earlier one to that one."""

    def __init__(self, schedule: Schedule, environment: Environment, same: Mapping[Any, Any]) -> None:
        self._environment, self._same = environment, same
        self.fields: dict[ir.FieldSlot, ir.Buffer] = {}
        self.effects = {node: self._effects(node) for node in distinct(schedule.nodes) if isinstance(node, Use)}

    def _effects(self, use: Use) -> Effects:
        kernel = use.kernel if isinstance(use.kernel, External) else use.kernel.traced or use.kernel
        outer: dict[Any, Any] = {p: self._same.get(arg, arg) for p, arg in zip(kernel.params, use.args, strict=True)}
        for slot in fields_of(kernel):
            if isinstance(slot, TreeSlot):
                raise TaichiRuntimeError(
                    f"Kernel {kernel.name} uses a sparse or quantized field, which the gradient of a graph cannot "
                    "save. Call the kernels within a ti.ad.Tape."
                )
            outer[slot] = self.fields.setdefault(slot, buffer_of(self._environment.fields[slot]))
        if isinstance(kernel, External):
            reads, writes = set(outer.values()), {outer[each] for each in written_by(kernel)}
        else:
            outer |= {each: outer[each.owner] for each in walk.buffers(kernel.body) if each.kind is ir.Kind.FIELD}
            values = set(walk.values(kernel.body))
            reading = (each for each in walk.statements(kernel.body) if _depends_on_memory(each, values))
            reads = {outer[each] for each in (*map(walk.touched, reading), *values) if each in outer}
            writes = {outer[each] for each in walk.written(kernel.body) if each in outer}
        if any(each.is_texture for each in writes):
            raise TaichiRuntimeError(f"Kernel {kernel.name} writes to a texture, which a gradient cannot save")
        return Effects(kernel, outer, frozenset(reads), frozenset(writes))

    def _reached(self, start: Collection[ir.Param], is_forward: bool) -> set[ir.Param]:
        found, size = set(start), -1
        while size < (size := len(found)):
            for each in self.effects.values():
                near, far = (each.reads, each.writes) if is_forward else (each.writes, each.reads)
                if not found.isdisjoint(near):
                    found.update(param for param in far if param.dtype.is_float)
        return found

    def active(self, loss: ir.Buffer, inputs: Collection[ir.Param]) -> set[ir.Param]:
        return self._reached(inputs, True) & self._reached([loss], False) | {loss, *inputs}
