"""The `fit` key: what to lower, and what to vary for that."""

from dataclasses import replace
from typing import Any

from ti_flows.job import limits
from ti_flows.job.document import Node
from ti_flows.job.model import Fit, Job, Range
from ti_flows.messages import suggest

LOSS, CONVERGED, ITERATION = "loss", "converged", "iteration"
"""What the record of a fit has besides the varied values."""
_ALONE = "sweep", "ensemble", "needs", "after", "until", "continue_from"


def _range(name: str, node: Node, job: Job) -> Range:
    what, known = f"fit.vary.{name}", [*job.params, *job.arrays]
    if name not in known:
        cause = "is derived: vary the params that give it." if name in job.derived else "is no param or array."
        raise node.where.error(f"'{name}' {cause}{suggest(name, known) * (name not in job.derived)}")
    if name in (LOSS, CONVERGED, ITERATION, "step"):
        raise node.where.error(f"the record of a fit has a '{name}' of its own. Give this one another name.")
    if name in job.params and (isinstance(job.params[name], str) or job.param_types.get(name) is bool):
        raise node.where.error(f"'{name}' is not a number, so a fit cannot vary it.")
    ends = {key: float(each.number(f"{what}.{key}")) for key, each in node.record(what, ["min", "max"]).items()}
    if len(ends) == 2 and not ends["min"] < ends["max"]:
        raise node.where.error(f"{what}.min must be less than its max.")
    return Range(**ends)


def with_fit(node: Node, job: Job) -> Job:
    for name in (name for name, need in job.needs.items() if need.fit):
        raise job.where(f"needs.{name}").error("a job with `fit` cannot be a stage. Run it first, and read its output.")
    if node.value is None:
        return job
    keys = node.record("fit", ["minimize", "vary", "iterations"], required=["minimize", "vary", "iterations"])
    for key in (key for key in _ALONE if getattr(job, key)):
        raise job.where(key).error(f"a job with `fit` is one run of a fixed length, so it cannot have `{key}`.")
    if (minimize := keys["minimize"].text("fit.minimize")) not in job.arrays:
        raise keys["minimize"].where.error(f"'{minimize}' is no array of the job.{suggest(minimize, job.arrays)}")
    vary = {name: _range(name, each, job) for name, each in keys["vary"].mapping("fit.vary").items()}
    if not vary:
        raise keys["vary"].where.error("fit.vary names nothing.")
    return replace(job, fit=Fit(minimize, vary, keys["iterations"].integer("fit.iterations", 0, limits.STEPS)))


def described(fit: Fit) -> dict[str, Any]:
    vary = {name: {key: end for key, end in vars(each).items() if end is not None} for name, each in fit.vary.items()}
    return {"minimize": fit.minimize, "vary": vary, "iterations": fit.iterations}
