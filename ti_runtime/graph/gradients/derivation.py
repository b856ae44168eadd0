"""From a graph's schedule to all that its gradient needs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import Any

from ti_runtime.frontend.routine import Routine
from ti_runtime.graph.gradients import copies
from ti_runtime.graph.gradients.flow import Flow
from ti_runtime.graph.gradients.reversal import SLOT, Parts, Reversal, Shape, States, Stretch, Turns, schedule_of
from ti_runtime.graph.gradients.stretches import StretchMaker
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import Node, Repeat, Schedule, Use, distinct
from ti_runtime.runtime.environment import Environment

Uses = tuple[Use, ...]


def _name(param: ir.Param) -> str:
    return param.attr if isinstance(param, ir.Value) else param.name


def _in_order(arrays: Iterable[ir.Buffer]) -> list[ir.Buffer]:
    """So that the same graph gives the same code."""
    return sorted(arrays, key=lambda each: (each.name, each.kind.name))


def _grouped(nodes: Sequence[Node]) -> list[Uses | Repeat]:
    groups: list[Any] = []
    for is_loop, run in groupby(nodes, lambda node: isinstance(node, Repeat)):
        members = tuple(run)
        groups += members if is_loop else [members]
    return groups


def _stretches_in(group: Uses | Repeat) -> list[Uses]:
    if not isinstance(group, Repeat):
        return [group]
    loops = (node for node in distinct([group]) if isinstance(node, Repeat))
    return [each for loop in loops for each in _grouped(loop.body) if not isinstance(each, Repeat)]


def _states(arrays: Iterable[ir.Buffer], shapes: dict[ir.Buffer, Shape]) -> States:
    stacks = {array: copies.like(array, array.name, more_axes=1) for array in _in_order(arrays)}
    shapes |= {stack: copies.shape_of(array) for array, stack in stacks.items()}
    save, restore = ([copy(*pair, SLOT) for pair in stacks.items()] for copy in (copies.save, copies.restore))
    return States(tuple(stacks.values()), schedule_of(save), schedule_of(restore))


def derive(
    schedule: Schedule,
    environment: Environment,
    flow: Flow,
    active: Collection[ir.Param],
    routines: Mapping[Any, Routine],
) -> Reversal:
    """What is `active` gets an adjoint."""
    adjoints, shapes = dict[ir.Param, ir.Buffer](), dict[ir.Buffer, Shape]()
    for each in sorted(active, key=_name):
        if isinstance(each, ir.Value):
            adjoints[each] = ir.Buffer(each.attr, ir.Kind.NDARRAY, each.dtype, 0)
        else:
            adjoints[each] = copies.like(each, each.name)
        shapes[adjoints[each]] = () if isinstance(each, ir.Value) else copies.shape_of(each)

    written, changing = frozenset[ir.Buffer](), frozenset[ir.Buffer]()
    written_later: dict[Uses, frozenset[ir.Buffer]] = {}
    for group in reversed(_grouped(schedule.nodes)):
        writes = {array for uses in _stretches_in(group) for use in uses for array in flow.effects[use].writes}
        later = written | writes if isinstance(group, Repeat) else written
        written_later |= dict.fromkeys(_stretches_in(group), later)
        # No checkpoint comes before the first step that is undone, nor needs what only that step writes.
        changing, written = changing if writes.isdisjoint(adjoints) else later, written | writes

    maker = StretchMaker(flow, adjoints, routines)

    @cache
    def part(group: Uses | Repeat) -> Stretch | Turns:
        if isinstance(group, Repeat):
            return Turns(parts(group.body), group.count, group.flag)
        return maker.make(group, written_later[group])

    def parts(nodes: Sequence[Node]) -> Parts:
        return tuple(map(part, _grouped(nodes)))

    whole, read = parts(schedule.nodes), {param for each in flow.effects.values() for param in each.reads}
    ends, checkpoints = _states(written, shapes), _states(changing & read, shapes)
    return Reversal(
        parts=whole,
        environment=Environment.merged([environment, *maker.environments]),
        fields=flow.fields,
        written=written,
        adjoints=adjoints,
        shapes=shapes | maker.shapes,
        clear=schedule_of([*map(copies.clear, adjoints.values())]),
        ends=ends,
        checkpoints=checkpoints,
    )
