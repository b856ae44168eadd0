"""A deployment's run form as JSON Schema, and what it sends. It offers values, and no choice of code or location.

Prefect's number boxes lose what is typed. One goes blank at the `e` of `1e-4`, and another reads `1e5` as 15. An empty
box is left out of the request, and the server then puts the deployment's default in its place. A field with no `type`
gets a JSON box instead, which takes `1e-4`, and whose blank removes the default, so that `required` sees it.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from ti_flows.job import limits
from ti_flows.job.describe import plain
from ti_flows.job.model import SEED, STEPS, Job, Param, Sweep, step_limit
from ti_flows.markdown import literal
from ti_flows.messages import JobError, counted

Schema = dict[str, Any]

COMPLETE = "blanks are refused"
"""A key among the default params, which the form does not show but sends back.

It tells a form with a blank from a caller of the API, who names only the params that change. No param has such a name.
"""
UNTIL_TIME = "until_time"
"""The field for `until.time`, which must be named like a Python argument."""
_HOW_TO_TYPE = "Every box needs a value, written like 20, 0.5, 1e-4 or [0, -9.8]."


def form(job: Job, whole: Collection[str]) -> Schema:
    """`whole` names the params that take only whole numbers."""
    swept = job.varied
    sweep = f"This job is a sweep of {counted(job.sweep.size, 'point')} over {_names(job.sweep)}." if job.sweep else ""
    if job.ensemble:
        members = f"an ensemble of {counted(job.ensemble.size, 'member')} over {_names(job.ensemble)}."
        sweep = f"{sweep} Each is {members}" if sweep else f"This job is {members}"
    if job.needs:
        sweep = f"{sweep} It needs {', '.join(job.needs)}. The values here change nothing that it needs.".lstrip()
    fields: dict[str, Schema] = {}
    if params := {name: value for name, value in job.params.items() if name not in swept}:
        fields["params"] = _params(job, params, whole) | _help(sweep, _HOW_TO_TYPE)
    for name, (box, meaning) in _ends(job).items():
        intro = "" if fields else sweep
        fields[name] = box | _help(intro, meaning, job.comments.get(key_of(name)))
    if SEED not in swept:
        meaning = job.comments.get(SEED) or f"Starts the random numbers. From 0 to {limits.SEED}."
        fields[SEED] = _count(job.seed, limits.SEED) | _help(meaning)
    return _object(fields) | {"title": "Parameters", "required": list(fields)} | _help(sweep)


def _names(sweep: Sweep) -> str:
    return ", ".join(sweep.names)


def key_of(field: str) -> str:
    """The job's key for a field of the form."""
    return "until.time" if field == UNTIL_TIME else field


def _ends(job: Job) -> dict[str, tuple[Schema, str]]:
    """The boxes that say when a run ends, with their help. Arithmetic gets none, because it follows the params."""
    going_on = job.schedule and job.schedule.mode == "continue"
    each = f" {'to' if going_on else 'in'} each point" if job.sweep else ""
    ends = {}
    are_swept = STEPS in job.varied and STEPS not in job.params
    if not (job.steps_formula or are_swept) and step_limit(job) is not None:
        meaning = f"{'The most steps' if job.until else 'Steps'} to {'add' if going_on else 'run'}{each}."
        ends["steps"] = _count(job.steps, limits.STEPS), meaning if going_on or job.sweep or job.until else ""
    if job.until and isinstance(job.until.time, int | float):
        meaning = f"Simulated time to {'add' if going_on else 'reach'}{each}."
        ends[UNTIL_TIME] = _json_box({"type": "number"}) | {"default": job.until.time}, meaning
    return ends


def _params(job: Job, params: Mapping[str, Param], whole: Collection[str]) -> Schema:
    fields = {}
    for name, value in params.items():
        box = _json_box(_type(value, name in whole)) | {"default": plain(value)}
        if isinstance(value, str):
            box = {"type": "string", "maxLength": limits.TEXT_CHARACTERS, "default": value}
        elif job.param_types.get(name) is bool and value in (0, 1):  # Callers of the API may still send 1 and 0.
            box = _json_box({"type": ["boolean", box["then"]["type"]]}) | {"default": bool(value)}
        fields[name] = box | _help(job.comments.get(f"params.{name}"))
    return _object(fields) | {
        "default": {name: field["default"] for name, field in fields.items()} | {COMPLETE: True},
        "patternProperties": {f"^{COMPLETE}$": {"const": True}},
        "if": {"required": [COMPLETE]},
        "then": {"required": [name for name, value in params.items() if value != ""]},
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
    """A run's values as overrides of the job. What is missing is refused, or told to `note`.

    The server refuses a blank first, unless its check was switched off or the deployment's form has no such rule.
    """
    params = dict(given.get("params") or {})
    is_complete = params.pop(COMPLETE, False)
    values = {f"params.{name}": value for name, value in params.items()}
    values |= {key_of(name): given.get(name) for name in ("steps", UNTIL_TIME, SEED)}
    values = {key: value for key, value in values.items() if value is not None}
    fields = {key_of(name): field for name, field in schema["properties"].items()}
    fields |= {f"params.{name}": field for name, field in fields.pop("params", {}).get("properties", {}).items()}
    missing = {key: field["default"] for key, field in fields.items() if key not in values and field["default"] != ""}
    if missing and is_complete:
        raise JobError(f"The form gave no value for {', '.join(missing)}. Nothing was run.")
    if missing:
        kept = ", ".join(f"{key}={value}" for key, value in missing.items())
        note(f"This run was given no value for these, so it takes the job file's: {kept}.")
    return values
