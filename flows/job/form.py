"""The JSON Schema of a deployment's run form. It offers values, and nothing that chooses code or a location."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from ti_flows.errors import JobError
from ti_flows.job.describe import plain
from ti_flows.job.model import SEED, Job, Value

Schema = dict[str, Any]

COMPLETE = "blanks are refused"
"""A key among the default params, which the form does not show but sends back.

It tells a form with a blank from a caller of the API, who names only the params that change. No param has such a name.
"""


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


def overrides(schema: Schema, given: Mapping[str, Any], note: Callable[[str], None]) -> dict[str, Any]:
    """A run's `params`, `steps` and `seed` as overrides of the job. What is missing is refused, or told to `note`.

    The server refuses a blank first, unless its check was switched off or the deployment's form has no such rule.
    """
    params = dict(given.get("params") or {})
    is_complete = params.pop(COMPLETE, False)
    values = {f"params.{name}": value for name, value in params.items()}
    values |= {name: given.get(name) for name in ("steps", SEED)}
    values = {key: value for key, value in values.items() if value is not None}
    fields = dict(schema["properties"])
    fields |= {f"params.{name}": field for name, field in fields.pop("params", {}).get("properties", {}).items()}
    missing = {key: field["default"] for key, field in fields.items() if key not in values}
    if missing and is_complete:
        raise JobError(f"The form gave no value for {', '.join(missing)}. Nothing was run.")
    if missing:
        kept = ", ".join(f"{key}={value}" for key, value in missing.items())
        note(f"This run was given no value for these, so it takes the job file's: {kept}.")
    return values
