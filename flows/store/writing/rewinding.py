"""The checkpoints that a run may go on from, and what its head becomes with each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import xxhash
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import Damaged
from ti_flows.store.format.head import Checkpoint, Head, Link
from ti_flows.store.format.series import SeriesMark, StoredSeries
from ti_flows.store.reading.sources import Source
from ti_flows.store.writing import parents, schemes


@dataclass(frozen=True)
class Start:
    source: Source | None
    """None is step 0."""
    head: Head
    warnings: tuple[str, ...] = ()


def first_sound(
    backend: Backend, head: Head, attempt: Callable[[Start], None], warn: Callable[[str], None], *, is_change: bool
) -> Start:
    """The first start for which `attempt` does not raise `Damaged`."""
    fault = ""
    for start in _starts(backend, head, is_change=is_change):
        if fault:
            then = f"Trying the one at step {start.source.checkpoint.step}" if start.source else ""
            warn(f"{fault} {then or 'Starting again from step 0'}.")
        try:
            attempt(start)
        except Damaged as error:
            if start.source is None:
                raise
            step, location = start.source.checkpoint.step, start.source.backend.location
            fault = f"The checkpoint at step {step} of {location} is damaged: {error}."
            continue
        for warning in start.warnings:
            warn(warning)
        return start
    raise Damaged(
        f"{fault} There is no other checkpoint to go on from, and step 0 belongs to another job. No result was "
        "changed. Choose another output, or pass --overwrite to replace the store.".lstrip()
    )


def changed(head: Head, old: Head, differences: tuple[str, ...], files: dict[str, bytes]) -> Head:
    """With the change in its lineage. Older checkpoints go, so that damage can never move the step of the change."""
    checkpoint = head.checkpoints[-1]
    hashes = {key: xxhash.xxh3_128_hexdigest(data) for key, data in files.items()}
    link = Link(checkpoint.step, checkpoint.time, None, old.identity.hash, differences, hashes)
    return replace(head, checkpoints=(checkpoint,), lineage=(*head.lineage, link))


def _starts(backend: Backend, head: Head, *, is_change: bool) -> Iterator[Start]:
    for count in range(len(head.checkpoints), 0, -1):
        checkpoint = head.checkpoints[count - 1]
        source = Source(backend, checkpoint, checkpoint.facts or head.identity.facts, checkpoint.is_inherited)
        groups = {name: _at(series, checkpoint.marks.get(name, SeriesMark())) for name, series in head.groups.items()}
        back = replace(head, groups=groups, checkpoints=head.checkpoints[:count], capped=checkpoint.capped)
        yield Start(source, _beginning_at(back, checkpoint))
    if is_change or (head.lineage and head.lineage[-1].parent is None):
        return  # Starting again would put this job's snapshots in place of an earlier job's.
    empty = replace(
        head, groups={name: _emptied(series) for name, series in head.groups.items()}, checkpoints=(), capped={}
    )
    if head.parent is None:
        yield Start(None, _beginning_at(empty, None))
    elif not head.has_results:
        yield from _newest_of_parent(head.parent.output, empty)
    elif (parent := parents.find_parent(head.parent.output)) and (pinned := parent.pinned(head.parent)):
        yield Start(_source(parent, pinned, head), _beginning_at(empty, pinned))


def _newest_of_parent(location: str, head: Head) -> Iterator[Start]:
    """The parent's head is read before each try, since a parent that is running deletes its older checkpoints."""
    tried: set[str] = set()
    while parent := parents.find_parent(location):
        left = [each for each in parent.head.checkpoints if each.path not in tried and each.step <= head.target]
        if not left:
            return
        checkpoint = left[-1]
        tried.add(checkpoint.path)
        pin = parent.pin(checkpoint)
        origin = xxhash.xxh3_128_hexdigest(f"{head.identity.hash} {pin.origin} {checkpoint.step}".encode())
        child = replace(head, parent=pin, origin=origin, lineage=parent.lineage(checkpoint, head.identity))
        child = replace(child, start_time=parent.head.start_time)
        at, warnings = parent.head.moment(checkpoint.step, checkpoint.time), []
        if not parent.head.finished:
            warnings.append(f"{location} is not finished. This run continues from its checkpoint at {at}.")
        elif parent.head.checkpoints[-1].step < parent.head.step:
            warnings.append(f"{location} has no checkpoint of its end. This run continues from the one at {at}.")
        if checkpoint.step == head.target:
            warnings.append(f"{location} is already at {at}, so no step will run: `steps` counts from its start.")
        yield Start(_source(parent, checkpoint, head), _beginning_at(child, checkpoint), tuple(warnings))


def _source(parent: parents.ParentStore, checkpoint: Checkpoint, head: Head) -> Source:
    checkpoint = schemes.inherited(parent.backend, parent.head, checkpoint, head.identity)
    return Source(parent.backend, checkpoint, checkpoint.facts or {}, is_inherited=True)


def _beginning_at(head: Head, checkpoint: Checkpoint | None) -> Head:
    step, time = (checkpoint.step, checkpoint.time) if checkpoint else (0, None)
    return replace(head, time=time, attempt=replace(head.attempt, first_step=step, last_step=step))


def _at(series: StoredSeries, mark: SeriesMark) -> StoredSeries:
    starts = {name: min(start, mark.count) for name, start in series.starts.items()}
    return replace(series, mark=mark, starts=starts)


def _emptied(series: StoredSeries) -> StoredSeries:
    fixed = {name: each if each.is_coordinate else replace(each, hash=None) for name, each in series.fixed.items()}
    return replace(series, mark=SeriesMark(), fixed=fixed)
