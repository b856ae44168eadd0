"""The live objects of one loading of a job's kernels. Points of a sweep share them if they can, and so compile once."""

import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from ti_flows import gpus, stepping, store
from ti_flows.job import Job, expressions
from ti_flows.job.describe import describe, for_kernels
from ti_flows.job.model import canonical
from ti_flows.messages import in_bytes
from ti_flows.stages import coordinates, data_files, followed, held, kernels, layouts, modules, python_side, series
from ti_flows.stages.driven import Driven, is_driven
from ti_flows.stages.graphs import Graphs
from ti_flows.stages.inheriting import Heir
from ti_flows.stages.inputs import Inputs
from ti_flows.stages.layouts import ArrayLayout

import ti_runtime as ti
from ti_runtime import tooling


class Session:
    """Each method takes the job, which may be any point for which `serves` is true.

    A job either has only graphs, and is then `traced`, or reaches into Python, and then has a `python` side.
    """

    calls: Graphs | Driven
    traced: held.Traced | None = None
    python: python_side.PythonSide | None = None
    loads_alike: bool | None = None
    """Whether another seed gives the same kernels and starting values, once an ensemble has asked."""

    def __init__(self, job: Job, arch: Any, inputs: Inputs | None = None) -> None:
        started, self.reading, self.seed = time.perf_counter(), job.reading, job.seed
        self.arrays: dict[str, Any] = {}
        self.allocated: Mapping[str, ArrayLayout] = {}
        self.is_for_any_seed = self.is_spent = False
        if arch == ti.cuda and (gpu := gpus.claimed()) is not None:
            try:
                tooling.use_gpu(gpu)
            except ti.TaichiRuntimeError as error:
                raise stepping.RunFailed(str(error)) from None
        self._files = data_files.digests(job)
        with kernels.seeded(job.seed) as has_drawn, kernels.loaded(job, arch) as loaded:
            self.kernels, self.inputs = python_side.with_model(job, loaded), inputs or Inputs(job)
            with kernels.users_code(self.kernels, job.where("step")):  # Following a path may run a property.
                reaches_python = is_driven(job, self.kernels)
            if reaches_python:
                self._load_python(job)
            else:
                self._load_graphs(job)
            self.random_state: int = tooling.random_state()
            self.loading_draws = bool(self.random_state) or has_drawn() or self._reads_seed()
        self.loading_uses_seed = bool(self.python) or self.loading_draws
        self.draws = not self.traced or self.traced.draws
        if self.traced and self.random_state and self.draws:
            self.facts["draws while loading"] = str(self.random_state)
        self.facts |= self.held.facts | self._files
        self.program = tooling.current_program()
        self.device: str = tooling.device_name()
        self.sources = self.kernels.sources()
        self.loading_seconds = time.perf_counter() - started

    def _load_graphs(self, job: Job) -> None:
        phases = {phase: items for phase, items in {"init": job.init, "step": job.step}.items() if items}
        self.calls = Graphs(job, self.kernels, self.layouts(job), phases)
        self.calls.trace()
        modules.restore_loading(job, self.kernels)
        self.followed = followed.resolve(job, self.kernels, is_driven=False)
        self.traced = held.Traced(job, self.kernels, self.calls.graphs)
        self.held, self.facts = self.traced.held, self.traced.facts

    def _load_python(self, job: Job) -> None:
        self.followed = followed.resolve(job, self.kernels, is_driven=True)
        if self.kernels.is_saved:
            key = next(f"arrays.{name}.is" for name, array in job.arrays.items() if array.path)
            raise job.where(key).error("a saved module has no Python for `is` to follow. `save` may name its fields.")
        followed.fill(job, self.kernels, self.inputs, self.followed)
        wanted = self.layouts(job)
        with kernels.users_code(self.kernels, job.where("step")):
            self.calls = Driven(job, self.kernels, wanted)
        self.python = python_side.PythonSide(self.kernels)
        self.held = held.reached_by_python(self.python.tracker.device_arrays, {*job.arrays, *self.followed})
        self.facts = python_side.facts(job, self.kernels)

    def _reads_seed(self) -> bool:
        if self.kernels.is_saved:
            return modules.LOADING in self.kernels.all("fields")
        return any(re.search(rb"\.\s*random_seed\b", data) for data in self.kernels.read.values())

    def has_graphs_for(self, job: Job) -> bool:
        """2 and 2.0 are different templates."""
        baked = self.calls.baked.items()
        return (
            job.reading == self.reading
            and self.inputs.serve(job)
            and all(repr(job.params[name]) == repr(value) for name, value in baked)
        )

    def serves(self, job: Job) -> bool:
        has_seed = job.seed == self.seed or self.is_for_any_seed
        return not self.is_spent and self.has_graphs_for(job) and has_seed and tooling.current_program() is self.program

    def compare_with(self, seed: int, facts: Mapping[str, str]) -> None:
        """Loading may use randomness that cannot be seen, so it must also have given the same with another seed."""
        self.is_for_any_seed = not self.loading_uses_seed and seed != self.seed and facts == self.facts

    def layouts(self, job: Job) -> dict[str, ArrayLayout]:
        return layouts.resolve(job, self.inputs.opened.__getitem__)

    def _amounts(self, job: Job) -> set[str]:
        """The names and expressions that have a part in the values."""
        return {each for each in layouts.sizes(job) | self.calls.taken() if isinstance(each, str)}

    def taken_params(self, job: Job) -> set[str]:
        return set[str]().union(*map(job.params_in, self._amounts(job)))

    def params_only_for_init(self, job: Job) -> set[str]:
        later = map(job.params_in, layouts.sizes(job) | self.calls.taken_after_init())
        return self.taken_params(job).difference(*later)

    def shapes(self, job: Job) -> dict[str, followed.Layout]:
        """Of all that the job may name."""
        fields = {name: tooling.layout(field) for name, field in held.named_fields(job, self.kernels).items()}
        own = {name: (layout.host_shape, layout.host_dtype) for name, layout in self.layouts(job).items()}
        return fields | own | {name: (each.shape, each.dtype) for name, each in self.followed.items()}

    def _saved_sizes(self, job: Job) -> dict[str, int]:
        return series.checked_sizes(job, {name: shape for name, (shape, _) in self.shapes(job).items()})

    def coordinates(self, job: Job) -> dict[str, store.Labels]:
        return coordinates.resolve(job, self.inputs, self._saved_sizes(job))

    def check(self, job: Job, *, here: bool) -> int:
        """All that depends on the params' values. Gives the memory needed."""
        wanted = self.layouts(job)
        self.calls.check(job, wanted)
        self.coordinates(job)
        runs_python = isinstance(self.calls, Driven) and not self.calls.step_is_graph
        followed.check_watched(job, self.shapes(job), self.followed, runs_python=runs_python)
        if self.python:
            self.python.check(job)
        for name in sorted(self._hidden_fields(job) - self.calls.taken()):
            raise job.where(f"arrays.{name}").error(
                f"the kernels use their own field '{name}', and no call takes the job's array of that name. To name, "
                f"label or fill that field, write `{name}: {{is: {name}}}`."
            )
        needed = sum(layout.nbytes for layout in wanted.values())
        free = tooling.free_memory() + sum(layout.nbytes for layout in self.allocated.values())
        if here and needed > free:
            name = max(wanted, key=lambda name: wanted[name].nbytes)
            raise job.where(f"arrays.{name}").error(
                f"the arrays need {in_bytes(needed)} of memory, and {in_bytes(free)} is free ({self.device}). "
                f"The largest is {name}: {wanted[name]}{job.label and ', at '}{job.label}."
            )
        in_fields = map(tooling.layout, self.held.arrays.values())
        return needed + sum(math.prod(shape) * dtype.itemsize for shape, dtype in in_fields)

    def _hidden_fields(self, job: Job) -> set[str]:
        """The job's own arrays that have the name of a field which the kernels use."""
        used = set(map(tooling.view_of, self.held.arrays.values()))
        own = {name for name, array in job.arrays.items() if not array.path}
        named = ((name, field) for name, field in self.kernels.all("fields").items() if name in own)
        return {name for name, field in named if any(view in used for _, _, view in tooling.fields_within(field))}

    def warnings(self, job: Job) -> Iterator[str]:
        yield from self.inputs.warnings(job)
        yield from coordinates.warnings(job, self.inputs, self._saved_sizes(job))
        yield from self.python.warnings(job) if self.python else ()
        yield from data_files.warnings(job, self.kernels) if self.python else ()
        fate = "cannot be repeated" if self.python else "can be neither repeated nor resumed"
        for where in self.kernels.unseeded_generators():
            yield (
                f"{where}: this generator has no seed. A run that uses its numbers {fate}. "
                "Give it the job's seed, `ti.cfg.random_seed`."
            )
        for name in sorted(self._hidden_fields(job)):
            yield (
                f"{job.where(f'arrays.{name}')}: the kernels also use a field '{name}' of their own. "
                "`from` and `save` mean the job's array, not that field."
            )

    def unused_param(self, job: Job, name: str) -> str:
        """The warning for one that has been swept or overridden."""
        is_variable = not self.kernels.is_saved and name in vars(self.kernels.module)
        hint = f" It does not set the variable {name} in the kernels' file." if is_variable else ""
        return (
            f"{job.where(f'params.{name}')}: no call, graph, count or shape takes the param '{name}', "
            f"so its value changes nothing.{hint}"
        )

    def _starts(self, job: Job) -> dict[str, str]:
        """For each entry that has a `from`: the digest of its values, or its number."""
        starts, shapes = {}, self.shapes(job)
        for name, array in job.arrays.items():
            if isinstance(array.source, str):
                starts[name] = self.inputs.digest(name, shapes[name][1])
            elif array.source or (array.path and array.is_filled):
                starts[name] = repr(layouts.fill_value(job, name, shapes[name][1]).item())
        return starts

    def recorded(self, job: Job) -> Job:
        """The job as its store keeps it."""
        return job if self.python else for_kernels(job)

    def identity(self, job: Job) -> store.Identity:
        wanted, taken = self.layouts(job), self.taken_params(job)
        textures = {f"textures.{name}": layout.texture.name for name, layout in wanted.items() if layout.texture}
        names = set[str]().union(*map(expressions.names, self._amounts(job))) & job.derived.keys()
        derived = {f"derived.{name}": json.dumps(canonical(job.known[name])) for name in names}
        return store.Identity.of(
            kernels={},
            params={name: value for name, value in job.params.items() if name in taken},
            seed=job.seed,
            arrays={name: (layout.host_shape, layout.host_dtype) for name, layout in wanted.items()},
            inputs=self._starts(job),
            save_every=job.save_every(job.save),
            saved=job.save.arrays,
            others=self.facts | textures | derived | series.facts(job),
            scheme=tooling.SCHEME,
            evidence=store.Evidence(
                describe(self.recorded(job)), self.sources, self.traced.field_paths if self.traced else {}
            ),
        )

    def pinned(self, job: Job) -> Job:
        """The job, with what this session has read. `identity` reads the inputs."""
        pins = self.inputs.pinned(job.pins)
        pins = replace(pins, digests={**pins.digests, **self._files})
        if self.kernels.is_saved:
            return replace(job, pins=replace(pins, module=modules.digest(self.kernels)))
        sources = {str(path): data for path, data in self.kernels.read.items()}
        return replace(job, pins=replace(pins, sources={**pins.sources, **sources}))

    def _allocate(self, job: Job) -> None:
        if (wanted := self.layouts(job)) != self.allocated:
            self.arrays, self.allocated = {}, {}
            try:
                self.arrays, self.allocated = {name: layout.allocate() for name, layout in wanted.items()}, wanted
            except MemoryError as error:
                raise job.where("arrays").error(f"the arrays do not fit in memory: {error}") from None

    def simulation(self, job: Job) -> stepping.Simulation:
        """Allocate whatever the last point did not leave ready."""
        self._allocate(job)
        tooling.set_random_seed(job.seed)
        arrays, calls, reset = self.arrays | self.held.arrays, self.calls, partial(self._reset, job)
        starts = {name: start for name, start in self._starts(job).items() if name in self.arrays} | self.held.starts
        common: dict[str, Any] = {
            "random_state": self.random_state,
            "followed": self.followed,
            "clock": followed.clock(job, self.shapes(job), calls.stop_precision()),
            "flag": job.until.flag if job.until else None,
            "inherit": Heir(arrays, self.arrays.keys(), starts, reset, self.python),
        }
        if isinstance(calls, Graphs):
            assert self.traced
            bound = {phase: calls.bound(phase, job, self.arrays) for phase in calls.graphs}
            common |= {"optional": self.traced.optional, "graphs": calls.graphs.values()}
            if self.kernels.is_saved:
                common["saved_form"] = partial(modules.saved_form, job, self.kernels)
            return stepping.Simulation(arrays, reset, bound.get("init"), bound["step"], **common)
        assert self.python
        self.python.starts = starts
        self.python.tracker.give(self.arrays)
        init, step = (partial(calls.action, phase, job, self.allocated, self.arrays) for phase in ("init", "step"))
        common |= {"python": self.python, "graphs": calls.graphs, "capped": calls.capped}
        common["step"] = step if calls.runs_python else step()
        return stepping.Simulation(arrays, reset, init() if job.init else None, **common)

    def _reset(self, job: Job, only: str | None = None) -> None:
        """Give every array its starting values, or only one."""
        for name in self.inputs.gone & self.followed.keys() if only is None else ():
            self.inputs.values(name, self.followed[name].dtype)  # This says what is missing.
        for name in [only] if only else [*self.arrays, *self.held.arrays]:
            if name not in self.arrays:
                self.held.reset(name)
                continue
            array, layout = self.arrays[name], self.allocated[name]
            if name in self.inputs.opened:
                array.from_numpy(self.inputs.values(name, layout.host_dtype))
            elif layout.texture:
                array.from_numpy(np.full(layout.host_shape, layouts.fill_value(job, name, layout.host_dtype)))
            else:
                array.fill(layouts.fill_value(job, name, layout.host_dtype).item())
