"""A `Job` as the data of a job file again. Loading that data gives an equal job, from any folder."""

import io
from typing import Any

from ruamel.yaml import YAML
from ti_flows.job.model import Array, Call, CheckpointSettings, Every, GraphCall, Item, Job, Sweep
from ti_flows.job.model import plain as plain


def describe(job: Job) -> dict[str, Any]:
    return _present(
        {
            "name": job.name,
            "arch": job.arch,
            "seed": job.seed,
            "kernels": job.kernels,
            "params": {name: plain(value) for name, value in job.params.items()} or None,
            "arrays": {name: _array(array) for name, array in job.arrays.items()} or None,
            "init": [_item(item) for item in job.init] or None,
            "step": [_item(item) for item in job.step],
            "steps": job.steps,
            "save": _present(
                {"arrays": list(job.save.arrays), "every": job.save.every, "check_finite": job.save.check_finite}
            ),
            "checkpoint": _checkpoint(job.checkpoint),
            "output": job.output,
            "sweep": job.sweep and _sweep(job.sweep),
            "schedule": job.schedule and _present(vars(job.schedule)),
        }
    )


def to_yaml(job: Job) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = None
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = 10_000
    text = io.StringIO()
    yaml.dump(describe(job), text)
    return text.getvalue()


def _present(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if value is not None}


def _array(array: Array) -> dict[str, Any]:
    return _present(
        {
            "dtype": array.dtype,
            "texture": array.texture,
            "shape": plain(array.shape),
            "element": list(array.element) or None,
            "dims": list(array.dims) or None,
            "units": array.units,
            "from": array.source or None,
        }
    )


def _item(item: Item) -> str | dict[str, Any]:
    if isinstance(item, Call):
        return str(item)
    if isinstance(item, GraphCall):
        return {"graph": item.name}
    if isinstance(item, Every):
        return {"every": item.count, "do": [_item(inner) for inner in item.body]}
    head = {"repeat_while": item.flag, "max": item.count} if item.flag else {"repeat": item.count}
    return {**head, "do": [_item(inner) for inner in item.body]}


def _checkpoint(checkpoint: CheckpointSettings) -> dict[str, Any] | bool:
    if not checkpoint.keep:
        return False
    every = checkpoint.steps or f"{checkpoint.seconds:f}".rstrip("0").rstrip(".") + "s"
    return {"every": every, "keep": checkpoint.keep}


def _sweep(sweep: Sweep) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for axis in sweep.axes:
        columns = {name: [plain(row[i]) for row in axis.rows] for i, name in enumerate(axis.names)}
        entries |= {"zip": columns} if len(columns) > 1 else columns
    return entries
