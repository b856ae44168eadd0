"""Choosing what takes a run's steps, and compiling it beforehand."""

from contextlib import suppress
from dataclasses import replace

from ti_flows.stepping.driver import Aim, Driver
from ti_flows.stepping.graph_steps import GraphSteps
from ti_flows.stepping.plan import Plan
from ti_flows.stepping.python_steps import PythonSteps
from ti_flows.stepping.simulation import Action, BoundGraph, NotSaved, Simulation
from ti_flows.stepping.watching import CONTROL

from ti_runtime import tooling


def driver_for(step: Action, plan: Plan, simulation: Simulation) -> Driver:
    if not isinstance(step, BoundGraph):
        return PythonSteps(step, plan, simulation)
    for gathers in (True, False):
        with suppress(NotSaved):
            return GraphSteps(step, plan, simulation, gathers=gathers)
    # A step that has an `every` needs the step loop's kernels whatever else it does.
    if CONTROL.name in tooling.arguments(step.graph.builder) or not (simulation.clock or simulation.flag):
        return GraphSteps(step, plan, replace(simulation, saved_form=None), gathers=False)
    return PythonSteps(step, plan, simulation)


def prepare(plan: Plan, simulation: Simulation) -> str:
    """Compile what is known before the run starts, for these very arrays. Gives what the compiler says of the step."""
    if isinstance(simulation.init, BoundGraph):
        tooling.prepare(simulation.init.graph.once(), simulation.init.args_at(0, 1.0))
    if not isinstance(simulation.step, BoundGraph):
        return ""
    if isinstance(driver := driver_for(simulation.step, plan, simulation), GraphSteps):
        graph, args = driver.graph, driver.args(1, 1, Aim(1, 1.0, 1.0))
    else:
        graph, args = simulation.step.graph.once(), simulation.step.args_at(1, 1.0)
    tooling.prepare(graph, args)
    return str(graph.explain(args))
