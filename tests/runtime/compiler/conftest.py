import numpy as np
import pytest

import ti_runtime as ti
from ti_runtime.base.options import Options
from ti_runtime.compiler.emit.dialects import Cuda
from ti_runtime.compiler.lower.link import Facts
from ti_runtime.compiler.pipeline import compile_schedule
from ti_runtime.graph import Arg, ArgKind, GraphBuilder


class Scene:
    """Arrays by name, and a graph that repeats some dispatches on them."""

    def __init__(self, steps, count=1, element=(), **values):
        self.values, self.arrays, symbols = values, {}, {}
        for name, value in values.items():
            dtype = getattr(ti, value.dtype.name)
            kind = ti.types.vector(*element, dtype) if element else dtype
            self.arrays[name] = ti.ndarray(kind, value.shape[: value.ndim - len(element)])
            symbols[name] = Arg(ArgKind.NDARRAY, name, kind, ndim=value.ndim - len(element))
        builder = GraphBuilder()
        body = builder.create_sequential()
        for kernel, names in steps:
            body.dispatch(kernel, *(symbols[name] for name in names.split()))
        builder.repeat(body, Arg(ArgKind.SCALAR, "count", ti.i32) if count is None else count)
        self.graph = builder.compile()

    def run(self, *counts):
        """From the initial values: once, or once for each of the counts. Returns the arrays."""
        for name, value in self.values.items():
            self.arrays[name].from_numpy(np.ascontiguousarray(value))
        for extra in [{"count": count} for count in counts] or [{}]:
            self.graph.run(self.arrays | extra)
        return {name: array.to_numpy() for name, array in self.arrays.items()}

    def on_cuda(self):
        """The build that an sm_90 would run, on any machine."""
        schedule = self.graph._lowering.schedule
        views = [self.arrays[param.name]._view if hasattr(param, "name") else None for param in schedule.params]
        facts = tuple(view and Facts(view.layout) for view in views)
        return compile_schedule(schedule, facts, Cuda(Options(compute_capability=90)), as_kernel=False).build


@pytest.fixture
def scene():
    return Scene


@pytest.fixture
def noise():
    return lambda *shape: np.random.default_rng(sum(shape)).random(shape, dtype=np.float32)
