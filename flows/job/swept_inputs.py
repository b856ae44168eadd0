"""`arrays.NAME.from` as an entry of a sweep: its files, and the label that stands for each."""

import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from ti_flows.job import files, values
from ti_flows.job.document import Node


def array_of(key: str) -> str | None:
    match = re.fullmatch(r"arrays\.([^.]+)\.from", key)
    return match[1] if match else None


def arrays_in(sweep: Node) -> set[str]:
    """Those whose `from` the sweep gives."""
    entries = sweep.mapping("sweep")
    zipped = entries["zip"].value if "zip" in entries else None
    entries = entries | (zipped if isinstance(zipped, dict) else {})
    return {name for key, entry in entries.items() if (name := array_of(key)) and entry.value is not None}


def parse_inputs(node: Node, what: str, finder: values.FileFinder) -> tuple[list[tuple[str, str]], list[str]]:
    """Each input's label and location, and the locations and patterns that gave them."""
    if isinstance(node.value, dict) or not node.items():
        raise node.expected(what, "a list of inputs, or a glob such as depths/*.nc")
    locations, patterns = [], []
    for item in node.items():
        if item.maybe_number() is not None:
            raise item.where.error(f"{what} lists files. To vary a number, sweep a param that `init` takes.")
        pattern = location = finder.source(item, f"a value of {what}")
        found, text = [location], item.text(what)
        if glob.escape(text) != text and not os.path.exists(location):
            if "://" in location or finder.need_of(text):
                raise item.where.error("a glob finds files that are on this machine now. List these inputs.")
            pattern, found = files.globbed(item, finder, os.path.exists)
        locations += found
        patterns.append(pattern)
    named = [values.by_need(location, finder.needs) for location in locations]
    return list(zip(_labels(named), locations, strict=True)), patterns


def _labels(locations: Sequence[str]) -> list[str]:
    """The least of each path that tells it from the others, so that a label outlasts a move of the job's folder."""
    paths = {location: PurePosixPath(location).parts for location in locations}
    lengths = {location: _least_length(location, parts) for location, parts in paths.items()}
    while True:
        labels = {location: str(PurePosixPath(*parts[-lengths[location] :])) for location, parts in paths.items()}
        counts = Counter(labels.values())
        if not (alike := [each for each in paths if counts[labels[each]] > 1 and lengths[each] < len(paths[each])]):
            return [labels[location] for location in locations]
        lengths |= {location: lengths[location] + 1 for location in alike}


def _least_length(location: str, parts: Sequence[str]) -> int:
    """A needed job keeps its name, and an array within a file the name of that file."""
    if not location.startswith(("/", "s3://")):
        return len(parts)
    return 2 if len(parts) > 1 and not PurePosixPath(parts[-1]).suffix and PurePosixPath(parts[-2]).suffix else 1
