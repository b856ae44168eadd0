"""Builds a CUDA graph from steps.

Nodes hold only the address of their frame, so new scalars and arrays never change the graph. Short loops of constant
count are unrolled; the others are conditional nodes. A routine is a child graph, which does hold the addresses of its
operands.
"""

import ctypes
import struct
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import Any

from cuda.bindings import driver

from ti_runtime.backends.cuda.capture import Captured
from ti_runtime.backends.cuda.device import Device
from ti_runtime.backends.protocol import Memory, address_of
from ti_runtime.compiler import abi

LOOP_SOURCE = (resources.files("ti_runtime.backends.cuda") / "loop.cu").read_text()
CONDITIONAL_DRIVER = 12040  # an older driver lacks conditional nodes and edge data; the host then launches each step
_MOST_UNROLLED = 512  # nodes; a longer graph takes the host longer to launch than a conditional node does
_NODES_A_TURN = 128  # a turn of a conditional node costs as much as five small nodes
_MOST_GUARDED_TURNS = 16  # all but one of them may be launched in vain

# CUDA 13 gave the plain names to what CUDA 12 calls _v2.
_add_node = getattr(driver, "cuGraphAddNode_v2", driver.cuGraphAddNode)
_add_edges = getattr(driver, "cuGraphAddDependencies_v2", driver.cuGraphAddDependencies)


def _size(steps: Sequence[abi.Step]) -> int:
    """About how many nodes they make."""
    return sum(
        1 if isinstance(step, abi.Launch) else _size(step.body) * step.count if _unrolls(step) else _MOST_UNROLLED
        for step in steps
    )


def _unrolls(loop: abi.Loop) -> bool:
    return loop.count_offset is None and loop.flag_offset is None and loop.count * _size(loop.body) <= _MOST_UNROLLED


def _stride(loop: abi.Loop) -> int:
    """How many of its turns make one turn of a conditional node."""
    most = max(1, _NODES_A_TURN // max(1, _size(loop.body)))
    if loop.is_guarded:
        return min(most, _MOST_GUARDED_TURNS)
    return 1 if loop.flag_offset is not None or loop.is_remainder else most


class _Chain:
    """One graph, whose nodes run one after the other."""

    def __init__(self, device: Device, graph: Any) -> None:
        self._device, self.graph = device, graph
        self._last: Any = None
        self._last_is_task = False

    def _follow(self, node: Any, is_task: bool = False, early: bool = False) -> None:
        if self._last is not None:
            edge = driver.CUgraphEdgeData()
            if early and self._last_is_task:
                edge.from_port = driver.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
                edge.type = int(driver.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
            self._device.call(_add_edges, self.graph, [self._last], [node], [edge], 1)
        self._last, self._last_is_task = node, is_task

    def kernel(self, function: Any, argument: bytes, task: abi.TaskAttributes | None = None) -> None:
        params, data = driver.CUDA_KERNEL_NODE_PARAMS(), bytearray(argument)
        pointers = ctypes.c_void_p(address_of(data))
        params.func, params.kernelParams = function, ctypes.addressof(pointers)
        params.gridDimX, params.blockDimX = (task.grid_dim, task.block_dim) if task else (1, 1)
        params.gridDimY = params.gridDimZ = params.blockDimY = params.blockDimZ = 1
        node = self._device.call(driver.cuGraphAddKernelNode, self.graph, None, 0, params)
        self._follow(node, task is not None, task is not None and task.starts_early)

    def child(self, graph: Any) -> None:
        self._follow(self._device.call(driver.cuGraphAddChildGraphNode, self.graph, None, 0, graph))

    def loop(self, handle: Any) -> "_Chain":
        params = driver.CUgraphNodeParams()
        params.type = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        params.conditional.type = driver.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
        params.conditional.handle, params.conditional.size, params.conditional.ctx = handle, 1, self._device.context
        self._follow(self._device.call(_add_node, self.graph, None, None, 0, params))
        return _Chain(self._device, params.conditional.phGraph_out[0])


class CudaGraph:
    def __init__(
        self,
        device: Device,
        steps: Sequence[abi.Step],
        args: int,
        function_of: Callable[[abi.Launch], Any],
        test_loop: Callable[[], Any],
        capped: dict[int, Memory],
        routines: Mapping[abi.Launch, Captured],
    ) -> None:
        """`capped` gets, by the offset of each flag, the count of the times that its loop ended with it set."""
        self._device, self._args, self._function_of, self._test_loop = device, args, function_of, test_loop
        self._counters: list[Memory] = []
        self._capped, self._routines = capped, routines
        root = _Chain(device, device.call(driver.cuGraphCreate, 0))
        device.on_collect(self, driver.cuGraphDestroy, root.graph)
        self._add(root, steps)
        self.executable = device.call(driver.cuGraphInstantiate, root.graph, 0)
        device.on_collect(self, driver.cuGraphExecDestroy, self.executable)
        del self._function_of, self._test_loop

    def _add(self, chain: _Chain, steps: Sequence[abi.Step]) -> None:
        for step in steps:
            if isinstance(step, abi.Launch) and step in self._routines:
                chain.child(self._routines[step].graph)
            elif isinstance(step, abi.Launch):
                chain.kernel(self._function_of(step), struct.pack("=Q", self._args + step.frame_offset), step.task)
            elif _unrolls(step):
                self._add(chain, step.body * step.count)
            else:
                self._counters.append(counter := self._device.allocate(8))
                stride = _stride(step)
                is_known = step.count_offset is None
                for turns in [stride] if is_known else dict.fromkeys([stride, max(1, stride // 8), 1]):
                    self._add_conditional(chain, step, counter, turns, restart=turns == stride)
                self._add(chain, step.body * (step.count % stride) if is_known else ())

    def _add_conditional(self, chain: _Chain, loop: abi.Loop, counter: Memory, stride: int, restart: bool) -> None:
        handle = self._device.call(driver.cuGraphConditionalHandleCreate, chain.graph, self._device.context, 0, 0)
        offsets = [-1 if offset is None else offset for offset in (loop.count_offset, loop.flag_offset)]
        if loop.flag_offset is not None and loop.flag_offset not in self._capped:
            self._capped[loop.flag_offset] = self._device.allocate(8)
        capped = 0 if loop.flag_offset is None else self._capped[loop.flag_offset].pointer

        def test(restart: bool) -> bytes:
            fields = restart, stride, loop.count, *offsets, loop.flag_size, loop.divisor, loop.is_remainder
            return struct.pack("=4Q8q", int(handle), counter.pointer, capped, self._args, *fields)

        chain.kernel(self._test_loop(), test(restart))
        body = chain.loop(handle)
        self._add(body, loop.body * stride)
        body.kernel(self._test_loop(), test(False))
