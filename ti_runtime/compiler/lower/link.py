"""Replaces each use of a kernel by its tasks, with their rounding fixed, on the arrays of one run.

The result is right only for arrays with those layouts and that pattern of overlap, so plans are keyed on both.
The layouts are only noted here: `specialise` applies them.
"""

from dataclasses import dataclass, replace

from ti_runtime.compiler.lower.fix_rounding import rounded_tasks
from ti_runtime.compiler.lower.random import advance, draws, lower_random
from ti_runtime.compiler.optimize.simplify import Simplifier
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.schedule import External, Node, Repeat, Schedule, Use

# The launch number is stored after this many kernels that draw, at the latest: each distance is code of its own.
_MOST_LAUNCHES_AHEAD = 8


@dataclass(frozen=True)
class Facts:
    """What is known of one array argument. `same_as` is the position of an earlier argument that is the very same."""

    layout: ir.Layout | None = None
    overlap: int | None = None
    same_as: int | None = None


class _Linker:
    def __init__(self, params: dict[ir.Param, ir.Param], fast_math: bool, keep_results: bool) -> None:
        self._params = params
        self._fast_math = fast_math
        self._keep_results = keep_results
        self._fields: dict[object, ir.Buffer] = {}
        self._offloaded: dict[ir.Kernel, tuple[ir.SerialTask | ir.LoopTask, ...]] = {}
        self._tasks: dict[tuple[Use, int], tuple[tuple[Node, ...], bool]] = {}
        self._repeats: dict[Repeat, Repeat] = {}
        self._advances = {count: advance(count) for count in range(1, _MOST_LAUNCHES_AHEAD + 1)}

    def sequence(self, nodes: tuple[Node, ...]) -> tuple[Node, ...]:
        out: list[Node] = []
        ahead = 0
        for node in nodes:
            opaque = not isinstance(node, Use) or isinstance(node.kernel, External)
            if ahead and (opaque or ahead == _MOST_LAUNCHES_AHEAD):
                out.append(self._advances[ahead])
                ahead = 0
            if isinstance(node, Repeat):
                out.append(self._repeat(node))
            elif isinstance(node, Use):
                tasks, drew = self._use(node, 0)
                out += self._use(node, ahead)[0] if drew else tasks
                ahead += drew
        return (*out, self._advances[ahead]) if ahead else tuple(out)

    def _repeat(self, node: Repeat) -> Repeat:
        if node not in self._repeats:
            flag = node.flag and self._params[node.flag]
            assert not isinstance(flag, ir.Value)
            self._repeats[node] = replace(node, body=self.sequence(node.body), flag=flag)
        return self._repeats[node]

    def _use(self, use: Use, ahead: int) -> tuple[tuple[Node, ...], bool]:
        """The nodes that stand for `use`, and whether they draw random numbers."""
        if (use, ahead) not in self._tasks:
            args = tuple(self._params.get(arg, arg) for arg in use.args)
            if isinstance(use.kernel, External):
                self._tasks[use, ahead] = (Use(use.kernel, args),), False
            else:
                self._tasks[use, ahead] = self._instantiate(use.kernel, args, ahead)
        return self._tasks[use, ahead]

    def _instantiate(self, kernel: ir.Kernel, args: tuple[ir.Param, ...], ahead: int) -> tuple[tuple[Node, ...], bool]:
        if kernel not in self._offloaded:
            self._offloaded[kernel] = rounded_tasks(kernel, self._fast_math)
        tasks = self._offloaded[kernel]
        values: dict[ir.Value, ir.Value] = {}
        storages: dict[ir.Storage, ir.Storage] = {}
        for param, arg in zip(kernel.params, args, strict=True):
            (values if isinstance(param, ir.Value) else storages)[param] = arg  # type: ignore[index, assignment]
        for buffer in walk.buffers(kernel.body):
            if buffer.kind is ir.Kind.FIELD:
                storages[buffer] = self._fields.setdefault((buffer.owner, buffer.offset), buffer)
            elif buffer.kind is ir.Kind.RESULT and not self._keep_results:
                storages[buffer] = replace(buffer, kind=ir.Kind.TMP)
        drawing = {task: ordinal for ordinal, task in enumerate(filter(draws, tasks))}
        lowered = (lower_random(task, ahead, drawing[task]) if task in drawing else task for task in tasks)
        return tuple(Simplifier(values, storages).task(task) for task in lowered), bool(drawing)


def link(schedule: Schedule, facts: tuple[Facts | None, ...], fast_math: bool, keep_results: bool) -> Schedule:
    """`facts` has an entry for each parameter, None for scalars. Unless kept, kernels' results are thrown away."""
    params: list[ir.Param] = []
    for param, known in zip(schedule.params, facts, strict=True):
        if isinstance(param, ir.Value) or known is None:
            params.append(param)
        elif known.same_as is not None:
            params.append(params[known.same_as])
        else:
            params.append(replace(param, layout=None, coming_layout=known.layout, overlap=known.overlap))
    linker = _Linker(dict(zip(schedule.params, params, strict=True)), fast_math, keep_results)
    return Schedule(tuple(params), linker.sequence(schedule.nodes))
