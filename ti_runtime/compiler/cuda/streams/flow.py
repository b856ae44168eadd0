"""Which values a pass makes from which, how many rows each trails behind, and how far around a point each is needed."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ti_runtime.base.dtypes import DataType
from ti_runtime.compiler.tiling import boxes
from ti_runtime.compiler.tiling.chain import Chain
from ti_runtime.compiler.tiling.flatten import NotTileable, Read, Write, array_of, layout_of
from ti_runtime.compiler.tiling.indices import FARTHEST, OWN, Displacement
from ti_runtime.compiler.tiling.stages import Stage
from ti_runtime.ir import nodes as ir

Moves = tuple[Displacement, ...]
Rim = tuple[tuple[int, int], ...]  # along each axis, the least and the greatest offset from a point that is kept


@dataclass(eq=False)
class Version:
    """One component of an array, between two of its writes."""

    dtype: DataType
    lag: int = 0  # when the walk is at row r, this is made for row r - lag
    rim: Rim | None = None  # None if nothing needs it
    oldest: int = 0  # how many earlier rows are still needed

    def need(self, rim: Rim, moves: Moves) -> None:
        wider = tuple((low + move.low, high + move.high) for (low, high), move in zip(rim, moves, strict=True))
        self.rim = boxes.hull([wider, self.rim or wider])


@dataclass(frozen=True, eq=False)
class Transfer:
    """An array's components, as they are loaded or stored."""

    array: ir.Buffer
    versions: tuple[Version, ...]

    @property
    def lag(self) -> int:
        return max(version.lag for version in self.versions)

    @property
    def used(self) -> dict[int, Version]:
        return {component: version for component, version in enumerate(self.versions) if version.rim}


@dataclass(eq=False)
class Step:
    """One stage in one turn."""

    stage: Stage
    turn: int
    lag: int
    inputs: dict[Read, tuple[Version, Moves]]  # its other reads go to memory
    outputs: dict[Write, Version] = field(default_factory=dict)
    before: dict[Write, Version] = field(default_factory=dict)  # what stays wherever a write does not happen

    def uses(self) -> Iterator[tuple[Version, Moves]]:
        yield from self.inputs.values()
        yield from ((version, (OWN,) * len(self.stage.axes)) for version in self.before.values())


def _near_reads(chain: Chain, stage: Stage) -> dict[Read, Moves]:
    found = {}
    for read, moves in stage.moves.items():
        near = tuple(move for move in moves if move and len(move.runs) <= FARTHEST + 2)
        fits = all(extent <= most for extent, most in zip(layout_of(array_of(read)).shape, chain.grid, strict=True))
        if len(near) == len(moves) and fits and read.place.component.op == "const":
            found[read] = near
        elif array_of(read) in chain.arrays:
            raise NotTileable(f"it reads `{array_of(read).name}` far from where it writes")
    return {read: moves for read, moves in found.items() if 0 <= read.place.component.attr < array_of(read).components}


class Flow:
    """`stored` are the arrays that the pass leaves in memory. If it `prefetches`, each row is loaded a step early."""

    def __init__(self, chain: Chain, turns: int, stored: frozenset[ir.Buffer], prefetches: bool) -> None:
        self.chain, self.turns, self.prefetches = chain, turns, prefetches
        self.loads: list[Transfer] = []
        self.steps: list[Step] = []
        self._latest: dict[ir.Buffer, list[Version]] = {}
        near = {stage: _near_reads(chain, stage) for stage in chain.stages}
        for turn in range(turns):
            # What never changes is loaded again for each turn, from the cache, so that it holds no registers.
            self._latest = {array: each for array, each in self._latest.items() if array in chain.arrays}
            for stage in chain.stages:
                self._add(stage, turn, near[stage])
        self.stores = [Transfer(array, tuple(self._versions(array))) for array in chain.arrays if array in stored]
        self._find_rims()
        self._find_ages()

    def _versions(self, array: ir.Buffer) -> list[Version]:
        if array not in self._latest:
            self._latest[array] = [Version(array.dtype) for _ in range(array.components)]
            self.loads.append(Transfer(array, tuple(self._latest[array])))
        return self._latest[array]

    def _add(self, stage: Stage, turn: int, near: dict[Read, Moves]) -> None:
        inputs = {read: (self._versions(array_of(read))[read.place.component.attr], near[read]) for read in near}
        earliest = (version.lag + moves[0].high for version, moves in inputs.values())
        step = Step(stage, turn, max([self.steps[-1].lag if self.steps else 0, *earliest]), inputs)
        for write in stage.writes:
            versions, component = self._versions(array_of(write)), write.place.component.attr
            if boxes.without([boxes.of_shape(layout_of(array_of(write)).shape)], stage.certain[write]):
                step.before[write] = versions[component]
            step.outputs[write] = versions[component] = Version(write.value.dtype, step.lag)
        self.steps.append(step)

    def _find_rims(self) -> None:
        """Also drops all that no stored value depends on."""
        own = ((0, 0),) * len(self.chain.grid)
        for version in (version for store in self.stores for version in store.versions):
            version.rim = own
        for step in reversed(self.steps):
            step.outputs = {write: version for write, version in step.outputs.items() if version.rim}
            step.before = {write: version for write, version in step.before.items() if write in step.outputs}
            used = {}
            for write, output in step.outputs.items():
                assert output.rim
                if write in step.before:
                    step.before[write].need(output.rim, (OWN,) * len(own))
                for read in (each for each in step.stage.needs[write] if each in step.inputs):
                    version, moves = used[read] = step.inputs[read]
                    version.need(output.rim, moves)
            step.inputs = used
        self.steps = [step for step in self.steps if step.outputs]
        self.loads = [load for load in self.loads if load.used]

    def _find_ages(self) -> None:
        """Each array is loaded as late as it can be. `uses` are of a version's rows so many behind the walk."""
        uses = [
            (version, step.lag - distance)
            for step in self.steps
            for version, moves in step.uses()
            for distance in (moves[0].low, moves[0].high)
        ]
        uses += [(version, store.lag) for store in self.stores for version in store.versions]
        for load in self.loads:
            latest = min(lag for version, lag in uses if version in load.versions) - self.prefetches
            for version in load.versions:
                version.lag = latest
        for version, lag in uses:
            version.oldest = max(version.oldest, lag - version.lag)

    @property
    def versions(self) -> list[Version]:
        loaded = [version for load in self.loads for version in load.used.values()]
        return loaded + [version for step in self.steps for version in step.outputs.values()]

    @property
    def rim(self) -> Rim:
        return boxes.hull([version.rim for version in self.versions if version.rim])

    @property
    def extra_rows(self) -> tuple[int, int]:
        """The walk goes from a strip's first row plus the first of these, to its end plus the second."""
        first = min(version.rim[0][0] + version.lag for version in self.versions if version.rim)
        return first, max(store.lag for store in self.stores)

    @property
    def shadowed(self) -> list[ir.Buffer]:
        """The arrays that change, and whose old values a block needs from beyond what it keeps."""
        changing = set(self.chain.arrays) - self.chain.temporaries
        return [
            load.array
            for load in self.loads
            if load.array in changing and any(any(span) for each in load.used.values() for span in each.rim or ())
        ]


def rows_from_other_threads(step: Step) -> list[tuple[Version, int]]:
    """In 3-D, each version and age that the step reads along the middle axis."""
    return [
        (version, step.lag - distance - version.lag)
        for version, moves in step.inputs.values()
        if len(moves) == 3 and (moves[1].low or moves[1].high)
        for _, distance in moves[0].runs
    ]
