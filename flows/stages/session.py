"""The live objects of one reading of a job's files. Points of a sweep share them, and so compile once."""

import math
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows import stepping, store
from ti_flows.errors import in_bytes
from ti_flows.job import Job
from ti_flows.stages import kernels, layouts
from ti_flows.stages.graphs import Graphs
from ti_flows.stages.inputs import Input, open_input
from ti_flows.stages.layouts import Layout

import ti_runtime as ti
from ti_runtime import tooling


class Session:
    """Each method takes the job, which may be any point for which `serves` is true."""

    def __init__(self, job: Job, arch: Any, *, looped: bool = True) -> None:
        started, self.reading = time.perf_counter(), job.reading
        self.inputs: dict[str, Input] = {}
        self.digests: dict[str, str] = {}
        self.arrays: dict[str, Any] = {}
        self.allocated: Mapping[str, Layout] = {}
        self.compiled: dict[str, Any] = {}
        with kernels.loaded(job, arch) as self.kernels:
            self.graphs = Graphs(job, self.kernels, self.layouts(job), looped=looped)
        self.program = tooling.current_program()
        self.device: str = tooling.device_name()
        self.sources = self.kernels.sources()
        self.fingerprints = {phase: tooling.fingerprint(builder) for phase, builder in self.graphs.builders.items()}
        self.fields: dict[str, Any] = {}
        for builder in self.graphs.builders.values():
            self.fields |= tooling.captured_state(builder)
        self.named_fields = {
            name: found
            for name, found in self.kernels.all("fields").items()
            if name not in job.arrays and not isinstance(found, ti.StructField)
        }
        self.saved_fields = {name: found for name, found in self.named_fields.items() if name in job.save.arrays}
        # The kernels' file may have filled its fields. Each run starts from those values.
        self.field_values = {name: _unless_zero(field.to_numpy()) for name, field in self.fields.items()}
        self.digests |= {f"{name} (field)": store.digest(v) for name, v in self.field_values.items() if v is not None}
        self.loading_seconds = time.perf_counter() - started

    def serves(self, job: Job) -> bool:
        same_graphs = job.reading == self.reading and all(job.params[n] == v for n, v in self.graphs.baked.items())
        return same_graphs and tooling.current_program() is self.program

    def input(self, job: Job, name: str) -> Input:
        if name not in self.inputs:
            location, where = str(job.arrays[name].source), job.where(f"arrays.{name}.from")
            if f"{location}/".startswith(f"{job.output}/checkpoints/") or location == job.output:
                raise where.error("a job cannot start from its own output. Raise `steps` to go on, or choose another.")
            self.inputs[name] = open_input(job.copies.get(f"arrays.{name}.from", location), name, where)
        return self.inputs[name]

    def layouts(self, job: Job) -> dict[str, Layout]:
        return layouts.resolve(job, partial(self.input, job))

    def check(self, job: Job, *, here: bool) -> tuple[dict[str, Any], int]:
        """All that depends on the params' values. Gives the graphs' arguments and the memory needed."""
        wanted = self.layouts(job)
        values = self.graphs.values(job, wanted)
        shapes = {name: tooling.layout(field)[0] for name, field in self.named_fields.items()}
        layouts.check_saved(job, shapes | {name: layout.host_shape for name, layout in wanted.items()})
        needed = sum(layout.nbytes for layout in wanted.values())
        free = tooling.free_memory() + sum(layout.nbytes for layout in self.allocated.values())
        if here and needed > free:
            name = max(wanted, key=lambda name: wanted[name].nbytes)
            raise job.where(f"arrays.{name}").error(
                f"the arrays need {in_bytes(needed)} of memory, and {in_bytes(free)} is free ({self.device}). "
                f"The largest is {name}: {wanted[name]}{job.label and ', at '}{job.label}."
            )
        in_fields = sum(math.prod(shape) * dtype.itemsize for shape, dtype in map(tooling.layout, self.fields.values()))
        return values, needed + in_fields

    def identity(self, job: Job) -> store.Identity:
        wanted = self.layouts(job)
        starts = {}
        for name, array in job.arrays.items():
            if isinstance(array.source, str) and name not in self.digests:
                self.digests[name] = store.digest(self.input(job, name).read(wanted[name].host_dtype))
            elif array.source and name not in self.digests:
                starts[name] = repr(layouts.fill_value(job, name, wanted[name]).item())
        return store.Identity.of(
            kernels=self.fingerprints,
            params=job.params,
            seed=job.seed,
            arrays={name: (layout.host_shape, layout.host_dtype) for name, layout in wanted.items()},
            inputs=starts | self.digests,
            save_every=job.save.every,
            saved=job.save.arrays,
        )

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
            phase: stepping.Call(graph, self.graphs.bind(graph, values, self.arrays))
            for phase, graph in self.compiled.items()
        }
        tooling.set_random_seed(job.seed)
        arrays = self.arrays | self.saved_fields
        return stepping.Simulation(arrays, partial(self._reset, job), calls.get("init"), calls["step"])

    def _reset(self, job: Job) -> None:
        for name, array in self.arrays.items():
            layout = self.allocated[name]
            if name in self.inputs:
                values = self.inputs[name].read(layout.host_dtype)
                if store.digest(values) != self.digests[name]:
                    raise self.inputs[name].where.error(
                        f"{self.inputs[name].location} changed as the run was starting."
                    )
                array.from_numpy(values)
            elif layout.texture:
                array.from_numpy(np.full(layout.host_shape, layouts.fill_value(job, name, layout)))
            else:
                array.fill(layouts.fill_value(job, name, layout).item())
        for name, field in self.fields.items():
            if self.field_values[name] is None:
                field.fill(0)
            else:
                field.from_numpy(self.field_values[name])


def _unless_zero(values: NDArray[Any]) -> NDArray[Any] | None:
    return values if values.any() else None
