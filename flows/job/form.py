"""A deployment's run form as JSON Schema, and what it sends. It offers values, and no choice of code or location.

Prefect's number boxes lose what is typed. One goes blank at the `e` of `1e-4`, and another reads `1e5` as 15. An empty
box is left out of the request, and the server then puts the deployment's default in its place. A field with no `type`
gets a JSON box instead, which takes `1e-4`, and whose blank removes the default, so that `required` sees it.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from ti_flows.job import limits
from ti_flows.job.describe import plain
from ti_flows.job.model import SEED, Job, Param
from ti_flows.markdown import literal
from ti_flows.messages import JobError, counted

Schema = dict[str, Any]

COMPLETE = "blanks are refused"
"""A key among the default params, which the form does not show but sends back.

It tells a form with a blank from a caller of the API, who names only the params that change. No param has such a name.
"""
_HOW_TO_TYPE = "Every box needs a value, written like 20, 0.5, 1e-4 or [0, -9.8]."


def form(job: Job, whole: Collection[str]) -> Schema:
    """`whole` names the params that take only whole numbers."""
    swept = job.sweep.names if job.sweep else ()
    sweep = f"This job is a sweep of {counted(job.sweep.size, 'point')} over {', '.join(swept)}." if job.sweep else ""
    fields: dict[str, Schema] = {}
    if params := {name: value for name, value in job.params.items() if name not in swept}:
        fields["params"] = _params(job, params, whole) | _help(sweep, _HOW_TO_TYPE)
    going_on = job.schedule and job.schedule.mode == "continue"
    steps = (
        f"Steps to {'add to' if going_on else 'run in'} each point." if sweep else "Steps to add." if going_on else ""
    )
    fields["steps"] = _count(job.steps, limits.STEPS) | _help("" if params else sweep, steps, job.comments.get("steps"))
    if SEED not in swept:
        meaning = job.comments.get(SEED) or f"Starts the random numbers. From 0 to {limits.SEED}."
        fields[SEED] = _count(job.seed, limits.SEED) | _help(meaning)
    return _object(fields) | {"title": "Parameters", "required": list(fields)} | _help(sweep)


def _params(job: Job, params: Mapping[str, Param], whole: Collection[str]) -> Schema:
    fields = {}
    for name, value in params.items():
        box = _json_box(_type(value, name in whole))
        fields[name] = box | {"default": plain(value)} | _help(job.comments.get(f"params.{name}"))
    return _object(fields) | {
        "default": {name: plain(value) for name, value in params.items()} | {COMPLETE: True},
        "patternProperties": {f"^{COMPLETE}$": {"const": True}},
        "if": {"required": [COMPLETE]},
        "then": {"required": list(params)},
    }


def _count(default: int, most: int) -> Schema:
    return _json_box({"type": "integer"}) | {"minimum": 0, "maximum": most, "default": default}


def _json_box(kind: Schema) -> Schema:
    """The server still checks the type, but the UI does not see it."""
    return {"if": True, "then": kind}


def _help(*sentences: str | None) -> Schema:
    text = " ".join(literal(sentence) for sentence in sentences if sentence)
    return {"description": text} if text else {}


def _object(fields: dict[str, Schema]) -> Schema:
    properties = {name: field | {"title": name, "position": i} for i, (name, field) in enumerate(fields.items())}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _type(value: Param, whole: bool) -> Schema:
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
