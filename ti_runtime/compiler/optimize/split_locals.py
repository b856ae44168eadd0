"""Splits each local that is only ever indexed by constants into one scalar for each component. Always sound."""

from dataclasses import replace

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import Rewriter


class _Splitter(Rewriter):
    def __init__(self, whole: set[ir.Storage]) -> None:
        super().__init__()
        self._whole = whole
        self._pieces: dict[ir.Storage, list[ir.Local]] = {}

    def statement(self, old: ir.Statement, out: list[ir.Statement]) -> None:
        if isinstance(old, ir.Declare) and old.local not in self._whole:
            self._pieces[old.local] = [ir.Local(old.local.dtype) for _ in range(old.local.components)]
            out += (ir.Declare(piece, line=old.line) for piece in self._pieces[old.local])
        else:
            super().statement(old, out)

    def place(self, old: ir.Place) -> ir.Place:
        if old.storage in self._pieces:
            return ir.Place(self._pieces[old.storage][old.component.attr])
        return super().place(old)


def split_locals(kernel: ir.Kernel) -> ir.Kernel:
    places = [s.place for s in walk.statements(kernel.body) if isinstance(s, ir.Load | ir.Store | ir.Atomic)]
    whole = {place.storage for place in places if place.component.op != "const"}
    return replace(kernel, body=_Splitter(whole).block(kernel.body))
