"""The head with which a writer goes on from an earlier one. Whatever is refused here is refused before any write."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from ti_flows.store.backends.locations import open_backend
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import Damaged, DifferentJob, NotAStore
from ti_flows.store.format.arrays import ArraySpec
from ti_flows.store.format.checkpoints import Contents
from ti_flows.store.format.head import ATTEMPTS, FORMAT, SERIES, Head
from ti_flows.store.format.series import MAIN, STEP, Fixed, SeriesPlan, StoredSeries, empty_series, folder_of
from ti_flows.store.reading.arrays import read_chunk
from ti_flows.store.writing import schemes
from ti_flows.store.writing.decision import Action, Decision
from ti_flows.store.writing.orphans import foreign_file_among

_NEW_STORE = "Nothing was changed. To go on in a new store, name this one as `continue_from` and choose another output."


def succeed(backend: Backend, old: Head | None, head: Head, action: Action, contents: Contents) -> Head:
    """`head` is the one that the job would have in an empty output."""
    if old is None:  # The survey has looked for the names that every store uses.
        _check_free(backend, {folder_of(name) for name in head.groups if name != MAIN})
        return head
    _check_free(backend, head.owned - old.owned)
    head = replace(head, epoch=old.epoch + 1)
    if action == "start":
        return replace(head, first_epoch=head.epoch, retired=tuple(sorted(old.owned - head.owned)))
    if action == "change":
        checkpoints = tuple(schemes.inherited(backend, old, each, head.identity) for each in old.checkpoints)
    else:
        checkpoints = tuple(schemes.renamed(old, each, head.identity) for each in old.checkpoints)
        for checkpoint in checkpoints:
            if not checkpoint.is_inherited:
                contents.require_in(checkpoint, backend.location)
    head = replace(
        head,
        groups=_continued(backend.location, old.groups, head.groups),
        members=tuple(sorted({*old.members, *head.members})),
        checkpoints=checkpoints,
        first_epoch=old.first_epoch,
        origin=old.origin,
        capped=old.capped,
        time=old.time,
        start_time=old.start_time,
        ends=_ends_in_format_1(backend, old) if old.format == 1 else old.ends,
        end_times=old.end_times,
        parent=old.parent and head.parent and replace(old.parent, output=head.parent.output),
        lineage=old.lineage,
        needs=head.needs or old.needs,
    )
    return replace(head, retired=tuple(sorted(old.owned - head.owned)))


def check_series(output: str, decision: Decision, plans: Mapping[str, SeriesPlan]) -> None:
    """Raises the refusal that these series would meet when the store is claimed. Writes nothing."""
    if decision.action == "nothing":
        return
    backend, old = open_backend(output), decision.head
    _check_free(backend, {folder_of(name) for name in plans if name != MAIN} - (old.owned if old else set()))
    if old and decision.action != "start":
        _continued(backend.location, old.groups, empty_series(plans))


def before_change(old: Head, changed: Head) -> Head:
    """The head under which a changed job tries the checkpoints. It is still the old job's, which can go on with it."""
    return replace(
        old,
        epoch=changed.epoch,
        attempt=changed.attempt,
        target=changed.target,
        until=changed.until,
        ends=changed.ends,
        retired=(*old.retired, *kept_files(old).values()),
        format=FORMAT,
    )


def kept_files(old: Head) -> dict[str, str]:
    """Where a change puts the old job's files."""
    return {key: f"{ATTEMPTS}/{old.epoch:06d}/{key}" for key in old.files}


def _check_free(backend: Backend, names: set[str]) -> None:
    if name := foreign_file_among(backend, names):
        raise NotAStore(f"{backend.location}/{name} was not written by the store, and this job needs its name.")


def _continued(
    location: str, old: Mapping[str, StoredSeries], new: Mapping[str, StoredSeries]
) -> dict[str, StoredSeries]:
    for name in old.keys() - new.keys():
        raise DifferentJob(f"{location} has the series `{name}`, which this job does not save. {_NEW_STORE}")
    return {
        name: _series(f"{location}/{folder_of(name)}", old[name], series) if name in old else series
        for name, series in new.items()
    }


def _series(location: str, old: StoredSeries, new: StoredSeries) -> StoredSeries:
    """Names of dims and units may change. The chunks must stay as they are, whatever this release would choose."""
    once = {name for name, each in old.fixed.items() if not each.is_coordinate}
    still_once = {name for name, each in new.fixed.items() if not each.is_coordinate}
    for name in sorted((old.variables.keys() - new.variables.keys()) | (once - still_once)):
        raise DifferentJob(f"{location} holds `{name}`, which this job does not save in the same way. {_NEW_STORE}")
    variables, starts = {}, dict(old.starts)
    for name, spec in new.variables.items():
        if name in old.variables:
            was = old.variables[name]
            spec = _with_nan(location, name, spec) if name in starts and spec.dtype != was.dtype else spec
            variables[name] = _relabelled(location, name, was, spec, first_axis=1)
        elif old.mark.count:  # Going back to a checkpoint lowers its start.
            variables[name], starts[name] = _with_nan(location, name, spec), old.mark.count
        else:
            variables[name] = spec
    fixed = {name: _fixed(location, name, old.fixed.get(name), each) for name, each in new.fixed.items()}
    return replace(old, variables=variables, fixed=fixed, has_clock=new.has_clock, is_timed=new.is_timed, starts=starts)


def _fixed(location: str, name: str, old: Fixed | None, new: Fixed) -> Fixed:
    if old and not old.is_coordinate:
        return replace(old, spec=_relabelled(location, name, old.spec, new.spec, first_axis=0))
    return old if old and replace(old, hash=None) == new else new


def _relabelled(location: str, name: str, old: ArraySpec, new: ArraySpec, first_axis: int) -> ArraySpec:
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        was, now = (f"{spec.dtype}{list(spec.shape[first_axis:])}" for spec in (old, new))
        raise DifferentJob(f"{location} holds `{name}` as {was}, and this job would save it as {now}. {_NEW_STORE}")
    return replace(new, chunks=old.chunks)


def _with_nan(location: str, name: str, spec: ArraySpec) -> ArraySpec:
    """An array that earlier snapshots lack needs a value that is no result, so integers become floats."""
    dtype = np.dtype(spec.dtype)
    if dtype.kind == "f":
        return spec
    if dtype.itemsize == 8:
        raise DifferentJob(
            f"`{name}` cannot join {location}: earlier snapshots would need NaN, and no float holds every "
            f"{dtype.name}. Nothing was changed. Save it in an entry of `save` with a `name` of its own."
        )
    frame = spec.frame()
    return ArraySpec.whole(frame.shape, np.promote_types(dtype, np.float32).name, frame.dims, frame.units).stacked()


def _ends_in_format_1(backend: Backend, head: Head) -> tuple[int, ...]:
    """It did not record where runs ended, but only those snapshots lie off the grid of `save.every`."""
    every = json.loads(head.identity.facts.get("save.every", "null"))
    return tuple(step for step in _steps(backend, head) if (step % every if every else step))


def _steps(backend: Backend, head: Head) -> Iterator[int]:
    """As far as they can still be read."""
    spec, count = head.variables[STEP], head.series.count
    for first in range(0, count, spec.chunks[0]):
        with contextlib.suppress(Damaged):
            yield from read_chunk(backend, f"{SERIES}/{STEP}", spec, (first // spec.chunks[0],))[
                : count - first
            ].tolist()
