"""A stretch is some kernels with no loop among them. Here are the kernels that undo one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ti_runtime.ad.calls import no_rule
from ti_runtime.base.dtypes import u64
from ti_runtime.compiler.lower.random import is_draw
from ti_runtime.compiler.pipeline import prepare_kernel
from ti_runtime.compiler.transform.regions import evaluate
from ti_runtime.compiler.transform.reverse import reverse
from ti_runtime.frontend.routine import Routine
from ti_runtime.graph.gradients import copies, fourier
from ti_runtime.graph.gradients.flow import Effects, Flow
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.schedule import External, Node, Use
from ti_runtime.runtime.environment import Environment

SEED = ir.Value("arg", u64, (), "seed")
Shape = Callable[[Mapping[Any, Any]], tuple[int, ...]]
"""Of an array of the gradient's own, given the values of the graph's parameters."""


def shape_like(model: ir.Buffer) -> Shape:
    return lambda given: given[model].shape


def in_order(arrays: Iterable[ir.Buffer]) -> list[ir.Buffer]:
    """So that the same graph gives the same code."""
    return sorted(arrays, key=lambda each: (each.name, each.kind.name))


def _draws(use: Use) -> bool:
    return use.kernel.draws if isinstance(use.kernel, External) else any(map(is_draw, walk.statements(use.kernel.body)))


@dataclass
class _Pair:
    """One kernel, there and back. The way back `needs` some arrays as the way there left them."""

    there: list[Use]
    back: list[Use] = field(default_factory=list)
    needs: frozenset[ir.Buffer] = frozenset()
    keeps: bool = False


class Stretch:
    def __init__(
        self,
        uses: Sequence[Use],
        flow: Flow,
        adjoints: Mapping[ir.Param, ir.Buffer],
        routines: Mapping[object, Routine],
    ) -> None:
        self._adjoints, self._routines = adjoints, routines
        self.name = ", ".join(dict.fromkeys(use.kernel.name for use in uses))
        self.effects = [flow.effects[use] for use in uses]
        self.writes = frozenset(array for each in self.effects for array in each.writes)
        self.scratch: dict[ir.Buffer, Shape] = {}
        self.environments: list[Environment] = []
        self.launch_numbers: list[ir.Value] = []  # one argument for each kernel that draws
        self.uses = tuple(uses)
        self.undo = self._undo([self._pair(use, effects) for use, effects in zip(uses, self.effects, strict=True)])

    def _spare(self, model: ir.Buffer, shaped_as: ir.Buffer | None = None) -> ir.Buffer:
        spare = copies.like(model, (shaped_as or model).name)
        self.scratch[spare] = shape_like(shaped_as or model)
        return spare

    def _pair(self, use: Use, effects: Effects) -> _Pair:
        kernel, outer, varies = effects.kernel, effects.outer, not effects.writes.isdisjoint(self._adjoints)
        if _draws(use):
            self.launch_numbers.append(ir.Value("arg", u64, (), "launch"))
        if isinstance(kernel, External):
            if kernel.draws:
                raise no_rule(kernel)
            return _Pair([use], self._external(kernel, effects) if varies else [])
        if not (varies or _draws(use)):
            return _Pair([use])
        firsts: dict[object, Any] = {}
        same: dict[Any, Any] = {p: firsts.setdefault(outer[p], p) for p in kernel.params if isinstance(p, ir.Buffer)}
        inner = [each for each in outer if isinstance(each, ir.Value | ir.Buffer) and same.get(each, each) is each]
        adjoints = {
            each: copies.like(self._adjoints[outer[each]], "adjoint") for each in inner if outer[each] in self._adjoints
        }
        made = reverse(kernel, same, adjoints, can_keep=True)
        args, there = [outer[param] for param in kernel.params], []
        for kept in made.kept:
            args.append(array := copies.like(kept.buffer, kept.buffer.name))
            there += [copies.clear(array)] * kept.is_checked

            def shape(given: Mapping[Any, Any], extents: Sequence[ir.Value] = kept.extents) -> tuple[int, ...]:
                own = {param: given[outer[param]] for param in kernel.params}
                return tuple(max(0, evaluate(extent, own)) for extent in extents)

            self.scratch[array] = shape
        args += [SEED, self.launch_numbers[-1]] if made.draws else []
        there.append(Use(prepare_kernel(made.forward), tuple(args)) if made.kept or made.draws else use)
        back = Use(prepare_kernel(made.backward), (*args, *(self._adjoints[outer[each]] for each in adjoints)))
        return _Pair(there, [back], frozenset(outer[region.buffer] for region in made.needs), bool(made.kept))

    def _external(self, kernel: External, effects: Effects) -> list[Use]:
        transform = self._routines.get(kernel)
        if transform is None or transform.name not in fourier.OPPOSITES:
            raise no_rule(kernel)
        params, fields = iter(kernel.params), iter(kernel.fields)
        source, target = (effects.outer[next(fields if is_field else params)] for _, is_field in transform._operands)
        if source not in self._adjoints:
            return [copies.clear(self._adjoints[target])]
        spares = self._spare(source), self._spare(target)
        uses, opposite = fourier.adjoint_of(transform, self._adjoints[source], self._adjoints[target], *spares)
        self.environments.append(opposite.environment)
        return uses

    def _undo(self, pairs: list[_Pair]) -> tuple[Node, ...]:
        """From the state before the stretch. A kernel runs again only if some adjoint depends on what it does."""
        wanted: set[ir.Param] = set()
        for pair, effects in zip(reversed(pairs), reversed(self.effects), strict=True):
            wanted |= pair.needs
            if pair.keeps or not wanted.isdisjoint(effects.writes):
                wanted |= effects.reads
            else:
                pair.there = []
        there: list[Use] = []
        back: list[Use] = []
        needed: set[ir.Buffer] = set()
        for pair, effects in zip(pairs, self.effects, strict=True):
            for array in in_order(needed & effects.writes if pair.there else ()):
                there.append(copies.save(array, copy := self._spare(array)))
                back.insert(0, copies.restore(array, copy))
                needed.remove(array)
            there, back, needed = there + pair.there, pair.back + back, needed | pair.needs
        return *there, *back
