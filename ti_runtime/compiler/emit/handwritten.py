"""Wraps a hand-written CUDA function in an entry point that unpacks its frame."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ti_runtime.base.options import Options
from ti_runtime.compiler import abi
from ti_runtime.compiler.emit.dialects import Cuda
from ti_runtime.ir import nodes as ir

HANDWRITTEN = "// Around a hand-written kernel.\n"  # begins the source, by which the compiler knows it


@dataclass(frozen=True)
class Handwritten:
    """`text` defines the `__device__` function `name`.

    `formats` gives, by the position of each texture that is stored to, its format's name and its `texel_format`.
    """

    name: str
    text: str
    grid_dim: int
    block_dim: int
    formats: Mapping[int, tuple[str, str]]

    def call(
        self, args: Sequence[abi.ArgAttributes], shapes: Sequence[tuple[int, ...]], written: Collection[int]
    ) -> str:
        """`shapes` has an entry for each parameter of the function. A matrix takes several of `args`."""
        values, position = [], 0
        for parameter, shape in enumerate(shapes):
            arg = args[position]
            position += math.prod(shape)
            if arg.is_storage_texture is not None:
                kind = f"ti::texture<{arg.field_dim}>"
                if arg.is_storage_texture:
                    kind = f"ti::rw_texture<{arg.field_dim}, ti::format::{self.formats[parameter][0]}>"
                values.append(
                    f"ti::texture_argument<{kind}, {arg.field_dim}>(args, {arg.offset_in_mem}, {arg.shape_offset})"
                )
            elif arg.is_array:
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
        formats = "".join(
            f"using {name} = texel_format<{traits}>; " for name, traits in dict(self.formats.values()).items()
        )
        source = f"""{HANDWRITTEN}{Cuda(Options()).prelude(["texture.h", "handwritten.h"])}
namespace ti::format {{ {formats}}}
#line 1 "{self.name}"
{self.text}
#line 1 "the call of {self.name}, made from its Python signature"
extern "C" __global__ void __launch_bounds__({self.block_dim}) {entry}(const char* __restrict__ args) {{
  {self.call(context.args, shapes, written)}
}}
"""
        binds = (abi.BufferBind(abi.BufferInfo(abi.BufferType.Args), 0),)
        textures = abi.texture_binds(context.args)
        task = abi.TaskAttributes(entry, "range_for", (self.name,), self.grid_dim, self.block_dim, binds, textures)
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
