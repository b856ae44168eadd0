"""Takes the branch out of a search for neighbours, whose outcome the processor cannot foresee.

It tests its candidates in vectors, and just queues those that pass. `optimize/searches.py` says when that is sound.
"""

from ti_runtime.base.dtypes import f16, i32
from ti_runtime.compiler.cpu.lanes import ENQUEUE, WIDEST_ROW, Lanes
from ti_runtime.compiler.cpu.lockstep import is_possible
from ti_runtime.compiler.optimize.searches import BATCH, Search, as_word, with_searches_replaced
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder

_LENGTH = 128  # numbers of a queue


def _tests_in_vectors(loop: ir.For, condition: ir.Value) -> bool:
    """Not if the candidates are scattered: fetching those into vectors costs as much as the branch did."""
    lanes = Lanes(loop)
    strides = [lanes.stride(each.place) for each in walk.statements(loop.body) if isinstance(each, ir.Load)]
    has_halves = any(value.dtype is f16 for value in walk.postorder([condition]))
    return is_possible(loop) and not has_halves and all(stride in range(WIDEST_ROW + 1) for stride in strides)


def _with_queue(search: Search) -> ir.Block | None:
    condition, builder = search.test.condition, Builder()
    if not _tests_in_vectors(search.trying(), condition):
        return None
    queues = {value: builder.local(i32, _LENGTH) for value in search.queued}
    length = ir.Place(next(iter(queues.values())))  # a queue's first number counts the others

    def act() -> None:
        with builder.loop(ir.ZERO, builder.load(length), hint=ir.Hint.SCALAR) as turn:
            builder.emit(*search.effects([builder.load(ir.Place(queue, (), turn + 1)) for queue in queues.values()]))

    with builder.collect() as if_full, builder.when(builder.load(length) >= _LENGTH - BATCH):
        act()
        for queue in queues.values():
            builder.store(ir.Place(queue), ir.ZERO)
    enqueue = tuple(ir.Call((), ENQUEUE, (as_word(v), condition), queue, True) for v, queue in queues.items())
    builder.emit(*search.in_batches(enqueue, tuple(if_full), (ir.Hint.SCALAR, ir.Hint.LOCKSTEP)))
    act()
    return builder.finish()


def sift(block: ir.Block) -> ir.Block:
    return with_searches_replaced(block, _with_queue)
