"""Dotted overrides, such as `params.alpha=0.1`, applied to a job's tree before it is checked."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ti_flows.job import limits
from ti_flows.job.document import Node, with_long_needs
from ti_flows.job.objects import from_python
from ti_flows.job.yaml_reader import from_yaml
from ti_flows.messages import Where, suggest

Overrides = Mapping[str, object] | Sequence[str]
Change = tuple[str, Node]

_ALSO_PARAMS = ("steps", "step", "seed", "name", "init")
"""Keys of a job that are taken as such, even if a param has the same name."""


def parse(overrides: Overrides) -> list[Change]:
    if isinstance(overrides, Mapping):
        return [(key, from_python(value, Where(f"override {key}"), key=key)) for key, value in overrides.items()]
    return [_parse(text) for text in ([overrides] if isinstance(overrides, str) else overrides)]


def apply(root: Node, changes: Iterable[Change]) -> Node:
    for key, value in changes:
        path = _path(key)
        if not all(path) or len(path) > limits.DEPTH:
            raise value.where.error("expected a key such as `steps` or `params.alpha`.")
        _check_declared(root, path, value)
        root = _put(with_long_needs(root), path, value)
    return root


def _path(key: str) -> list[str]:
    """A sweep's entry for an input has dots in its own name."""
    if match := re.fullmatch(r"((?:.+\.)?(?:sweep|ensemble)(?:\.zip)?)\.(arrays\.[^.]+\.from)(\.\d+)?", key):
        return [*match[1].split("."), match[2], *([match[3][1:]] if match[3] else [])]
    return key.split(".")


def _parse(text: str) -> Change:
    key, equals, value = text.partition("=")
    where = Where(f"override {key.strip()}")
    if not equals:
        raise where.error("expected key=value.")
    if key.strip() == "output" and not value.strip():  # Such as `output=$UNSET`, which must not choose another store.
        raise where.error("the value is blank. Give a folder, or null for runs/NAME.")
    if value.lstrip().startswith(("[", "{", '"', "'")) or value.strip() in ("", "null", "~"):
        return key.strip(), replace(from_yaml(value, where.source, lines=False), where=where)
    # As YAML, a path would be cut at " #" and `*/5 * * * *` would be an alias.
    return key.strip(), Node(value, where)


def _check_declared(root: Node, path: list[str], value: Node) -> None:
    """Any name is legal under `params` and `derived`, so a misspelt override would otherwise do nothing, silently."""
    keys = root.mapping("the job")
    declared = {key: keys[key].mapping(key) if key in keys else {} for key in ("params", "derived")}
    homes = [f"{key}.{name}" for key, names in declared.items() for name in path[:2][-1:] if name in names]
    hint = f" Did you mean '{homes[0]}'?" if homes else ""
    if len(path) == 1 and homes and path[0] not in _ALSO_PARAMS:
        raise value.where.error(f"unknown key '{path[0]}'.{hint}")
    if len(path) > 1 and path[0] in declared and path[1] not in (names := declared[path[0]]):
        kind = "param" if path[0] == "params" else "derived value"
        raise value.where.error(f"the job has no {kind} '{path[1]}'.{hint or suggest(path[1], names)}")


def _put(node: Node, path: list[str], value: Node) -> Node:
    if not path:
        return value
    key, rest = path[0], path[1:]
    if isinstance(node.value, list):
        if not key.isdecimal() or int(key) >= len(node.value):
            raise value.where.error(f"'{key}' is not an index of a list of {len(node.value)} (the first is 0).")
        items = list(node.value)
        items[int(key)] = _put(items[int(key)], rest, value)
        return replace(node, value=items)
    entries = node.value if isinstance(node.value, dict) else {}
    return replace(node, value=entries | {key: _put(entries.get(key, Node(None, value.where)), rest, value)})
