"""Deciding what a job would do to an output, from what that has committed."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from ti_flows.store.backends.locations import open_backend
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import BadInput, DifferentJob, NotAStore, StoreBusy
from ti_flows.store.format.ensemble import FACT, seeds_hash
from ti_flows.store.format.head import UNLIMITED, Head
from ti_flows.store.format.identity import Identity
from ti_flows.store.reading.heads import head_of
from ti_flows.store.writing import parents, schemes
from ti_flows.store.writing.orphans import file_in_the_way

Action = Literal["start", "resume", "extend", "nothing", "change"]
_WAY_OUT = "Choose another output, or pass --overwrite to replace the store."
_WAYS_ON = (
    "To go on from its last checkpoint, pass --accept-changes, or name it as `continue_from` and choose another "
    "output. To start again, choose another output, or pass --overwrite to replace the store."
)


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
    """The job's `continue_from`."""
    seeds: NDArray[np.int64] | None = None
    """Of an ensemble that has them as a dimension."""


@dataclass(frozen=True)
class Decision:
    action: Action
    step: int
    """Where the run would go on from, if that checkpoint proves sound."""
    target: int
    head: Head | None
    until: float | None = None
    differences: tuple[str, ...] = ()
    """Those that the request accepts."""

    @property
    def warnings(self) -> tuple[str, ...]:
        """For the result of a run that has nothing to do."""
        if self.head is None:
            return ()
        unapplied = (
            f"The store is already finished at {self.head.moment(self.step, self.head.time)}, so there is nothing for "
            "the changed job to do, and the store is still the earlier job's. Raise `steps` or `until.time` to go on."
        )
        return (*self.head.warnings, *([unapplied] if self.differences else []))


def differences_from(output: str, head: Head, identity: Identity) -> list[str]:
    return schemes.differences(open_backend(output), head, identity)


def decide(backend: Backend, head: Head | None, request: Request) -> Decision:
    if request.parent:
        parents.check_apart(request.parent, backend.location)
    start = Decision("start", 0, request.steps, head, request.until)
    if head is None or not head.identity.facts:  # A head with no identity is that of a store being removed.
        return _from_parent(backend, start, request)
    differences = schemes.differences(backend, head, request.identity)
    if has_other_parent := not parents.is_same_parent(head.parent, request.parent):
        was = head.parent.output if head.parent else "absent"
        differences.append(f"continue_from: {was} in the store, {request.parent or 'absent'} in this job")
    # A retry must neither wipe the work of its first try nor add its steps twice.
    is_retry = not differences and request.flow_run_id and request.flow_run_id == head.attempt.writer.flow_run_id
    if request.overwrite and not is_retry:
        return _from_parent(backend, start, request)
    if head.ensemble or FACT in request.identity.facts:
        return _for_ensemble(backend.location, head, request, differences)
    if differences:
        _check_change(backend, head, request, differences, is_elsewhere=has_other_parent and bool(request.parent))
    target, until = _more(head, request, bool(is_retry)) if request.more else (request.steps, request.until)
    _check_not_past(backend.location, head, target, until)
    decision = Decision("extend" if head.finished else "resume", head.step, target, head, until, tuple(differences))
    if head.finished and _is_at_end(head, decision):
        return replace(decision, action="nothing")
    if differences:
        return replace(decision, action="change")
    return decision if head.checkpoints else _from_parent(backend, decision, request)


def _refusal(location: str, differences: list[str]) -> str:
    return f"{location} holds the results of a different job:\n" + "".join(f"  {line}\n" for line in differences)


def _for_ensemble(location: str, head: Head, request: Request, differences: list[str]) -> Decision:
    """It may go on to further seeds, and to further steps if it has kept the state of its members."""
    stored, seeds = head.ensemble, np.empty(0, np.int64) if request.seeds is None else request.seeds
    if stored and not differences and seeds_hash(seeds[: stored.seeds]) != stored.seeds_hash:
        differences = [f"ensemble.seeds: this job's do not begin with the store's {stored.seeds:,}"]
    if differences or not stored:
        raise DifferentJob(f"{_refusal(location, differences)}An ensemble cannot go on after a change. {_WAY_OUT}")
    if request.steps != head.target and not (stored.can_go_on and request.steps > head.target):
        why = "" if request.steps < head.target else " It has not kept the state of every member, so it cannot go on."
        steps = "no limit" if head.target == UNLIMITED else head.target
        raise DifferentJob(
            f"{location} holds an ensemble with steps: {steps}, and not {request.steps}.{why} {_WAY_OUT}"
        )
    is_same = request.steps == head.target and len(seeds) == stored.seeds
    action: Action = "resume" if not head.finished else "nothing" if is_same else "extend"
    return Decision(action, head.step, request.steps, head, request.until)


