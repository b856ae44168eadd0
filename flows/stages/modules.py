"""What a saved module keeps of a job besides its kernels: its fields' paths, its seed, and the step loop's kernels."""

import json
from collections.abc import Callable, Iterable
from typing import Any

import xxhash
from ti_flows.job import Job
from ti_flows.stages.fields import NamedField
from ti_flows.stages.kernels import Kernels
from ti_flows.stepping import watching
from ti_flows.stepping.simulation import NotSaved

import ti_runtime as ti
from ti_runtime import tooling

LOADING = "ti-flows loading"
"""A field with the seed and the random state, in a module whose values depend on them."""
IS_TURN = "ti-flows is_turn"


def add_fields(module: Any, kernels: Kernels, used: Iterable[NamedField]) -> None:
    for name, field in (kernels.all("fields") | {each.path: each.field for each in used if each.field}).items():
        module.add_field(name, field)


def add_loading(module: Any, seed: int, random_state: int) -> None:
    field = ti.field(ti.u64, 2)
    field[0], field[1] = seed, random_state
    module.add_field(LOADING, field)


def restore_loading(job: Job, kernels: Kernels) -> None:
    if not kernels.is_saved:
        return
    if job.pins.module not in ("", digest(kernels)):
        raise job.where("kernels").error("the module has been saved again since the command started. Run it again.")
    if (field := kernels.find(LOADING, "fields")) is not None:
        if field[0] != job.seed:
            raise job.where("seed").error(
                f"the kernels drew random numbers as they loaded, and the module holds those of seed {field[0]}. "
                f"For seed {job.seed}, compile it again or name the Python file."
            )
        tooling.set_random_state(field[1])


def is_turn(kernels: Kernels) -> Any:
    """The kernel that an `every` needs. Modules that earlier releases saved lack it."""
    return kernels.module.kernels.get(IS_TURN, watching.is_turn) if kernels.is_saved else watching.is_turn


def watch_name(job: Job, watch: Any) -> str:
    """What a module calls a graph of the step loop's own kernels. It says what they compute, and from what."""
    computed = tooling.fingerprint(watch).digest(lambda thing: f"{isinstance(thing, tooling.View)} {thing.name}")
    text = json.dumps([computed, job.clock, job.until and job.until.flag])  # Two fields can have one name.
    return f"ti-flows watch {xxhash.xxh3_128_hexdigest(text.encode())}"


def saved_form(job: Job, kernels: Kernels, watch: Any, whole: Callable[[Any], Any]) -> Any:
    """See `stepping.Simulation.saved_form`."""
    if tooling.arguments(watch) and (watch := kernels.find(watch_name(job, watch), "graphs")) is None:
        raise NotSaved
    return whole(watch).compile()


def digest(kernels: Kernels) -> str:
    return xxhash.xxh3_128_hexdigest(b"".join(kernels.sources().values()))
