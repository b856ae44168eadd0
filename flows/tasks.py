"""The stages as Prefect tasks, and the flow that chains them, for use in flows of your own.

    result = run(compile(build("heat.yaml", {"params.alpha": 0.1})))

They pass plain data, so any task runner will do. A task that lands in another process loads the kernels again.
"""

from ti_flows.orchestration.flows import simulate
from ti_flows.orchestration.tasks import build, compile, run

__all__ = ["build", "compile", "run", "simulate"]
