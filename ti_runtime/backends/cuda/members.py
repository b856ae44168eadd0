"""Launches a build for many members at once. A task's grid has a row of blocks for each of them.

Such launches are long, so the host makes them one by one. members.cu steers the loops in which members may differ.
"""

import itertools
import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from importlib import resources

import numpy as np

from ti_runtime.backends.protocol import MOST_MEMBERS, Backend, HostArray, Memory
from ti_runtime.compiler import abi

STEERING_SOURCE = (resources.files("ti_runtime.backends.cuda") / "members.cu").read_text()
_ENTER, _TURN, _LEAVE = range(3)
_THREADS = 256  # as in members.cu
_TURNS_UNASKED = 4  # Asking whether any member goes on makes the host wait. Turns that none takes do nothing.

Start = Callable[[abi.Launch | None, tuple[int, int, int], bytes], None]
"""Launches a task, or else the steering kernel, on blocks, rows of blocks and threads, with its one parameter."""


class MemberSteps:
    def __init__(self, backend: Backend, steps: Sequence[abi.Step], start: Start) -> None:
        self._backend, self._steps, self._start = backend, steps, start
        self._frames: HostArray = np.empty((0, 0), np.uint8)
        self._args: Memory | None = None
        self._idle, self._last_ticket = backend.allocate(4 * MOST_MEMBERS), backend.allocate(8)
        self._left = defaultdict[int, Memory](partial(backend.allocate, 8 * MOST_MEMBERS))  # by the depth of the loop
        self._capped = defaultdict[int | None, Memory](partial(backend.allocate, 8))
        self._tickets = itertools.count(1)

    def capped_loops(self) -> Counter[int]:
        counters = ((flag, memory.pointer) for flag, memory in self._capped.items() if flag is not None)
        return Counter({flag: self._read(pointer) for flag, pointer in counters})

    def _read(self, pointer: int) -> int:
        return int.from_bytes(self._backend.read(pointer, 8), "little")

    def run(self, frames: HostArray) -> None:
        if self._args is None or self._args.size < frames.nbytes:
            self._args = self._backend.allocate(frames.nbytes)
        if not np.array_equal(frames, self._frames):
            self._frames = frames.copy()
            self._backend.upload(self._args.pointer, self._frames)
        self._walk(self._steps, self._args.pointer, 0)

    def _walk(self, steps: Sequence[abi.Step], args: int, depth: int) -> None:
        members, stride = self._frames.shape
        for step in steps:
            if isinstance(step, abi.Launch):
                parameter = struct.pack("=3Q", args + step.frame_offset, self._idle.pointer, stride)
                self._start(step, (step.task.grid_dim, members, step.task.block_dim), parameter)
                continue
            turns = self._turns(step)
            if len(turns) > 1 or step.flag_offset is not None:
                self._steered(step, max(turns), args, depth)
                continue
            for _ in range(*turns):
                self._walk(step.body, args, depth)

    def _turns(self, loop: abi.Loop) -> set[int]:
        """The most that each member may take."""
        if (at := loop.count_offset) is None:
            return {loop.turns(loop.count)}
        return set(map(loop.turns, np.unique(self._frames[:, at : at + 4].view(np.int32)).tolist()))

    def _steered(self, loop: abi.Loop, most: int, args: int, depth: int) -> None:
        members, stride = self._frames.shape
        memory = self._idle, self._left[depth], self._capped[loop.flag_offset], self._last_ticket
        offsets = (-1 if offset is None else offset for offset in (loop.count_offset, loop.flag_offset))
        before = *(each.pointer for each in memory), args, stride, members
        after = loop.count, *offsets, loop.flag_size, loop.divisor, loop.is_remainder

        def steer(moment: int) -> int:
            ticket = next(self._tickets)
            parameter = struct.pack("=5Q10q", *before, moment, ticket, *after)
            self._start(None, (-(-members // _THREADS), 1, _THREADS), parameter)
            return ticket

        ticket = steer(_ENTER)
        for turn in range(most):
            asks = loop.flag_offset is not None and turn % _TURNS_UNASKED == 0
            if asks and self._read(self._last_ticket.pointer) != ticket:
                break
            self._walk(loop.body, args, depth + 1)
            ticket = steer(_TURN)
        steer(_LEAVE)
