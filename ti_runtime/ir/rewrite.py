"""Copying the IR with changes: the base of most passes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar, cast

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk

S = TypeVar("S", bound=ir.Storage)
CodeTask = TypeVar("CodeTask", bound=ir.SerialTask | ir.LoopTask)


class Rewriter:
    """Copies IR, giving every variable, local and label that it defines a fresh identity.

    `values` and `storages` map old to new and may be filled beforehand. Whatever is defined elsewhere and not in them
    stays as it is. Subclasses override `node`, `place` or `statement`.
    """

    def __init__(
        self, values: dict[ir.Value, ir.Value] | None = None, storages: dict[ir.Storage, ir.Storage] | None = None
    ) -> None:
        self.values = dict(values or {})
        self.storages = dict(storages or {})
        self.labels: dict[ir.Label, ir.Label] = {}

    def node(self, old: ir.Value, args: tuple[ir.Value, ...]) -> ir.Value:
        """The new form of `old`, given its rewritten operands."""
        if old.op == "extent" and old.attr[0] in self.storages:
            return replace(old, attr=(self.storages[old.attr[0]], old.attr[1]))
        return old if args == old.args else ir.Value(old.op, old.dtype, args, old.attr)

    def value(self, old: ir.Value) -> ir.Value:
        done = self.values
        if old not in done:
            for value in walk.postorder([old], done):
                done[value] = self.node(value, tuple([done[arg] for arg in value.args]))
        return done[old]

    def all(self, olds: tuple[ir.Value, ...]) -> tuple[ir.Value, ...]:
        return tuple([self.value(old) for old in olds])

    def define(self, old: ir.Value) -> ir.Value:
        new = self.values[old] = ir.var(old.dtype)
        return new

    def declare(self, old: ir.Local) -> ir.Local:
        new = self.storages[old] = ir.Local(old.dtype, old.components)
        return new

    def label(self, old: ir.Label) -> ir.Label:
        new = self.labels[old] = ir.Label()
        return new

    def storage(self, old: S) -> S:
        return cast(S, self.storages.get(old, old))

    def place(self, old: ir.Place) -> ir.Place:
        return ir.Place(self.storage(old.storage), self.all(old.indices), self.value(old.component))

    def axis(self, old: ir.Axis) -> ir.Axis:
        begin, end = self.value(old.begin), self.value(old.end)
        return ir.Axis(self.define(old.index), begin, end)

    def block(self, old: ir.Block) -> ir.Block:
        out: list[ir.Statement] = []
        for statement in old:
            self.statement(statement, out)
        return tuple(out)

    def statement(self, old: ir.Statement, out: list[ir.Statement]) -> None:
        """Appends what replaces `old` to `out`."""
        out.append(self.copy(old))

    def copy(self, old: ir.Statement) -> ir.Statement:
        line = old.line
        match old:
            case ir.Load(result, place):
                return ir.Load(self.define(result), self.place(place), line=line)
            case ir.Store(place, value):
                return ir.Store(self.place(place), self.value(value), line=line)
            case ir.Declare(local):
                return ir.Declare(self.declare(local), line=line)
            case ir.Atomic(before, op, place, value):
                return ir.Atomic(before and self.define(before), op, self.place(place), self.value(value), line=line)
            case ir.Call(results, _, args, target):
                defined = tuple(map(self.define, results))
                return replace(old, results=defined, args=self.all(args), target=target and self.storage(target))
            case ir.If(condition, then, otherwise):
                return ir.If(self.value(condition), self.block(then), self.block(otherwise), line=line)
            case ir.For(axis, body, step, hint):
                return ir.For(self.axis(axis), self.block(body), step, hint, line=line)
            case ir.Forever(body):
                return ir.Forever(self.block(body), line=line)
            case ir.Parallel(axes, body, block_dim):
                return ir.Parallel(tuple(map(self.axis, axes)), self.block(body), block_dim, line=line)
            case ir.Scope(label, body):
                return ir.Scope(self.label(label), self.block(body), line=line)
            case ir.Exit(label):
                return ir.Exit(self.labels.get(label, label), line=line)
            case ir.Recursion(label, params, outputs, body):
                head = self.label(label), tuple(map(self.define, params)), tuple(map(self.declare, outputs))
                return ir.Recursion(*head, self.block(body), line=line)
            case ir.Invoke(results, label, args):
                defined = tuple(map(self.define, results))
                return ir.Invoke(defined, self.labels.get(label, label), self.all(args), line=line)

    def task(self, old: CodeTask) -> CodeTask:
        if isinstance(old, ir.SerialTask):
            return replace(old, body=self.block(old.body))
        reductions = tuple(
            ir.Reduction(r.op, self.declare(r.accumulator), self.define(r.total)) for r in old.reductions
        )
        prologue = self.block(old.prologue)
        axes = tuple(map(self.axis, old.axes))
        body = self.block(old.body)
        epilogue = self.block(old.epilogue)
        return replace(old, axes=axes, prologue=prologue, body=body, reductions=reductions, epilogue=epilogue)


def with_blocks(statement: ir.Statement, blocks: list[ir.Block]) -> ir.Statement:
    """The statement with other blocks inside, in the order of `walk.blocks`."""
    if isinstance(statement, ir.If):
        return ir.If(statement.condition, *blocks, line=statement.line)
    if isinstance(statement, ir.For | ir.Forever | ir.Parallel | ir.Scope | ir.Recursion):
        return replace(statement, body=blocks[0])
    return statement


def with_replaced(block: ir.Block, replaced: Mapping[ir.Statement, ir.Block]) -> ir.Block:
    """At any depth. Variables keep their identities."""
    out: list[ir.Statement] = []
    for each in block:
        out += replaced.get(each, (with_blocks(each, [with_replaced(inner, replaced) for inner in walk.blocks(each)]),))
    return tuple(out)
