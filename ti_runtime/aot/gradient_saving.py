"""Compiles a gradient's kernels into a module's library, optimises its schedules for examples, and records it."""

from collections.abc import Mapping, Sequence
from typing import Any

from ti_runtime.ad.calls import same_arrays
from ti_runtime.aot import examples, patterns
from ti_runtime.aot import gradient_records as records
from ti_runtime.aot.library import Library
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.compiler.lower.link import Facts
from ti_runtime.graph.arg import ArgKind
from ti_runtime.graph.gradients.budget import SHARE_OF_FREE_MEMORY, Budget
from ti_runtime.graph.gradients.chain import most_steps
from ti_runtime.graph.gradients.gradient import Case, Gradient
from ti_runtime.graph.gradients.reversal import NUMBERS, Parts, Reversal, States, Turns
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import Schedule, Use, distinct
from ti_runtime.runtime.view import fresh_layout


def _schedules(reversal: Reversal) -> list[Schedule]:
    found = [schedule for each in reversal.stretches for schedule in (each.advance, each.record, each.undo)]
    found += [schedule for each in (reversal.ends, reversal.checkpoints) for schedule in (each.save, each.restore)]
    return [each for each in dict.fromkeys([reversal.clear, *found]) if each.nodes]


def _case(name: str, gradient: Gradient, example: Any) -> Case:
    """What a run on these arguments would be, if no flag ended a loop."""
    graph = gradient._graph
    views = examples.of_graph(graph._program, name, graph.args, example)
    if any(view.type.is_wide for (view,) in views.values()):
        raise TaichiRuntimeError("A gradient takes no array with 2**31 elements or more along one axis")
    numbers = [arg for arg in graph.args.values() if arg.kind in (ArgKind.SCALAR, ArgKind.MATRIX)]
    whole = [arg.name for arg in numbers if not arg.dtype.is_float]
    if missing := [each for each in whole if each not in example]:
        raise TaichiRuntimeError(
            f"The example for gradient {name} lacks {', '.join(missing)}. What it stores depends on the integers"
        )
    values = {**views, **{each: graph._checks.flatten_one(each, example[each]) for each in whole}}
    given = {p: v for each, found in values.items() for p, v in zip(graph._lowering.params[each], found, strict=True)}
    params = gradient._launcher.schedule.params
    reversal = gradient._reversal(same_arrays(name, params, [*map(given.get, params)], gradient._plain.written))
    budget = Budget(reversal, reversal.shapes_for(given))
    steps = most_steps(reversal.parts, given)
    usual = max(budget.least(steps), int(SHARE_OF_FREE_MEMORY * graph._program.backend.free_memory()))
    budget.require(steps, memory := usual if gradient._memory is None else gradient._memory)
    return Case(reversal, examples.facts_for(params, views), tuple(budget.divide(steps, memory).shapes.items()))


def _optimise(library: Library, graph: Schedule, case: Case) -> None:
    shapes = dict(case.shapes)
    own = [Facts(fresh_layout(shape, array.components)) for array, shape in shapes.items()]
    whole = Schedule((*graph.params, *NUMBERS, *shapes), ())
    facts = *case.facts, *[None] * len(NUMBERS), *own
    unused = {array for each in (case.reversal.ends, case.reversal.checkpoints) for array in each.stacks}
    unused = {array for array in unused if not shapes[array][0]}
    for schedule in (each for each in _schedules(case.reversal) if unused.isdisjoint(each.params)):
        library.planner.add(schedule, case.reversal.environment, patterns.facts_among(schedule.params, whole, facts))


