"""Rewrites a kernel so that each step has a slot of its own in some arrays. A cursor in memory says which."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ti_runtime.base.dtypes import i32, u64
from ti_runtime.compiler.pipeline import prepare_kernel
from ti_runtime.compiler.transform.normal_form import pieces
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import Rewriter
from ti_runtime.ir.schedule import Use


class Stacked(NamedTuple):
    """Where an array is to be found. After its axis of slots, the stack has these of the array's axes."""

    stack: ir.Buffer
    axes: tuple[int, ...]


class Draws(NamedTuple):
    """The parameter `launch` of a kernel that draws, after `before` others of the `in_step` that do."""

    launch: ir.Value
    before: int
    in_step: int


class _Stacker(Rewriter):
    def __init__(self, stacked: Mapping[ir.Buffer, Stacked], cursor: ir.Buffer, draws: Draws | None) -> None:
        super().__init__()
        self._stacked, self._cursor, self._draws, self._slot = stacked, cursor, draws, ir.ZERO

    def place(self, old: ir.Place) -> ir.Place:
        if not isinstance(old.storage, ir.Buffer) or old.storage not in self._stacked:
            return super().place(old)
        stack, axes = self._stacked[old.storage]
        return ir.Place(stack, (self._slot, *(self.value(old.indices[k]) for k in axes)), self.value(old.component))

    def _load_slot(self) -> ir.Block:
        """Each task reads the cursor itself, so that none needs serial code before it."""
        self._slot = ir.var(i32)
        self.values = {old: new for old, new in self.values.items() if old.op == "var"}
        if self._draws:
            launch, before, in_step = self._draws
            self.values[launch] = launch + before + self._slot.cast(u64) * in_step
        return (ir.Load(self._slot, ir.Place(self._cursor)),)

    def piece(self, old: ir.Block) -> ir.Block:
        if not isinstance(loop := old[0], ir.Parallel):
            return self._load_slot() + self.block(old)
        is_drawn = self._draws and self._draws.launch in walk.postorder(walk.bounds(loop.axes))
        before = self._load_slot() if is_drawn else ()
        axes = tuple(map(self.axis, loop.axes))
        return *before, replace(loop, axes=axes, body=self._load_slot() + self.block(loop.body))


def on_stacks(use: Use, stacked: Mapping[ir.Buffer, Stacked], cursor: ir.Buffer, draws: Draws | None = None) -> Use:
    """The kernel has not been prepared. It keeps those of its parameters that it still uses."""
    kernel = use.kernel
    assert isinstance(kernel, ir.Kernel)
    stacker = _Stacker(stacked, cursor, draws)
    body = tuple(each for piece in pieces(kernel.body) for each in stacker.piece(piece))
    values = walk.values(body)
    used = {*walk.buffers(body), *values, *(value.attr[0] for value in values if value.op == "extent")}
    args = {param: arg for param, arg in zip(kernel.params, use.args, strict=True) if param in used}
    args |= {each: each for each in (*(stack for stack, _ in stacked.values()), cursor)}
    return Use(prepare_kernel(replace(kernel, params=tuple(args), body=body)), tuple(args.values()))
