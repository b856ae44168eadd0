"""Whether a stage's stores were made from the results that the stages before it have now."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from ti_flows import store
from ti_flows.batch.manifest import read_manifest
from ti_flows.batch.summary import result_stamp
from ti_flows.pipelines.graph import Input, Stage
from ti_flows.store.reading.after import read_after


def stamp_of(given: Input) -> str | None:
    """None unless it is finished."""
    if not given.is_after:
        return result_stamp(given.output)
    record = read_after(given.output)
    return record.stamp if record and record.is_finished else None


def made_from(inputs: Mapping[str, Input]) -> dict[str, store.Need]:
    needs = {}
    for name, given in inputs.items():
        if (stamp := stamp_of(given)) is None:
            raise store.BadInput(f"{given.output} holds no finished result of {given.stage}.")
        needs[name] = store.Need(given.output, stamp)
    return needs


def heads_of(output: str) -> Iterator[store.Head]:
    """Of a run, or of the points of a sweep that have begun."""
    manifest = read_manifest(output)
    for each in (
        [store.join(output, folder) for folder in (*manifest.folders, *manifest.earlier)] if manifest else [output]
    ):
        with suppress(store.Damaged):  # The check of the output knows what that means.
            if (head := store.read_head(each)) and head.identity.facts:
                yield head


def outdated(stage: Stage, needs: Mapping[str, store.Need]) -> list[str]:
    """One line for each of `needs` that has changed since the stage's results were made."""
    reasons: dict[str, str] = {}
    newest = {name: store.read_head(need.output) for name, need in needs.items()}
    for head in heads_of(stage.job.output) if needs else ():
        stamps = {each.stamp for each in head.needs.values()}
        for name, need in needs.items():
            if name in head.needs:
                has_changed = head.needs[name].stamp != need.stamp
            elif need.stamp in stamps:  # It had another name.
                continue
            elif not stage.inputs[name].is_read:
                reasons[name] = f"it was made before it needed {name}"
                continue
            else:
                has_changed = _began_earlier(head, need.output, newest[name])
            if has_changed:
                reasons[name] = f"{name} has changed"
    return list(reasons.values())


def _began_earlier(head: store.Head, output: str, other: store.Head | None) -> bool:
    """For a store that named the other run by its path. A change of its values shows in the store's identity."""
    if not (other and other.checkpoints):
        return False
    last, place = other.checkpoints[-1], store.real(output)
    if head.parent and head.parent.checkpoint and store.real(head.parent.output) == place:
        return (head.parent.origin, head.parent.checkpoint) != (other.origin, last.path)
    branches = (each for each in head.branches.values() if each.is_newest and store.real(each.output) == place)
    return any(each.step != last.step for each in branches)
