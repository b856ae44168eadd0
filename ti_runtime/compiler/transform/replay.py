"""Computing a kernel's values again, for its reverse: with no write to any array."""

from collections.abc import Iterable, Mapping

from ti_runtime.compiler.transform.kept import Kept
from ti_runtime.compiler.transform.normal_form import Plain
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.trees import VISIT

_MOST_UNROLLED = 16  # components of a variable


class Replay(Plain):
    def __init__(self, kept: Mapping[ir.Value, Kept]) -> None:
        super().__init__()
        self._kept = kept

    def fork(self, storages: Mapping[ir.Local, ir.Local] | None = None) -> "Replay":
        """For one more copy of an inner block, which may work on other variables."""
        fork = Replay(self._kept)
        fork.values, fork.storages = dict(self.values), dict(self.storages)
        fork.storages.update((storages or {}).items())
        return fork

    def statement(self, old: ir.Statement, out: list[ir.Statement]) -> None:
        results, builder = walk.results(old), Builder()
        is_visit = isinstance(old, ir.Call) and old.name == VISIT
        is_kept = bool(results) and results[0] in self._kept
        if is_visit or not (is_kept or (walk.is_write(old) and isinstance(walk.touched(old), ir.Buffer))):
            out.append(self.copy(old))
        for result in results if is_kept else ():
            kept = self._kept[result]
            number = kept.read(builder, self.place(kept.place), result.dtype)
            # More cells may be active by now.
            self.values[result] = self.values[result] & number if is_visit else number
        if is_kept and isinstance(old, ir.Atomic) and isinstance(old.place.storage, ir.Local):
            builder.emit(ir.Atomic(None, old.op, self.place(old.place), self.value(old.value)))
        out += builder.finish()

    def emit(self, builder: Builder, block: ir.Block) -> None:
        builder.emit(*self.block(block))


def components(builder: Builder, local: ir.Local) -> Iterable[ir.Value]:
    """What is emitted for each that this gives is done for all of the variable's components."""
    if local.components <= _MOST_UNROLLED:
        yield from map(ir.const, range(local.components))
    else:
        with builder.loop(ir.ZERO, ir.const(local.components)) as index:
            yield index


def zeros_like(builder: Builder, model: ir.Local) -> ir.Local:
    local = builder.local(model.dtype, model.components)
    for k in components(builder, local):
        builder.store(ir.Place(local, (), k), ir.ZERO)
    return local


def copy_of(builder: Builder, source: ir.Local) -> ir.Local:
    local = builder.local(source.dtype, source.components)
    for k in components(builder, local):
        builder.store(ir.Place(local, (), k), builder.load(ir.Place(source, (), k)))
    return local


def outer_locals(block: ir.Block) -> list[ir.Local]:
    """Those that it uses and does not declare, in order."""
    inside, own = walk.statements(block), walk.declared(block)
    return [each for each in dict.fromkeys(map(walk.touched, inside)) if isinstance(each, ir.Local) and each not in own]
