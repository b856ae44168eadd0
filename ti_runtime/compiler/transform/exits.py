"""Replaces `break`, `continue` and early returns by flags, so that each block has one way out and can run backwards.

Checks go too: the run that is differentiated has passed them. Variables keep their identities.
"""

from dataclasses import dataclass, replace
from functools import reduce

from ti_runtime.base.dtypes import i32, u1
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.effects import is_check
from ti_runtime.ir.rewrite import with_blocks

_Flags = dict[ir.Label, ir.Place]
_SET = ir.const(1, u1)


@dataclass(frozen=True)
class EndedLoop:
    """A loop that may end early, without the test that ends it. Once it has run, `turns` has how many it began."""

    loop: ir.For | ir.Forever
    turns: ir.Place


def _exits(statement: ir.Statement, flags: _Flags) -> list[ir.Label]:
    inside = walk.statements((statement,))
    return list(dict.fromkeys(each.label for each in inside if isinstance(each, ir.Exit) and each.label in flags))


class Flattener(Builder):
    """The only scopes that it leaves are the keys of `ended`, each around one loop."""

    def __init__(self) -> None:
        super().__init__()
        self.ended: dict[ir.Statement, EndedLoop] = {}

    def _flag(self) -> ir.Place:
        self.store(flag := ir.Place(self.local(u1)), ir.const(0, u1))
        return flag

    def block(self, old: ir.Block, flags: _Flags) -> ir.Block:
        with self.collect() as out:
            self._extend(old, flags)
        return tuple(out)

    def _extend(self, old: ir.Block, flags: _Flags) -> None:
        for position, statement in enumerate(old):
            if is_check(statement):
                continue
            self._statement(statement, flags)
            if labels := _exits(statement, flags):
                has_left = reduce(lambda a, b: a.apply("or", b), (self.load(flags[label]) for label in labels))
                return self.emit(ir.If(has_left, (), self.block(old[position + 1 :], flags)))

    def _statement(self, old: ir.Statement, flags: _Flags) -> None:
        match old:
            case ir.Exit(label):
                self.store(flags[label], _SET)
            case ir.Scope(label, body):
                self._extend(body, flags | {label: self._flag()})
            case ir.For() | ir.Forever() if isinstance(old, ir.Forever) or _exits(old, flags):
                self._ended_loop(old, flags)
            case _:
                self.emit(with_blocks(old, [self.block(inner, flags) for inner in walk.blocks(old)]))

    def _ended_loop(self, old: ir.For | ir.Forever, flags: _Flags) -> None:
        """Each turn has flags of its own, so that the loop does not carry them."""
        turns, end = ir.Place(self.local(old.axis.index.dtype if isinstance(old, ir.For) else i32)), ir.Label()
        self.store(turns, ir.ZERO)
        with self.collect() as body:
            own = {label: self._flag() for label in _exits(old, flags)}
            self._extend(old.body, own)
        with self.collect() as test:
            self.update("add", turns, ir.const(1))
            for label, flag in own.items():
                self.emit(ir.If(self.load(flag), (ir.Store(flags[label], _SET), ir.Exit(end))))
        scope = ir.Scope(end, (replace(old, body=(*body, *test)),))
        self.ended[scope] = EndedLoop(replace(old, body=tuple(body)), turns)
        self.emit(scope)
