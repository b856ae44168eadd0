"""A `Job` as the data of a job file again. Loading that data gives an equal job, from any folder."""

import io
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter
from ti_flows.job import fit, params, temporary
from ti_flows.job.model import (
    SEED,
    SERIES,
    Array,
    Call,
    CheckpointSettings,
    Coordinate,
    Every,
    GraphCall,
    Item,
    Job,
    Param,
    Save,
    Sweep,
    step_limit,
)
from ti_flows.job.numbers import plain as plain
from ti_flows.job.numbers import typed
from ti_flows.job.values import by_need

_Source = Callable[[Any], Any]


def describe(job: Job) -> dict[str, Any]:
    """The jobs that it needs stand within it."""
    outputs = {name: need.output for name, need in job.needs.items()}

    def source(given: Any) -> Any:
        return by_need(given, outputs) if isinstance(given, str) else given

    values = {name: typed(value, job.param_types.get(name)) for name, value in job.params.items()}
    return _present(
        {
            "name": job.name,
            "arch": job.arch,
            "seed": job.seed,
            "kernels": job.kernels,
            "files": list(job.file_patterns or job.files) or None,
            "params": {name: _param(value) for name, value in values.items()} or None,
            "derived": dict(job.derived) or None,
            "model": job.model and str(job.model),
            "arrays": {name: _array(array, source) for name, array in job.arrays.items()} or None,
            "coords": {dim: _coordinate(coordinate, source) for dim, coordinate in job.coords.items()} or None,
            "init": [_item(item) for item in job.init] or None,
            "step": [_item(item) for item in job.step],
            "steps": job.steps_formula or step_limit(job),
            "clock": job.clock,
            "until": job.until and _present(vars(job.until)),
            "save": _saves(job),
            "checkpoint": _checkpoint(job.checkpoint),
            "output": job.output,
            "continue_from": source(job.continue_from),
            "sweep": job.sweep and _sweep(job, job.sweep, job.sweep_recipes, source),
            "ensemble": job.ensemble and _sweep(job, job.ensemble, job.ensemble_recipes, source),
            "fit": job.fit and fit.described(job.fit),
            "schedule": job.schedule and _present(vars(job.schedule)),
            "needs": {name: describe(need) for name, need in job.needs.items()} or None,
            "after": job.after and str(job.after),
        }
    )


def for_kernels(job: Job) -> Job:
    """A job that runs no Python, in the spelling of the first stores, in which true is 1."""

    def numeric(item: Item) -> Item:
        if isinstance(item, Call):
            return item.for_kernel()
        return item if isinstance(item, GraphCall) else replace(item, body=tuple(map(numeric, item.body)))

    return replace(job, param_types={}, init=tuple(map(numeric, job.init)), step=tuple(map(numeric, job.step)))


def to_yaml(job: Job) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = None
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = 10_000
    text = io.StringIO()
    notes, data = temporary.recorded(describe(job))
    yaml.dump(data, text)
    return notes + text.getvalue()


class _Representer(SafeRepresenter):
    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> Any:
        """The library would write `{text: ??}`, which it cannot read."""
        return super().represent_scalar(tag, value, "'" if value.startswith(("?", ":")) else style, anchor)


def _param(value: Param) -> Any:
    return params.described(value) if isinstance(value, str) else plain(value)


def _present(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if value is not None}


def _array(array: Array, source: _Source) -> dict[str, Any]:
    return _present(
        {
            "is": array.path,
            "dtype": array.dtype,
            "texture": array.texture,
            "shape": plain(array.shape),
            "element": list(array.element) or None,
            "dims": list(array.dims) or None,
            "units": array.units,
            "from": source(array.source if array.is_filled else array.source or None),
        }
    )


def _item(item: Item) -> str | dict[str, Any]:
    if isinstance(item, Call):
        return str(item)
    if isinstance(item, GraphCall):
        return _present({"graph": item.name, "with": {name: plain(value) for name, value in item.given} or None})
    if isinstance(item, Every):
        return {"every": item.count, "do": [_item(inner) for inner in item.body]}
    head = {"repeat_while": item.flag, "max": item.count} if item.flag else {"repeat": item.count}
    return {**head, "do": [_item(inner) for inner in item.body]}


def _coordinate(coordinate: Coordinate, source: _Source) -> dict[str, Any]:
    spacing = {"start": coordinate.start, "step": coordinate.step}
    return _present(spacing | {"from": source(coordinate.source), "units": coordinate.units})


def _saves(job: Job) -> dict[str, Any] | list[dict[str, Any]]:
    """A list keeps its order, so that `save.1.every` means for a loaded job what it means for the file."""
    if job.save.key == "save" and not job.named_saves:
        return _save(job.save)
    saves = job.named_saves if job.save.key == "save" and job.save == Save() else job.saves
    return [_save(save) for save in sorted(saves, key=lambda save: int(save.key.partition(".")[2] or 0))]


def _save(save: Save) -> dict[str, Any]:
    return _present(
        {
            "name": None if save.name == SERIES else save.name,
            "arrays": list(save.arrays),
            "once": list(save.once) or None,
            "every": save.every if save.period is None else {"time": save.period},
            "check_finite": save.check_finite,
            "reduce": list(save.reduce) or None,
        }
    )


def _checkpoint(checkpoint: CheckpointSettings) -> dict[str, Any] | bool:
    if not checkpoint.keep:
        return False
    every = checkpoint.steps_formula or checkpoint.steps or f"{checkpoint.seconds:f}".rstrip("0").rstrip(".") + "s"
    return {"every": every, "keep": checkpoint.keep}


def _sweep(job: Job, sweep: Sweep, recipes: Mapping[str, Any], source: _Source) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for axis in sweep.axes:
        if isinstance(sample := recipes.get(axis.names[0]), dict) and "method" in sample:
            entries["sample"] = sample
            continue
        columns = {}
        for i, name in enumerate(axis.names):
            if swept := job.swept_inputs.get(name):
                columns[f"arrays.{swept.array}.from"] = list(map(source, recipes[name]))
            elif name in recipes:
                columns["seeds" if name == SEED else name] = recipes[name]
            else:
                columns[name] = [plain(row[i]) for row in axis.rows]
        entries |= {"zip": columns} if len(columns) > 1 else columns
    return entries
