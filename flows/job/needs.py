"""The `needs` and `after` keys, which make a job a pipeline."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from ti_flows import store
from ti_flows.job import extends, limits, values
from ti_flows.job.document import JOB, NEEDS, Node
from ti_flows.job.folders import folder_name
from ti_flows.job.model import SEED, After, Job, canonical
from ti_flows.job.overrides import Change


@dataclass(frozen=True)
class _Link:
    """An entry of `needs`. A job may need its own file, so long as it does not come to the same entry again."""

    file: str
    name: str
    needed: str
    source: str = field(compare=False)
    """What messages call the file."""


@dataclass(frozen=True)
class Trail:
    """The entries that lead to the job that is being loaded."""

    links: tuple[_Link, ...] = ()
    changes: tuple[Change, ...] = ()
    """The overrides that hold for every stage."""
    entries: list[str] = field(default_factory=list)
    """All that have been loaded so far, by any trail."""


Loader = Callable[[extends.Document, list[Change], Trail], Job]


def parse_needs(node: Node, document: extends.Document, trail: Trail, load: Loader) -> dict[str, Job]:
    if not isinstance(node.value, dict | None):
        raise node.expected(NEEDS, "a mapping that names each job, as in {warm: spin_up.yaml}")
    entries = {name: entry for name, entry in node.mapping(NEEDS).items() if entry.value is not None}
    return {name: _need(name, entry, document, trail, load) for name, entry in entries.items()}


def _need(name: str, entry: Node, needing: extends.Document, trail: Trail, load: Loader) -> Job:
    values.identifier(name, "a needed job", entry.where)
    if isinstance(entry.value, list):
        raise entry.expected(f"needs.{name}", "a job file, or a mapping such as {job: spin_up.yaml, params: {n: 64}}")
    folder = needing.path.parent
    keys = dict(extends.within(entry, folder).mapping(name)) if isinstance(entry.value, dict) else {JOB: entry}
    file = keys.pop(JOB, None)
    if file is None and not keys.keys() & {"kernels", extends.KEY}:
        raise entry.where.error(f"needs.{name} needs the key 'job', which names its job file.")
    document = extends.Document(replace(entry, value=keys), folder / name)
    if file:
        document = extends.named_document(file, f"needs.{name}", folder)
    trail = _further(trail, name, entry, needing, document if file else None)
    if not file:
        return load(extends.with_bases(document), list(trail.changes), trail)
    params = keys.pop("params", Node(None, entry.where)).mapping(f"needs.{name}.params")
    document = extends.with_bases(document)
    own_seed = document.root.mapping("the job").get(SEED)
    document = replace(document, root=extends.merged(document.root, replace(document.root, value=keys)))
    changes = [(f"params.{key}", value) for key, value in params.items() if value.value is not None]
    job = load(document, [*changes, *trail.changes], trail)
    differing = {key: canonical(job.params[key]) for key in job.overridden}
    if job.seed != ((own_seed and own_seed.maybe_number()) or 0):
        differing[SEED] = job.seed
    if differing and not ("output" in keys and keys["output"].value is not None):
        return replace(job, output=f"{job.output}-{folder_name(differing)}")
    return job


def _further(trail: Trail, name: str, entry: Node, needing: extends.Document, needed: extends.Document | None) -> Trail:
    """`needed` is None for a job that is written out in its entry."""
    file = os.path.realpath(needed.path) if needed else ""
    link = _Link(os.path.realpath(needing.path), name, file, needing.root.where.source)
    if needed and link in trail.links:
        cycle = " needs ".join(each.source for each in (*trail.links[trail.links.index(link) :], link))
        raise entry.where.error(f"needs has a cycle: {cycle}.")
    if len(trail.links) == limits.NEEDS_DEPTH:
        raise entry.where.error(f"the chain of needs is longer than the limit of {limits.NEEDS_DEPTH} jobs.")
    trail.entries.append(name)
    if len(trail.entries) > limits.NEEDS:
        raise entry.where.error(
            f"the pipeline has more than the limit of {limits.NEEDS} entries of needs. "
            "For many cases of one job, give that job a sweep."
        )
    return replace(trail, links=(*trail.links, link))


def parse_after(node: Node, finder: values.FileFinder) -> After:
    match = re.fullmatch(r"(.+\.py)\s*::?\s*([^\W\d]\w*)(\(\))?", node.text("after"))
    if not match:
        raise node.expected("after", "a Python file and one of its functions, as in summary.py:peaks")
    if "://" in (file := finder.locate(replace(node, value=match[1]), "after")):
        raise node.where.error("the file of after must be on this machine.")
    return After(file, match[2])


def check_reading(job: Job) -> None:
    """Refuses a name that stands for the last state of a job that will not have one."""
    for key, location in job.locations():
        for name, need in job.needs.items():
            if store.real(location) != store.real(need.output):
                continue
            if need.ensemble:
                raise job.where(key).error(
                    f"{name} is an ensemble, whose members have no common state. Name one of its saved arrays, "
                    f"as in {name}/series.zarr/ARRAY."
                )
            if need.sweep:
                example = folder_name(next(need.sweep.points()))
                raise job.where(key).error(f"{name} is a sweep. Name one of its points, as in {name}/{example}.")
            if not need.checkpoint.keep:
                raise job.where(key).error(f"{name} has `checkpoint: false`, so it leaves no state to start from.")


def outputs_of(needs: Mapping[str, Job]) -> dict[str, str]:
    return {name: need.output for name, need in needs.items()}
