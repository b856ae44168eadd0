"""Keeps in a variable what a branch stores and a later statement loads again, as fused loops of unequal ranges do.

A load of what was just stored under a mask waits until the store has reached the cache. So the number is loaded before
the branch. Sound because the load is made whatever the branch does, and nothing else writes that array in between.
"""

from dataclasses import replace

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import with_replaced


def _is_same(a: ir.Place, b: ir.Place) -> bool:
    return (a.storage, a.indices, a.component) == (b.storage, b.indices, b.component)


def _storing_branch(before: ir.Block, place: ir.Place) -> int | None:
    """The position of the last statement that writes the array, if that is a branch which stores only to the place."""
    if isinstance(place.storage, ir.Buffer) and place.storage.overlap is None:
        for position, statement in reversed(list(enumerate(before))):
            inner = walk.statements((statement,))
            if writes := [each for each in inner if walk.is_write(each) and walk.touched(each) is place.storage]:
                is_alone = all(isinstance(each, ir.Store) and _is_same(each.place, place) for each in writes)
                return position if is_alone and isinstance(statement, ir.If) else None
    return None


def carry_past_branches(body: ir.Block) -> ir.Block:
    """The body is simplified, so equal addresses are the same values. It has no exits."""
    out: list[ir.Statement] = []
    for statement in body:
        if isinstance(statement, ir.Load) and (at := _storing_branch(tuple(out), statement.place)) is not None:
            builder = Builder()
            copy = ir.Place(builder.local(statement.result.dtype))
            builder.store(copy, builder.load(statement.place))
            branch, place = (out[at],), statement.place
            stores = [each for each in walk.statements(branch) if isinstance(each, ir.Store)]
            doubled: dict[ir.Statement, ir.Block] = {
                each: (each, replace(each, place=copy)) for each in stores if _is_same(each.place, place)
            }
            out[at : at + 1] = *builder.finish(), *with_replaced(branch, doubled)
            statement = replace(statement, place=copy)
        out.append(statement)
    return tuple(out)
