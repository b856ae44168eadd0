"""The live objects of one loading of a job's kernels. Points of a sweep share them if they can, and so compile once."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows import gpus, stepping, store
from ti_flows.job import Job
from ti_flows.job.describe import describe
from ti_flows.messages import in_bytes
from ti_flows.stages import kernels, layouts, modules
from ti_flows.stages.fields import name_fields
from ti_flows.stages.graphs import Graphs, source_of
from ti_flows.stages.inputs import Inputs
from ti_flows.stages.layouts import ArrayLayout
from ti_flows.store.format.identity import FIELD

import ti_runtime as ti
from ti_runtime import tooling


class Session:
    """Each method takes the job, which may be any point for which `serves` is true."""

    def __init__(self, job: Job, arch: Any, inputs: Inputs | None = None, *, looped: bool = True) -> None:
        started, self.reading, self.seed = time.perf_counter(), job.reading, job.seed
        self.arrays: dict[str, Any] = {}
        self.allocated: Mapping[str, ArrayLayout] = {}
        self.compiled: dict[str, Any] = {}
        if arch == ti.cuda and (gpu := gpus.claimed()) is not None:
            try:
                tooling.use_gpu(gpu)
            except ti.TaichiRuntimeError as error:
                raise stepping.RunFailed(str(error)) from None
        with kernels.seeded(job.seed) as has_drawn, kernels.loaded(job, arch) as self.kernels:
            self.inputs = inputs or Inputs(job)
            self.graphs = Graphs(job, self.kernels, self.layouts(job), looped=looped)
            modules.restore_loading(job, self.kernels)
            self.random_state: int = tooling.random_state()
            self.loading_uses_seed = bool(self.random_state) or has_drawn() or self._reads_seed()
        self.is_for_any_seed = False
        self.program = tooling.current_program()
        self.device: str = tooling.device_name()
        self.sources = self.kernels.sources()
        self._know_state(job)
        self.loading_seconds = time.perf_counter() - started

    def _reads_seed(self) -> bool:
        if self.kernels.is_saved:
            return modules.LOADING in self.kernels.all("fields")
        return any(re.search(rb"\.\s*random_seed\b", data) for data in self.kernels.read.values())

    def _know_state(self, job: Job) -> None:
        builders = self.graphs.builders
        prints = {phase: tooling.fingerprint(builder) for phase, builder in builders.items()}
        used = list(dict.fromkeys(view for each in prints.values() for view in each.fields))
        self.named_fields = {
            name: found
            for name, found in self.kernels.all("fields").items()
            if name not in job.arrays and not isinstance(found, ti.StructField)
        }
        self.saved_fields = {name: found for name, found in self.named_fields.items() if name in job.save.arrays}
        self.fields = name_fields(self.kernels, used, self.saved_fields, job.arrays)
        names = {each.view: name for name, each in self.fields.items()}
        labels = {view: label for each in builders.values() for view, label in tooling.field_labels(each).items()}
        self.field_paths = {label: names[view] for view, label in labels.items() if view in names}
        self.optional = self.fields.keys() - self.field_paths.values() - self.saved_fields.keys()
        self.field_arrays = {name: tooling.array_over(each.view) for name, each in self.fields.items()}
        # The kernels' file may have filled its fields. Each run starts from those values.
        self.field_values = {name: _unless_zero(array.to_numpy()) for name, array in self.field_arrays.items()}

        def name_of(thing: Any) -> str:
            return f"field: {names[thing]}" if isinstance(thing, tooling.View) else source_of(thing)

        self.facts = {f"kernels.{phase}": each.digest(name_of) for phase, each in prints.items() if not each.is_empty}
        self.facts |= {f"inputs.{n}{FIELD}": store.digest(v) for n, v in self.field_values.items() if v is not None}
        for name, array in self.field_arrays.items():
            shape, dtype = tooling.layout(array)
            self.facts[f"fields.{name}"] = f"{dtype.name}{list(shape)}"
        if settings := {setting for each in prints.values() for setting in each.fast_math}:
            self.facts["fast_math"] = " and ".join(sorted(str(setting).lower() for setting in settings))
        self.draws = any(map(tooling.draws, builders.values()))
        if self.random_state and self.draws:
            self.facts["draws while loading"] = str(self.random_state)

    def has_graphs_for(self, job: Job) -> bool:
        """2 and 2.0 are different templates."""
        baked = self.graphs.baked.items()
        return job.reading == self.reading and all(repr(job.params[name]) == repr(value) for name, value in baked)

    def serves(self, job: Job) -> bool:
        has_seed = job.seed == self.seed or self.is_for_any_seed
        return self.has_graphs_for(job) and has_seed and tooling.current_program() is self.program

    def compare_with(self, seed: int, facts: Mapping[str, str]) -> None:
        """Loading may use randomness that cannot be seen, so it must also have given the same with another seed."""
        self.is_for_any_seed = not self.loading_uses_seed and seed != self.seed and facts == self.facts

    def layouts(self, job: Job) -> dict[str, ArrayLayout]:
        return layouts.resolve(job, self.inputs.opened.__getitem__)

    def taken_params(self, job: Job) -> set[str]:
        return layouts.size_params(job) | self.graphs.taken()

    def check(self, job: Job, *, here: bool) -> tuple[dict[str, Any], int]:
        """All that depends on the params' values. Gives the graphs' arguments and the memory needed."""
        wanted = self.layouts(job)
        values = self.graphs.values(job, wanted)
        shapes = {name: tooling.layout(field)[0] for name, field in self.named_fields.items()}
        layouts.check_saved(job, shapes | {name: layout.host_shape for name, layout in wanted.items()})
        for name in sorted(self._hidden_fields(job) - self.graphs.taken()):
            raise job.where(f"arrays.{name}").error(
                f"the kernels use their own field '{name}', and no call takes the job's array of that name. Remove "
                "the entry: `save` may name the field, and the kernels' file may give it starting values."
            )
        needed = sum(layout.nbytes for layout in wanted.values())
        free = tooling.free_memory() + sum(layout.nbytes for layout in self.allocated.values())
        if here and needed > free:
            name = max(wanted, key=lambda name: wanted[name].nbytes)
            raise job.where(f"arrays.{name}").error(
                f"the arrays need {in_bytes(needed)} of memory, and {in_bytes(free)} is free ({self.device}). "
                f"The largest is {name}: {wanted[name]}{job.label and ', at '}{job.label}."
            )
        in_fields = map(tooling.layout, self.field_arrays.values())
        return values, needed + sum(math.prod(shape) * dtype.itemsize for shape, dtype in in_fields)

    def _hidden_fields(self, job: Job) -> set[str]:
        """The job's arrays that have the name of a field which the kernels use."""
        used = {each.view for each in self.fields.values()}
        named = ((name, field) for name, field in self.kernels.all("fields").items() if name in job.arrays)
        return {name for name, field in named if any(view in used for _, _, view in tooling.fields_within(field))}

    def warnings(self, job: Job) -> Iterator[str]:
        yield from self.inputs.warnings(job)
        for where in self.kernels.unseeded_generators():
            yield (
                f"{where}: this generator has no seed. A run that uses its numbers can be neither repeated nor "
                "resumed. Give it the job's seed, `ti.cfg.random_seed`."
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

    def identity(self, job: Job) -> store.Identity:
        wanted, starts, taken = self.layouts(job), {}, self.taken_params(job)
        for name, array in job.arrays.items():
            if isinstance(array.source, str):
                starts[name] = self.inputs.digest(name, wanted[name].host_dtype)
            elif array.source:
                starts[name] = repr(layouts.fill_value(job, name, wanted[name]).item())
        textures = {f"textures.{name}": layout.texture.name for name, layout in wanted.items() if layout.texture}
        return store.Identity.of(
            kernels={},
            params={name: value for name, value in job.params.items() if name in taken},
            seed=job.seed,
            arrays={name: (layout.host_shape, layout.host_dtype) for name, layout in wanted.items()},
            inputs=starts,
            save_every=job.save_every(job.save),
            saved=job.save.arrays,
            others=self.facts | textures,
            scheme=tooling.SCHEME,
            evidence=store.Evidence(describe(job), self.sources, self.field_paths),
        )

    def pinned(self, job: Job) -> Job:
        """The job, with what this session has read. `identity` reads the inputs."""
        pins = self.inputs.pinned(job.pins)
        if self.kernels.is_saved:
            return replace(job, pins=replace(pins, module=modules.digest(self.kernels)))
        sources = {str(path): data for path, data in self.kernels.read.items()}
        return replace(job, pins=replace(pins, sources={**pins.sources, **sources}))

    def simulation(self, job: Job) -> stepping.Simulation:
        """Compile and allocate whatever the last point did not leave ready."""
        if not self.compiled:
            self.compiled = {phase: builder.compile() for phase, builder in self.graphs.builders.items()}
        wanted = self.layouts(job)
        if wanted != self.allocated:
            self.arrays, self.allocated = {}, {}
            try:
                self.arrays, self.allocated = {name: layout.allocate() for name, layout in wanted.items()}, wanted
            except MemoryError as error:
                raise job.where("arrays").error(f"the arrays do not fit in memory: {error}") from None
        values = self.graphs.values(job, wanted)
        calls = {
            phase: stepping.BoundGraph(graph, self.graphs.bind(graph, values, self.arrays))
            for phase, graph in self.compiled.items()
        }
        tooling.set_random_seed(job.seed)
        arrays, reset = self.arrays | self.field_arrays | self.saved_fields, partial(self._reset, job)
        return stepping.Simulation(arrays, reset, calls.get("init"), calls["step"], self.random_state, self.optional)

    def _reset(self, job: Job) -> None:
        for name, array in self.arrays.items():
            layout = self.allocated[name]
            if name in self.inputs.opened:
                array.from_numpy(self.inputs.values(name, layout.host_dtype))
            elif layout.texture:
                array.from_numpy(np.full(layout.host_shape, layouts.fill_value(job, name, layout)))
            else:
                array.fill(layouts.fill_value(job, name, layout).item())
        for name, array in self.field_arrays.items():
            if (values := self.field_values[name]) is None:
                array.fill(0)
            else:
                array.from_numpy(values)


def _unless_zero(values: NDArray[Any]) -> NDArray[Any] | None:
    return values if values.any() or (values.dtype.kind == "f" and np.signbit(values).any()) else None
