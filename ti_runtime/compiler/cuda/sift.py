"""Queues the candidates that pass a search's test, and acts on them afterwards.

A warp goes through the effects whenever one of its threads passes, which is at nearly every candidate. With a queue it
does so only as often as its busiest thread has neighbours. `optimize/searches.py` says when that is sound.
"""

from dataclasses import replace

from ti_runtime.base.dtypes import i32
from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis.cost import cost
from ti_runtime.compiler.optimize.searches import BATCH, Search, as_word, with_searches_replaced
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder

_LENGTH = 80  # numbers of a queue
_LEAST_WEIGHT = 3  # of the effects, over that of trying a candidate


def _with_queue(search: Search) -> ir.Block | None:
    if cost(search.test.then) < _LEAST_WEIGHT * cost(search.trying((replace(search.test, then=()),)).body):
        return None
    builder = Builder()
    queues, length = {value: builder.local(i32, _LENGTH) for value in search.queued}, ir.Place(builder.local(i32))

    def act() -> None:
        with builder.loop(ir.ZERO, builder.load(length), hint=ir.Hint.ROLLED) as turn:
            builder.emit(*search.effects([builder.load(ir.Place(queue, (), turn)) for queue in queues.values()]))

    with builder.collect() as if_full, builder.when(builder.load(length) >= _LENGTH - BATCH):
        act()
        builder.store(length, ir.ZERO)
    with builder.collect() as enqueue, builder.when(search.test.condition):
        end = builder.update("add", length, ir.const(1))
        for value, queue in queues.items():
            builder.store(ir.Place(queue, (), end), as_word(value))
    builder.emit(*search.in_batches(tuple(enqueue), tuple(if_full), (ir.Hint.ROLLED, None)))
    act()
    return builder.finish()


def sift(task: ir.LoopTask, options: Options) -> ir.LoopTask:
    return replace(task, body=with_searches_replaced(task.body, _with_queue))
