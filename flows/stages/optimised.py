"""The code that a saved module has for its job's own arrays: of `init`, of one step, of the step loop and of a fit."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from ti_flows import stepping
from ti_flows.job import Job
from ti_flows.stages import followed, modules
from ti_flows.stages.arguments import source_of
from ti_flows.stages.fitting.by_graph import GraphProblem, phases_of
from ti_flows.stages.graphs import Graphs
from ti_flows.stages.layouts import ArrayLayout
from ti_flows.stages.session import Session
from ti_flows.stepping import watching
from ti_flows.stepping.driver import Aim
from ti_flows.stepping.graph_steps import GraphSteps

import ti_runtime as ti
from ti_runtime import tooling


class _Arrays:
    """The job may be for a larger machine, so only textures and what the step loop watches are allocated."""

    def __init__(self, layouts: Mapping[str, ArrayLayout]) -> None:
        self.layouts = layouts
        self._allocated: dict[str, Any] = {}

    def allocated(self, name: str) -> Any:
        if name not in self._allocated:
            self._allocated[name] = self.layouts[name].allocate()
        return self._allocated[name]

    def example(self, builder: Any, supplied: Mapping[str, Any]) -> dict[str, Any]:
        """For `Module.add_graph`. The step loop has `supplied` the arguments that are none of the job's arrays."""
        example = {name: supplied.get(name) for name in tooling.arguments(builder)}
        for name, arg in tooling.arguments(builder).items():
            if layout := self.layouts.get(source := source_of(arg)):
                example[name] = self.allocated(source) if layout.texture or source in self._allocated else layout.shape
        return example


def _uncompiled(watch: Any, whole: Callable[[Any], Any]) -> Any:
    """In the place of the step loop's graph, which this machine may be unable to run."""
    builder = whole(watch)
    return SimpleNamespace(watch=watch, builder=builder, args=tooling.arguments(builder))


def _drivers(job: Job, session: Session, calls: Graphs, plan: stepping.Plan, arrays: _Arrays) -> list[GraphSteps]:
    """That of this job, and one that gathers no snapshots and so serves any other `save`."""
    own = {
        name: stepping.Followed(partial(arrays.allocated, name), layout.host_shape, layout.host_dtype)
        for name, layout in arrays.layouts.items()
    }
    step = calls.bound("step", job, arrays.layouts)
    simulation = stepping.Simulation(
        session.held.arrays,
        reset=lambda: None,
        init=None,
        step=step,
        followed=own | session.followed,
        clock=followed.clock(job, session.shapes(job), calls.stop_precision()),
        flag=job.until.flag if job.until else None,
        saved_form=_uncompiled,
    )
    return [GraphSteps(step, plan, simulation, gathers=gathers) for gathers in (True, False)]


def add_gradient(module: Any, job: Job, session: Session) -> None:
    """For the job's `fit`, unless that needs a tape."""
    if phases := phases_of(job, session):
        problem, arrays = GraphProblem(job, session, phases), _Arrays(session.layouts(job))
        example = arrays.example(problem.builder, problem.args(job, arrays.layouts))
        module.add_gradient(problem.saved_name, problem.gradient, example)


def add_optimised(module: Any, job: Job, session: Session, plan: stepping.Plan) -> None:
    """A job never asks for the graphs that have examples. Their code takes the place of its own graphs' kernels."""
    calls, arrays = session.calls, _Arrays(session.layouts(job))
    assert isinstance(calls, Graphs)
    counting = ti.graph.GraphBuilder()  # This and `is_turn` are all that an `every` needs in a job with no `until`.
    counting.dispatch(watching.count_step, watching.CONTROL)
    module.add_kernel(watching.is_turn, {"control": watching.CONTROL, "due": watching.DUE}, modules.IS_TURN)
    watches = {modules.watch_name(replace(job, clock=None, until=None), counting): counting}
    for number, driver in enumerate(_drivers(job, session, calls, plan, arrays)):
        form, supplied = driver.graph, driver.args(1, 1, Aim(1, 1.0, 1.0))
        module.add_graph(f"ti-flows loop {number}", form.builder, arrays.example(form.builder, supplied))
        watches[modules.watch_name(job, form.watch)] = form.watch
    for name, watch in watches.items():
        module.add_graph(name, watch)
    for phase, graph in calls.graphs.items():
        module.add_graph(f"ti-flows {phase}", graph.builder, arrays.example(graph.builder, supplied))
