"""Steps that are one graph, launched in slices. The device tests the clock and the flag after each of them."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from ti_flows.stepping import watching
from ti_flows.stepping.driver import Aim, Pace, Reached, Rows, pauses_by_itself, worth_gathering
from ti_flows.stepping.plan import Plan, SeriesSettings
from ti_flows.stepping.simulation import BoundGraph, Simulation
from ti_flows.stepping.values import reached
from ti_flows.stepping.watching import CONTROL, COUNT, DUE, THRESHOLD, Watched

import ti_runtime as ti
from ti_runtime import tooling

LARGEST_COUNT = 2**31 - 1
_MOST_ROWS, _ROWS_BYTES = 4096, 1 << 20
_TIMES = ""
"""Stands for the clock among the arrays of a gathered series."""


def _can_gather(simulation: Simulation, series: SeriesSettings) -> bool:
    found = (simulation.getter(each.name)() for each in series.arrays)
    return all(
        tooling.is_one_array(each) and not (isinstance(each, ti.Texture) or tooling.is_in_tree(each)) for each in found
    )


def looped(builder: Any) -> Any:
    """A builder whose graph repeats that of `builder` as often as the argument COUNT says."""
    whole = ti.graph.GraphBuilder()
    tooling.append(body := whole.create_sequential(), builder)
    whole.repeat(body, ti.graph.Arg(ti.graph.ArgKind.SCALAR, COUNT, ti.i32))
    return whole


class GraphSteps:
    """Unless the host needs to know how a slice ended, it keeps one queued behind the one that is running."""

    def __init__(self, step: BoundGraph, plan: Plan, simulation: Simulation, *, gathers: bool = True) -> None:
        self._bound, self._simulation = step, simulation
        self._pauses = pauses_by_itself(plan, simulation)
        self._launch_is_quick = tooling.arch_and_seed()[0] == ti.cuda and not step.takes_step
        self._args: dict[str, Any] = {}
        self._clock = simulation.clock and self._watched(simulation.clock.name)
        self._flag = self._watched(simulation.flag) if simulation.flag else None
        self.gathered = {
            name: series
            for name, series in worth_gathering(plan, simulation).items()
            if gathers and _can_gather(simulation, series)
        }
        self._columns = {
            name: {each.name: self._watched(each.name) for each in series.arrays}
            | ({_TIMES: self._clock} if self._clock else {})
            for name, series in self.gathered.items()
        }
        self._most = min([LARGEST_COUNT, *map(self._allocate_rows, self.gathered)])
        self.graph = self._compiled()
        self.control = self._args[CONTROL.name] = ti.ndarray(CONTROL.dtype, watching.IS_STALLED + 1)
        self._args[DUE.name] = ti.ndarray(DUE.dtype, ())
        self._step, self._pace = 0, Pace()
        self._running: Any = None

    def _watched(self, name: str) -> Watched:
        array = self._args[f"__source {name}"] = self._simulation.getter(name)()
        return Watched.of(array, f"__source {name}")

    def _allocate_rows(self, series: str) -> int:
        """Gives the most steps whose snapshots there is room for."""
        size = sum(tooling.view_of(self._args[f"__source {each}"]).size for each in self._columns[series] if each)
        count = min(_MOST_ROWS, 1 << (_ROWS_BYTES // size).bit_length())
        for name, column in self._columns[series].items():
            self._args[f"__rows {series} {name}"] = ti.ndarray(column.element, (count, math.prod(column.shape)))
        return count * (self.gathered[series].every or 1)

    def _compiled(self) -> Any:
        columns = [
            (column, f"__rows {series} {name}", self.gathered[series].every or 1)
            for series, named in self._columns.items()
            for name, column in named.items()
        ]
        patience = self._simulation.clock.patience if self._simulation.clock else 0
        tests = tuple(each and each.key for each in (self._clock, self._flag))
        key = self._pauses, patience, tests, tuple((column.key, *rest) for column, *rest in columns)
        forms = self._bound.graph.forms
        if key not in forms:
            watch, saved_form = self._watch(columns, patience), self._simulation.saved_form
            forms[key] = saved_form(watch, self._builder) if saved_form else self._builder(watch).compile()
        return forms[key]

    def _watch(self, columns: list[tuple[Watched, str, int]], patience: int) -> Any:
        """What the step loop does after each step."""
        watch = ti.graph.GraphBuilder()
        for column, name, every in sorted(columns, key=lambda entry: entry[0].is_tiny):
            column.add_gathering(watch, name, every)
        if columns or self._clock or self._flag or CONTROL.name in tooling.arguments(self._bound.graph.builder):
            watch.dispatch(watching.count_step, CONTROL)
        if self._clock:
            self._clock.add_clock_test(watch, patience)
        if self._flag:
            self._flag.add_flag_test(watch)
        return watch

    def _builder(self, watch: Any) -> Any:
        step = ti.graph.GraphBuilder()
        tooling.append(step.seq(), self._bound.graph.builder)
        tooling.append(step.seq(), watch)
        if not self._pauses:
            return looped(step)
        whole = ti.graph.GraphBuilder()
        tooling.append(body := whole.create_sequential(), step)
        tooling.repeat_long_while(whole, body, CONTROL, ti.graph.Arg(ti.graph.ArgKind.SCALAR, COUNT, ti.i32))
        return whole

    def args(self, step: int, count: int, aim: Aim) -> dict[str, Any]:
        """For `count` steps, of which the first has this number."""
        given = {**self._bound.args_at(step, aim.next_stop), **self._args, COUNT: count, THRESHOLD.name: aim.threshold}
        return {name: given[name] for name in self.graph.args}

    def begin(self, start: Reached) -> None:
        self._step = start.step
        highest = np.float64(start.time or 0).view(np.int64)
        self.control.from_numpy(np.array([1, start.step, highest, start.step, 0], np.int64))

    def advance(self, aim: Aim, meanwhile: Callable[[], None]) -> Reached:
        first, began = self._step, time.perf_counter()
        count = min(self._pace.size, aim.step - first, self._most)
        if not (self._launch_is_quick and self._pace.size > 1):
            meanwhile()
        if self._pauses:
            self.control[watching.RUNNING] = 1
        # Once the device has paused, further launches do nothing.
        for step in range(first + 1, first + count + 1) if self._bound.takes_step else [first + 1]:
            self.graph.run(self.args(step, 1 if self._bound.takes_step else count, aim))
        previous, self._running = self._running, tooling.marker()
        meanwhile()
        # Steps that are slow, or of unknown cost, are not queued up: that would only delay a stop.
        (previous if self._pace.size > 1 else self._running).wait()
        control = self.control.to_numpy() if self._pauses or self._clock else None
        self._step = first + count if control is None else int(control[watching.DONE])
        at = self._reached(first, is_stalled=control is not None and bool(control[watching.IS_STALLED]))
        self._pace.note(self._step - first, time.perf_counter() - began)
        return at

    def _reached(self, first: int, *, is_stalled: bool) -> Reached:
        rows = {name: found for name in self.gathered if (found := self._rows(name, first))}
        return replace(reached(self._simulation, self._step), is_stalled=is_stalled, rows=rows)

    def _rows(self, series: str, first: int) -> Rows | None:
        every = self.gathered[series].every or 1
        numbers = np.arange(first // every + 1, self._step // every + 1)
        if not numbers.size:
            return None
        taken = {
            name: self._args[f"__rows {series} {name}"].to_numpy().take(numbers, axis=0, mode="wrap")
            for name in self._columns[series]
        }
        times = taken.pop(_TIMES).ravel().astype(float) if self._clock else None
        arrays = {name: rows.reshape(-1, *self._simulation.layout(name)[0]) for name, rows in taken.items()}
        return Rows(numbers * every, times, arrays)
