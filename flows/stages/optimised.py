"""The code that a saved module has for its job's own arrays: of `init`, of one step, and of the step loop."""

from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from ti_flows import stepping
from ti_flows.job import Job
from ti_flows.stages import followed, modules
from ti_flows.stages.arguments import source_of
from ti_flows.stages.graphs import Graphs
from ti_flows.stages.layouts import ArrayLayout
from ti_flows.stages.session import Session
from ti_flows.stepping.driver import Aim
from ti_flows.stepping.graph_steps import GraphSteps

from ti_runtime import tooling


class _Arrays:
    """The job may be for a larger machine, so only textures and what the step loop watches are allocated."""

    def __init__(self, layouts: Mapping[str, ArrayLayout]) -> None:
        self._layouts = layouts
        self._allocated: dict[str, Any] = {}

    def allocated(self, name: str) -> Any:
        if name not in self._allocated:
            self._allocated[name] = self._layouts[name].allocate()
        return self._allocated[name]

    def example(self, builder: Any, supplied: Mapping[str, Any]) -> dict[str, Any]:
        """For `Module.add_graph`. The step loop has `supplied` the arguments that are none of the job's arrays."""
        example = {name: supplied.get(name) for name in tooling.arguments(builder)}
        for name, arg in tooling.arguments(builder).items():
            if layout := self._layouts.get(source := source_of(arg)):
                example[name] = self.allocated(source) if layout.texture or source in self._allocated else layout.shape
        return example


def add_optimised(module: Any, job: Job, session: Session, plan: stepping.Plan) -> None:
    calls, layouts = session.calls, session.layouts(job)
    assert isinstance(calls, Graphs)
    arrays = _Arrays(layouts)

    def uncompiled(builder: Any) -> Any:
        """This machine may be unable to run it."""
        return SimpleNamespace(builder=builder, args=tooling.arguments(builder))

    lazy = {
        name: stepping.Followed(partial(arrays.allocated, name), layout.host_shape, layout.host_dtype)
        for name, layout in layouts.items()
    }
    step = calls.bound("step", job, layouts)
    simulation = stepping.Simulation(
        session.held.arrays,
        reset=lambda: None,
        init=None,
        step=step,
        followed=lazy | session.followed,
        clock=followed.clock(job, session.shapes(job), calls.stop_precision()),
        flag=job.until.flag if job.until else None,
        saved_form=uncompiled,
    )
    # The loop that gathers no snapshots serves any other `save`.
    drivers = (GraphSteps(step, plan, simulation, gathers=gathers) for gathers in (True, False))
    for name, driver in {modules.form_name(job, calls, each.graph.builder): each for each in drivers}.items():
        builder, supplied = driver.graph.builder, driver.args(1, 1, Aim(1, 1.0, 1.0))
        module.add_graph(name, builder, arrays.example(builder, supplied))
    for phase, graph in calls.graphs.items():
        module.add_graph(f"ti-flows {phase}", graph.builder, arrays.example(graph.builder, supplied))
