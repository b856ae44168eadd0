"""Reverse mode: from a kernel to its adjoint, and to the forward run that keeps what the adjoint needs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ti_runtime.base.dtypes import u64
from ti_runtime.compiler.lower import random
from ti_runtime.compiler.optimize.simplify import simplify
from ti_runtime.compiler.transform.gathers import as_gathers
from ti_runtime.compiler.transform.kept import Keeper, KeptArray, may_precede, sites, what_to_keep
from ti_runtime.compiler.transform.normal_form import normal_form, pieces
from ti_runtime.compiler.transform.refusal import name_of, refusal
from ti_runtime.compiler.transform.regions import Region, regions
from ti_runtime.compiler.transform.sweep import Sweep
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import trees, walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter


@dataclass(frozen=True)
class Reversal:
    """Both take the original's parameters, the `kept` arrays and, if it `draws`, the seed and the launch number.

    `backward` also takes the adjoints that are no fields. It reads the regions that it `needs` as `forward` left them.
    """

    forward: ir.Kernel
    backward: ir.Kernel
    kept: tuple[KeptArray, ...]
    draws: bool
    needs: tuple[Region, ...]
    reads: tuple[Region, ...]
    writes: tuple[Region, ...]


class _Draws(Rewriter):
    """Gives the numbers of `lower/random.py`, by arithmetic on two arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.params = ir.Value("arg", u64, (), "seed"), ir.Value("arg", u64, (), "launch")
        self._state: ir.Place | None = None
        self._ordinal = 0

    def statement(self, old: ir.Statement, out: list[ir.Statement]) -> None:
        if not random.is_draw(old):
            return super().statement(old, out)
        assert self._state
        builder = Builder()
        self.values[walk.results(old)[0]] = random.draw(builder, self._state)
        out += builder.finish()

    def _start(self, axes: tuple[ir.Axis, ...]) -> ir.Block:
        builder = Builder()
        self._state = random.start(builder, *self.params, self._ordinal, axes)
        self._ordinal += 1
        return builder.finish()

    def piece(self, old: ir.Block) -> ir.Block:
        if not any(map(random.is_draw, walk.statements(old))):
            return self.block(old)
        if not isinstance(loop := old[0], ir.Parallel):
            return self._start(()) + self.block(old)
        axes, first = tuple(map(self.axis, loop.axes)), int(_is_visit(loop.body[0]))
        body = self.block(loop.body[:first]) + self._start(axes) + self.block(loop.body[first:])
        return (replace(loop, axes=axes, body=body),)


def _is_visit(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Call) and statement.name == trees.VISIT


def _require_reversible(kernel: ir.Kernel, adjoints: Mapping[ir.Param, ir.Buffer]) -> None:
    everywhere = sites(kernel.body)
    for site in everywhere:
        match site.statement:
            case ir.Call(name=trees.DEACTIVATE):
                raise refusal(kernel.name, site.statement, "ti.deactivate discards values and gradients alike.")
            case ir.Call(name=trees.VISIT) if not (site.loops and isinstance(site.loops[-1], ir.Parallel)):
                raise refusal(kernel.name, site.loops[-1], "a serial loop over a sparse field cannot run backwards.")
            case ir.Atomic(_, "min" | "max" as op, place, value) if value.dtype.is_float:
                for later in everywhere if place.storage in adjoints else ():
                    is_alike = later.piece == site.piece and getattr(later.statement, "op", "") == op
                    is_write = walk.is_write(later.statement) and walk.touched(later.statement) is place.storage
                    if is_write and not is_alike and may_precede(site, later):
                        reason = f"it changes {name_of(place.storage)} after ti.atomic_{op}. Do that in another kernel."
                        raise refusal(kernel.name, later.statement, reason)


def reverse(
    traced: ir.Kernel, same: Mapping[ir.Buffer, ir.Buffer], adjoints: Mapping[ir.Param, ir.Buffer], can_keep: bool
) -> Reversal:
    """`adjoints` has an array for each array that varies, and one of no axes for each such scalar argument.

    Unless it `can_keep` anything, the adjoint takes memory as it finds it, and must not depend on random numbers.
    """
    kernel, draws = normal_form(traced, same, adjoints), _Draws()
    _require_reversible(kernel, adjoints)
    first_draw = next(filter(random.is_draw, walk.statements(kernel.body)), None)
    if first_draw:
        kernel = replace(kernel, body=tuple(each for piece in pieces(kernel.body) for each in draws.piece(piece)))
    kept = what_to_keep(kernel.body, can_keep)
    body = simplify(Sweep(kernel, adjoints).reversed(kept))
    body = simplify(as_gathers(body, set(adjoints.values())))
    used = set(walk.buffers(body))
    kept = {result: each for result, each in kept.items() if each.array.buffer in used}
    for each in kept.values():
        if each.array.problem:
            raise refusal(kernel.name, each.statement, each.array.problem)
    if first_draw and not can_keep and not set(draws.params).isdisjoint(walk.values(body)):
        raise refusal(kernel.name, first_draw, "it needs the numbers that ti.random gave, which only a Tape keeps.")
    arrays, has_draws = tuple(dict.fromkeys(each.array for each in kept.values())), bool(first_draw) and can_keep
    params = (*kernel.params, *(each.buffer for each in arrays), *draws.params * has_draws)
    keeper = Keeper(kernel.name, kept)
    forward = replace(kernel, params=params, body=keeper.block(kernel.body))
    forward = replace(forward, messages=(*kernel.messages, *keeper.builder.messages))
    params += tuple(adjoint for adjoint in adjoints.values() if adjoint.kind is ir.Kind.NDARRAY)
    memory = [
        buffer
        for buffer in walk.buffers(kernel.body)
        if buffer in kernel.params or (buffer.kind is ir.Kind.FIELD and not isinstance(buffer, trees.NodeBuffer))
    ]
    statements = list(walk.statements(kernel.body))
    return Reversal(
        forward,
        ir.Kernel(f"{kernel.name}_grad", params, (), body),
        arrays,
        has_draws,
        needs=regions((each for each in walk.statements(body) if isinstance(each, ir.Load)), memory),
        reads=regions((each for each in statements if not walk.is_write(each)), memory),
        writes=regions(filter(walk.is_write, statements), memory),
    )
