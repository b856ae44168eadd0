"""Which way a job is differentiated."""

from ti_flows.job import Job
from ti_flows.stages.fitting.by_graph import GraphProblem, phases_of
from ti_flows.stages.fitting.by_tape import TapeProblem
from ti_flows.stages.fitting.problem import Problem
from ti_flows.stages.session import Session


def problem_of(job: Job, session: Session) -> Problem:
    phases = phases_of(job, session)
    return GraphProblem(job, session, phases) if phases else TapeProblem(job, session)
