"""The form of a kernel that both modes start from.

It computes what the kernel does. Each value carries the derivative that it is to have, equal addresses are one value,
and the only atomics left are plain sums and those that threads contend.
"""

from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from itertools import groupby

from ti_runtime.compiler.analysis import access
from ti_runtime.compiler.optimize.demote_atomics import demote
from ti_runtime.compiler.optimize.simplify import simplify
from ti_runtime.compiler.optimize.split_locals import split_locals
from ti_runtime.compiler.transform.factorisations import linearised
from ti_runtime.compiler.transform.refusal import refusal
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.derivatives import as_choice, constant, follows
from ti_runtime.ir.rewrite import Rewriter, with_blocks


class _Marker(Rewriter):
    def __init__(self, kernel: ir.Kernel, same: Mapping[ir.Buffer, ir.Buffer], varying: Container[object]) -> None:
        super().__init__(storages=dict(same.items()))
        self._stopped, self._varying = kernel.stopped, varying
        self._factorised = {result: each for each in kernel.factorisations for result in each.results}
        self._models: dict[ir.Value, ir.Value] = {}

    def node(self, old: ir.Value, args: tuple[ir.Value, ...]) -> ir.Value:
        new = super().node(old, args)
        if found := self._factorised.get(old):
            if old not in self._models:
                models = linearised(found.name, self.all(found.matrix), [*map(self.all, found.factors)])
                self._models.update(zip(found.results, models, strict=True))
            return follows(new, self._models[old])
        return as_choice(new) if old.op in ("min", "max") and old.dtype.is_float else new

    def statement(self, old: ir.Statement, out: list[ir.Statement]) -> None:
        super().statement(old, out)
        if isinstance(old, ir.Load) and isinstance(array := self.storage(old.place.storage), ir.Buffer):
            # So it stays when the simplifier gives it the value that was stored there.
            is_constant = old.result in self._stopped or array not in self._varying
            if is_constant and array.dtype.is_float:
                self.values[old.result] = constant(self.values[old.result])


class Plain(Rewriter):
    """Drops the models that values follow."""

    def node(self, old: ir.Value, args: tuple[ir.Value, ...]) -> ir.Value:
        return args[0] if old.op == "follows" else super().node(old, args)


def pieces(body: ir.Block) -> Iterator[ir.Block]:
    """Each parallel loop, and each stretch between two."""
    for is_loop, run in groupby(body, lambda statement: isinstance(statement, ir.Parallel)):
        block = tuple(run)
        yield from [(loop,) for loop in block] if is_loop else [block]


def contended(piece: ir.Statement) -> set[ir.Storage]:
    """What two threads of a top-level statement may both write."""
    if not isinstance(piece, ir.Parallel):
        return set()
    writes = {buffer: [each for each in found if each.writes] for buffer, found in access.by_buffer(piece.body).items()}
    owned = {buffer for buffer, found in writes.items() if found and access.is_owned((found, piece.axes))}
    return walk.written(piece.body) - walk.declared(piece.body) - owned


def _demoted(block: ir.Block, shared: set[ir.Storage]) -> ir.Block:
    out: list[ir.Statement] = []
    for statement in block:
        match statement:
            case ir.Atomic(None, "add", ir.Place(ir.Buffer())):
                out.append(statement)
            case ir.Atomic():
                out += demote((statement,), lambda storage: storage not in shared)
            case _:
                out.append(with_blocks(statement, [_demoted(inner, shared) for inner in walk.blocks(statement)]))
    return tuple(out)


class _Extremes(Rewriter):
    """For the `min` and `max` that were atomics."""

    def __init__(self, known: set[ir.Value]) -> None:
        super().__init__()
        self._known = known

    def node(self, old: ir.Value, args: tuple[ir.Value, ...]) -> ir.Value:
        new = super().node(old, args)
        return as_choice(new) if old.op in ("min", "max") and old.dtype.is_float and old not in self._known else new


def normal_form(traced: ir.Kernel, same: Mapping[ir.Buffer, ir.Buffer], varying: Container[object]) -> ir.Kernel:
    """`same` maps each parameter that is the very array of an earlier one to that one. No others may overlap."""
    for statement in walk.statements(traced.body):
        if isinstance(statement, ir.Recursion):
            raise refusal(traced.name, statement, "it calls a recursive ti.real_func. Write that as a loop.")
    marked = ir.Kernel(traced.name, traced.params, traced.results, _Marker(traced, same, varying).block(traced.body))
    body = simplify(split_locals(marked).body)
    demoted = tuple(each for top in body for each in _demoted((top,), contended(top)))
    body = simplify(_Extremes(set(walk.values(body))).block(demoted))
    return replace(marked, body=body, messages=traced.messages)
