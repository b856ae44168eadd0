"""`@ti.cuda_kernel`: CUDA C++ behind the signature of a Python function."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ti_runtime.arrays.annotations import NdarrayType, RWTextureType, TextureType
from ti_runtime.base.errors import TaichiCompilationError, TaichiSyntaxError
from ti_runtime.compiler.emit.handwritten import Handwritten
from ti_runtime.frontend.array_parameters import ArrayMismatchError, ArrayParameter
from ti_runtime.frontend.captures import Captures
from ti_runtime.frontend.kernel import Instance, Kernel, Key
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime.config import Arch
from ti_runtime.runtime.environment import declare_external
from ti_runtime.runtime.formats import Format, texel_of
from ti_runtime.runtime.program import Program
from ti_runtime.values.expr import primitive
from ti_runtime.values.matrix_type import MatrixType

# Strings come first, so that what looks like a comment within one stays.
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|//[^\n]*|/\*.*?\*/|\S""", re.DOTALL)


def _without_comments(text: str) -> str:
    """Nor has it blank lines or indentation."""
    code = _TOKEN.sub(lambda token: " " if token[0].startswith(("//", "/*")) else token[0], text)
    return "\n".join(filter(None, map(str.strip, code.splitlines())))


def _spelled(fmt: Format) -> tuple[str, str]:
    texel = texel_of(fmt)
    return fmt.name, f"{texel.dtype}, {texel.channels}, {texel.slots}, {texel.meaning.value}, {texel.value_type}"


class CudaKernel(Kernel):
    def __init__(
        self, function: Callable[..., Any], source: str, grid_dim: int, block_dim: int, readonly: Sequence[str]
    ) -> None:
        super().__init__(function)
        kinds = enumerate(self.annotations.values())
        formats = {k: _spelled(kind.fmt) for k, kind in kinds if isinstance(kind, RWTextureType) and kind.fmt}
        self._code, self._readonly = Handwritten(self.name, source, grid_dim, block_dim, formats), frozenset(readonly)
        if self.result is not None:
            raise TaichiSyntaxError(f"The CUDA kernel {self.name} cannot return a value: store it in an array")
        for name, annotation in self.annotations.items():
            if not (isinstance(annotation, NdarrayType | MatrixType | TextureType) or primitive(annotation)):
                raise TaichiSyntaxError(
                    f"Parameter {name} of the CUDA kernel {self.name} must be a number, vector, matrix, "
                    "ndarray or texture"
                )
        for name in self._readonly:
            if not isinstance(self.annotations.get(name), NdarrayType):
                raise TaichiSyntaxError(f"readonly names {name!r}, which is no ndarray parameter of {self.name}")

    def _instantiate(self, owner: Program, key: Key, args: Sequence[Any]) -> Instance:
        params: list[ir.Param] = []
        known: Any
        for parameter, known in zip(self.parameters, key, strict=True):
            if isinstance(parameter, ArrayParameter) and (
                text := parameter.annotation.complaint(parameter.name, known)
            ):
                raise ArrayMismatchError(f"{text} ({parameter.label})")  # C++ cannot follow the array's own type
            parameter.declare(known, None, params)
        shapes = [kind.shape if isinstance(kind, MatrixType) else () for kind in self.annotations.values()]
        written = frozenset(
            k
            for k, param in enumerate(params)
            if isinstance(param, ir.Buffer) and param.kind is not ir.Kind.TEXTURE and param.name not in self._readonly
        )
        build = self._code.build(params, shapes, written)
        code, types = self._code, [(a.dtype, a.field_dim, a.element_shape) for a in build.frames[0].context.args]
        meaning = repr(
            [
                code.name,
                _without_comments(code.text),
                code.grid_dim,
                code.block_dim,
                types,
                shapes,
                *code.formats.items(),
            ]
        )
        refusal = ""
        if owner.config.arch is not Arch.cuda:
            refusal = f"Kernel {self.name} is hand-written CUDA C++, so it cannot run on the CPU. It needs arch cuda."
        else:
            try:
                build = replace(build, images=(owner.backend.compiler.compile(build.source),))
            except TaichiCompilationError as error:
                raise TaichiCompilationError(f"The CUDA kernel {self.name} does not compile. {error}") from None
        digest = hashlib.sha256(meaning.encode()).hexdigest()
        return Instance(owner, *declare_external(self.name, params, build, (), digest, refusal), Captures(self.name))


def cuda_kernel(
    source: str, *, grid_dim: int = 1024, block_dim: int = 256, readonly: Sequence[str] = ()
) -> Callable[[Callable[..., Any]], Kernel]:
    """Makes a kernel of the `__device__` function in `source` that has the decorated function's name and parameters.

    Each of `grid_dim` blocks of `block_dim` threads calls it. The arrays named in `readonly` arrive as const.
    """
    if not isinstance(source, str):
        raise TaichiSyntaxError("ti.cuda_kernel takes the CUDA source as a string: write @ti.cuda_kernel(source)")
    for name, number, most in (("grid_dim", grid_dim, 2**31 - 1), ("block_dim", block_dim, 1024)):
        if type(number) is not int or not 1 <= number <= most:
            raise TaichiSyntaxError(f"{name} must be an integer from 1 to {most}, not {number!r}")
    names = [readonly] if isinstance(readonly, str) else readonly
    return lambda function: CudaKernel(function, source, grid_dim, block_dim, names)
