"""Running one schedule for many members in the same launches.

Each member has a copy of all the memory that the schedule uses: arrays, fields, scratch and the random state. It has
its own args buffer too, and runs the very tasks that a launch on the originals would. So it gets the same bits.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ti_runtime.backends.protocol import MOST_MEMBERS, HostArray, Memory
from ti_runtime.base.dtypes import u8, u64
from ti_runtime.compiler import abi
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime.aliasing import clusters, facts_of
from ti_runtime.runtime.finishing import finish_on_threads
from ti_runtime.runtime.launcher import Launcher
from ti_runtime.runtime.plan import Arguments, Plan
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import View

_ALIGNMENT = 64  # that of allocations, which the code may rely on. Members then share no cache line either.


@dataclass(frozen=True)
class _Region:
    """A stretch of the originals' memory that no array crosses the ends of."""

    start: int
    size: int

    @property
    def stride(self) -> int:
        return abi.align(self.size, _ALIGNMENT)


def plan_for_members(launcher: Launcher, values: Sequence[Any]) -> Plan:
    """It has no shadows, as their memory is better spent on members."""
    program, arrays = launcher.program, {k: each for k, each in enumerate(values) if isinstance(each, View)}
    compiler, facts = program.backend.compiler, facts_of(arrays, set())
    dialect = type(compiler.dialect)(replace(compiler.dialect.options, for_members=True))
    assembly = launcher.assemble(tuple(facts.get(k) for k in range(len(values))), dialect)
    roots = [launcher.environment.fields[slot] for slot in assembly.roots]
    return Plan(program, launcher.name, finish_on_threads(assembly, compiler), roots)


class Members:
    """The members' copies of these views, and of what these plans keep for themselves."""

    def __init__(self, program: Program, views: Iterable[View], plans: Iterable[Plan]) -> None:
        self._program, self.count = program, 0
        self.random_state = View(program, None, program.shared(ir.RANDOM_STATE), u64, (), ir.Layout.packed((2,)))
        """The seed and the launch number."""
        self._views = [*views, self.random_state]
        for plan in plans:
            self._views += [root for root in plan.roots if isinstance(root, View)]
            if scratch := plan.scratch:
                self._views.append(View(program, scratch, scratch.pointer, u8, (), ir.Layout.packed((scratch.size,))))
        self._views = [view for view in self._views if view.size]
        self._regions = []
        for group in clusters(dict(enumerate(self._views))):
            inside = [self._views[k] for k in group]
            start = min(view.pointer for view in inside) // _ALIGNMENT * _ALIGNMENT
            self._regions.append((inside, _Region(start, max(view.pointer + view.size for view in inside) - start)))
        self._copies: dict[_Region, Memory] = {}

    @property
    def bytes_each(self) -> int:
        return sum(region.stride for _, region in self._regions)

    def begin(self, count: int) -> None:
        """From now on there are this many members, each with what the originals hold now."""
        assert 0 < count <= MOST_MEMBERS
        with self._program.lock:
            if count > self.count:
                self._copies = {}
                self._copies = {region: self._program.allocate(count * region.stride) for _, region in self._regions}
            self.count = count
            for region, copies in self._copies.items():
                original = np.zeros(region.stride, np.uint8)
                self._program.backend.download(original[: region.size], region.start)
                self._program.backend.upload(copies.pointer, np.tile(original, count))

    def _region_at(self, address: int) -> _Region | None:
        holders = (region for views, region in self._regions for v in views if 0 <= address - v.pointer < v.size)
        return next(holders, None)

    def addresses(self, original: int) -> HostArray | int:
        """Where each member has that byte. All share what is in no region, such as the buffer for prints."""
        if (region := self._region_at(original)) is None:
            return original
        first = self._copies[region].pointer + original - region.start
        return first + region.stride * np.arange(self.count, dtype=np.int64)

    def _fetch(self, view: View) -> tuple[_Region, HostArray, HostArray]:
        """The members' bytes of the region, and in them the view's values."""
        region = self._region_at(view.pointer)
        assert region, "the members have no copy of this array"
        data = np.empty(self.count * region.stride, np.uint8)
        self._program.backend.download(data, self._copies[region].pointer)
        shape, strides = (self.count, *view.shape, *view.element_shape), (region.stride, *view.byte_strides)
        return region, data, np.ndarray(shape, view.dtype.numpy, data, view.pointer - region.start, strides)

    def read(self, view: View) -> HostArray:
        """With a first axis for the members."""
        if not view.size:
            return np.empty((self.count, *view.shape, *view.element_shape), view.dtype.numpy)
        with self._program.lock:
            return self._fetch(view)[2]

    def write(self, view: View, values: HostArray) -> None:
        with self._program.lock:
            if view.size:
                region, data, place = self._fetch(view)
                place[...] = values
                self._program.backend.upload(self._copies[region].pointer, data)


class MemberBinding:
    """A plan's args buffer for each of the members that there are now. All begin with the same scalars."""

    def __init__(self, launcher: Launcher, plan: Plan, values: Sequence[Any], members: Members) -> None:
        self._launcher, self.plan = launcher, plan
        self._arguments = Arguments(plan, values, launcher.packing)
        self._arguments.fill(launcher.packing.pack(values))
        original = np.frombuffer(self._arguments.args, np.uint8)
        self._frames = np.zeros((members.count, abi.align(len(original), abi.POINTER)), np.uint8)
        self._frames[:, : len(original)] = original
        words = self._frames.view(np.int64)
        originals = words[0].tolist()
        for frame in plan.build.frames:
            offsets = [arg.offset_in_mem for arg in frame.context.args if arg.is_array]
            for offset in (*offsets, *(bind.binding for bind in frame.context.binds)):
                column = (frame.offset + offset) // abi.POINTER
                words[:, column] = members.addresses(originals[column])

    def give(self, position: int, numbers: HostArray) -> None:
        """Each member's own value of a scalar parameter, in that parameter's type."""
        for target, source in self._arguments.copies:
            if source == self._launcher.packing.places[position]:
                self._frames[:, target] = np.ascontiguousarray(numbers).view(np.uint8).reshape(len(self._frames), -1)

    def launch(self) -> None:
        self.plan.executable.run_members(self._frames)

    def run(self) -> None:
        with self.plan.program.lock:
            self.plan.program.require_alive(self._launcher.name)
            self._launcher.submit(self)
