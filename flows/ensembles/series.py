"""One series of an ensemble, as its members' snapshots arrive."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows.ensembles.layout import LABELS_IN_CHUNK, Layout, scalar
from ti_flows.ensembles.roster import Integers, Position, State
from ti_flows.ensembles.statistics import Statistics
from ti_flows.stepping.plan import Labels
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.ensemble import COUNTED, LAST_STEP, SAVED, STATUS
from ti_flows.store.format.series import STEP, TIME, Fixed, SeriesPlan, folder_of
from ti_flows.store.writing.blocks import BlockArray, Blocks

_OF_MEMBERS = {STATUS: np.uint8, LAST_STEP: np.int64, SAVED: np.int64}


class EnsembleSeries:
    def __init__(self, name: str, plan: SeriesPlan, layout: Layout, coordinates: Mapping[str, Labels]) -> None:
        roster = layout.roster
        self.name, self.plan, self._along = name, plan, layout.along
        self._stored, self._cases, self._reduce = roster.stored(), roster.cases, roster.reductions[name]
        self.length = 0
        """The most snapshots that a member has."""
        self._steps: list[int] = []
        """Of each snapshot, if all members have the same."""
        self._specs: dict[str, tuple[ArraySpec, int]] = {}
        """Each with the number of its leading axes."""
        self._statistics: dict[str, Statistics] = {}
        self._sources: dict[str, tuple[str, str]] = {}
        """For each array that is over seeds: of which, and what statistic."""
        self._labels: dict[str, NDArray[Any]] = {}
        self._results: set[str] = set()
        self._arrays: dict[str, BlockArray] = {}
        for array, frame in {**plan.frames, **{each: plan.fixed[each] for each in plan.once}}.items():
            stored = {f"{array}_{each}": each for each in self._reduce} or {array: ""}
            self._declare(layout, array, frame, stored, has_snapshots=array in plan.frames)
            self._results |= stored.keys()
        if plan.clock:
            self._declare(layout, TIME, plan.clock, {TIME: "mean"}, has_snapshots=True)
        if layout.along != STEP:
            self._declare(layout, STEP, scalar(np.float64), {STEP: "mean"}, has_snapshots=True)
        if self._reduce:
            self._declare(layout, COUNTED, scalar(np.int64), {COUNTED: "count"}, has_snapshots=True)
        for array, dtype in _OF_MEMBERS.items():
            spec = replace(layout, most_members=LABELS_IN_CHUNK).spec(scalar(dtype), has_snapshots=False)
            self._specs[array] = spec, len(spec.shape)
        for axis in roster.axes:
            for label, values in axis.labels.items():
                self._declare_labels(label, axis.dim, np.arange(axis.size) if values.dtype.kind == "U" else values)
        for dim in plan.fixed.keys() - set(plan.once):
            self._declare_labels(dim, dim, coordinates[dim].values, coordinates[dim].units)
        if layout.along == STEP:
            self._declare_labels(STEP, STEP, np.zeros(0, np.int64))

    def _declare(
        self, layout: Layout, array: str, frame: ArraySpec, stored: dict[str, str], *, has_snapshots: bool
    ) -> None:
        """`stored` has the statistic that each array of the store holds, if the series is over seeds."""
        if self._reduce:
            self._statistics[array] = Statistics(stored.values(), frame.shape, np.dtype(frame.dtype))
        for name, statistic in stored.items():
            own = frame
            if self._reduce:
                self._sources[name] = array, statistic
                dtype = frame.dtype if statistic == "count" else self._statistics[array].dtype_of(statistic).name
                own = ArraySpec.whole(frame.shape, dtype, frame.dims, frame.units)
            spec = layout.spec(own, has_snapshots=has_snapshots, over_seeds=bool(self._reduce))
            self._specs[name] = spec, len(spec.shape) - len(frame.shape)

    def _declare_labels(self, name: str, dim: str, values: NDArray[Any], units: str | None = None) -> None:
        self._labels[name] = values
        rows = min(max(len(values), 1024), LABELS_IN_CHUNK)
        self._specs[name] = ArraySpec(values.shape, values.dtype.name, (rows,), (dim,), units), 1

    def planned(self) -> dict[str, Fixed]:
        return {name: Fixed(spec, name not in self._results) for name, (spec, _) in self._specs.items()}

    def open(self, blocks: Blocks, stored: Mapping[str, Fixed]) -> None:
        """The chunks stay as the store has them, whatever would be chosen now."""
        for name, (spec, leading) in self._specs.items():
            path = f"{folder_of(self.name)}/{name}"
            self._arrays[name] = BlockArray(blocks, path, replace(spec, chunks=stored[name].spec.chunks), leading)

    def capture(self) -> tuple[dict[str, Any], State]:
        digests = {name: array.digests for name, array in self._arrays.items() if name not in self._labels}
        sums = {f"{array} {key}": each for array, of in self._statistics.items() for key, each in of.state.items()}
        return {"length": self.length, "steps": self._steps, "digests": digests}, sums

    def restore(self, record: Mapping[str, Any], sums: State) -> None:
        self.length, self._steps = record["length"], record["steps"]
        for name, digests in record["digests"].items():
            self._arrays[name].digests = digests
        for array, statistics in self._statistics.items():
            statistics.restore({key: sums[f"{array} {key}"] for key in statistics.state})

    def _add(self, array: str, members: Integers, slots: Integers | None, values: NDArray[Any]) -> None:
        if self._reduce:
            self._statistics[array].add(members % self._cases + (0 if slots is None else slots * self._cases), values)
        else:
            self._arrays[array].write([*self._stored.places(members), *([] if slots is None else [slots])], values)

    def add_once(self, members: Integers, read: Callable[[str], NDArray[Any]]) -> None:
        for array in self.plan.once:
            self._add(array, members, None, read(array))

    def add_snapshots(
        self, members: Integers, slots: Integers, at: Position, read: Callable[[str], NDArray[Any]]
    ) -> None:
        """Member k has had `slots[k]` snapshots before. `at` and `read` are of these members alone."""
        for array in self.plan.frames:
            self._add(array, members, slots, read(array))
        if self.plan.clock:
            self._add(TIME, members, slots, at.times)
        if self._reduce:
            self._add(COUNTED, members, slots, slots)
        if self._along != STEP:
            self._add(STEP, members, slots, at.steps.astype(np.float64))
        elif slots[0] == len(self._steps):
            self._steps.append(int(at.steps[0]))
        self.length = max(self.length, int(slots.max()) + 1)

    def note_members(self, members: Integers, fates: NDArray[np.uint8], steps: Integers, saved: Integers) -> None:
        columns: State = {STATUS: fates, LAST_STEP: steps, SAVED: saved}
        for name, values in columns.items():
            self._arrays[name].write(self._stored.places(members), values)

    def write_totals(self) -> None:
        """The coordinates, and the statistics so far."""
        if self._along == STEP:
            self._labels[STEP] = np.array(self._steps, np.int64)
        for name, values in self._labels.items():
            self._arrays[name].write([np.arange(len(values))], values)
        for name, (array, statistic) in self._sources.items():
            entries, values = self._statistics[array].result(statistic)
            slots, cases = np.divmod(entries, self._cases)
            places = zip(self._stored.dims, self._stored.places(cases), strict=True)
            index = [place for dim, place in places if dim != self._stored.seed_dim]
            self._arrays[name].write(index if array in self.plan.once else [*index, slots], values)

    def published(self, *, is_finished: bool) -> dict[str, Fixed]:
        """No block is open."""
        found = {}
        for name, array in self._arrays.items():
            sizes = zip(array.spec.dims, array.spec.shape, strict=True)
            shape = tuple(self.length if dim == self._along else size for dim, size in sizes)
            if is_finished:
                array.complete(shape)
            found[name] = Fixed(replace(array.spec, shape=shape), name not in self._results, array.hash)
        return found
