"""The `files` key: the files that the user's Python reads, by path or by glob pattern."""

import glob
import itertools
import os
from collections.abc import Callable
from pathlib import Path

from ti_flows.job import limits, values
from ti_flows.job.document import Node
from ti_flows.job.text import no_such_file


def parse_files(node: Node, finder: values.FileFinder) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The files, and the absolute paths and patterns that gave them."""
    files: dict[str, None] = {}
    patterns = []
    for item in node.items():
        pattern, found = _matches(item, finder)
        patterns.append(pattern)
        files |= dict.fromkeys(found)
        if len(files) > limits.FILES:
            raise item.where.error(f"files names more than the limit of {limits.FILES:,} files.")
    return tuple(files), tuple(patterns)


def _matches(node: Node, finder: values.FileFinder) -> tuple[str, list[str]]:
    location, text = finder.locate(node, "an entry of files"), node.text("files")
    if "://" in location:
        raise node.where.error("files must be on this machine.")
    if os.path.isfile(location):
        return location, [location]
    if os.path.isdir(location):
        raise node.where.error(f"{location} is a folder. For the files in it, write {text.rstrip('/')}/*.")
    if glob.escape(text) == text:
        raise node.where.error(no_such_file(Path(location)))
    return globbed(node, finder, os.path.isfile)


def globbed(node: Node, finder: values.FileFinder, is_wanted: Callable[[str], bool]) -> tuple[str, list[str]]:
    """The absolute pattern, and what it matches. That is cut short just past the limit."""
    # The job's own folder may have brackets in its name.
    folder = Path(glob.escape(str(node.folder or finder.folder)))
    pattern = values.location(node, "files", folder).replace("\\", "/")
    found = sorted(itertools.islice(filter(is_wanted, glob.iglob(pattern, recursive=True)), limits.FILES + 1))
    if not found:
        raise node.where.error(f"no file matches {finder.locate(node, 'files')}.")
    return pattern, found
