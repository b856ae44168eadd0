"""Builds that call routines of other libraries.

A GPU captures those calls into its graph. Elsewhere the host makes them, and launches what lies between them.
A routine is a task of the type `ROUTINE`. It has no code, and its name says what to do, as JSON.
"""

import itertools
import json
import struct
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from ti_runtime.backends.protocol import Backend, CaptureError, Executable, HostArray, Routine, Timer
from ti_runtime.compiler import abi
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime import routines
from ti_runtime.runtime.view import View, byte_strides

ROUTINE = "routine"
Launch = Callable[[], None]
Calls = Mapping[abi.Launch, Routine]
Works = Mapping[abi.Launch, Launch]


def build_of(
    name: str, options: Mapping[str, Any], operands: Sequence[tuple[str, ir.Buffer | View]], written: Sequence[bool]
) -> abi.Build:
    """Each operand is a parameter or a field. The layouts of fields are part of the task, as they are of any code."""
    params = [each for _, each in operands if isinstance(each, ir.Buffer)]
    roots = [(abi.BufferInfo(abi.BufferType.Root, k), 0) for k in range(len(operands) - len(params))]
    context = abi.KernelContextAttributes.lay_out(params, (), roots)
    described = [
        [label, isinstance(v, View) and [v.dtype.numpy.name, v.shape, v.element_shape, v.byte_strides]]
        for label, v in operands
    ]
    task = abi.TaskAttributes(json.dumps([name, options, described]), ROUTINE, (name,), 0, 1)

    def positions(kind: type) -> frozenset[int]:
        own = (writes for (_, each), writes in zip(operands, written, strict=True) if isinstance(each, kind))
        return frozenset(k for k, writes in enumerate(own) if writes)

    frame = abi.Frame(context, tuple(range(len(params))), 0)
    steps = (abi.Launch(0, task, 0),)
    return abi.Build((b"",), (frame,), steps, context.size, 0, False, positions(ir.Buffer), positions(View))


def _has_routine(step: abi.Step) -> bool:
    return any(launch.task.task_type == ROUTINE for launch in abi.launches([step]))


def is_one_routine(build: abi.Build) -> bool:
    return bool(build.steps) and all(isinstance(each, abi.Launch) and _has_routine(each) for each in build.steps)


def load(backend: Backend, build: abi.Build, name: str) -> Executable:
    return _Hosted(backend, build, name) if any(map(_has_routine, build.steps)) else backend.load(build, name)


def notes(executable: Executable) -> tuple[str, ...]:
    """What `explain` says of the routines, as they were last bound."""
    return executable.notes if isinstance(executable, _Hosted) else ()


def _operands(described: Sequence[Any], frame: abi.Frame, args: bytearray) -> list[routines.Operand]:
    arrays, roots, found = iter(frame.context.args), iter(frame.context.binds), []
    for label, of_field in described:
        if of_field:
            at, (dtype, shape, element, strides) = next(roots).binding, of_field
        else:
            arg = next(arrays)
            *sizes, between = struct.unpack_from(f"={2 * arg.field_dim + 1}q", args, frame.offset + arg.shape_offset)
            layout = ir.Layout(tuple(sizes[: arg.field_dim]), tuple(sizes[arg.field_dim :]), between)
            at, dtype, shape, element = arg.offset_in_mem, arg.dtype.numpy, layout.shape, arg.element_shape
            strides = byte_strides(layout, element, arg.dtype)
        (pointer,) = struct.unpack_from("=Q", args, frame.offset + at)
        found.append(routines.Operand(label, pointer, np.dtype(dtype), tuple(shape), tuple(element), tuple(strides)))
    return found


def _at_first(once: Launch, prepare: Callable[[], Launch]) -> Launch:
    """Launches `once`, and after that what `prepare` gives. A capture does not pay for arrays that never come again."""
    prepared, count = cache(prepare), itertools.count()
    return lambda: prepared()() if next(count) else once()


