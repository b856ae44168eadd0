"""`check --resume`: a few steps in one process, and the same steps in two, must end in the same state."""

import tempfile
from dataclasses import dataclass, replace
from functools import partial

from ti_flows import stages, state, store
from ti_flows.batch.apart import in_a_new_process
from ti_flows.batch.running import run_here
from ti_flows.job import Job
from ti_flows.job.model import CheckpointSettings, Every, entries
from ti_flows.messages import counted, first_few
from ti_flows.stages.graphs import count_of
from ti_flows.stages.python_side import objects_of
from ti_flows.store.backends.locations import open_backend
from ti_flows.store.reading.sources import Source

FEWEST_STEPS, MOST_STEPS = 12, 200
_MOST_NAMED = 12


@dataclass(frozen=True)
class _Differences:
    arrays: frozenset[str]
    objects: frozenset[str]

    def __str__(self) -> str:
        return first_few([*sorted(self.objects), *sorted(self.arrays)], _MOST_NAMED)


def _run(job: Job, output: str, steps: int) -> int:
    """Gives the step at which it ended, for `until` may come first."""
    short = replace(job, output=output, steps=steps, steps_formula=None, checkpoint=CheckpointSettings(keep=1))
    return in_a_new_process(partial(run_here, short, stages.Options())).step


def _last(output: str) -> Source:
    head = store.read_head(output)
    assert head
    return Source(open_backend(output), head.checkpoints[-1], head.identity.facts, is_inherited=False)


def _differences(one: str, other: str) -> _Differences:
    a, b = _last(one), _last(other)
    arrays = {name for name, array in a.checkpoint.arrays.items() if array.hash != b.checkpoint.arrays[name].hash}
    arrays |= {"the number of steps"} if a.checkpoint.step != b.checkpoint.step else set()
    arrays |= {"the state of ti.random"} if a.checkpoint.random_state != b.checkpoint.random_state else set()
    first, second = a.read_python(), b.read_python()
    objects = state.differences(objects_of(first), objects_of(second)) if first and second else []
    return _Differences(frozenset(arrays), frozenset(objects))


def prove(job: Job) -> str:
    """Gives the finding in a sentence or two, or raises a `JobError` that names what differs."""
    if not job.checkpoint.keep:
        raise job.where("checkpoint").error("without checkpoints there is nothing to resume from.")
    job = job.member(next(job.ensemble.points())) if job.ensemble else replace(job, fit=None)
    periods = [count_of(job, item) for item in entries(job.step) if isinstance(item, Every)]
    count = max([FEWEST_STEPS, *(2 * period + 2 for period in periods if 2 * period < MOST_STEPS)])
    with tempfile.TemporaryDirectory(prefix="ti-flows-check-") as folder:
        whole, split, again = (f"{folder}/{name}" for name in ("whole", "split", "again"))
        parent = store.read_head(job.continue_from) if job.continue_from else None
        first = parent.step if parent else 0
        last = _run(job, whole, first + count)
        # After an odd number of steps, buffers that are swapped are not where they began.
        pause = min(first + ((last - first) // 2 | 1), last - 1)
        _run(job, split, pause)
        _run(job, split, first + count)
        found, steps = _differences(whole, split), counted(last - first, "step")
        proved = f"It resumes exactly: {steps} in one process, and in two with a pause after step {pause:,}, agree."
        if not (found.arrays or found.objects):
            return proved
        _run(job, again, first + count)
        anyway = _differences(whole, again)
    if anyway.arrays:
        raise job.where("step").error(
            f"resuming cannot be checked, because even two unbroken runs of {steps} differ in {anyway}. Look for "
            "iterations that add floats to the same element, a generator without a seed, or use of the wall clock."
        )
    if (lost := _Differences(found.arrays, found.objects - anyway.objects)).arrays or lost.objects:
        raise job.where("step").error(
            f"after {steps}, a run that was resumed at step {pause:,} differs from an unbroken one in {lost}. Look for "
            "state that a checkpoint leaves out, or a Python value that a kernel captured and that has changed since."
        )
    return f"{proved} That leaves out {anyway}, in which any two runs differ."
