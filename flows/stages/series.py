"""A job's `save` entries, as the series that the step loop writes."""

import json
from collections.abc import Mapping

from ti_flows import stepping
from ti_flows.job import Job
from ti_flows.job.model import Save
from ti_flows.messages import suggest

Shapes = Mapping[str, tuple[int, ...]]


def _is_clock(job: Job, name: str) -> bool:
    return job.clock is not None and job.clock in (name, job.arrays[name].path if name in job.arrays else None)


def _frames(job: Job, save: Save) -> list[str]:
    """A clock of that name is there already, as the coordinate `time`."""
    return [name for name in save.arrays if name not in save.once and not (name == "time" and _is_clock(job, name))]


def _period(job: Job, save: Save) -> float | None:
    if save.period is None:
        return None
    where = job.where(f"{save.key}.every.time")
    if (period := job.number(save.period, "save.every.time", where)) <= 0:
        raise job.misfit(save.period, "save.every.time", where, "more than 0")
    return period


def until(job: Job) -> float | None:
    time = job.until.time if job.until else None
    return None if time is None else job.number(time, "until.time", job.where("until.time"))


def settings(job: Job) -> tuple[stepping.SeriesSettings, ...]:
    def saved(names: list[str] | tuple[str, ...]) -> tuple[stepping.Saved, ...]:
        arrays = ((name, job.arrays.get(name)) for name in names)
        return tuple(
            stepping.Saved(name, array.dims, array.units) if array else stepping.Saved(name) for name, array in arrays
        )

    return tuple(
        stepping.SeriesSettings(
            saved(_frames(job, save)),
            job.save_every(save),
            _period(job, save),
            saved(save.once),
            save.check_finite,
            save.name,
            saves_clock="time" in save.arrays and _is_clock(job, "time"),
        )
        for save in job.saves
    )


def facts(job: Job) -> dict[str, str]:
    """Those of the identity, besides `save.every` and `save.arrays`. A job has only those that it uses."""
    found: dict[str, object] = {"clock": job.clock, "until.flag": job.until and job.until.flag}
    for save in job.saves:
        key = "save" if save is job.save else f"save.{save.name}"
        found |= {f"{key}.every.time": _period(job, save), f"{key}.once": sorted(save.once)}
        if save is not job.save:
            found |= {f"{key}.every": job.save_every(save), f"{key}.arrays": sorted(save.arrays)}
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in found.items() if value}


def _labels_itself(job: Job, save: Save, dim: str) -> bool:
    """An array that is saved once, and is named as its one axis, is that axis's coordinate."""
    return dim in save.once and dim in job.arrays and job.arrays[dim].dims == (dim,) and dim not in job.coords


def checked_sizes(job: Job, shapes: Shapes) -> dict[str, int]:
    """The length of each named dimension that is saved. Refuses what xarray could not open."""
    settings(job), until(job)
    sizes: dict[str, tuple[int, str]] = {}
    coordinates = {"step", *["time"] * bool(job.clock)}
    for save in job.saves:
        names = [*_frames(job, save), *save.once]
        for name in names:
            if name not in shapes:
                where = job.where(f"{save.key}.{'once' if name in save.once else 'arrays'}")
                raise where.error(f"save names '{name}', which is no array.{suggest(name, shapes)}")
            if name in coordinates or (name in ("status", "point") and (job.sweep or job.label)):
                raise job.where(f"arrays.{name}").error(
                    f"'{name}' names a coordinate of the results. Rename the array."
                )
            dims, where = job.arrays[name].dims if name in job.arrays else (), job.where(f"arrays.{name}.dims")
            for dim, size in zip(dims, shapes[name], strict=False):
                if dim in coordinates or dims.count(dim) > 1 or (dim in names and not _labels_itself(job, save, dim)):
                    raise where.error(f"'{dim}' cannot name this axis of {name}: another axis or a saved array has it.")
                other_size, other = sizes.setdefault(dim, (size, name))
                if other_size != size:
                    raise where.error(f"the axis '{dim}' has {size} entries in {name} but {other_size} in {other}.")
    return {dim: size for dim, (size, _) in sizes.items()}
