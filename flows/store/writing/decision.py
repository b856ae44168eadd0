"""Deciding what a job would do to an output, from what that has committed."""

from dataclasses import dataclass
from typing import Literal

from ti_flows.store.backends.locations import open_backend
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import DifferentJob, NotAStore, StoreBusy
from ti_flows.store.format.head import Head
from ti_flows.store.format.identity import Identity
from ti_flows.store.reading.heads import head_of
from ti_flows.store.writing import schemes
from ti_flows.store.writing.orphans import file_in_the_way

Action = Literal["start", "resume", "extend", "nothing", "change"]
_WAY_OUT = "Choose another output, or pass --overwrite to replace the store."


@dataclass(frozen=True)
class Request:
    identity: Identity
    steps: int
    overwrite: bool = False
    more: bool = False
    flow_run_id: str | None = None
    until: float | None = None
    accept_changes: bool = False
    parent: str | None = None


@dataclass(frozen=True)
class Decision:
    action: Action
    step: int
    """Where the run would go on from, if that checkpoint proves sound."""
    target: int
    head: Head | None
    until: float | None = None

    @property
    def warnings(self) -> tuple[str, ...]:
        """For the result of a run that has nothing to do."""
        return self.head.warnings if self.head else ()


def differences_from(output: str, head: Head, identity: Identity) -> list[str]:
    return schemes.differences(open_backend(output), head, identity)


def decide(backend: Backend, head: Head | None, request: Request) -> Decision:
    location = backend.location
    if head is None or not head.identity.facts:  # A head with no identity is that of a store being removed.
        return Decision("start", 0, request.steps, head)
    differences = schemes.differences(backend, head, request.identity)
    # A retry must neither wipe the work of its first try nor add its steps twice.
    is_retry = not differences and request.flow_run_id and request.flow_run_id == head.attempt.writer.flow_run_id
    if request.overwrite and not is_retry:
        return Decision("start", 0, request.steps, head)
    if differences:
        lines = "".join(f"  {line}\n" for line in differences)
        raise DifferentJob(f"{location} holds the results of a different job:\n{lines}{_WAY_OUT}")
    target = request.steps
    if request.more:
        target = head.target + request.steps if head.finished and not is_retry else head.target
    if target < (reached := max(head.step, head.series.last_step or 0)):
        raise DifferentJob(f"{location} is already at step {reached}, and this job has steps: {target}. {_WAY_OUT}")
    if not head.finished:
        return Decision("resume", head.step, target, head)
    return Decision("nothing" if target == head.target else "extend", head.step, target, head)


def survey(backend: Backend, request: Request) -> Decision:
    head = head_of(backend)
    # The head is read again because a rival may have made the store in between.
    if head is None and (name := file_in_the_way(backend)) and not (head := head_of(backend)):
        raise NotAStore(
            f"{backend.location} is not a store, and its `{name}` is in the way of one. "
            "Move that away or choose another output; --overwrite replaces only a store."
        )
    if holder := backend.holder(head):
        raise StoreBusy.by(backend.location, holder)
    return decide(backend, head, request)


def dry_run(
    output: str,
    identity: Identity,
    steps: int,
    *,
    overwrite: bool = False,
    more: bool = False,
    flow_run_id: str | None = None,
    until: float | None = None,
    accept_changes: bool = False,
    parent: str | None = None,
) -> Decision:
    """What a run would do, or the refusal that it would meet. Writes nothing."""
    request = Request(identity, steps, overwrite, more, flow_run_id, until, accept_changes, parent)
    return survey(open_backend(output), request)