class _Recorder:
    def __init__(self, library: Library, graph: Schedule, reversal: Reversal) -> None:
        self._library, self._reversal = library, reversal
        params = *graph.params, *NUMBERS, *reversal.fields.values(), *reversal.shapes
        self._numbers: dict[Any, int] = {param: number for number, param in enumerate(params)}

    def _all(self, params: Any) -> tuple[int, ...]:
        return tuple(self._numbers[param] for param in params)

    def _pairs(self, pairs: Any) -> dict[int, int]:
        return {self._numbers[first]: self._numbers[second] for first, second in pairs}

    def _integer(self, value: ir.Value) -> records.Integer:
        param, number = value.attr if value.op == "extent" else (value, value.attr if value.op == "const" else 0)
        args = tuple(map(self._integer, value.args))
        return records.Integer(value.op, value.dtype, args, int(number), self._numbers.get(param))

    def _schedule(self, schedule: Schedule) -> records.ScheduleRecord:
        pattern, params = patterns.pattern_of(schedule.nodes, self._library.positions)
        return records.ScheduleRecord(pattern, self._all(params))

    def _states(self, states: States) -> records.StatesRecord:
        return records.StatesRecord(self._all(states.stacks), *map(self._schedule, (states.save, states.restore)))

    def _parts(self, parts: Parts) -> tuple[int | records.TurnsRecord, ...]:
        return tuple(
            records.TurnsRecord(self._parts(each.parts), self._integer(each.count), self._numbers.get(each.flag))
            if isinstance(each, Turns)
            else self._reversal.stretches.index(each)
            for each in parts
        )

    def record(self, same: Sequence[tuple[Any, Any]], cases: Sequence[Case]) -> records.ReversalRecord:
        reversal, regions, schedule = self._reversal, self._library.regions, self._schedule
        stacks = [array for each in reversal.stretches for array in each.stacks]
        optimised = [*reversal.optimised, *(dict(case.shapes) for case in cases if case.reversal is reversal)]
        return records.ReversalRecord(
            same=self._pairs(same),
            fields=tuple(regions.setdefault(reversal.environment.fields[s], len(regions)) for s in reversal.fields),
            arrays=tuple(
                records.OwnArray(a.name, a.dtype, a.ndim, a.element_shape, tuple(map(self._integer, shape)))
                for a, shape in reversal.shapes.items()
            ),
            stretches=tuple(
                records.StretchRecord(
                    s.name, schedule(s.advance), schedule(s.record), schedule(s.undo), self._all(s.stacks), s.draws
                )
                for s in reversal.stretches
            ),
            parts=self._parts(reversal.parts),
            written=frozenset(self._all(reversal.written)),
            adjoints=self._pairs(reversal.adjoints.items()),
            clear=schedule(reversal.clear),
            ends=self._states(reversal.ends),
            checkpoints=self._states(reversal.checkpoints),
            optimised=tuple({self._numbers[array]: shapes[array] for array in stacks} for shapes in optimised),
        )


def _subject(name: str, thing: Any, fields: Mapping[str, Any]) -> records.Subject:
    if isinstance(thing, str):
        return records.Subject(thing, False)
    if (known := next((each for each, field in fields.items() if field is thing), None)) is None:
        raise TaichiRuntimeError(
            f"Gradient {name} is of or by the field {thing._storage}. Name that with add_field before you add it."
        )
    return records.Subject(known, True)


def add(
    library: Library, name: str, gradient: Gradient, given: Sequence[Any], fields: Mapping[str, Any]
) -> records.GradientRecord:
    """`given` are examples of its arguments, and `fields` those that the module has named."""
    of, *wrt = (_subject(name, each, fields) for each in (gradient.of, *gradient.wrt))
    graph = gradient._launcher.schedule
    # Of a graph that takes neither arrays nor integers, there is nothing more to know.
    is_known = all(isinstance(param, ir.Value) and param.dtype.is_float for param in graph.params)
    cases = [*gradient._cases, *(_case(name, gradient, each) for each in given or [{}] * is_known)]
    of_graph = library.graph(name, gradient._graph, given)
    for reversal in gradient._reversals.values():
        for use in (node for each in _schedules(reversal) for node in distinct(each.nodes) if isinstance(node, Use)):
            library.compiled(use.kernel, reversal.environment)
    for case in cases:
        _optimise(library, graph, case)
    reversals = (_Recorder(library, graph, each).record(same, cases) for same, each in gradient._reversals.items())
    return records.GradientRecord(of_graph, of, tuple(wrt), gradient._memory, tuple(reversals))
