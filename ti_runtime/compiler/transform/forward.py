"""Forward mode: the kernel, with a tangent computed beside each value that varies."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from ti_runtime.base.dtypes import u1
from ti_runtime.compiler.optimize.prune import prune
from ti_runtime.compiler.transform.activity import active_in
from ti_runtime.compiler.transform.normal_form import Plain, normal_form
from ti_runtime.compiler.transform.refusal import name_of, refusal
from ti_runtime.compiler.transform.replay import outer_locals
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.derivatives import RULES
from ti_runtime.ir.rewrite import Rewriter, with_replaced
from ti_runtime.ir.trees import VISIT


class _Tangents(Plain):
    def __init__(self, kernel: ir.Kernel, duals: Mapping[ir.Buffer, ir.Buffer]) -> None:
        super().__init__()
        self._name, self._active = kernel.name, active_in(kernel, duals)
        self._duals: dict[ir.Storage, ir.Storage] = dict(duals.items())
        self._tangents: dict[ir.Value, ir.Value] = {}
        self._claims: dict[ir.Statement, ir.Block] = {}  # for each shared minimum or maximum of the current loop

    def node(self, old: ir.Value, args: tuple[ir.Value, ...]) -> ir.Value:
        new = super().node(old, args)
        if old in self._active and old.op == "select":
            self._tangents[old] = ir.select(args[0], *map(self._tangent, old.args[1:]))
        elif old in self._active:
            pairs = zip(old.args, RULES[old.op], strict=True)
            terms = [rule(self._tangents[arg], new, *args) for arg, rule in pairs if rule and arg in self._active]
            self._tangents[old] = reduce(ir.Value.__add__, terms).cast(old.dtype)
        return new

    def _tangent(self, old: ir.Value) -> ir.Value:
        return self._tangents.get(old) or ir.const(0, old.dtype)

    def _dual(self, old: ir.Place) -> ir.Place:
        return replace(self.place(old), storage=self._duals[old.storage])

    def statement(self, old: ir.Statement, out: list[ir.Statement]) -> None:
        out.append(self.copy(old))
        match old:
            case ir.Declare(local) if local in self._active:
                dual = self._duals[local] = ir.Local(local.dtype, local.components)
                out.append(ir.Declare(dual, line=old.line))
            case ir.Load(result, place) if place.storage in self._active:
                self._tangents[result] = ir.var(result.dtype)
                out.append(ir.Load(self._tangents[result], self._dual(place), line=old.line))
            case ir.Store(place, value) if place.storage in self._active:
                out.append(ir.Store(self._dual(place), self._tangent(value), line=old.line))
            case ir.Atomic(None, "add", place, value):
                if place.storage in self._active and value in self._active:
                    out.append(ir.Atomic(None, "add", self._dual(place), self._tangent(value), line=old.line))
            case ir.Atomic(None, "min" | "max", place, value) if place.storage in self._active:
                has_won = (final := ir.var(value.dtype)).apply("eq", self.value(value), u1)
                claim = ir.If(has_won, (ir.Store(self._dual(place), self._tangent(value)),))
                self._claims[out[-1]] = ir.Load(final, self.place(place)), claim
            case ir.Parallel() if self._claims:
                out.append(self._second_look(out[-1]))
            case ir.Atomic(result, op, place) if place.storage in self._active:
                what = f"the result of ti.atomic_{op}" if result else f"ti.atomic_{op}"
                reason = f"{what} on {name_of(place.storage)}, which threads share, has no rule in forward mode."
                raise refusal(self._name, old, reason)
            case ir.Call() if not self._active.isdisjoint(walk.results(old)):
                raise refusal(self._name, old, "a texture has no derivative with respect to where it is sampled.")

    def _second_look(self, loop: ir.Statement) -> ir.Statement:
        """The loop again, only for the turns that gave a shared minimum or maximum to store their tangents."""
        assert isinstance(loop, ir.Parallel)
        claims, self._claims = self._claims, {}
        shared, inside = walk.written(loop.body) - walk.declared(loop.body), list(walk.statements(loop.body))
        writes = [each for each in inside if walk.is_write(each) and walk.touched(each) in shared]
        calls = [each for each in inside if isinstance(each, ir.Call) and each.name != VISIT]
        replaced: dict[ir.Statement, ir.Block] = dict.fromkeys([*writes, *calls], ())
        body = with_replaced(loop.body, replaced | claims)
        body = prune(body, *outer_locals(body))
        used, extremes = set(walk.values(body)), {walk.touched(each) for each in claims}
        for each in inside:
            is_spoilt = (each in replaced or walk.touched(each) in shared) and not used.isdisjoint(walk.results(each))
            if is_spoilt or (each in writes and each not in claims and walk.touched(each) in extremes):
                reason = "forward mode must compute a shared minimum or maximum twice, and this line prevents that."
                raise refusal(self._name, each, reason)
        return Rewriter().copy(replace(loop, body=body))


def with_tangents(
    traced: ir.Kernel, same: Mapping[ir.Buffer, ir.Buffer], duals: Mapping[ir.Buffer, ir.Buffer]
) -> ir.Kernel:
    """`duals` has the array of tangents for each that varies. Those that are no fields follow the parameters."""
    kernel = normal_form(traced, same, duals)
    params = (*kernel.params, *(dual for dual in duals.values() if dual.kind is ir.Kind.NDARRAY))
    return replace(kernel, name=f"{kernel.name}_dual", params=params, body=_Tangents(kernel, duals).block(kernel.body))
