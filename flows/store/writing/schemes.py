"""Whether a store holds this job, also where the store's identity is of another scheme.

Two schemes' hashes of kernels cannot be compared, and stored code is never run. So what the store holds is compared
instead: its other facts, the calls in its `job.yaml`, and the syntax trees of its `source/`.
"""

import ast
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import xxhash
from ti_flows.store.backends.protocol import Backend
from ti_flows.store.errors import DifferentJob
from ti_flows.store.format.head import JOB, SOURCE, Checkpoint, Head
from ti_flows.store.format.identity import FIELD, Evidence, Identity

_IN_EVERY_SCHEME = ("arrays", "inputs", "params", "save", "seed")


def differences(backend: Backend, head: Head, identity: Identity) -> list[str]:
    """One line for each way in which the job differs from the stored one."""
    if head.identity.scheme == identity.scheme:
        return identity.differences(head.identity)
    if identity.evidence is None:
        return [f"its identity is of scheme {head.identity.scheme}, and this job's of scheme {identity.scheme}"]
    lines = _facts(head, identity, identity.evidence)
    if head.checkpoints or head.series.count:  # Otherwise its files may not have been written, and nothing can be lost.
        lines += [*_calls(backend, head, identity.evidence.job), *_sources(backend, head, identity.evidence.sources)]
    return lines


def renamed(head: Head, checkpoint: Checkpoint, identity: Identity) -> Checkpoint:
    """With its fields under the names that this job gives them. No file moves."""
    paths = _field_paths(head, identity)
    return replace(checkpoint, arrays={paths.get(name, name): array for name, array in checkpoint.arrays.items()})


def inherited(backend: Backend, head: Head, checkpoint: Checkpoint, identity: Identity) -> Checkpoint:
    """A checkpoint of the stored job, as another job takes it over."""
    has_fields = any(f"arrays.{name}" not in head.identity.facts for name in checkpoint.arrays)
    if identity.evidence and head.identity.scheme != identity.scheme and has_fields:
        for line in _sources(backend, head, identity.evidence.sources, _outline):
            raise DifferentJob(
                f"An earlier release wrote {backend.location}, and knew fields only by the order in which they were "
                f"made. That order may have changed outside the kernels ({line}). Run the old job one step further "
                "with this release, and then make the change."
            )
    keys = {f"inputs.{label}{FIELD}": f"inputs.{path}{FIELD}" for label, path in _field_paths(head, identity).items()}
    facts = {keys.get(key, key): text for key, text in (checkpoint.facts or head.identity.facts).items()}
    if head.identity.scheme != identity.scheme:  # Its hashes of kernels would pass for edits.
        facts = {key: text for key, text in facts.items() if not key.startswith("kernels.")}
    return replace(renamed(head, checkpoint, identity), facts=facts)


def _field_paths(head: Head, identity: Identity) -> Mapping[str, str]:
    return identity.evidence.field_paths if identity.evidence and head.identity.scheme != identity.scheme else {}


def _facts(head: Head, identity: Identity, evidence: Evidence) -> list[str]:
    """Scheme 1 had no fact for a field of zeros, nor for one that no kernel used, and counted those only printed."""

    def comparable(facts: Mapping[str, str]) -> dict[str, str]:
        return {k: v for k, v in facts.items() if k.partition(".")[0] in _IN_EVERY_SCHEME and not k.endswith(FIELD)}

    was, now = comparable(head.identity.facts), comparable(identity.facts)
    for label, path in evidence.field_paths.items():
        stored, key = head.identity.facts.get(f"inputs.{label}{FIELD}"), f"inputs.{path}{FIELD}"
        if stored or any(label in checkpoint.arrays for checkpoint in head.checkpoints):
            was[key], now[key] = stored or "", identity.facts.get(key, "")
    return Identity(now).differences(Identity(was))


def _kept(backend: Backend, head: Head, key: str) -> bytes | None:
    """A file as the store wrote it. Its hash is not yet known if the writer was killed early."""
    data, expected = backend.read(key), head.files.get(key)
    return data if data is None or expected in (None, xxhash.xxh3_128_hexdigest(data)) else None


def _lost(key: str) -> str:
    return f"{key}: it is missing or has been edited, and only it can tell what an earlier release ran"


def _calls(backend: Backend, head: Head, job: Mapping[str, Any]) -> Iterator[str]:
    from ruamel.yaml import YAML

    if (data := _kept(backend, head, JOB)) is None:
        yield _lost(JOB)
        return
    stored = YAML(typ="safe", pure=True).load(data)
    for phase in ("init", "step"):
        if stored.get(phase) != job.get(phase):
            yield f"{phase}: the calls differ from those in the store's {JOB}"
    for name, array in job.get("arrays", {}).items():
        was, now = (each.get("texture", "none").lower() for each in (stored.get("arrays", {}).get(name, array), array))
        if was != now:
            yield f"arrays.{name}.texture: {was} in the store, {now} in this job"


def _sources(
    backend: Backend, head: Head, sources: Mapping[str, bytes], reduce: Callable[[ast.AST], None] = lambda _: None
) -> Iterator[str]:
    now = {f"{SOURCE}/{name}": _essence(name, data, reduce) for name, data in sources.items()}
    for position, key in enumerate(key for key in head.files if key != JOB):
        # The first file is the one that is run. It, or a module's folder, may have been renamed.
        candidates = list(now.values())[:1] if position == 0 else [now[key]] if key in now else now.values()
        if (data := _kept(backend, head, key)) is None:
            yield _lost(key)
        elif _essence(key, data, reduce) not in candidates:
            yield f"{key}: the code differs from this copy in more than comments"


def _essence(name: str, data: bytes, reduce: Callable[[ast.AST], None]) -> str | bytes:
    """Python without its comments, docstrings and layout. Any other file as it is."""
    from ti_runtime import tooling  # Reading a store needs no compiler.

    try:
        tree = tooling.parse(data) if name.endswith(".py") else None
    except (SyntaxError, ValueError):
        tree = None
    if tree is None:
        return data
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
        reduce(node)
    return ast.dump(tree)


def _outline(node: ast.AST) -> None:
    """Leave out what has no say in which fields are made: kernels, funcs, and the values of floats."""
    if isinstance(node, ast.Module | ast.ClassDef):
        node.body = [each for each in node.body if not _is_device_code(each)]
    elif isinstance(node, ast.Constant) and isinstance(node.value, float):
        node.value = 0.0


def _is_device_code(node: ast.stmt) -> bool:
    decorators = node.decorator_list if isinstance(node, ast.FunctionDef) else []
    return any(isinstance(each, ast.Attribute) and each.attr in ("kernel", "func") for each in decorators)
