"""Checking a stage before those that it needs have run. Zeros stand in for the arrays that they will leave."""

import re
from collections.abc import Mapping
from dataclasses import replace

from ti_flows import stages, store
from ti_flows.batch.checked import Checked, check_job
from ti_flows.batch.manifest import Manifest, new_manifest
from ti_flows.job import Job
from ti_flows.job.values import is_within
from ti_flows.messages import Where, suggest

_STATE = re.compile(r"(/[^/]*=[^/]*)?(?:/checkpoints/[^/]+(?:/([^/]+))?)?")


def foreseen(job: Job, coming: Mapping[str, Checked | None], old: Manifest | None, *, here: bool) -> Checked | None:
    """`coming` has the stages that are still to run, by output. None means that only their results can tell."""

    def awaited(location: object) -> str | None:
        return next((each for each in coming if isinstance(location, str) and is_within(location, each)), None)

    swept = {each.array: (f"sweep.{key}", each.locations.values()) for key, each in job.swept_inputs.items()}
    arrays, stand_ins = dict(job.arrays), {}
    for name, array in job.arrays.items():
        key, locations = swept.get(name) or (f"arrays.{name}.from", [array.source])
        for location in map(str, locations):
            if (output := awaited(location)) is None:
                continue
            if spec := _layout(coming[output], location, name, job.where(key)):
                stand_ins[location, name] = spec
            elif name not in swept and (array.path or (array.shape is not None and (array.dtype or array.texture))):
                arrays[name] = replace(array, source=0, is_filled=False)
            else:
                return None
    coords = {dim: each for dim, each in job.coords.items() if not awaited(each.source)}
    checked = check_job(replace(job, arrays=arrays, coords=coords, stand_ins=stand_ins), here=here)
    return replace(checked, manifest=new_manifest(job, job.sweep, old)) if job.sweep else checked


def _layout(need: Checked | None, location: str, name: str, where: Where) -> store.ArraySpec | None:
    if need is None or not (match := _STATE.fullmatch(location.removeprefix(need.job.output))):
        return None
    output, name = need.job.output + (match[1] or ""), match[2] or name
    if (run := next((each for each in need.runs() if each.output == output), None)) is None:
        folders = [folder for folder, _ in need.points()]
        raise where.error(f"{need.job.name} has no point at {output}.{suggest(output.rpartition('/')[2], folders)}")
    if name not in (layouts := stages.state_layouts(run)):
        raise where.error(
            f"{need.job.name} has no array '{name}'.{suggest(name, layouts)} "
            "For one of another name, add /checkpoints/latest/NAME."
        )
    return layouts[name]
