"""`sweep.json`: which points a sweep has, and the folder of each. The points' own stores say how far they have got."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from ti_flows import store
from ti_flows.job.model import SEED, Axis, Job, Point, Sweep, Value, canonical, spell

FILE = "sweep.json"
FORMAT = 1


@dataclass(frozen=True)
class Manifest:
    name: str
    sweep: Sweep
    fixed: Mapping[str, Value]
    """The job's own params and seed, in place of which each point puts its values."""
    folders: tuple[str, ...]
    """One for each point, in the sweep's order."""
    errors: Mapping[str, str] = field(default_factory=dict)
    """By folder, for points that failed when they were last tried."""
    earlier: tuple[str, ...] = ()
    """Folders of points that the sweep no longer lists."""
    format: int = FORMAT

    def points(self) -> Iterator[tuple[str, Point]]:
        return zip(self.folders, self.sweep.points(), strict=True)

    def write(self, output: str) -> None:
        store.write_file(store.join(output, FILE), json.dumps(asdict(self)).encode())


def read_manifest(output: str) -> Manifest | None:
    location = store.join(output, FILE)
    if (data := store.read_file(location)) is None:
        return None
    try:
        record = json.loads(data)
        if record["format"] > FORMAT:
            raise store.NotAStore(f"{location} has format {record['format']}, which needs a newer ti-runtime.")
        axes = tuple(Axis(tuple(axis["names"]), _tuples(axis["rows"])) for axis in record["sweep"]["axes"])
        fixed = {name: _tuples(value) for name, value in record["fixed"].items()}
        folders, earlier = tuple(record["folders"]), tuple(record["earlier"])
        # --overwrite deletes stores at these names.
        if len(folders) != Sweep(axes).size or not all(re.fullmatch(r"\w[^/]*", name) for name in folders + earlier):
            raise ValueError("its folders do not match its points")
        return Manifest(record["name"], Sweep(axes), fixed, folders, dict(record["errors"]), earlier)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise store.NotAStore(
            f"{location} is damaged or is not a sweep's ({error}). Move it away, and running the sweep writes it again."
        ) from None


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def new_manifest(job: Job, sweep: Sweep, old: Manifest | None) -> Manifest:
    """A point that `old` has keeps its folder, even if other params are swept now."""
    fixed = {name: canonical(value) for name, value in job.params.items()} | {SEED: job.seed}
    known = {frozenset({**old.fixed, **point}.items()): folder for folder, point in old.points()} if old else {}
    folders = tuple(known.get(frozenset({**fixed, **point}.items())) or _folder(point) for point in sweep.points())
    earlier = {*old.folders, *old.earlier} - set(folders) if old else set()
    return Manifest(job.name, sweep, fixed, folders, earlier=tuple(sorted(earlier)))


def _folder(point: Point) -> str:
    name = ",".join(f"{name}={spell(value).replace(', ', '_')}" for name, value in sorted(point.items()))
    plain = name.replace("[", "").replace("]", "")
    if len(plain.encode()) <= 120:
        return plain
    return f"{plain.encode()[:100].decode(errors='ignore')}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
