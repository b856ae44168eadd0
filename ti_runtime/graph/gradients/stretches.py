"""Makes the schedules that record and undo a stretch of kernels."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ti_runtime.ad.calls import no_rule
from ti_runtime.base.dtypes import i32
from ti_runtime.compiler.lower.random import is_draw
from ti_runtime.compiler.transform import reverse
from ti_runtime.compiler.transform.regions import Region
from ti_runtime.frontend.routine import Routine
from ti_runtime.graph.gradients import copies, fourier
from ti_runtime.graph.gradients.flow import Effects, Flow
from ti_runtime.graph.gradients.reversal import LAUNCH, SEED, SLOT, TURNS, Shape, Stretch, schedule_of
from ti_runtime.graph.gradients.stacks import Draws, Stacked, on_stacks
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import Rewriter
from ti_runtime.ir.schedule import External, Repeat, Schedule, Use
from ti_runtime.runtime.environment import Environment

CURSOR = ir.Buffer("slot", ir.Kind.NDARRAY, i32, 0)


def _draws(use: Use) -> bool:
    return use.kernel.draws if isinstance(use.kernel, External) else any(map(is_draw, walk.statements(use.kernel.body)))


def _sweep(body: Sequence[Use], way: int) -> Schedule:
    turn = *body, copies.move_cursor(CURSOR, way)
    return schedule_of([copies.set_cursor(CURSOR, SLOT), Repeat(turn, TURNS)])


def _in_terms_of(outer: Mapping[ir.Param, ir.Param], values: Sequence[ir.Value]) -> Shape:
    numbers = {own: arg for own, arg in outer.items() if isinstance(own, ir.Value) and isinstance(arg, ir.Value)}
    arrays = {own: arg for own, arg in outer.items() if isinstance(own, ir.Buffer) and isinstance(arg, ir.Buffer)}
    return Rewriter(numbers, dict(arrays.items())).all(tuple(values))


def _common_indices(regions: Sequence[Region]) -> list[ir.Value | None]:
    return [
        first if len({first, *rest}) == 1 else None for first, *rest in zip(*(r.indices for r in regions), strict=True)
    ]


@dataclass
class _Pair:
    """One kernel, there and back."""

    there: list[Use]
    back: list[Use] = field(default_factory=list)
    adjoint: Use | None = None  # the way back, as it is before it is told where to find what it `needs`
    needs: dict[ir.Buffer, list[Region]] = field(default_factory=dict)  # by the graph's array, as `there` leaves it
    stacked: dict[ir.Buffer, Stacked] = field(default_factory=dict)
    draws: Draws | None = None


class StretchMaker:
    """`shapes` and `environments` gather what the stretches add to the gradient."""

    def __init__(self, flow: Flow, adjoints: Mapping[ir.Param, ir.Buffer], routines: Mapping[object, Routine]) -> None:
        self._flow, self._adjoints, self._routines = flow, adjoints, routines
        self.shapes: dict[ir.Buffer, Shape] = {CURSOR: ()}
        self.environments: list[Environment] = []

    def make(self, uses: Sequence[Use], written_later: Collection[ir.Buffer]) -> Stretch:
        """`written_later` is what may be written after a step of the stretch."""
        name = ", ".join(dict.fromkeys(use.kernel.name for use in uses))
        advance = schedule_of([Repeat(tuple(uses), TURNS)])
        effects, draws = [self._flow.effects[use] for use in uses], list(map(_draws, uses))
        for kernel in (use.kernel for use in uses):
            if isinstance(kernel, External) and kernel.draws:
                raise no_rule(kernel)
        if all(each.writes.isdisjoint(self._adjoints) for each in effects):
            return Stretch(name, advance, advance, schedule_of(()), (), sum(draws))
        pairs = [self._pair(uses[k], effects[k], draws[k], sum(draws[:k]), sum(draws)) for k in range(len(uses))]
        self._stack_needs(pairs, effects, written_later)
        for pair in pairs:
            pair.back += [on_stacks(pair.adjoint, pair.stacked, CURSOR, pair.draws)] if pair.adjoint else []
        stacks = tuple(dict.fromkeys(stack for pair in pairs for stack, _ in pair.stacked.values()))
        record = _sweep([use for pair in pairs for use in pair.there], 1)
        undo = _sweep([use for pair in reversed(pairs) for use in pair.back], -1)
        return Stretch(name, advance, record, undo, stacks, sum(draws))

    def _own(self, model: ir.Buffer, shape: Shape, is_stack: bool) -> ir.Buffer:
        array = replace(copies.like(model, model.name), ndim=len(shape) + is_stack)
        self.shapes[array] = shape
        return array

    def _pair(self, use: Use, effects: Effects, draws: bool, draws_before: int, draws_in_step: int) -> _Pair:
        kernel, outer, varies = effects.kernel, effects.outer, not effects.writes.isdisjoint(self._adjoints)
        if isinstance(kernel, External):
            return _Pair([use], self._external(kernel, effects) if varies else [])
        if not (varies or draws):
            return _Pair([use])
        firsts: dict[object, ir.Buffer] = {}
        same: dict[Any, Any] = {p: firsts.setdefault(outer[p], p) for p in kernel.params if isinstance(p, ir.Buffer)}
        inner = [each for each in outer if isinstance(each, ir.Value | ir.Buffer) and same.get(each, each) is each]
        adjoints: dict[ir.Param, ir.Buffer] = {
            each: copies.like(self._adjoints[outer[each]], "adjoint") for each in inner if outer[each] in self._adjoints
        }
        made, pair = reverse.reverse(kernel, same, adjoints, can_keep=True), _Pair([])
        args = [outer[param] for param in kernel.params]
        for kept in made.kept:
            stack = self._own(kept.buffer, _in_terms_of(outer, kept.extents), is_stack=True)
            pair.stacked[kept.buffer] = Stacked(stack, tuple(range(kept.buffer.ndim)))
            pair.there += [copies.clear(stack, CURSOR)] * kept.is_checked
            args.append(stack)
        if made.draws:
            launch = made.forward.params[-1]
            assert isinstance(launch, ir.Value)
            pair.draws, args = Draws(launch, draws_before, draws_in_step), [*args, SEED, LAUNCH]
        assert isinstance(use.kernel, ir.Kernel)
        forward = Use(replace(made.forward, rounds_like=use.kernel), tuple(args))
        pair.there.append(on_stacks(forward, pair.stacked, CURSOR, pair.draws) if made.kept or made.draws else use)
        pair.adjoint = Use(made.backward, (*args, *(self._adjoints[outer[each]] for each in adjoints)))
        for region in made.needs:
            pair.needs.setdefault(outer[region.buffer], []).append(region)
        return pair

    def _stack_needs(self, pairs: list[_Pair], effects: list[Effects], written_later: Collection[ir.Buffer]) -> None:
        """Saves each state of an array that some adjoints need and that does not last. If one does, only its slice."""
        writes, users = Counter[ir.Buffer](), dict[tuple[ir.Buffer, int], list[int]]()
        for k, pair in enumerate(pairs):
            writes.update(effects[k].writes)
            for array in pair.needs:
                users.setdefault((array, writes[array]), []).append(k)
        for (array, version), (first, *others) in users.items():
            if version == writes[array] and array not in written_later:
                continue
            fixed = [None] * array.ndim if others else _common_indices(pairs[first].needs[array])
            fixed = [index and _in_terms_of(effects[first].outer, [index])[0] for index in fixed]
            axes = tuple(axis for axis, index in enumerate(fixed) if index is None)
            stack = self._own(array, tuple(copies.extent(array, axis) for axis in axes), is_stack=True)
            pairs[first].there.append(copies.save_slice(array, fixed, stack, CURSOR))
            for pair in (pairs[k] for k in (first, *others)):
                pair.stacked |= {region.buffer: Stacked(stack, axes) for region in pair.needs[array]}

    def _external(self, kernel: External, effects: Effects) -> list[Use]:
        transform = self._routines.get(kernel)
        if transform is None or transform.name not in fourier.OPPOSITES:
            raise no_rule(kernel)
        params, fields = iter(kernel.params), iter(kernel.fields)
        source, target = (effects.outer[next(fields if is_field else params)] for _, is_field in transform._operands)
        if source not in self._adjoints:
            return [copies.clear(self._adjoints[target])]
        spares = (self._own(each, copies.shape_of(each), is_stack=False) for each in (source, target))
        uses, opposite = fourier.adjoint_of(transform, self._adjoints[source], self._adjoints[target], *spares)
        self.environments.append(opposite.environment)
        return uses
