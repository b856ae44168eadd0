"""Takes the branch out of a search for neighbours, whose outcome the processor cannot foresee.

The search is a nest of loops whose only effects lie under one test of floats. It now tests its candidates in vectors
and just queues those that pass. The effects follow in a loop of their own, in the same order. Sound if the search reads
nothing that the effects write, and no exit leaves the search or the effects.
"""

from dataclasses import replace

from ti_runtime.base.dtypes import DataType, f16, i32, i64, u1
from ti_runtime.compiler.analysis import access
from ti_runtime.compiler.cpu.lanes import ENQUEUE, WIDEST_ROW, Lanes, escapes
from ti_runtime.compiler.cpu.lockstep import is_possible
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder, scoped
from ti_runtime.ir.ops import COMPARISONS
from ti_runtime.ir.rewrite import Rewriter, with_blocks

_LENGTH, _BATCH = 128, 16  # the numbers of a queue, and the turns between two looks at whether it is full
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


def _declared(block: ir.Block) -> set[ir.Storage]:
    return {each.local for each in walk.statements(block) if isinstance(each, ir.Declare)}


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
    own = _declared(body)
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


def _replaced(block: ir.Block, old: ir.Statement, new: ir.Block) -> ir.Block:
    out: list[ir.Statement] = []
    for each in block:
        if each is old:
            out += new
        elif old in walk.statements((each,)):
            out.append(with_blocks(each, [_replaced(inner, old, new) for inner in walk.blocks(each)]))
        else:
            out.append(each)
    return tuple(out)


def _may_wait(effects: ir.Block, search: ir.Block) -> bool:
    statements, own = list(walk.statements(search)), _declared(search)
    read = {walk.touched(each) for each in statements}
    return not (
        any(isinstance(each, ir.Call | ir.Atomic) for each in statements)
        or any(isinstance(each, ir.Recursion | ir.Invoke) for each in walk.statements(search + effects))
        or escapes(*search)
        or escapes(*effects)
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


def _as_word(value: ir.Value) -> ir.Value:
    return ir.Value("bit_cast", i32, (value,)) if value.dtype.is_float else value.cast(i32)


def _from_word(word: ir.Value, dtype: DataType) -> ir.Value:
    return ir.Value("bit_cast", dtype, (word,)) if dtype.is_float else word.cast(dtype)


def _tests_in_vectors(loop: ir.For, condition: ir.Value) -> bool:
    """Not if the candidates are scattered: fetching those into vectors costs as much as the branch did."""
    lanes = Lanes(loop)
    strides = [lanes.stride(each.place) for each in walk.statements(loop.body) if isinstance(each, ir.Load)]
    has_halves = any(value.dtype is f16 for value in walk.postorder([condition]))
    return is_possible(loop) and not has_halves and all(stride in range(WIDEST_ROW + 1) for stride in strides)


def _with_queue(nest: ir.For, loop: ir.For) -> ir.Block | None:
    body = _without_continues(loop.body)
    test = _test_in(body)
    assert test is not None
    trial = replace(loop, body=_replaced(body, test, ()))
    search = _replaced((nest,), loop, (trial,))
    queued, loads = _handed_over(test.then, search)
    fits = len(queued) <= _MOST_QUEUED and all(value.dtype.size <= 4 and value.dtype is not f16 for value in queued)
    if not (fits and _may_wait(test.then, search) and _tests_in_vectors(trial, test.condition)):
        return None
    builder = Builder()
    queues = {value: builder.local(i32, _LENGTH) for value in queued or [ir.ZERO]}
    length = ir.Place(next(iter(queues.values())))  # a queue's first number counts the others

    def act() -> None:
        with builder.loop(ir.ZERO, builder.load(length), hint=ir.Hint.SCALAR) as turn:
            words = {value: builder.load(ir.Place(queue, (), turn + 1)) for value, queue in queues.items()}
            builder.emit(*Rewriter({v: _from_word(words[v], v.dtype) for v in queued}).block(loads + test.then))

    enqueue = tuple(ir.Call((), ENQUEUE, (_as_word(v), test.condition), queue, True) for v, queue in queues.items())
    axis = loop.axis
    with builder.collect() as in_batches, builder.loop(axis.begin, axis.end.cast(i64), _BATCH, ir.Hint.SCALAR) as start:
        bounds = (bound.cast(axis.index.dtype) for bound in (start, (start + _BATCH).apply("min", axis.end)))
        builder.emit(ir.For(ir.Axis(axis.index, *bounds), _replaced(body, test, enqueue), hint=ir.Hint.LOCKSTEP))
        with builder.when(builder.load(length) >= _LENGTH - _BATCH):
            act()
            for queue in queues.values():
                builder.store(ir.Place(queue), ir.ZERO)
    builder.emit(*_replaced((nest,), loop, tuple(in_batches)))
    act()
    return builder.finish()


def _sifted(nest: ir.For) -> ir.Block | None:
    """A lone search gains nothing: the loop over its queue would end as unforeseeably as its tests do."""
    searches = [each for each in walk.statements(nest.body) if isinstance(each, ir.For) and is_search(each)]
    return _with_queue(nest, *searches) if len(searches) == 1 else None


def sift(block: ir.Block) -> ir.Block:
    """Each queue serves the widest nest that it can, so that the loop over it is long."""
    out: list[ir.Statement] = []
    for statement in block:
        if isinstance(statement, ir.For) and statement.hint is ir.Hint.LOCKSTEP:
            out.append(statement)
        elif isinstance(statement, ir.For) and (sifted := _sifted(statement)):
            out += sifted
        else:
            out.append(with_blocks(statement, [sift(inner) for inner in walk.blocks(statement)]))
    return tuple(out)
