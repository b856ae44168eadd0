"""A job's tree becomes a `Job`. This checks all that can be checked without the kernels and the input files."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from ti_flows import store
from ti_flows.job import calls, limits, overrides, values
from ti_flows.job.comments import comments
from ti_flows.job.describe import describe
from ti_flows.job.document import Node
from ti_flows.job.model import Array, CheckpointSettings, Job, Param, Save, Value
from ti_flows.job.objects import from_python
from ti_flows.job.schedule import parse_schedule
from ti_flows.job.sweep import parse_sweep
from ti_flows.job.text import read_text
from ti_flows.job.yaml_reader import from_yaml
from ti_flows.messages import JobError, Where

JobSource = str | os.PathLike[str] | Mapping[str, object] | Job

KEYS = (
    *("name", "arch", "seed", "kernels", "params", "arrays", "init", "step", "steps"),
    *("save", "checkpoint", "output", "sweep", "schedule"),
)
ARRAY_KEYS = ("dtype", "shape", "element", "texture", "dims", "units", "from")


def load(job: JobSource, changes: overrides.Overrides = ()) -> Job:
    if isinstance(job, Job):
        if not changes:
            return job
        changed = load(describe(job), changes)
        return _with_own_values(replace(changed, comments=job.comments), {**job.params, **job.overridden})
    if not isinstance(job, str | os.PathLike):
        root, path, said = from_python(job, Where("job")), Path.cwd() / "job", {}
    else:
        source, path = os.fspath(job), Path(job).expanduser().absolute()
        if path.suffix == ".py":
            raise Where(source).error("this is Python. Give the job file whose `kernels` key names it.")
        text = read_text(path, limits.FILE_BYTES, Where(source))
        root = from_yaml(text, source)
        said = comments(text, _places(root, ""))
    loaded = replace(_job(overrides.apply(root, changes), path), comments=said)
    return _with_own_values(loaded, {name: _own_value(root, name) for name in loaded.params})


def _with_own_values(job: Job, own: Mapping[str, Param | None]) -> Job:
    return replace(
        job, overridden={name: own.get(name) for name, value in job.params.items() if value != own.get(name)}
    )


def _own_value(root: Node, name: str) -> Value | None:
    """A param before any override. The file may hold a placeholder that is no value."""
    try:
        return values.value(root.mapping("the job")["params"].mapping("params")[name], name)
    except (KeyError, JobError):
        return None


def _job(root: Node, path: Path) -> Job:
    keys = root.record("the job", KEYS, required=["kernels", "step", "steps"])
    absent = Node(None, root.where)
    finder = values.FileFinder(path.parent)
    name = _name(keys["name"]) if "name" in keys else re.sub(r"[^\w.-]+", "-", path.stem)
    params = {
        values.identifier(key, "a param", node.where): values.value(node, f"params.{key}")
        for key, node in keys.get("params", absent).mapping("params").items()
    }
    arrays = {
        key: _array(key, node, params, finder) for key, node in keys.get("arrays", absent).mapping("arrays").items()
    }
    job = Job(
        name=name,
        kernels=_kernels(keys["kernels"], finder),
        arch=keys["arch"].choice("arch", ["auto", "cuda", "cpu"]) if "arch" in keys else "auto",
        seed=keys["seed"].integer("seed", 0, limits.SEED) if "seed" in keys else 0,
        params=params,
        arrays=arrays,
        init=calls.items(keys.get("init", absent), "init", params, arrays),
        step=calls.items(keys["step"], "step", params, arrays),
        steps=keys["steps"].integer("steps", 0, limits.STEPS),
        save=_save(keys["save"], arrays) if "save" in keys else Save(),
        checkpoint=_checkpoint(keys.get("checkpoint", absent)),
        output=_output(keys.get("output", Node(f"runs/{name}", root.where))),
        schedule=parse_schedule(keys["schedule"]) if "schedule" in keys else None,
        places={"": Where(root.where.source), **_places(root, "")},
    )
    if not job.step:
        raise keys["step"].where.error("step lists no calls.")
    _check_case(job)
    if job.schedule and job.schedule.mode == "continue" and not job.checkpoint.keep:
        raise job.where("schedule.mode").error("a run cannot be continued without checkpoints.")
    sweep, places = parse_sweep(keys.get("sweep", absent), job, finder)
    return replace(job, sweep=sweep, places={**job.places, **places})


def _places(node: Node, prefix: str) -> dict[str, Where]:
    places: dict[str, Where] = {}
    for key, child in node.value.items() if isinstance(node.value, dict) else ():
        places |= {prefix + key: child.where, **_places(child, f"{prefix}{key}.")}
    return places


def _name(node: Node) -> str:
    name = node.text("name")
    # It names a folder and a Prefect flow.
    if not re.fullmatch(r"(?!\.)[^/\\%&<>\x00-\x1f]{1,100}", name):
        raise node.expected("name", "up to 100 characters, with none of / \\ % & < > and no dot first")
    return name


def _output(node: Node) -> str:
    """A word such as `false` was likely meant to switch the output on or off, unless the folder is there."""
    if not isinstance(node.value, str):
        raise node.expected("output", "a folder or an s3:// URL")
    text, location = node.text("output"), values.location(node, "output", Path.cwd())
    is_switch = Node(text, node.where).maybe_flag() is not None or text.lower() in ("none", "null")
    if is_switch and not os.path.isdir(location):
        raise node.where.error(
            f"output is where the store goes, and '{text}' does not look like a folder. For one of that name, write "
            f"./{text}. Every run has a store: `save` and `checkpoint` say what goes in it, and each can be false."
        )
    return location


def _check_case(job: Job) -> None:
    """The series has a folder for each saved array, and for `step`, and some disks ignore case."""
    seen = {"step": "step"}
    for name in job.save.arrays:
        other = seen.setdefault(store.folded(name), name)
        if other != name and not _is_saved_already(job, name):
            raise job.where("save.arrays").error(
                f"'{name}' differs from '{other}' only in case, so on some disks their snapshots would share a folder. "
                f"Rename '{name}', or leave it out of save.arrays."
            )


def _is_saved_already(job: Job, array: str) -> bool:
    """Whether there is a store with snapshots of this array, which a new name would keep from resuming."""
    try:
        if store.read_file(store.join(job.output, "sweep.json")) is not None:
            return True
        head = store.read_head(job.output)
    except (store.StoreError, OSError):
        return False
    return head is not None and array in head.variables


def _kernels(node: Node, finder: values.FileFinder) -> str:
    """An absolute path, or the name of an importable module."""
    text, location = node.text("kernels"), finder.locate(node, "kernels")
    if "://" in location:
        raise node.where.error("kernels must be on this machine: a .py file, a saved module or a module's name.")
    if text.endswith((".py", ".tcm")) or not all(part.isidentifier() for part in text.split(".")):
        return location
    if Path(f"{location}.py").is_file():
        return f"{location}.py"
    return location if Path(location).exists() else text


def _array(name: str, node: Node, params: Collection[str], finder: values.FileFinder) -> Array:
    values.identifier(name, "an array", node.where)
    if name in params:
        raise node.where.error(f"'{name}' names both an array and a param.")
    what = f"arrays.{name}"
    keys = node.record(what, ARRAY_KEYS)
    source: int | float | str = 0
    if "from" in keys:
        number = keys["from"].maybe_number()
        source = finder.locate(keys["from"], f"{what}.from") if number is None else number
    if not isinstance(source, str):
        node.record(what, ARRAY_KEYS, required=["shape"] if "texture" in keys else ["dtype", "shape"])
    if "texture" in keys and (clash := keys.keys() & {"dtype", "element"}):
        raise node.where.error(f"a texture's format gives its {clash.pop()}, so {what} may not have both.")

    def listed(key: str, most: int) -> list[Node]:
        items = keys[key].items() if key in keys else []
        if len(items) > most:
            raise keys[key].where.error(f"{what}.{key} has {len(items)} entries, and may have {most}.")
        return items

    def text(key: str) -> str | None:
        return keys[key].text(f"{what}.{key}") if key in keys else None

    shape = [values.size(n, f"{what}.shape", params, 1, limits.STEPS) for n in listed("shape", limits.RANK)]
    return Array(
        dtype=text("dtype"),
        shape=tuple(shape) if "shape" in keys else None,
        element=tuple(n.integer(f"{what}.element", 1, 1024) for n in listed("element", 2)),
        texture=text("texture"),
        dims=tuple(
            values.identifier(dim.text(f"{what}.dims"), "a dimension", dim.where)
            for dim in listed("dims", limits.RANK + 2)
        ),
        units=text("units"),
        source=source,
    )


def _save(node: Node, arrays: Collection[str]) -> Save:
    if node.maybe_flag() is False:
        return Save()
    keys = node.record("save", ["every", "arrays", "check_finite"])
    names = [item.text("save.arrays") for item in keys["arrays"].items()] if "arrays" in keys else arrays
    return Save(
        arrays=tuple(dict.fromkeys(names)),
        every=keys["every"].integer("save.every", 1, limits.STEPS) if "every" in keys else None,
        check_finite=keys["check_finite"].flag("save.check_finite") if "check_finite" in keys else True,
    )


def _checkpoint(node: Node) -> CheckpointSettings:
    if (flag := node.maybe_flag()) is not None:
        return CheckpointSettings() if flag else CheckpointSettings(keep=0)
    keys = node.record("checkpoint", ["every", "keep"])
    checkpoint = (
        CheckpointSettings(keep=keys["keep"].integer("checkpoint.keep", 1, 1000))
        if "keep" in keys
        else CheckpointSettings()
    )
    if (every := keys.get("every")) is None:
        return checkpoint
    if every.maybe_number() is None:
        return replace(checkpoint, seconds=values.duration(every, "checkpoint.every", "a number of steps"))
    return replace(checkpoint, steps=every.integer("checkpoint.every", 1, limits.STEPS), seconds=None)
