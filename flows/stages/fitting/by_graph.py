"""The gradient of a job that is all graphs. It is that of one graph, of `init` and all the steps."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xxhash
from ti_flows import stepping
from ti_flows.job import Job
from ti_flows.job.model import Every, entries
from ti_flows.stages.arguments import moments_in, number_for, path_of
from ti_flows.stages.fitting.problem import Number, Problem, Values, reset, with_params
from ti_flows.stages.graphs import Graphs
from ti_flows.stages.session import Session
from ti_flows.stepping.graph_steps import looped
from ti_flows.stepping.watching import COUNT

import ti_runtime as ti
from ti_runtime import tooling

_SHARE = 1e-6  # of a param, for the slope of an expression that takes it. Those are in f64
_JUMP = 10  # times the slope on the other side


def phases_of(job: Job, session: Session) -> Mapping[str, Graphs] | None:
    """None unless every step is the same graph, on dense arrays."""
    calls = session.calls
    if any(isinstance(item, Every) for item in entries(job.step)) or any(
        map(tooling.is_packed, session.held.arrays.values())
    ):
        return None
    if any(moments_in(job, use.source) for use in calls.uses()):
        return None
    if isinstance(calls, Graphs):
        return dict.fromkeys(calls.graphs, calls)
    return None if calls.runs_python else calls.whole_graphs()


class GraphProblem(Problem):
    def __init__(self, job: Job, session: Session, phases: Mapping[str, Graphs]) -> None:
        self._phases, self.builder = phases, ti.graph.GraphBuilder()
        for phase, graphs in sorted(phases.items()):
            builder = graphs.graphs[phase].builder
            tooling.append(self.builder.seq(), looped(builder) if phase == "step" else builder)
        super().__init__(job, session)
        self._arrays = {name: self._subject(name) for name in self.shapes if name in job.arrays}
        self._uses = {use.arg.name: use for name in self.shapes for use in self._uses_of(name)}
        of, wrt = self._subject(self._fit.minimize), [*self._arrays.values(), *self._uses]
        if not session.kernels.is_saved:
            self.gradient = self.builder.compile().gradient(of, wrt)
        elif (saved := session.kernels.module.gradients.get(self.saved_name)) is not None:
            self.gradient = saved
        else:
            raise job.where("fit").error(
                "the module has no gradient for these calls and this `fit`. Compile it from this job, or name the "
                "Python file."
            )

    @property
    def saved_name(self) -> str:
        """What a module calls the gradient. It says what that is of."""
        computed = tooling.fingerprint(self.builder).digest(
            lambda each: f"{isinstance(each, tooling.View)} {each.name}"
        )
        text = json.dumps([computed, self._fit.minimize, sorted([*self._arrays, *self._uses])])
        return f"ti-flows fit {xxhash.xxh3_128_hexdigest(text.encode())}"

    def _subject(self, name: str) -> Any:
        """What the graph knows one of the job's arrays by: the name of an argument, or a field. Or else None."""
        session, uses = self._session, self._session.calls.uses()
        if name not in session.followed:
            return next((use.arg.name for use in uses if use.source == name), None)
        if tooling.is_field(found := session.followed[name].get()):
            return found if tooling.view_of(found) in tooling.fingerprint(self.builder).fields else None
        paths = {use.arg.name: path for use in uses if (path := path_of(self._job, use.source))}
        return next((arg for arg, path in paths.items() if session.kernels.getter(path)() is found), None)

    def _is_taken(self, name: str) -> bool:
        return self._subject(name) is not None if name in self._job.arrays else bool(self._uses_of(name))

    def args(self, job: Job, arrays: Mapping[str, Any]) -> dict[str, Any]:
        bound = (graphs.bound(phase, job, arrays).args_at(1, 1.0) for phase, graphs in self._phases.items())
        return {name: value for args in bound for name, value in args.items()} | {COUNT: job.steps}

    def _slopes(self, job: Job, number: Number) -> dict[str, Any]:
        """Of each argument. An expression may jump just beside the number, as `floor` does: then one side counts."""
        step, sides = number.step(_SHARE), []
        for shift in -step, step:
            if moved := number.shifted(shift):
                other = with_params(job, moved)
                sides.append(
                    [np.subtract(number_for(u, other), number_for(u, job)) / shift for u in self._uses.values()]
                )
        sizes = [max(abs(slope).max() for slope in side) for side in sides]
        smooth = [side for side, size in zip(sides, sizes, strict=True) if size <= _JUMP * min(sizes)]
        return {name: np.mean(slopes, axis=0) for name, *slopes in zip(self._uses, *smooth, strict=True)}

    def evaluate(self, simulation: stepping.Simulation, values: Values) -> tuple[float, Values]:
        job = with_params(self._job, values)
        reset(job, simulation, values)
        tooling.set_random_state(simulation.random_state)
        found = self.gradient.run(self.args(job, self._session.arrays))

        def derivative(number: Number) -> float:
            slopes = self._slopes(job, number).items()
            return float(sum(np.sum(slope * found[name]) for name, slope in slopes if slope.any()))

        by_arrays = {name: found[each].to_numpy().reshape(self.shapes[name][0]) for name, each in self._arrays.items()}
        by_params = self._by_param(map(derivative, self._numbers(values)))
        return self._loss(simulation), {**by_arrays, **by_params}
