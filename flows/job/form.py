"""The JSON Schema of a deployment's run form. It offers values, and nothing that chooses code or a location."""

from collections.abc import Collection
from typing import Any

from ti_flows.job.describe import plain
from ti_flows.job.model import SEED, Job, Value


def form(job: Job, whole: Collection[str]) -> dict[str, Any]:
    """`whole` names the params that take only whole numbers."""
    swept = job.sweep.names if job.sweep else ()
    params = {name: value for name, value in job.params.items() if name not in swept}
    typed = {name: _type(value, name in whole) | {"default": plain(value)} for name, value in params.items()}
    fields: dict[str, dict[str, Any]] = {}
    if params:
        fields["params"] = _object(typed) | {"default": {name: plain(value) for name, value in params.items()}}
    fields["steps"] = {"type": "integer", "minimum": 0, "default": job.steps}
    if SEED not in swept:
        fields[SEED] = {"type": "integer", "minimum": 0, "default": job.seed}
    return _object(fields) | {"title": "Parameters"}


def _object(fields: dict[str, dict[str, Any]]) -> dict[str, Any]:
    properties = {name: field | {"title": name, "position": i} for i, (name, field) in enumerate(fields.items())}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _type(value: Value, whole: bool) -> dict[str, Any]:
    if isinstance(value, tuple):
        return {"type": "array", "items": _type(value[0], whole), "minItems": len(value), "maxItems": len(value)}
    return {"type": "integer" if whole else "number"}
