"""Loads builds onto the GPU and launches them: a kernel task by task, a graph as one CUDA graph."""

import ctypes
import struct
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from cuda.bindings import driver

from ti_runtime.backends.cuda import quick
from ti_runtime.backends.cuda.capture import Captured
from ti_runtime.backends.cuda.device import STREAM, Device, Event
from ti_runtime.backends.cuda.graph import CONDITIONAL_DRIVER, LOOP_SOURCE, CudaGraph
from ti_runtime.backends.cuda.members import STEERING_SOURCE, MemberSteps
from ti_runtime.backends.cuda.ptx import within_driver
from ti_runtime.backends.protocol import Backend, CaptureError, HostArray, Memory, Routine, Timer, address_of
from ti_runtime.compiler import abi


class Module:
    def __init__(self, device: Device, image: bytes) -> None:
        self._device = device
        self._handle = device.call(driver.cuModuleLoadData, within_driver(image, device.driver_version))
        self._functions: dict[str, Any] = {}
        device.on_collect(self, driver.cuModuleUnload, self._handle)

    def function(self, name: str) -> Any:
        if name not in self._functions:
            self._functions[name] = self._device.call(driver.cuModuleGetFunction, self._handle, name.encode())
        return self._functions[name]


class Replay:
    def __init__(
        self,
        device: Device,
        build: abi.Build,
        name: str,
        backend: Backend,
        own_kernel: Callable[[str, str], Any],
        capture: Callable[[Callable[[], None]], Captured],
    ) -> None:
        """`own_kernel` gives a function of one of the back end's own sources, by its name."""
        self._device, self._build, self._name = device, build, name
        self._backend, self._own_kernel, self._capture = backend, own_kernel, capture
        self._test_loop = partial(own_kernel, LOOP_SOURCE, "test_loop")
        self._members: MemberSteps | None = None
        self._modules = {number: Module(device, image) for number, image in enumerate(build.images) if image}
        self._args = None if build.by_value else device.allocate(build.args_size)
        self._uploaded = bytearray()
        self._graph: CudaGraph | None = None
        self._with_routines: weakref.WeakValueDictionary[tuple[Routine, ...], CudaGraph] = weakref.WeakValueDictionary()
        self._capped: dict[int, Memory] = {}
        self._capped_on_host: Counter[int] = Counter()

    def _function(self, launch: abi.Launch) -> Any:
        return self._modules[launch.image].function(launch.task.name)

    def _launch_arguments(self, launch: abi.Launch, pointers: ctypes.c_void_p) -> tuple[Any, ...]:
        grid, block = (launch.task.grid_dim, 1, 1), (launch.task.block_dim, 1, 1)
        return self._function(launch), *grid, *block, 0, STREAM, ctypes.addressof(pointers), 0

    def bind(self, args: bytearray, timer: Timer | None) -> Callable[[], None]:
        if timer or self._device.driver_version < CONDITIONAL_DRIVER:
            return lambda: self._step_from_host(self._build.steps, self._upload(args), timer)
        if self._build.by_value:
            return self._bind_direct(args)
        self._graph = self._graph or self._new_graph({})
        return self._bind_graph(args, self._graph)

    def bind_with(self, args: bytearray, routines: Mapping[abi.Launch, Routine]) -> Callable[[], None]:
        """Each set of operands has a graph of its own, for as long as it is bound."""
        if self._device.driver_version < CONDITIONAL_DRIVER:
            raise CaptureError("the driver is older than CUDA 12.4")
        if (graph := self._with_routines.get(key := tuple(routines.values()))) is None:
            captured = {routine: self._captured(routine) for routine in dict.fromkeys(key)}
            graph = self._with_routines[key] = self._new_graph({at: captured[each] for at, each in routines.items()})
        return self._bind_graph(args, graph)

    def _captured(self, routine: Routine) -> Captured:
        try:
            return self._capture(routine.work)
        except CaptureError as error:
            raise CaptureError(f"CUDA could not capture {routine.name}: {error}") from error

    def _new_graph(self, routines: Mapping[abi.Launch, Captured]) -> CudaGraph:
        assert self._args is not None
        steps, args = self._build.steps, self._args.pointer
        return CudaGraph(self._device, steps, args, self._function, self._test_loop, self._capped, routines)

    def run_members(self, frames: HostArray) -> None:
        self._members = self._members or MemberSteps(self._backend, self._build.steps, self._start_for_members)
        self._members.run(frames)
        self._device.recent = self._name

    def _start_for_members(self, launch: abi.Launch | None, shape: tuple[int, int, int], parameter: bytes) -> None:
        function = self._function(launch) if launch else self._own_kernel(STEERING_SOURCE, "steer")
        (blocks, rows, threads), data = shape, bytearray(parameter)
        pointers = ctypes.c_void_p(address_of(data))
        sizes = blocks, rows, 1, threads, 1, 1
        self._device.call(driver.cuLaunchKernel, function, *sizes, 0, STREAM, ctypes.addressof(pointers), 0)

    def _bind_direct(self, args: bytearray) -> Callable[[], None]:
        device, name = self._device, self._name
        pointers = ctypes.c_void_p(address_of(args))
        calls = [
            (
                quick.launcher(int(self._function(launch)), launch.task, pointers),
                self._launch_arguments(launch, pointers),
            )
            for launch in abi.launches(self._build.steps)
        ]

        def launch() -> None:
            for quickly, arguments in calls:
                if not device.thread.has_context or quickly():
                    device.call(driver.cuLaunchKernel, *arguments)
            device.recent = name

        return launch

    def _bind_graph(self, args: bytearray, graph: CudaGraph) -> Callable[[], None]:
        device, name = self._device, self._name
        quickly = quick.graph_launcher(int(graph.executable))

        def launch() -> None:
            if args != self._uploaded:
                self._upload(args)
            if not device.thread.has_context or quickly():
                device.call(driver.cuGraphLaunch, graph.executable, STREAM)
            device.recent = name

        return launch

    def _upload(self, args: bytearray) -> bytearray:
        if self._args is not None and args:
            # The driver copies pageable memory before it returns, so `args` may change at once.
            self._device.call(driver.cuMemcpyHtoDAsync, self._args.pointer, address_of(args), len(args), STREAM)
            self._uploaded = args.copy()
        return args

    def _step_from_host(self, steps: Sequence[abi.Step], args: bytearray, timer: Timer | None) -> None:
        for step in steps:
            if isinstance(step, abi.Launch):
                self._launch_one(step, args, timer)
                continue
            count = step.count if step.count_offset is None else struct.unpack_from("=i", args, step.count_offset)[0]
            for _ in range(step.turns(count)):
                if not self._may_go_on(step, args):
                    break
                self._step_from_host(step.body, args, timer)
            else:
                if step.flag_offset is not None and count and self._may_go_on(step, args):
                    self._capped_on_host[step.flag_offset] += 1

    def _may_go_on(self, loop: abi.Loop, args: bytearray) -> bool:
        if loop.flag_offset is None:
            return True
        return self._read(struct.unpack_from("=Q", args, loop.flag_offset)[0], loop.flag_size) != 0

    def _read(self, pointer: int, size: int) -> int:
        data = bytearray(size)
        self._device.call(driver.cuMemcpyDtoH, address_of(data), pointer, size)
        return int.from_bytes(data, "little")

    def capped_loops(self) -> dict[int, int]:
        if self._members:
            return self._members.capped_loops()
        on_device = {flag: self._read(count.pointer, 8) for flag, count in self._capped.items()}
        return self._capped_on_host + Counter(on_device)

    def _launch_one(self, launch: abi.Launch, args: bytearray, timer: Timer | None) -> None:
        device = self._device
        argument = (
            args if self._args is None else bytearray(struct.pack("=Q", self._args.pointer + launch.frame_offset))
        )
        pointers = ctypes.c_void_p(address_of(argument))
        call = self._launch_arguments(launch, pointers)
        start = timer and Event(device, timed=True)
        device.call(driver.cuLaunchKernel, *call)
        device.recent = " + ".join(launch.task.kernels)
        if timer and start:
            end = Event(device, timed=True)
            end.wait()
            timer(launch.task, 1, device.call(driver.cuEventElapsedTime, start.handle, end.handle) / 1000)
