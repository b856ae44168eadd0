"""The `ensemble` key. It takes the entries of `sweep`, for members that share one store."""

from collections.abc import Iterator
from dataclasses import replace

from ti_flows.job import values
from ti_flows.job.document import Node
from ti_flows.job.model import SEED, Amount, Job
from ti_flows.job.sweep import ENSEMBLE, parse_axes
from ti_flows.store.format.ensemble import OWN_NAMES


def with_ensemble(node: Node, job: Job, finder: values.FileFinder) -> Job:
    """The job's own values of what the members vary are never run, so it gets those of the first member."""
    found = parse_axes(node, job, finder, ENSEMBLE)
    job = replace(job, ensemble=found.sweep, places={**job.places, **found.places}, ensemble_recipes=found.recipes)
    _check_reduce(job)
    if not (ensemble := job.ensemble):
        return job
    for name in found.inputs:
        raise job.where(f"ensemble.{name}").error("members start from the same inputs. Move this entry to `sweep`.")
    _check_with_other_keys(job)
    _check_names(job)
    for key, amount in _shared_amounts(job):
        if amount is not None and (varied := sorted(job.params_in(amount).intersection(ensemble.names))):
            raise job.where(f"ensemble.{varied[0]}").error(
                f"the members share one store, so they must agree in {key}, which takes {varied[0]}. "
                f"Move {varied[0]} to `sweep`, which gives an ensemble for each value."
            )
    first = next(ensemble.points())
    return replace(job, params={name: first.get(name, value) for name, value in job.params.items()})


def _shared_amounts(job: Job) -> Iterator[tuple[str, Amount | None]]:
    for name, array in job.arrays.items():
        yield from ((f"the shape of {name}", size) for size in array.shape or ())
    for save in job.saves:
        yield from ((f"{save.key}.every", amount) for amount in (save.every, save.period))
    for dim, coordinate in job.coords.items():
        yield from ((f"coords.{dim}", amount) for amount in (coordinate.start, coordinate.step))
    yield "checkpoint.every", job.checkpoint.steps_formula


def _check_reduce(job: Job) -> None:
    has_seeds = job.ensemble and any(axis.names == (SEED,) for axis in job.ensemble.axes)
    for save in job.saves if not has_seeds else ():
        if save.reduce:
            raise job.where(f"{save.key}.reduce").error(
                "reduce is over the seeds of an ensemble. Add one, as in `ensemble: {seeds: 100}`."
            )


def _check_with_other_keys(job: Job) -> None:
    assert job.ensemble
    if job.continue_from:
        raise job.where("continue_from").error(
            "an ensemble cannot continue from another run. Start its arrays `from` that run instead."
        )
    if job.schedule and job.schedule.mode == "continue":
        raise job.where("schedule.mode").error("each scheduled run of an ensemble needs a store of its own: `fresh`.")
    for name in job.ensemble.names:
        if job.sweep and name in job.sweep.names:
            raise job.where(f"ensemble.{name}").error(f"'{name}' is in both the sweep and the ensemble.")
    if job.sweep and all(any(len(axis.names) > 1 for axis in each.axes) for each in (job.sweep, job.ensemble)):
        raise job.where("ensemble").error("only one of the sweep and the ensemble may have a zip, table or sample.")


def _check_names(job: Job) -> None:
    assert job.ensemble
    varied = [*job.ensemble.names, *(job.sweep.names if job.sweep else ())]
    for save in job.saves:
        saved = [*save.arrays, *save.once]
        dims = [dim for name in saved if name in job.arrays for dim in job.arrays[name].dims]
        stored = [f"{name}_{statistic}" for name in saved for statistic in save.reduce] or saved
        taken = [*OWN_NAMES, *stored, *dict.fromkeys(dims), *varied]
        for name in (name for name in taken if taken.count(name) > 1):
            raise job.where("ensemble").error(
                f"'{name}' would name two things in the ensemble's results. Rename the array, the axis or the param."
            )
