"""Finds searches for neighbours whose effects may wait, so that a machine can queue the candidates that pass.

A search is a nest of loops whose only effects lie under one test of floats. The effects may follow in a loop of their
own, in the same order, if the search reads nothing that they write, and no exit leaves the search or the effects.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ti_runtime.base.dtypes import DataType, f16, i32, i64, u1
from ti_runtime.compiler.analysis import access
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder, scoped
from ti_runtime.ir.ops import COMPARISONS
from ti_runtime.ir.rewrite import Rewriter, with_blocks, with_replaced

BATCH = 16  # the turns between two looks at whether a queue is full
_MOST_QUEUED = 4  # values for each turn


def _without_continues(block: ir.Block) -> ir.Block:
    """`if far: continue` and what follows it, as a branch that holds the rest."""

    def nested(body: ir.Block, label: ir.Label) -> ir.Block:
        for position, statement in enumerate(body):
            match statement:
                case ir.If(condition, (ir.Exit(target),), ()) if target is label:
                    rest = ir.If(ir.Value("not", u1, (condition,)), nested(body[position + 1 :], label))
                    return *body[:position], rest
        return body

    match block:
        case (ir.Scope(label, body),):
            return scoped(label, nested(body, label))
    return block


def _compares_floats(condition: ir.Value, body: ir.Block) -> bool:
    """Itself, or through the variable in which `and` leaves its result."""
    values = walk.postorder([condition])
    statements = list(walk.statements(body))
    truths = {
        s.place.storage for s in statements if isinstance(s, ir.Load) and s.result.dtype is u1 and s.result in values
    }
    values += walk.postorder(s.value for s in statements if isinstance(s, ir.Store) and s.place.storage in truths)
    return any(value.op in COMPARISONS and value.args[0].dtype.is_float for value in values)


def _test_in(body: ir.Block) -> ir.If | None:
    """The outermost test of floats under which a loop's body has all its effects."""
    own = walk.declared(body)
    effects = {each for each in walk.statements(body) if walk.is_write(each) and walk.touched(each) not in own}
    for each in walk.statements(body) if effects else ():
        if isinstance(each, ir.For | ir.Forever):
            return None
        holds_all = isinstance(each, ir.If) and not each.otherwise and effects <= set(walk.statements(each.then))
        if holds_all and isinstance(each, ir.If) and _compares_floats(each.condition, body):
            return each
    return None


def is_search(loop: ir.For) -> bool:
    """Whether the loop goes through a list of a length that data gives, and acts on those that pass a test."""
    is_list = loop.step == 1 and loop.axis.index.dtype is i32 and not walk.is_uniform(loop.axis.begin, loop.axis.end)
    return is_list and _test_in(_without_continues(loop.body)) is not None


def _may_wait(effects: ir.Block, search: ir.Block) -> bool:
    statements, own = list(walk.statements(search)), walk.declared(search)
    read = {walk.touched(each) for each in statements}
    return not (
        any(isinstance(each, ir.Call | ir.Atomic) for each in statements)
        or any(isinstance(each, ir.Recursion | ir.Invoke) for each in walk.statements(search + effects))
        or walk.escapes(*search)
        or walk.escapes(*effects)
        or walk.written(search) - own
        or own & {walk.touched(each) for each in walk.statements(effects)}
        or read & walk.written(effects)
        or access.conflicts(access.accesses(search), access.accesses(effects))
    )


def _handed_over(effects: ir.Block, search: ir.Block) -> tuple[list[ir.Value], ir.Block]:
    """What the effects need from the search: the values to queue, and the loads of floats to make again."""
    needed, queued, again = set(walk.values(effects)), [], []
    for each in reversed(list(walk.statements(search))):
        for value in needed.intersection((*walk.results(each), *walk.inner_variables(each))):
            if isinstance(each, ir.Load) and isinstance(each.place.storage, ir.Buffer) and value.dtype.is_float:
                again.append(each)
                needed.update(walk.postorder(walk.operands(each)))
            else:
                queued.append(value)
    return queued, tuple(reversed(again))


def as_word(value: ir.Value) -> ir.Value:
    return ir.Value("bit_cast", i32, (value,)) if value.dtype.is_float else value.cast(i32)


def _from_word(word: ir.Value, dtype: DataType) -> ir.Value:
    return ir.Value("bit_cast", dtype, (word,)) if dtype.is_float else word.cast(dtype)


@dataclass(frozen=True)
class Search:
    """`loop` goes through one list within the `nest`, and its body has the `test`."""

    nest: ir.For
    loop: ir.For
    test: ir.If
    queued: Sequence[ir.Value]
    loads: ir.Block

    def trying(self, instead: ir.Block = ()) -> ir.For:
        """The loop, with these statements in place of the test and its effects."""
        return replace(self.loop, body=with_replaced(self.loop.body, {self.test: instead}))

    def effects(self, words: Sequence[ir.Value]) -> ir.Block:
        """For one candidate, given what was queued for it."""
        values = {value: _from_word(word, value.dtype) for value, word in zip(self.queued, words, strict=True)}
        return Rewriter(values).block(self.loads + self.test.then)

    def in_batches(self, enqueue: ir.Block, after_each: ir.Block, hints: tuple[ir.Hint, ir.Hint | None]) -> ir.Block:
        """The nest, with its loop cut into two that have these hints."""
        builder, axis = Builder(), self.loop.axis
        with builder.loop(axis.begin, axis.end.cast(i64), BATCH, hints[0]) as start:
            bounds = (bound.cast(axis.index.dtype) for bound in (start, (start + BATCH).apply("min", axis.end)))
            builder.emit(ir.For(ir.Axis(axis.index, *bounds), self.trying(enqueue).body, hint=hints[1]), *after_each)
        return with_replaced((self.nest,), {self.loop: builder.finish()})


def _search_in(nest: ir.For) -> Search | None:
    """A lone list gains nothing: the loop over its queue would end as unforeseeably as its tests do."""
    lists = [each for each in walk.statements(nest.body) if isinstance(each, ir.For) and is_search(each)]
    if len(lists) != 1:
        return None
    loop = replace(lists[0], body=_without_continues(lists[0].body))
    test, nest = _test_in(loop.body), replace(nest, body=with_replaced(nest.body, {lists[0]: (loop,)}))
    assert test is not None
    search = with_replaced((nest,), {test: ()})
    queued, loads = _handed_over(test.then, search)
    fits = len(queued) <= _MOST_QUEUED and all(value.dtype.size <= 4 and value.dtype is not f16 for value in queued)
    return Search(nest, loop, test, queued or [ir.const(0)], loads) if fits and _may_wait(test.then, search) else None


def with_searches_replaced(block: ir.Block, change: Callable[[Search], ir.Block | None]) -> ir.Block:
    """Each queue serves the widest nest that it can, so that the loop over it is long."""
    out: list[ir.Statement] = []
    for statement in block:
        if isinstance(statement, ir.For) and statement.hint is ir.Hint.LOCKSTEP:
            out.append(statement)
        elif isinstance(statement, ir.For) and (search := _search_in(statement)) and (changed := change(search)):
            out += changed
        else:
            out.append(with_blocks(statement, [with_searches_replaced(b, change) for b in walk.blocks(statement)]))
    return tuple(out)
