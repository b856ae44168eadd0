"""A job's tree becomes a `Job`. This checks all that can be checked without the kernels and the input files."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ti_flows import store
from ti_flows.job import calls, extends, in_memory, limits, needs, outputs, overrides, swept_inputs, values
from ti_flows.job.amounts import Scope, parse_derived
from ti_flows.job.describe import describe
from ti_flows.job.document import Node
from ti_flows.job.ensemble import with_ensemble
from ti_flows.job.evaluation import evaluated
from ti_flows.job.files import parse_files
from ti_flows.job.fit import with_fit
from ti_flows.job.model import Array, Every, Job, Param, Until, entries
from ti_flows.job.objects import from_python
from ti_flows.job.params import own_params, parse_params
from ti_flows.job.schedule import parse_schedule
from ti_flows.job.sweep import ENSEMBLE, SWEEP, varies_steps, with_sweep
from ti_flows.messages import Where

JobSource = str | os.PathLike[str] | Mapping[str, object] | Job

KEYS = (
    *("extends", "name", "arch", "seed", "kernels", "files", "params", "derived", "model", "arrays", "coords"),
    *("init", "step", "steps", "clock", "until", "save", "checkpoint", "output", "continue_from"),
    *("needs", "fit", "after", "sweep", "ensemble", "schedule"),
)
ARRAY_KEYS = ("is", "dtype", "shape", "element", "texture", "dims", "units", "from")


def load(job: JobSource, changes: overrides.Overrides = ()) -> Job:
    if isinstance(job, Job) and not changes:
        return job
    document, parsed = _document(job), overrides.parse(changes)
    # Another base comes first, since the other overrides apply to the merged job.
    bases = [change for change in parsed if change[0] == extends.KEY]
    document = extends.with_bases(replace(document, root=overrides.apply(document.root, bases)))
    rest = [change for change in parsed if change[0] != extends.KEY]
    trail = needs.Trail(changes=tuple(change for change in parsed if change[0] == "arch"))
    return _changed(document, rest, trail, job if isinstance(job, Job) else None)


def _changed(
    document: extends.Document, changes: list[overrides.Change], trail: needs.Trail, job: Job | None = None
) -> Job:
    """`job` is the one that the document describes, if it was loaded before."""
    own: Mapping[str, Param | None]
    own, types = own_params(document.root)
    if job:
        own, types = {**job.params, **job.overridden}, types | dict(job.param_types)
    root = in_memory.written(overrides.apply(document.root, changes))
    loaded = _job(replace(document, root=root), types, trail)
    fixed = {name: value for name, value in loaded.params.items() if f"ensemble.{name}" not in loaded.places}
    overridden = {name: own.get(name) for name, value in fixed.items() if value != own.get(name)}
    return replace(loaded, comments=document.comments, overridden=overridden)


def _document(job: JobSource) -> extends.Document:
    if isinstance(job, str | os.PathLike):
        source = os.fspath(job)
        return extends.read_document(Path(job).expanduser().absolute(), source, Where(source))
    given, comments = (describe(job), job.comments) if isinstance(job, Job) else (job, {})
    return extends.Document(from_python(given, Where("job")), Path.cwd() / "job", comments)


def _job(document: extends.Document, own_types: Mapping[str, type], trail: needs.Trail) -> Job:
    root, path = document.root, document.path
    given = root.record("the job", KEYS, required=["kernels", "step"])
    keys = dict.fromkeys(KEYS, Node(None, root.where)) | given
    needed = needs.parse_needs(keys["needs"], document, trail, _changed)
    finder = values.FileFinder(path.parent, needs.outputs_of(needed))
    name = _name(keys["name"]) if "name" in given else re.sub(r"[^\w.-]+", "-", path.stem)
    params, types = parse_params(keys["params"], own_types)
    scope = Scope({**params, **keys["derived"].mapping("derived")}, keys["arrays"].mapping("arrays"))
    derived = parse_derived(keys["derived"], params, scope)
    swept = swept_inputs.arrays_in(keys["sweep"])
    arrays = {
        key: _array(key, node, scope, finder, is_swept=key in swept)
        for key, node in keys["arrays"].mapping("arrays").items()
    }
    until = _until(keys["until"], scope)
    are_steps_varied = any(varies_steps(keys[kind.key], params, kind) for kind in (SWEEP, ENSEMBLE))
    if "steps" not in given and not until and not are_steps_varied:
        raise root.where.error("the job needs the key 'steps' or 'until', to say when it ends.")
    steps = scope.count(keys["steps"], "steps", 0, limits.STEPS) if "steps" in given else limits.STEPS
    save, named_saves = outputs.parse_saves(keys["save"], scope)
    files, file_patterns = parse_files(keys["files"], finder)
    job = Job(
        name=name,
        kernels=_kernels(keys["kernels"], finder),
        files=files,
        file_patterns=file_patterns,
        arch=keys["arch"].choice("arch", ["auto", "cuda", "cpu"]) if "arch" in given else "auto",
        seed=keys["seed"].integer("seed", 0, limits.SEED) if "seed" in given else 0,
        params=params,
        param_types=types,
        derived=derived,
        model=calls.model(keys["model"], scope) if "model" in given else None,
        arrays=arrays,
        coords=outputs.parse_coords(keys["coords"], scope, finder),
        init=calls.items(keys["init"], "init", scope),
        step=calls.items(keys["step"], "step", scope),
        steps=0 if isinstance(steps, str) else steps,
        steps_formula=steps if isinstance(steps, str) else None,
        clock=_changing(keys["clock"], "clock", scope) if "clock" in given else None,
        until=until,
        save=save,
        named_saves=named_saves,
        checkpoint=outputs.parse_checkpoint(keys["checkpoint"], scope),
        output=_output(given.get("output", Node(f"runs/{name}", root.where))),
        continue_from=finder.source(keys["continue_from"], "continue_from") if "continue_from" in given else None,
        schedule=parse_schedule(keys["schedule"]) if "schedule" in given else None,
        needs=needed,
        after=needs.parse_after(keys["after"], finder) if "after" in given else None,
        places={"": Where(root.where.source), **root.places()},
    )
    _check_together(job)
    outputs.check_names(job)
    job = with_ensemble(keys["ensemble"], with_sweep(keys["sweep"], job, finder), finder)
    job = with_fit(keys["fit"], job)
    needs.check_reading(job)
    return evaluated(job)


def _check_together(job: Job) -> None:
    """The rules that take more than one key."""
    if not job.step:
        raise job.where("step").error("step lists no calls.")
    if every := next((item for item in entries(job.init) if isinstance(item, Every)), None):
        raise every.where.error("`every` counts steps, and init runs once. Move the entry to `step`.")
    if job.schedule and job.schedule.mode == "continue" and not job.checkpoint.keep:
        raise job.where("schedule.mode").error("a run cannot be continued without checkpoints.")
    timed = [f"{save.key}.every.time" for save in job.saves if save.period is not None]
    timed += ["until.time"] if job.until and job.until.time is not None else []
    if timed and not job.clock:
        raise job.where(timed[0]).error(f"{timed[0]} needs a `clock`: the array or path that holds simulated time.")
    if job.continue_from and store.real(job.continue_from) == store.real(job.output):
        raise job.where("continue_from").error(
            "continue_from names this job's own output. Choose another output, "
            "or leave it out and run with --accept-changes to go on in place."
        )
    filled: dict[str, str] = {}
    for name, array in job.arrays.items():
        if array.path and array.is_filled and (other := filled.setdefault(array.path, name)) != name:
            raise job.where(f"arrays.{name}.from").error(f"{other} and {name} both fill {array.path}. Keep one `from`.")


def _until(node: Node, scope: Scope) -> Until | None:
    if isinstance(node.value, str):
        raise node.expected("until", "a mapping such as {time: 60} or {flag: settled}")
    if not (keys := node.record("until", ["time", "flag"])):
        return None
    return Until(
        time=scope.amount(keys["time"], "until.time") if "time" in keys else None,
        flag=_changing(keys["flag"], "until.flag", scope) if "flag" in keys else None,
    )


def _changing(node: Node, what: str, scope: Scope) -> str:
    """An array's name or a path."""
    if (path := values.path(node, what)) in scope.numbers:
        raise node.where.error(f"{what} must be an array or a path, but '{path}' is a param, which never changes.")
    return path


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


def _array(name: str, node: Node, scope: Scope, finder: values.FileFinder, *, is_swept: bool) -> Array:
    values.identifier(name, "an array", node.where)
    if name in scope.numbers:
        raise node.where.error(f"'{name}' names both an array and a param.")
    what = f"arrays.{name}"
    keys = node.record(what, ARRAY_KEYS)
    source: int | float | str = 0
    if "from" in keys:
        number = keys["from"].maybe_number()
        source = finder.source(keys["from"], f"{what}.from") if number is None else number
    if "is" in keys and "texture" in keys:
        raise keys["texture"].where.error(f"{what} names something that exists, so it cannot be made a texture.")
    if not isinstance(source, str) and "is" not in keys and not is_swept:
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

    shape = [scope.count(n, f"{what}.shape", 1, limits.STEPS) for n in listed("shape", limits.RANK)]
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
        path=values.path(keys["is"], f"{what}.is") if "is" in keys else None,
        is_filled="from" in keys and ("is" in keys or source != 0),
    )
