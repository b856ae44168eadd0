"""From how a flow's body ended to the state of its run."""

import signal
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from prefect.client.schemas.objects import State
from prefect.states import Cancelled, Completed, Crashed, Failed
from ti_flows import stages, stepping
from ti_flows.messages import without_credentials
from ti_flows.orchestration import internals
from ti_flows.orchestration.controls import CANCEL, SUSPEND, Controls
from ti_flows.orchestration.unfinished import end_unfinished
from ti_flows.results import Result
from ti_flows.stepping.stop import StopRequest, name_of, shielded


class Skipped(Exception):
    """There is a good reason for this run to do nothing."""


def stopped_state(reason: str | None, message: str) -> State[Any]:
    """A SIGTERM that no Cancel explains is how a machine or a worker goes down."""
    return (Crashed if reason == signal.SIGTERM.name else Cancelled)(message=without_credentials(message))


def _summary(result: Result) -> str:
    """The UI runs a message's lines together, so that of a pipeline leaves out the stages that went well."""
    if not result.stages:
        return str(result)
    faults = [str(stage) for stage in result.stages if not stage.ok]
    return "\n".join([str(result).partition("\n")[0], *(faults or [f"Results are in {result.output}"])])


@dataclass
class Ending:
    """Runs a flow's body, out of reach of the signals that Prefect would call a crash.

    What it keeps is safe from the server's failures.
    """

    body: Callable[[], list[Result]]
    stop: StopRequest
    is_point: bool = False
    is_stage: bool = False
    """Whether the body's one result says how it ended, even if it was stopped or skipped."""
    results: list[Result] = field(default_factory=list)
    error: BaseException | None = None
    """What the body raised."""
    interruption: BaseException | None = None
    """What was raised in the engine's thread meanwhile."""

    def state(self) -> State[Any]:
        with Controls(self.stop) as controls:
            try:
                shielded(self._attempt, self.stop, self._name)
            except BaseException as interruption:
                self.interruption = interruption
                # A worker that ends a run gives it its state, later. Ours would offer a Retry for that to undo.
                if (intent := internals.termination_intent()) and (controls.is_deployed or intent != "cancel"):
                    raise
        state = self._wanted()
        if self.stop.is_abandoned:
            end_unfinished(state)
        return controls.allowed(state)

    def _attempt(self) -> None:
        try:
            self.results = self.body()
        except BaseException as error:
            self.error = error

    def _name(self, interruption: BaseException) -> str:
        if not isinstance(interruption, internals.Termination):
            return name_of(interruption)
        if self.is_point:  # A worker signals the whole group of processes, and tells only the sweep's why.
            return "request"
        return CANCEL if internals.termination_intent() == "cancel" else signal.SIGTERM.name

    def _wanted(self) -> State[Any]:
        error, reason = self.error, self.stop.reason
        if isinstance(error, stages.FAILURES):
            return Failed(message=without_credentials(str(error)), data=error)
        if isinstance(error, Skipped):
            return Cancelled(name="Skipped", message=without_credentials(str(error)))
        if isinstance(error, stepping.Stopped):
            return stopped_state(reason, str(error))
        if isinstance(error, internals.Suspension):
            return stopped_state(SUSPEND, f"Stopped by {SUSPEND} between two stages.")
        if error:
            raise error
        if not self.results:
            return stopped_state(reason, f"Stopped by {reason}, without waiting for a checkpoint.")
        message = without_credentials("\n".join(map(_summary, self.results)))
        status = self.results[0].status if self.is_stage else None
        if status == "skipped":
            return Cancelled(name="Skipped", message=message)
        if status == "stopped":
            return stopped_state(reason, message)
        if status == "unchanged":
            return Completed(name="Cached", message=message)
        return Completed(message=message) if all(result.ok for result in self.results) else Failed(message=message)
