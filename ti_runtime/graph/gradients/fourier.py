"""The adjoints of the Fourier transforms. Each is the opposite transform, between two weightings."""

from functools import reduce

from ti_runtime.base.dtypes import u1
from ti_runtime.frontend.kernel import Instance
from ti_runtime.frontend.routine import Routine, routine
from ti_runtime.graph.gradients.copies import Indices, clear, extent, for_each_number
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.schedule import Use
from ti_runtime.runtime.view import ArrayType

OPPOSITES = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}


def adjoint_of(
    transform: Routine, source: ir.Buffer, target: ir.Buffer, spare_source: ir.Buffer, spare_target: ir.Buffer
) -> tuple[list[Use], Instance]:
    """`source` and `target` are the adjoints of the transform's operands. The spare arrays have their shapes."""
    name, dtype = transform.name, source.dtype
    axes = [axis % source.ndim for axis in dict(transform._options).get("axes", range(source.ndim))]
    whole = target if name == "irfft" else source
    count = reduce(ir.Value.__mul__, (extent(whole, axis).cast(dtype) for axis in axes))

    def is_own_mirror(at: Indices) -> ir.Value:
        """Any other entry of a real array's spectrum also stands for its conjugate, which is left out."""
        last: ir.Value = at[axes[-1]]
        return last.apply("eq", 0, u1).apply("or", (last * 2).apply("eq", extent(whole, axes[-1]), u1))

    def weigh(builder: Builder, at: Indices, k: ir.Value) -> None:
        change = builder.load(ir.Place(target, at, k))
        if name == "rfft":  # A GPU's inverse needs a spectrum that is truly symmetric.
            mirror = [(extent(target, n) - i) % extent(target, n) if n in axes[:-1] else i for n, i in enumerate(at)]
            conjugate = builder.load(ir.Place(target, tuple(mirror), k)) * (1 - 2 * k.attr)
            change = ir.select(is_own_mirror(at), change + conjugate, change) * ir.const(0.5, dtype)
        builder.store(ir.Place(spare_target, at, k), change)

    def add(builder: Builder, at: Indices, k: ir.Value) -> None:
        change = builder.load(ir.Place(spare_source, at, k))
        if name == "irfft":
            change = ir.select(is_own_mirror(at), change, change * 2)
        builder.update("add", ir.Place(source, at, k), change.apply("div" if name[0] == "i" else "mul", count))

    opposite = routine(OPPOSITES[name], "", (("source", False), ("target", False)), transform._options)
    types = tuple(ArrayType(each.dtype, each.ndim, each.element_shape) for each in (spare_target, spare_source))
    instance, both = opposite.instance(types, (None, None)), list(dict.fromkeys([source, target]))
    uses = [
        for_each_number(f"{name}_grad", [spare_target, *both], weigh),
        clear(target),
        Use(instance.code, (spare_target, spare_source)),
        for_each_number(f"{name}_grad", [spare_source, *both], add),
    ]
    return uses, instance
