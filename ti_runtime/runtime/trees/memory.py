"""A tree's one allocation, which kernels bind like any field's."""

import os
import struct
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

from ti_runtime.base.dtypes import u8
from ti_runtime.compiler.pipeline import prepare_kernel
from ti_runtime.compiler.trees.layout import USED, Pool, layout_of
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import trees
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.schedule import Schedule
from ti_runtime.ir.trees import NodeBuffer, Tree, TreeSlot
from ti_runtime.runtime.environment import Environment
from ti_runtime.runtime.launcher import Launcher
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.recording.calls import Results
from ti_runtime.runtime.view import View

_GIB = 1 << 30


def _budget(program: Program) -> int:
    """For the pools of one tree. The host gives a pool pages only as its blocks are used, so it can promise many."""
    options: Any = program.config
    if options.sparse_memory_GB > 0:
        return int(options.sparse_memory_GB * _GIB)
    if not program.backend.is_host:
        return min(int(options.device_memory_GB * _GIB), program.backend.free_memory() // 2)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return 1 << (memory * 3 // 4).bit_length() - 1


def loop_over(builder: Builder, node: NodeBuffer, body: Callable[[tuple[ir.Value, ...]], None], every: bool) -> None:
    """Over the node's active cells, or over `every` one."""
    assert node.layout
    axes = tuple(ir.Axis(ir.var(node.dtype), ir.ZERO, ir.const(extent)) for extent in node.layout.shape)
    with builder.collect() as collected:
        body(tuple(axis.index for axis in axes))
    block = tuple(collected)
    if node.slot.tree.is_sparse(node.position) and not every:
        block = trees.if_active(node, axes, block)
    builder.emit(*([ir.Parallel(axes, block)] if axes else block))


class TreeView(View):
    def __init__(self, program: Program, tree: Tree, budget: int, name: str) -> None:
        self._slot, self.tree, self.name = TreeSlot(tree, budget), tree, name
        self.arrangement = layout_of(self._slot)
        try:
            memory = program.allocate(self.arrangement.size)
        except MemoryError as error:
            raise MemoryError(
                f"{error}, for the SNodes below {tree.title(1)}. All above the first pointer takes memory at once, "
                "and ti.init(sparse_memory_GB=...) bounds the rest."
            ) from None
        super().__init__(program, memory, memory.pointer, u8, (), ir.Layout.packed((self.arrangement.size,)))
        self._nodes = [NodeBuffer.of(self._slot, position) for position in range(len(tree.nodes))]
        self._launchers: dict[Hashable, Launcher] = {}
        self.members: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        """The view of each of its fields that is still alive."""
        program.resources.add(self)

    @cached_property
    def slot(self) -> TreeSlot:
        return self._slot

    def node(self, position: int) -> NodeBuffer:
        return self._nodes[position]

    def _release(self) -> None:
        super()._release()
        self._launchers.clear()

    def _bound(self) -> Environment:
        """With a second view of the memory, so that the launchers which this one keeps do not keep it alive."""
        twin = View(self.program, self.base, self.pointer, self.dtype, (), self.layout)
        twin.name, twin.slot = self.name, self.slot
        return Environment({self.slot: twin})

    def call(self, key: Hashable, make: Callable[[], ir.Kernel], values: Sequence[Any], may_wait: bool) -> Results:
        """Launches a kernel on the tree. It is made once for each key."""
        with self.program.queue.mutex:
            self.program.require_alive("The field")
            if key not in self._launchers:
                kernel = prepare_kernel(make())
                self._launchers[key] = Launcher(
                    self.program, kernel.name, Schedule.of_call(kernel), self._bound(), True
                )
            launcher = self._launchers[key]
            return launcher.call(values) if may_wait and self.program.is_current else launcher.run(values)

    def _deactivate(self, builder: Builder, position: int) -> None:
        """A block takes all below it along, but a mask does not."""
        node = self.tree.nodes[position]
        if node.kind not in ("pointer", "dynamic"):
            for child in (k for k, each in enumerate(self.tree.nodes) if each.parent == position):
                self._deactivate(builder, child)
        if node.kind in trees.SPARSE_KINDS:
            cells, own = self.node(node.parent if node.kind == "dynamic" else position), self.node(position)
            loop_over(builder, cells, lambda at: builder.emit(ir.Call((), trees.DEACTIVATE, at, own, True)), False)

    def deactivate_all(self, position: int = 0) -> None:
        def make() -> ir.Kernel:
            self._deactivate(builder := Builder(), position)
            return ir.Kernel("deactivate_all", (), (), builder.finish())

        if self.program.watcher:
            self.program.watcher.before_deactivation(self)
        if any(
            self.tree.is_sparse(k) and (not position or position in self.tree.path(k)) for k in range(len(self._nodes))
        ):
            self.call(("deactivate", position), make, [], may_wait=True)

    def highest_block(self, pool: Pool) -> int:
        """All after it are zero. The caller holds the program's lock."""
        if pool.level is None:
            return 0
        (used,) = struct.unpack("=i", self.program.backend.read(self.pointer + pool.level.state.offset + 4 * USED, 4))
        return int(used)

    def blocks_ever_used(self, position: int) -> int:
        """Of a pointer node. For a dynamic one it counts chunks of the size that was asked for."""
        node, level = self.tree.nodes[position], self.arrangement.of_node[position]
        if node.kind not in ("pointer", "dynamic"):
            return 0
        with self.program.lock:
            self.program.require_alive("The field")
            used = self.highest_block(level.pool)
        return int(-(-used * level.count // node.size) if node.kind == "dynamic" else used)


def new_tree(program: Program, tree: Tree) -> TreeView:
    return TreeView(program, tree, _budget(program), f"tree-{next(program.fields.counters['tree'])}")


def trees_of(program: Program) -> list[TreeView]:
    return [each for each in list(program.resources) if isinstance(each, TreeView)]