def _check_change(
    backend: Backend, head: Head, request: Request, differences: list[str], *, is_elsewhere: bool
) -> None:
    """`is_elsewhere` says that the job asks to begin with another run than the store did."""
    refusal = _refusal(backend.location, differences)
    if head.is_fit:
        raise DifferentJob(f"{refusal}A fit cannot go on after a change. {_WAY_OUT}")
    if is_elsewhere:
        raise DifferentJob(f"{refusal}A store cannot begin with another run. {_WAY_OUT}")
    if not head.checkpoints:
        raise DifferentJob(f"{refusal}It has no checkpoint for --accept-changes or `continue_from` to use. {_WAY_OUT}")
    if head.finished and (step := head.checkpoints[-1].step) < head.step:
        raise DifferentJob(
            f"{refusal}It finished at step {head.step}, and its last checkpoint is of step {step}, so a change "
            f"in place would replace finished results. To go on from there, name it as `continue_from`. {_WAY_OUT}"
        )
    if not request.accept_changes:
        is_older = head.identity.scheme != request.identity.scheme
        older = "An earlier release wrote it, so until it has gone on once, even an edit that changes no value counts. "
        raise DifferentJob(f"{refusal}{older * is_older}{_WAYS_ON}")
    schemes.inherited(backend, head, head.checkpoints[-1], request.identity)


def _more(head: Head, request: Request, is_retry: bool) -> tuple[int, float | None]:
    """The job's steps and span of time beyond a finished store's end. An unfinished one keeps its own."""
    if is_retry or not head.finished:
        return head.target, head.until
    target, now = min(head.step + request.steps, UNLIMITED), head.time or 0.0
    if request.until is None:
        return target, None
    span = request.until - (head.start_time or 0.0)
    # Counting from the time that was asked for keeps the last step's overshoot from adding up.
    if head.reason == "time" and head.until is not None and head.until + span > now:
        return target, head.until + span
    return target, now + span


def _check_not_past(location: str, head: Head, target: int, until: float | None) -> None:
    """Snapshots after the last checkpoint count too: they are dropped only to be computed again."""
    marks = [series.mark for series in head.groups.values()]
    if target < (step := max(head.step, *(mark.last_step or 0 for mark in marks))):
        raise DifferentJob(
            f"{location} is already at {head.unit} {step}, and this job has {head.unit}s: {target}. {_WAY_OUT}"
        )
    times = [time for time in (head.step_time, *(mark.last_time for mark in marks)) if time is not None]
    # The last step may pass `until`, so the store's own is never too early.
    if until is not None and times and until < max(times) and (head.until is None or until < head.until):
        raise DifferentJob(
            f"{location} is already at time {head.spell(max(times))}, and this job has until.time: "
            f"{head.spell(until)}. {_WAY_OUT}"
        )


def _is_at_end(head: Head, decision: Decision) -> bool:
    """Whether the job would end where the finished store did. A changed job may clear the flag."""
    if decision.target == head.step or (head.reason == "flag" and not decision.differences):
        return True
    if decision.until is None:
        return False
    return (head.reason == "time" and decision.until == head.until) or (
        head.time is not None and decision.until <= head.time
    )


def _from_parent(backend: Backend, decision: Decision, request: Request) -> Decision:
    """For a store with no checkpoint of its own."""
    if not request.parent:
        return decision
    head = decision.head
    if decision.action != "start" and head and head.parent and head.has_results:
        found = parents.find_parent(request.parent)
        if not (found and found.pinned(head.parent)):
            raise DifferentJob(
                f"{backend.location} has no checkpoint, and {request.parent} no longer has the one at step "
                f"{head.first_step} with which it began. {_WAY_OUT}"
            )
        return decision
    parent = parents.open_parent(request.parent, backend.location)
    newest = parent.head.checkpoints[-1]
    schemes.inherited(parent.backend, parent.head, newest, request.identity)
    moment = parent.head.moment(newest.step, newest.time)
    at = f"continue_from: the checkpoint of {parent.backend.location} is at {moment}"
    if decision.target < newest.step:
        raise BadInput(f"{at}, and this job has steps: {decision.target}. They count from the first run's start.")
    if decision.until is not None and newest.time is not None and decision.until < newest.time:
        until = parent.head.spell(decision.until)
        raise BadInput(f"{at}, and this job has until.time: {until}. It counts from the first run's start.")
    return replace(decision, step=newest.step)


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
    seeds: NDArray[np.int64] | None = None,
) -> Decision:
    """What a run would do, or the refusal that it would meet. Writes nothing."""
    request = Request(identity, steps, overwrite, more, flow_run_id, until, accept_changes, parent, seeds)
    return survey(open_backend(output), request)
