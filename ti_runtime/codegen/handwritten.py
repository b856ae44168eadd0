"""Wraps a hand-written CUDA function in an entry point that unpacks its frame."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ti_runtime import abi
from ti_runtime.codegen.dialects import Cuda
from ti_runtime.ir import nodes as ir
from ti_runtime.options import Options


@dataclass(frozen=True)
class Handwritten:
    """`text` defines the `__device__` function `name`."""

    name: str
    text: str
    grid_dim: int
    block_dim: int

    def call(
        self, args: Sequence[abi.ArgAttributes], shapes: Sequence[tuple[int, ...]], written: Collection[int]
    ) -> str:
        """`shapes` has an entry for each parameter of the function. A matrix takes several of `args`."""
        values, position = [], 0
        for shape in shapes:
            arg = args[position]
            position += math.prod(shape)
            if arg.is_array:
                element = f"{'' if arg.index in written else 'const '}{arg.dtype}"
                values.append(
                    f"ti::array_argument<{element}, {arg.field_dim}>(args, {arg.offset_in_mem}, {arg.shape_offset})"
                )
            else:
                extents = "".join(f", {extent}" for extent in shape)
                kind = ["{}", "ti::vector<{}>", "ti::matrix<{}>"][len(shape)].format(f"{arg.dtype}{extents}")
                values.append(f"ti::argument<{kind}>(args, {arg.offset_in_mem})")
        return f"::{self.name}({', '.join(values)});"

    def build(
        self, params: Sequence[ir.Param], shapes: Sequence[tuple[int, ...]], written: frozenset[int]
    ) -> abi.Build:
        """Its one image is still to be compiled from its source."""
        context, entry = abi.KernelContextAttributes.lay_out(params), f"ti_entry_{self.name}"
        source = f"""{Cuda(Options()).prelude(["handwritten.h"])}
#line 1 "{self.name}"
{self.text}
#line 1 "the call of {self.name}, made from its Python signature"
extern "C" __global__ void __launch_bounds__({self.block_dim}) {entry}(const char* __restrict__ args) {{
  {self.call(context.args, shapes, written)}
}}
"""
        binds = (abi.BufferBind(abi.BufferInfo(abi.BufferType.Args), 0),)
        task = abi.TaskAttributes(entry, "range_for", (self.name,), self.grid_dim, self.block_dim, binds)
        return abi.Build(
            images=(b"",),
            frames=(abi.Frame(context, tuple(range(len(params))), 0),),
            steps=(abi.Launch(0, task, 0),),
            args_size=context.size,
            tmp_size=0,
            by_value=False,
            written=written,
            written_roots=frozenset(),
            source=source,
        )
