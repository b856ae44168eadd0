"""The `extends` key: a job's tree is laid over that of its base, before overrides and before any check."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ti_flows.job import limits, values
from ti_flows.job.comments import comments
from ti_flows.job.document import Node, with_long_needs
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
    whole = chain.pop()
    for each in reversed(chain):
        # A base's comment on a param still says what it means. One on a count of steps described the old count.
        given = each.root.places()
        kept = {key: said for key, said in whole.comments.items() if key.startswith("params.") or key not in given}
        whole = Document(merged(whole.root, each.root), each.path, {**kept, **each.comments})
    entries = {key: node for key, node in whole.root.mapping("the job").items() if key != KEY}
    return replace(whole, root=replace(whole.root, value=entries))


def _base(node: Node, chain: list[Document]) -> Document:
    base = named_document(node, KEY, chain[-1].path.parent)
    for index, earlier in enumerate(chain):
        if os.path.realpath(earlier.path) == os.path.realpath(base.path):
            cycle = " extends ".join(each.root.where.source for each in (*chain[index:], earlier))
            raise node.where.error(f"extends has a cycle: {cycle}.")
    if len(chain) > limits.BASES:
        raise node.where.error(f"the chain of extends is longer than the limit of {limits.BASES} base jobs.")
    return base


def named_document(node: Node, what: str, folder: Path) -> Document:
    """The job file that a key of another names. Its values keep their own folder."""
    if not isinstance(node.value, str):
        raise node.expected(what, "the path of one job file")
    location = values.FileFinder(folder).locate(node, what)
    if "://" in location:
        raise node.where.error(f"{what} must name a job file on this machine.")
    path = Path(location)
    source = str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else location
    document = read_document(path, source, node.where)
    if document.root.value is None:
        raise node.where.error(f"{source} is empty.")
    return replace(document, root=within(document.root, path.parent))


def within(node: Node, folder: Path) -> Node:
    if isinstance(node.value, dict):
        return replace(node, value={key: within(child, folder) for key, child in node.value.items()})
    if isinstance(node.value, list):
        return replace(node, value=[within(child, folder) for child in node.value])
    return replace(node, folder=node.folder or folder)


def merged(base: Node, own: Node) -> Node:
    return _merged(with_long_needs(base), own)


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