class _Hosted:
    def __init__(self, backend: Backend, build: abi.Build, name: str) -> None:
        self._backend, self._build, self._name = backend, build, name
        self._frames = {frame.offset: frame for frame in build.frames}
        self._is_call = name.startswith("kernel ")  # of one routine, from Python
        self._whole = backend.load_capturing(build, name)
        self._stretches: dict[tuple[abi.Step, ...], Executable] = {}
        self._capped: Counter[int] = Counter()
        self.notes: tuple[str, ...] = ()

    def capped_loops(self) -> Mapping[int, int]:
        parts = filter(None, [self._whole, *self._stretches.values()])
        return sum((Counter(each.capped_loops()) for each in parts), self._capped.copy())

    def run_members(self, frames: HostArray) -> None:
        raise AssertionError("members cannot share the call of a routine")

    def bind(self, args: bytearray, timer: Timer | None) -> Launch:
        """It checks the operands of every routine, so a run that is refused has changed nothing."""
        calls = {each: self._routine(each, args) for each in abi.launches(self._build.steps) if _has_routine(each)}
        if self._whole is None or timer:
            return self._stepped(args, calls, timer, "the profiler is on" if self._whole else "they run on the CPU")
        if self._is_call:
            return _at_first(
                self._stepped(args, calls, None, "this is their first call"), partial(self._captured, args, calls)
            )
        return self._captured(args, calls)

    def _captured(self, args: bytearray, calls: Calls) -> Launch:
        assert self._whole is not None
        try:
            launch = self._whole.bind_with(args, calls)
        except CaptureError as error:
            return self._stepped(args, calls, None, str(error))
        self.notes = ("The routines are captured in the CUDA graph.",)
        return launch

    def _stepped(self, args: bytearray, calls: Calls, timer: Timer | None, reason: str) -> Launch:
        self.notes = (f"The host calls the routines, and steps through their loops, because {reason}.",)
        works = {each: self._timed(each, call.work, timer) if timer else call.work for each, call in calls.items()}
        library, steps = self._backend.library(), self._in_turn(self._build.steps, args, works, timer)

        def launch() -> None:
            with library.in_order():
                steps()

        return launch

    def _in_turn(self, steps: Sequence[abi.Step], args: bytearray, works: Works, timer: Timer | None) -> Launch:
        launches = []
        for is_hosted, group in itertools.groupby(steps, _has_routine):
            if is_hosted:
                launches += [self._loop(s, args, works, timer) if isinstance(s, abi.Loop) else works[s] for s in group]
                continue
            if (stretch := tuple(group)) not in self._stretches:
                self._stretches[stretch] = self._backend.load(replace(self._build, steps=stretch), self._name)
            launches.append(self._stretches[stretch].bind(args, timer))

        def run() -> None:
            for launch in launches:
                launch()

        return run

    def _loop(self, loop: abi.Loop, args: bytearray, works: Works, timer: Timer | None) -> Launch:
        body, flag = self._in_turn(loop.body, args, works, timer), loop.flag_offset

        def is_set() -> bool:
            return flag is None or any(self._backend.read(struct.unpack_from("=Q", args, flag)[0], loop.flag_size))

        def run() -> None:
            count = loop.count if loop.count_offset is None else struct.unpack_from("=i", args, loop.count_offset)[0]
            for _ in range(loop.turns(count)):
                if not is_set():
                    return
                body()
            if flag is not None and count and is_set():
                self._capped[flag] += 1

        return run

    def _routine(self, launch: abi.Launch, args: bytearray) -> Routine:
        name, options, described = json.loads(launch.task.name)
        operands = _operands(described, self._frames[launch.frame_offset], args)
        try:
            work = routines.BY_NAME[name](self._backend.library(), *operands, **options)
        except routines.OperandError as error:
            within = "" if self._is_call else f" (in {self._name})"
            raise routines.OperandError(f"{name} {error}{within}") from None
        return Routine(name, (launch.task.name, *operands), work)

    def _timed(self, launch: abi.Launch, work: Launch, timer: Timer) -> Launch:
        def timed() -> None:
            self._backend.synchronize()
            began = time.perf_counter()
            work()
            self._backend.synchronize()
            timer(launch.task, 1, time.perf_counter() - began)

        return timed
