"""What differs between the CPU's C++ and CUDA's: the entry points and the prelude."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from importlib import resources
from typing import ClassVar, Protocol

from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis.cost import TRANSCENDENTAL
from ti_runtime.compiler.emit.emitter import Emitter, Traits
from ti_runtime.compiler.emit.frame import FrameView, Member
from ti_runtime.compiler.emit.lockstep import LockstepEmitter
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk

NAME = "TI_TASK"  # stands for a function's name until equal functions have been merged
_SPARSE_GRID = 1 << 16
_SMALL_GRID = 1 << 19  # threads; beyond it, launch latency no longer matters


@dataclass(frozen=True)
class Code:
    """One entry point with its helpers."""

    text: str
    headers: tuple[str, ...]
    grid_dim: int = 0
    block_dim: int = 1
    starts_early: bool = False


class Dialect(Protocol):
    def __init__(self, options: Options) -> None: ...

    @property
    def options(self) -> Options: ...

    @property
    def machine(self) -> str:
        """Chooses its passes in `compiler/passes`."""

    def code(self, function: ir.Function, frame: FrameView, by_value: bool) -> Code: ...

    def prelude(self, headers: Iterable[str]) -> str: ...


@cache
def header(name: str) -> str:
    return (resources.files("ti_runtime.compiler.emit") / "prelude" / name).read_text()


def _helpers(frame: FrameView, bodies: dict[str, str], extra: list[str], restrict: bool, result: str = "void") -> str:
    """Compilers trust `__restrict__` on parameters alone, so each body is a function of its own."""
    alone = [m for m in frame.members if restrict and m.buffer and m.buffer.overlap is None]
    params = [f"{m.type}{' __restrict__' * (m in alone)} {m.name}" for m in frame.members]
    signature = ", ".join(params + extra)
    return "".join(f"TI_INLINE {result} {NAME}_{part}({signature}) {{\n{body}\n}}\n" for part, body in bodies.items())


def _unchanging(function: ir.Function) -> frozenset[ir.Buffer]:
    """But not what an unrolled loop goes through, for the compiler joins only plain loads of neighbouring numbers."""
    code = function.main + function.finish
    loops = (s for s in walk.statements(code) if isinstance(s, ir.For) and s.hint is ir.Hint.UNROLLED and s.step == 1)
    excluded = walk.written(code) | set(walk.buffers(tuple(loops)))
    return frozenset(buffer for buffer in walk.buffers(code) if buffer not in excluded and buffer.overlap is None)


def _unpacked(member: Member, source: str) -> str:
    value = source + member.name
    if buffer := member.buffer:
        value = f"ti_global<{max(buffer.layout.alignment if buffer.layout else 1, buffer.dtype.size)}>({value})"
    return f"  {member.type} const {member.name} = {value};\n"


@dataclass(frozen=True)
class Cpu:
    """Every task is `i32 task(args, part, parts)`; `backends/cpu/driver.cpp` states the protocol."""

    options: Options
    machine: ClassVar[str] = "cpu"

    def prelude(self, headers: Iterable[str]) -> str:
        names = "types.h", "cpu.h", "common.h", *headers
        return "".join(header(name.format(arch="cpu")) for name in names)

    def code(self, function: ir.Function, frame: FrameView, by_value: bool) -> Code:
        emitter = LockstepEmitter(frame, Traits())
        bodies = {"main": emitter.body(function.main), "finish": emitter.body(function.finish)}
        sizing = {"parts": emitter.body(function.sizing, function.parts)}
        extra = ["i32 part", "i32 parts"]
        args = ", ".join([*(f"args->{member.name}" for member in frame.members), "part", "parts"])
        text = f"""{frame.struct(f"{NAME}_args")}
{_helpers(frame, bodies, extra, self.options.optimize)}{_helpers(frame, sizing, extra, False, "i32")}\
TI_INLINE i32 {NAME}_run(const {NAME}_args* args, {", ".join(extra)}) {{
  const bool first = part == TI_BEGIN;
  if (first) {{
    parts = {NAME}_parts({args});
    if (parts > 1) return parts;
    part = 0;
  }}
  if (part >= 0) {NAME}_main({args});
  if (first || part == TI_FINISH) {NAME}_finish({args});
  return 0;
}}
TI_ENTRY({NAME})
"""
        values = walk.values(function.sizing + function.main + function.finish, function.parts)
        # Reading that header takes longer than compiling a small kernel.
        needs_math = "texture.h" in emitter.headers or any(value.op in TRANSCENDENTAL for value in values)
        return Code(text, (*["cpu_math.h"] * needs_math, *emitter.headers))


@dataclass(frozen=True)
class Cuda:
    options: Options
    machine: ClassVar[str] = "cuda"

    def prelude(self, headers: Iterable[str]) -> str:
        return "".join(header(name.format(arch="cuda")) for name in ("types.h", "cuda.h", "common.h", *headers))

    def code(self, function: ir.Function, frame: FrameView, by_value: bool) -> Code:
        optimize, shape = self.options.optimize, (function.parts.attr, function.block_dim)
        early = optimize and not by_value and self.options.compute_capability >= 90 and math.prod(shape) <= _SMALL_GRID
        early &= not self.options.for_members
        # The texture cache is not emptied for a task that starts early.
        early &= not any(buffer.is_texture for buffer in walk.buffers(function.main + function.finish))
        # A read-only load may be moved anywhere, even ahead of the wait for the task's predecessor.
        unchanging = _unchanging(function) if optimize and not early else frozenset()
        traits = Traits(narrow_addresses=True, vector_access=optimize, wide_shorts=True, cut_long_blocks=True)
        emitter = Emitter(frame, replace(traits, unchanging=unchanging))
        bodies = {"main": emitter.body(function.main)}
        last = ""
        if function.ticket:
            bodies["finish"] = emitter.body(function.finish)
            last = f"  if (ti_is_last_block({frame.pointer(function.ticket)})) {NAME}_finish(ARGS);\n"
        guard = f"\n  if (!*{frame.pointer(function.guard)}) return;" if function.guard else ""
        args = ", ".join(member.name for member in frame.members)
        unpack = "".join(_unpacked(member, "args." if by_value else "args->") for member in frame.members)
        # Without `__restrict__` the arguments are loaded ahead of that wait, which hides their latency.
        parameter = f"const {NAME}_args" + ("" if by_value else "*" if early else "* __restrict__")
        parameter, headers = f"{parameter} args", tuple(emitter.headers)
        if self.options.for_members:
            parameter, headers = "const ti_members members", (*headers, "members.h")
            unpack = f"  TI_AS_MEMBER({NAME}_args)\n{unpack}"
        # A grid that cannot fill the device may as well have many registers, for many loads in flight.
        resident = function.resident or int(math.prod(shape) <= _SPARSE_GRID and not self.options.for_members)
        bounds = f"{function.block_dim}{f', {resident}' if resident else ''}"
        text = f"""{frame.struct(f"{NAME}_args")}
{_helpers(frame, bodies, [], optimize and not early and not function.has_phases)}\
extern "C" __global__ void __launch_bounds__({bounds}) \
{NAME}({parameter}) {{
{unpack}{"  ti_await_predecessor();" if early else ""}{guard}
  {NAME}_main({args});
{last.replace("ARGS", args)}}}
"""
        return Code(text, headers, *shape, early)
