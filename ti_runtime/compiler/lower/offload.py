"""Cuts a kernel into tasks: one for each top-level loop, and a serial one for the code between.

Pure values are recomputed in each task that needs them. Variables and locals that cross from one task to another move
to temporary buffers. Always sound.
"""

from itertools import groupby

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import scoped
from ti_runtime.ir.rewrite import Rewriter


def _temporary(source: ir.Value | ir.Local) -> ir.Buffer:
    components = source.components if isinstance(source, ir.Local) else 1
    return ir.Buffer("tmp", ir.Kind.TMP, source.dtype, 0, (components,), ir.Layout((), ()))


def _imports(block: ir.Block) -> list[ir.Value | ir.Local]:
    """The variables and locals that the block uses and does not define."""
    own: set[object] = set()
    used: list[ir.Value | ir.Local] = [value for value in walk.values(block) if value.op == "var"]
    for statement in walk.statements(block):
        own.update(walk.results(statement), walk.inner_variables(statement))
        if isinstance(statement, ir.Declare):
            own.add(statement.local)
        elif isinstance(statement, ir.Recursion):
            own.update(statement.outputs)
        elif isinstance(storage := walk.touched(statement), ir.Local):
            used.append(storage)
    return [item for item in dict.fromkeys(used) if item not in own]


class _Exporter(Rewriter):
    def __init__(self, crossing: dict[ir.Value | ir.Local, ir.Buffer]) -> None:
        super().__init__(storages={item: tmp for item, tmp in crossing.items() if isinstance(item, ir.Local)})
        self._crossing = crossing

    def statement(self, old: ir.Statement, out: list[ir.Statement]) -> None:
        if isinstance(old, ir.Declare) and old.local in self._crossing:
            return
        out.append(self.copy(old))
        for result in walk.results(old):
            if result in self._crossing:
                out.append(ir.Store(ir.Place(self._crossing[result]), self.value(result)))


def offload(kernel: ir.Kernel) -> tuple[ir.SerialTask | ir.LoopTask, ...]:
    pieces: list[ir.Block] = []
    for parallel, run in groupby(kernel.body, lambda statement: isinstance(statement, ir.Parallel)):
        block = tuple(run)
        pieces += [(loop,) for loop in block] if parallel else [block]
    imports = [_imports(piece) for piece in pieces]
    crossing = {item: _temporary(item) for items in imports for item in items}
    tasks: list[ir.SerialTask | ir.LoopTask] = []
    for piece, items in zip(pieces, imports, strict=True):
        exporter = _Exporter(crossing)
        abort = exporter.label(ir.ABORT)
        loads = tuple(ir.Load(exporter.define(v), ir.Place(crossing[v])) for v in items if isinstance(v, ir.Value))
        match exporter.block(piece):
            case (ir.Parallel(axes, body, block_dim),):
                tasks.append(ir.LoopTask((kernel.name,), axes, loads, scoped(abort, body), block_dim=block_dim))
            case block if block:
                tasks.append(ir.SerialTask((kernel.name,), loads + scoped(abort, block)))
    return tuple(tasks)
