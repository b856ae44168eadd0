"""`sweep.json`: which points a sweep has, and the folder of each. The points' own stores say how far they have got."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ti_flows import store
from ti_flows.job.folders import folder_name
from ti_flows.job.model import SEED, Job, Point, Sweep, Value, canonical
from ti_flows.store.format import records

FILE = "sweep.json"
FORMAT = 2
"""Format 2 may hold text. A manifest without any is written as format 1, which earlier releases open."""


@dataclass(frozen=True)
class Manifest:
    name: str
    sweep: Sweep
    fixed: Mapping[str, Value | str]
    """The job's own params and seed, in place of which each point puts its values."""
    folders: tuple[str, ...]
    """One for each point, in the sweep's order."""
    errors: Mapping[str, str] = field(default_factory=dict)
    """By folder, for points that failed when they were last tried."""
    earlier: tuple[str, ...] = ()
    """Folders of points that the sweep no longer lists."""
    format: int = 1

    def points(self) -> Iterator[tuple[str, Point]]:
        return zip(self.folders, self.sweep.points(), strict=True)

    def write(self, output: str) -> None:
        store.write_file(store.join(output, FILE), records.dumps(self).encode())


def read_manifest(output: str) -> Manifest | None:
    location = store.join(output, FILE)
    if (data := store.read_file(location)) is None:
        return None
    try:
        manifest = records.loads(Manifest, data, newest_format=FORMAT)
        are_plain = all(map(re.compile(r"\w[^/]*").fullmatch, manifest.folders + manifest.earlier))
        if len(manifest.folders) != manifest.sweep.size or not are_plain:  # --overwrite deletes stores at these names.
            raise records.Malformed("its folders do not match its points")
    except records.TooNew as error:
        raise store.NotAStore(f"{location} has format {error.format}, which needs a newer ti-runtime.") from None
    except records.Malformed as error:
        raise store.NotAStore(
            f"{location} is damaged or is not a sweep's ({error}). Move it away, and running the sweep writes it again."
        ) from None
    return manifest


def new_manifest(job: Job, sweep: Sweep, old: Manifest | None) -> Manifest:
    """A point that `old` has keeps its folder, even if other params are swept now."""
    fixed = {name: canonical(value) for name, value in job.params.items()} | {SEED: job.seed}
    known = {frozenset({**old.fixed, **point}.items()): folder for folder, point in old.points()} if old else {}
    folders = tuple(known.get(frozenset({**fixed, **point}.items())) or folder_name(point) for point in sweep.points())
    earlier = {*old.folders, *old.earlier} - set(folders) if old else set()
    has_text = any(isinstance(value, str) for value in (*fixed.values(), *next(sweep.points()).values()))
    return Manifest(job.name, sweep, fixed, folders, earlier=tuple(sorted(earlier)), format=2 if has_text else 1)
