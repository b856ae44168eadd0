"""Forward mode: the kernel, with a tangent computed beside each value that varies."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from ti_runtime.compiler.transform.activity import active_in
from ti_runtime.compiler.transform.normal_form import Plain, normal_form
from ti_runtime.compiler.transform.refusal import name_of, refusal
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.derivatives import RULES


class _Tangents(Plain):
    def __init__(self, kernel: ir.Kernel, duals: Mapping[ir.Buffer, ir.Buffer]) -> None:
        super().__init__()
        self._name, self._active = kernel.name, active_in(kernel, duals)
        self._duals: dict[ir.Storage, ir.Storage] = dict(duals.items())
        self._tangents: dict[ir.Value, ir.Value] = {}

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
            case ir.Atomic(result, op, place) if place.storage in self._active:
                what = f"the result of ti.atomic_{op}" if result else f"ti.atomic_{op}"
                reason = f"{what} on {name_of(place.storage)}, which threads share, has no rule in forward mode."
                raise refusal(self._name, old, reason)
            case ir.Call() if not self._active.isdisjoint(walk.results(old)):
                raise refusal(self._name, old, "a texture has no derivative with respect to where it is sampled.")


def with_tangents(
    traced: ir.Kernel, same: Mapping[ir.Buffer, ir.Buffer], duals: Mapping[ir.Buffer, ir.Buffer]
) -> ir.Kernel:
    """`duals` has the array of tangents for each that varies. Those that are no fields follow the parameters."""
    kernel = normal_form(traced, same, duals)
    params = (*kernel.params, *(dual for dual in duals.values() if dual.kind is ir.Kind.NDARRAY))
    return replace(kernel, name=f"{kernel.name}_dual", params=params, body=_Tangents(kernel, duals).block(kernel.body))
