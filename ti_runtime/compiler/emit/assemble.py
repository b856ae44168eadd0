"""Turns a schedule of mapped tasks into one C++ source, and the frames and steps that launch it."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ti_runtime.compiler import abi
from ti_runtime.compiler.emit.dialects import NAME, Dialect
from ti_runtime.compiler.emit.frame import FrameView
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.schedule import External, Node, Repeat, Schedule, Use, distinct
from ti_runtime.ir.verifier import verify

_LARGEST_BY_VALUE = 4096  # CUDA's limit on a kernel's parameters
_SHARED = {ir.Kind.RANDOM: abi.BufferType.Random, ir.Kind.LOG: abi.BufferType.Log, ir.Kind.FAULT: abi.BufferType.Fault}


@dataclass(frozen=True)
class Assembly:
    """A build whose first image is still to be compiled from its source, and the fields that it binds."""

    build: abi.Build
    roots: tuple[ir.FieldSlot, ...]
    prelude: str = ""  # The source is this and the entry points, each of which needs nothing else.
    entries: Mapping[str, str] = field(default_factory=dict)  # by name


def _inputs(function: ir.Function) -> list[ir.Param]:
    code = function.sizing + function.main + function.finish
    scalars = [value for value in walk.values(code, function.parts) if value.op == "arg"]
    buffers = [buffer for buffer in walk.buffers(code, function.parts) if buffer.kind is not ir.Kind.SHARED]
    return [*buffers, *scalars, *filter(None, [function.ticket, function.guard])]


class _Assembler:
    def __init__(self, schedule: Schedule, dialect: Dialect, builds: Mapping[External, abi.Build]) -> None:
        self.schedule, self.dialect, self._builds = schedule, dialect, builds
        self.positions = {param: position for position, param in reversed(list(enumerate(schedule.params)))}
        self.images: dict[bytes, int] = {b"": 0}
        self.frames: list[abi.Frame] = []
        self.args_size = self.tmp_size = 0
        self.by_value = False
        self.roots: dict[ir.FieldSlot, int] = {}
        self.written: set[int] = set()
        self.written_roots: set[int] = set()
        self.entries: dict[str, str] = {}  # text -> name
        self.headers: dict[str, None] = {}
        self._steps: dict[Node, tuple[abi.Step, ...]] = {}
        self._temporaries: dict[ir.Buffer, int] = {}
        self._shared: tuple[abi.Frame, Sequence[ir.Param], list[ir.Buffer]] | None = None

    def share_one_frame(self, results: tuple[ir.Buffer, ...], by_value: bool) -> None:
        """All tasks of a kernel take the same args buffer, which has all of its parameters in order."""
        tasks = [node for node in distinct(self.schedule.nodes) if isinstance(node, ir.MappedTask)]
        used = [param for task in tasks for function in task.functions for param in _inputs(function)]
        bound = [buffer for buffer in self._bound(used) if buffer not in results]
        frame = self._frame(self.schedule.params, bound, results, range(len(self.schedule.params)))
        self._shared = frame, self.schedule.params, [*bound, *results]
        self.by_value = by_value and frame.context.size <= _LARGEST_BY_VALUE

    def _bound(self, inputs: Sequence[ir.Param]) -> list[ir.Buffer]:
        return [
            param for param in dict.fromkeys(inputs) if isinstance(param, ir.Buffer) and param not in self.positions
        ]

    def _reserve(self, size: int) -> int:
        offset, self.tmp_size = self.tmp_size, abi.align(self.tmp_size + size, 64)
        return offset

    def _root(self, slot: ir.FieldSlot) -> int:
        return self.roots.setdefault(slot, len(self.roots))

    def _target(self, buffer: ir.Buffer) -> tuple[abi.BufferInfo, int]:
        if isinstance(buffer.owner, ir.FieldSlot):
            return abi.BufferInfo(abi.BufferType.Root, self._root(buffer.owner)), buffer.offset
        if buffer.kind in _SHARED:
            return abi.BufferInfo(_SHARED[buffer.kind]), 0
        if buffer not in self._temporaries:
            assert buffer.layout is not None
            self._temporaries[buffer] = self._reserve(buffer.layout.span(buffer.components) * buffer.dtype.size)
        return abi.BufferInfo(abi.BufferType.GlobalTmps), self._temporaries[buffer]

    def _frame(
        self,
        params: Sequence[ir.Param],
        bound: Sequence[ir.Buffer] = (),
        results: Sequence[ir.Buffer] = (),
        sources: Sequence[int] | None = None,
    ) -> abi.Frame:
        context = abi.KernelContextAttributes.lay_out(params, results, [self._target(buffer) for buffer in bound])
        given = [k for k, param in enumerate(params) if param in self.positions]
        frame = abi.Frame(context, tuple(sources or [self.positions[params[k]] for k in given]), self.args_size)
        # A shadow lies where its array's pointer would, so that a task has one text whichever of the two it reads.
        shadows = [
            (self._target(param), arg.offset_in_mem)
            for param, arg in zip(params, context.args, strict=True)
            if isinstance(param, ir.Buffer) and param not in self.positions
        ]
        binds = (*context.binds, *(abi.BufferBind(info, binding, offset) for (info, offset), binding in shadows))
        filled = replace(context, args=tuple(context.args[k] for k in given), binds=binds)
        self.frames.append(replace(frame, context=filled))
        self.args_size += filled.size
        return frame

    def steps(self, nodes: Sequence[Node]) -> tuple[abi.Step, ...]:
        for node in nodes:
            if node in self._steps:
                continue
            if isinstance(node, Repeat):
                self._steps[node] = (self._loop(node),)
            elif isinstance(node, Use):
                self._steps[node] = self._splice(node)
            else:
                assert isinstance(node, ir.MappedTask)
                self._steps[node] = tuple(self._launch(node, function) for function in node.functions)
        return tuple(step for node in nodes for step in self._steps[node])

    def _loop(self, repeat: Repeat) -> abi.Loop:
        loop = abi.Loop(self.steps(repeat.body), divisor=repeat.divisor, is_remainder=repeat.is_remainder)
        loop = replace(loop, is_guarded=repeat.is_guarded)
        if repeat.flag:
            loop = replace(loop, flag_offset=self._frame([repeat.flag]).offset, flag_size=repeat.flag.dtype.size)
        if repeat.count.op == "const":
            return replace(loop, count=repeat.count.attr)
        return replace(loop, count_offset=self._frame([repeat.count]).offset)

    def _launch(self, task: ir.MappedTask, function: ir.Function) -> abi.Launch:
        for block in (function.main, function.finish):
            verify(block)
        inputs = _inputs(function)
        if self._shared:
            frame, params, bound = self._shared
        else:
            params = [
                param for param in inputs if not {param, getattr(param, "owner", None)}.isdisjoint(self.positions)
            ]
            bound = self._bound([param for param in inputs if param not in params])
            frame = self._frame(params, bound)
        for buffer in walk.written(function.main + function.finish):
            if isinstance(buffer, ir.Buffer) and isinstance(buffer.owner, ir.FieldSlot):
                self.written_roots.add(self._root(buffer.owner))
            self.written.update(k for k, param in enumerate(self.schedule.params) if param is buffer)
        code = self.dialect.code(function, FrameView(frame.context, params, bound), self.by_value)
        self.headers.update(dict.fromkeys(code.headers))
        stem = re.sub(r"[^A-Za-z0-9_]", "_", "_".join(task.names))[:80]
        name = self.entries.setdefault(code.text, f"k{len(self.entries)}_{stem}")
        binds = [abi.BufferBind(abi.BufferInfo(abi.BufferType.Args), 0)]
        binds += [bind for buffer, bind in zip(bound, frame.context.binds, strict=True) if buffer in inputs]
        used = (arg for param, arg in zip(params, frame.context.args, strict=True) if param in inputs)
        loops = bool(task.axes) and function is task.functions[0]
        extents = walk.extents(task.axes) if loops else None
        attributes = abi.TaskAttributes(
            name=name,
            task_type="range_for" if loops else "serial",
            kernels=task.names,
            grid_dim=code.grid_dim,
            block_dim=code.block_dim,
            buffer_binds=tuple(binds),
            texture_binds=abi.texture_binds(used),
            starts_early=code.starts_early,
            range_hint=str(math.prod(extents)) if extents else "",
        )
        return abi.Launch(0, attributes, frame.offset)

    def _splice(self, use: Use) -> tuple[abi.Step, ...]:
        """Copies in the frames and steps of code that is already compiled."""
        assert isinstance(use.kernel, External)
        build = self._builds[use.kernel]
        assert not build.by_value
        images = [self.images.setdefault(image, len(self.images)) for image in build.images]
        roots = [self._root(slot) for slot in use.kernel.fields]
        base, temporaries = self.args_size, self._reserve(build.tmp_size)
        self.args_size += build.args_size
        self.written.update(self.positions[use.args[position]] for position in build.written)
        self.written_roots.update(roots[root] for root in build.written_roots)

        def rebind(bind: abi.BufferBind, rets: int | None) -> abi.BufferBind:
            if bind.buffer.type is abi.BufferType.Root:
                return replace(bind, buffer=replace(bind.buffer, id=roots[bind.buffer.id]))
            if bind.buffer.type is abi.BufferType.Rets and rets is not None:
                return abi.BufferBind(abi.BufferInfo(abi.BufferType.GlobalTmps), bind.binding, rets + bind.offset)
            return replace(bind, offset=bind.offset + temporaries * (bind.buffer.type is abi.BufferType.GlobalTmps))

        for frame in build.frames:
            unread = self._reserve(frame.context.rets_bytes)
            binds = tuple(rebind(bind, unread) for bind in frame.context.binds)
            sources = tuple(self.positions[use.args[source]] for source in frame.sources)
            context = replace(frame.context, binds=binds, rets=(), rets_bytes=0)
            self.frames.append(abi.Frame(context, sources, base + frame.offset))

        def move(step: abi.Step) -> abi.Step:
            if isinstance(step, abi.Launch):
                return abi.Launch(images[step.image], step.task, base + step.frame_offset)
            count, flag = (
                None if offset is None else base + offset for offset in (step.count_offset, step.flag_offset)
            )
            return replace(step, body=tuple(map(move, step.body)), count_offset=count, flag_offset=flag)

        return tuple(map(move, build.steps))


def _recurses(kernel: ir.Kernel) -> bool:
    return any(isinstance(statement, ir.Recursion) for statement in walk.statements(kernel.body))


def assemble(
    schedule: Schedule,
    linked: Schedule,
    dialect: Dialect,
    as_kernel: bool,
    by_value: bool,
    builds: Mapping[External, abi.Build],
) -> Assembly:
    """`linked` is what the passes have made of `schedule`."""
    kernels = list(dict.fromkeys(node.kernel for node in distinct(schedule.nodes) if isinstance(node, Use)))
    code = [builds[kernel] if isinstance(kernel, External) else kernel for kernel in kernels]
    assembler = _Assembler(linked, dialect, builds)
    if as_kernel:
        assert isinstance(kernels[0], ir.Kernel)
        assembler.share_one_frame(kernels[0].results, by_value)
    steps = assembler.steps(linked.nodes)
    entries = {name: text.replace(NAME, name) for text, name in assembler.entries.items()}
    prelude = dialect.prelude(assembler.headers)
    messages = [message for each in code for message in each.messages]
    build = abi.Build(
        images=tuple(assembler.images),
        frames=tuple(assembler.frames),
        steps=steps,
        args_size=assembler.args_size,
        tmp_size=assembler.tmp_size,
        by_value=assembler.by_value,
        written=frozenset(assembler.written),
        written_roots=frozenset(assembler.written_roots),
        messages=tuple(dict.fromkeys(messages)),
        source="\n".join([prelude, *entries.values()]) if entries else "",
        notes=linked.notes,
        recurses=any(each.recurses if isinstance(each, abi.Build) else _recurses(each) for each in code),
    )
    return Assembly(build, tuple(assembler.roots), prelude, entries)
