"""The coordinates of the saved arrays' dimensions: from the job's `coords`, or else from its inputs."""

from collections.abc import Iterator, Mapping

import numpy as np
from ti_flows import store
from ti_flows.job import Job
from ti_flows.messages import suggest
from ti_flows.stages.inputs import Inputs, same_labels, same_units
from ti_flows.store import Labels


def resolve(job: Job, inputs: Inputs, sizes: Mapping[str, int]) -> dict[str, Labels]:
    """For each dimension in `sizes` that has any."""
    known = dict.fromkeys([*sizes, *(dim for array in job.arrays.values() for dim in array.dims)])
    for dim in job.coords:
        if dim not in known:
            advice = suggest(dim, known) or " Name an array's axes with `dims`."
            raise job.where(f"coords.{dim}").error(f"no array has the dimension '{dim}'.{advice}")
    resolved, names = {}, {"step", *sizes, *(name for save in job.saves for name in (*save.arrays, *save.once))}
    for dim, size in sizes.items():
        given = job.coords.get(dim)
        if not given and [store.folded(name) for name in names].count(store.folded(dim)) > 1:
            continue  # On some disks its coordinates would share a folder, and the job did not ask for them.
        labels = _given(job, inputs, dim, size) or next((own for _, own in _own(job, inputs, dim, size)), None)
        if labels:
            values = labels.values.astype(labels.values.dtype.newbyteorder("="))
            resolved[dim] = Labels(values, (given and given.units) or labels.units)
        elif given:
            raise job.where(f"coords.{dim}").error(
                f"no input has coordinates along '{dim}'. Give `start` and `step`, or `from`."
            )
    return resolved


def warnings(job: Job, inputs: Inputs, sizes: Mapping[str, int]) -> Iterator[str]:
    """Where `coords` labels an input's values otherwise than its file does."""
    for dim, labels in resolve(job, inputs, sizes).items():
        if dim not in job.coords:
            continue
        where = job.where(f"coords.{dim}")
        if (file := inputs.axes.get(dim)) and not same_units(file.source.units, labels.units):
            yield f"{where}: {file.location} is in '{file.source.units}', and {dim} in '{labels.units}'. {_AS_IT_IS}"
        for name, own in _own(job, inputs, dim, sizes[dim]):
            if not same_labels(own.values, labels.values) or not same_units(own.units, labels.units):
                yield f"{where}: {dim} runs {_span(labels)}, but in the input of {name} {_span(own)}. {_AS_IT_IS}"


_AS_IT_IS = "Nothing is converted or regridded."


def _span(labels: Labels) -> str:
    return f"from {labels.values[0]:.10g} to {labels.values[-1]:.10g} {labels.units or ''}".strip()


def _given(job: Job, inputs: Inputs, dim: str, size: int) -> Labels | None:
    if file := inputs.axes.get(dim):
        if file.shape != (size,):
            raise file.where.error(
                f"{file.location} has the shape {list(file.shape)}, but the dimension '{dim}' has {size:,} entries."
            )
        labels = Labels(file.read(np.dtype(np.float64) if file.dtype.kind == "b" else file.dtype), file.source.units)
    elif (given := job.coords.get(dim)) and given.start is not None and given.step is not None:
        start = job.number(given.start, f"the start of {dim}", job.where(f"coords.{dim}.start"))
        step = job.number(given.step, f"the step of {dim}", job.where(f"coords.{dim}.step"))
        with np.errstate(over="ignore"):
            labels = Labels(start + step * np.arange(size))
    else:
        return None
    if not (finite := np.isfinite(labels.values)).all():
        index = int(np.argmin(finite))
        raise job.where(f"coords.{dim}").error(f"the coordinate {dim} is {labels.values[index]} at [{index}].")
    return labels


def _own(job: Job, inputs: Inputs, dim: str, size: int) -> Iterator[tuple[str, Labels]]:
    """By array. An input's axes are already in its array's order, and may have other names."""
    for name, each in inputs.opened.items():
        theirs = dict(zip(job.arrays[name].dims, each.source.dims, strict=False)).get(dim)
        labels = each.coordinates().get(theirs) if theirs else None
        is_usable = labels and labels.values.shape == (size,) and labels.values.dtype.kind in "iuf"
        if labels and is_usable and np.isfinite(labels.values).all():
            yield name, labels
