"""`check` for a pipeline."""

from dataclasses import replace

from ti_flows import stages
from ti_flows.batch.placement import Placement
from ti_flows.batch.resumable import prove
from ti_flows.job import Job
from ti_flows.pipelines.plan import plan_of
from ti_flows.results import Compiled


def check_pipeline(job: Job, *, resume: bool) -> Compiled:
    """Compiles every stage that can be checked. What it gives describes the job's own, and has the plan."""
    plan = plan_of([job], stages.Options(), Placement(), is_for_run=False)
    own, proofs = Compiled(job, "", (), 0, 0.0, 0.0, ""), []
    for name, finding in plan.findings.items():
        if plan.graph.stages[name].function:
            continue
        compiled = stages.compile(finding.checked.built) if finding.checked else None
        if compiled and name == plan.graph.of_jobs[0][0]:
            own = compiled
        if resume and compiled and finding.is_final:
            stages.end_call()  # The runs that follow need its memory.
            proofs.append(f"{name}: {prove(compiled.job)}")
        elif resume:
            proofs.append(f"{name}: Resuming can be checked once the stages before it have run.")
    warnings = (warning for each in plan.findings.values() if each.checked for warning in each.checked.built.warnings)
    return replace(own, job=job, plan=str(plan), resuming="\n".join(proofs), warnings=tuple(warnings))
