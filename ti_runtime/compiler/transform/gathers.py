"""Turns the scatter that is a stencil's reverse back into a gather, which needs no atomics.

A loop adds to an array at constant distances from its indices. A new loop before it runs over that array instead, and
for each distance computes what the turn that far away would have added. Sound if those terms depend on nothing that
the loop has written by then, and the loop does nothing else with the elements that it adds to.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce

from ti_runtime.base.dtypes import u1
from ti_runtime.compiler.optimize.algebra import split_offset
from ti_runtime.compiler.optimize.prune import prune
from ti_runtime.compiler.optimize.simplify import are_apart
from ti_runtime.compiler.transform.kept import may_precede, sites
from ti_runtime.compiler.transform.replay import outer_locals, zeros_like
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter, with_replaced
from ti_runtime.ir.trees import TreeBuffer

_MOST_VALUES = 4000  # in all copies of the body together; beyond that, atomics cost less
_Shift = tuple[int, ...]
_Target = tuple[tuple[ir.Value, ...], ir.Value]  # the indices without their shifts, and the component


def _form(place: ir.Place, axes: Sequence[ir.Axis]) -> tuple[_Target, _Shift] | None:
    """If each loop index stands once, plus a constant, and all else is the same for the whole loop."""
    own, indices, shifts = [axis.index for axis in axes], [], []
    for index in place.indices:
        base, offset = split_offset(index)
        if base and base in own:
            shifts.append((own.index(base), offset))
        indices.append(base if base and base in own else index)
    others = [index for index in indices if index not in own]
    if sorted(axis for axis, _ in shifts) != list(range(len(axes))) or not walk.is_uniform(*others, place.component):
        return None
    return (tuple(indices), place.component), tuple(offset for _, offset in sorted(shifts))


def _within(triples: Sequence[tuple[ir.Value, ir.Value, ir.Value]]) -> ir.Value:
    return reduce(ir.Value.__and__, ((at >= low) & (at < high) for low, at, high in triples), ir.const(1, u1))


def _extent(buffer: ir.Buffer, axis: int, like: ir.Value) -> ir.Value:
    return ir.Value("extent", like.dtype, (), (buffer, axis))


def _gathered(loop: ir.Parallel, buffer: ir.Buffer) -> tuple[ir.Parallel, ir.Parallel] | None:
    """The gather, and what remains of the loop."""
    everywhere = [site for site in sites(loop.body) if isinstance(site.statement, ir.Load | ir.Store | ir.Atomic)]
    accesses = [site.statement for site in everywhere if walk.touched(site.statement) is buffer]
    sums = [each for each in accesses if isinstance(each, ir.Atomic) and each.op == "add" and not each.result]
    forms = {each: form for each in sums if (form := _form(each.place, loop.axes))}
    by_shift: defaultdict[_Shift, list[ir.Atomic]] = defaultdict(list)
    for each, (_, shift) in forms.items():
        by_shift[shift].append(each)
    targets = list(dict.fromkeys(target for target, _ in forms.values()))
    positions = {tuple(indices.index(axis.index) for axis in loop.axes) for indices, _ in targets}
    if len(by_shift) < 2 or len(positions) > 1:
        return None
    (moving,) = positions

    def fixed(indices: Sequence[ir.Value], component: ir.Value) -> tuple[ir.Value, ...]:
        return *(index for k, index in enumerate(indices) if k not in moving), component

    others = [each.place for each in accesses if each not in forms]  # type: ignore[union-attr]
    if not all(are_apart(fixed(each.indices, each.component), fixed(*t)) for each in others for t in targets):
        return None
    shared, builder = set(outer_locals(loop.body)), Builder()
    writes = [
        site
        for site in everywhere
        if walk.is_write(site.statement) and (isinstance(at := walk.touched(site.statement), ir.Buffer) or at in shared)
    ]
    unsafe = {
        site.statement
        for site in everywhere
        for write in writes
        if walk.touched(write.statement) is walk.touched(site.statement) and may_precede(write, site)
    }
    axes = []
    for k, (axis, position) in enumerate(zip(loop.axes, moving, strict=True)):
        begin, end = axis.begin + min(s[k] for s in by_shift), axis.end + max(s[k] for s in by_shift)
        last = _extent(buffer, position, end)
        axes.append(ir.Axis(ir.var(end.dtype), begin.apply("max", 0), end.apply("min", last)))
    totals = {target: zeros_like(builder, ir.Local(buffer.dtype)) for target in targets}
    for shift, found in by_shift.items():
        replaced: dict[ir.Statement, ir.Block] = {site.statement: () for site in writes}
        replaced |= {each: (replace(each, place=ir.Place(totals[forms[each][0]])),) for each in found}
        terms = prune(with_replaced(loop.body, replaced), *totals.values())
        needed = {value for value in walk.values(terms) if value.op == "var"}
        if any(needed.intersection(walk.results(each)) for each in (*unsafe, *(site.statement for site in writes))):
            return None
        source = {old.index: new.index - offset for old, new, offset in zip(loop.axes, axes, shift, strict=True)}
        with builder.when(_within([(axis.begin, source[axis.index], axis.end) for axis in loop.axes])):
            builder.emit(*Rewriter(source).block(terms))
    here = Rewriter({old.index: new.index for old, new in zip(loop.axes, axes, strict=True)})
    for (indices, component), total in totals.items():
        exists = [(ir.ZERO, at, _extent(buffer, k, at)) for k, at in enumerate(indices) if k not in moving]
        with builder.when(_within(exists)):
            place = here.place(ir.Place(buffer, indices, component))
            builder.emit(ir.Atomic(None, "add", place, builder.load(ir.Place(total))))
    if len(walk.values(builder.finish())) > _MOST_VALUES:
        return None
    rest = replace(loop, body=with_replaced(loop.body, dict.fromkeys(forms, ())))
    return replace(loop, axes=tuple(axes), body=builder.finish()), rest


def as_gathers(body: ir.Block, adjoints: Collection[ir.Buffer]) -> ir.Block:
    """`body` is simplified, and no two of its buffers overlap."""
    out: list[ir.Statement] = []
    for top in body:
        inside = list(walk.statements((top,)))
        if isinstance(top, ir.Parallel) and not any(isinstance(each, ir.Call | ir.For | ir.Forever) for each in inside):
            for buffer in walk.buffers(top.body):
                if buffer in adjoints and not isinstance(buffer, TreeBuffer) and (both := _gathered(top, buffer)):
                    out.append(both[0])
                    top = both[1]
        out.append(top)
    return tuple(out)
