"""The `extends` key: a job's tree is laid over that of its base, before overrides and before any check."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ti_flows.job import limits, values
from ti_flows.job.comments import comments
from ti_flows.job.document import Node
from ti_flows.job.text import read_text
from ti_flows.job.yaml_reader import from_yaml
from ti_flows.messages import Where

KEY = "extends"


@dataclass(frozen=True)
class Document:
    root: Node
    path: Path
    comments: Mapping[str, str] = field(default_factory=dict)


def read_document(path: Path, source: str, where: Where) -> Document:
    """`source` is what messages call the file, and `where` is what asks for it."""
    if path.suffix == ".py":
        raise where.error(f"{path.name} is Python. Give the job file whose `kernels` key names it.")
    text = read_text(path, limits.FILE_BYTES, where)
    root = from_yaml(text, source)
    return Document(root, path, comments(text, root.places()))


def with_bases(document: Document) -> Document:
    chain = [document]
    while (node := chain[-1].root.mapping("the job").get(KEY)) and node.value is not None:
        chain.append(_base(node, chain))
    merged = chain.pop()
    for each in reversed(chain):
        # A base's comment on a param still says what it means. One on a count of steps described the old count.
        given = each.root.places()
        kept = {key: said for key, said in merged.comments.items() if key.startswith("params.") or key not in given}
        merged = Document(_merged(merged.root, each.root), each.path, {**kept, **each.comments})
    entries = {key: node for key, node in merged.root.mapping("the job").items() if key != KEY}
    return replace(merged, root=replace(merged.root, value=entries))


def _base(node: Node, chain: list[Document]) -> Document:
    if isinstance(node.value, list | dict):
        raise node.expected(KEY, "the path of one job file")
    location = values.FileFinder(chain[-1].path.parent).locate(node, KEY)
    if "://" in location:
        raise node.where.error("extends must name a job file on this machine.")
    path = Path(location)
    for index, earlier in enumerate(chain):
        if os.path.realpath(earlier.path) == os.path.realpath(path):
            cycle = " extends ".join(each.root.where.source for each in (*chain[index:], earlier))
            raise node.where.error(f"extends has a cycle: {cycle}.")
    if len(chain) > limits.BASES:
        raise node.where.error(f"the chain of extends is longer than the limit of {limits.BASES} base jobs.")
    source = str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else location
    base = read_document(path, source, node.where)
    if base.root.value is None:
        raise node.where.error(f"{source} is empty.")
    return replace(base, root=_within(base.root, path.parent))


def _within(node: Node, folder: Path) -> Node:
    if isinstance(node.value, dict):
        return replace(node, value={key: _within(child, folder) for key, child in node.value.items()})
    if isinstance(node.value, list):
        return replace(node, value=[_within(child, folder) for child in node.value])
    return replace(node, folder=folder)


def _merged(base: Node, own: Node) -> Node:
    if not (isinstance(base.value, dict) and isinstance(own.value, dict)):
        return own
    entries = dict(base.value)
    for key, node in own.value.items():
        if key not in entries:
            entries[key] = node
        elif node.value is None:
            del entries[key]
        else:
            entries[key] = _merged(entries[key], node)
    return replace(own, value=entries)
