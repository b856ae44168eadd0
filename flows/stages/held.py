"""The arrays that the user's code holds, as far as they have a part in a job's values."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from ti_flows import stepping, store
from ti_flows.job import Job
from ti_flows.stages.arguments import source_of
from ti_flows.stages.fields import NamedField, name_fields
from ti_flows.stages.kernels import Kernels
from ti_flows.stepping.graph_steps import looped
from ti_flows.store.format.identity import FIELD

import ti_runtime as ti
from ti_runtime import tooling


class Held:
    """By the names that the store gives them. The kernels' file may have filled them, and each run starts from that."""

    def __init__(self, views: Mapping[str, tooling.View]) -> None:
        self.arrays = {name: tooling.array_over(view) for name, view in views.items()}
        self._values = {name: _unless_zero(array.to_numpy()) for name, array in self.arrays.items()}
        self.starts = {name: store.digest(values) for name, values in self._values.items() if values is not None}
        layouts = {name: tooling.layout(array) for name, array in self.arrays.items()}
        self.facts = {f"fields.{name}": f"{dtype.name}{list(shape)}" for name, (shape, dtype) in layouts.items()}

    def reset(self, name: str) -> None:
        array, values = self.arrays[name], self._values[name]
        if values is None and not isinstance(array, ti.Texture):
            array.fill(0)
        else:
            array.from_numpy(np.zeros(*tooling.layout(array)) if values is None else values)


def _unless_zero(values: NDArray[Any]) -> NDArray[Any] | None:
    return values if values.any() or (values.dtype.kind == "f" and np.signbit(values).any()) else None


def reached_by_python(views: Mapping[str, tooling.View], taken: Collection[str]) -> Held:
    return Held({f"field {path}" if path in taken else path: view for path, view in views.items()})


class Traced:
    """What the traces of a job's graphs say, where no Python runs: the fields that they use, and what they compute."""

    def __init__(self, job: Job, kernels: Kernels, graphs: Mapping[str, stepping.Graph]) -> None:
        builders = {phase: looped(g.builder) if phase == "step" else g.builder for phase, g in graphs.items()}
        prints = {phase: tooling.fingerprint(builder) for phase, builder in builders.items()}
        used = list(dict.fromkeys(view for each in prints.values() for view in each.fields))
        wanted = {name for save in job.saves for name in (*save.arrays, *save.once)}
        saved = {name: found for name, found in named_fields(job, kernels).items() if name in wanted}
        saved = {name: found for name, found in saved.items() if not tooling.is_in_tree(found)}  # Those are followed.
        self.fields: dict[str, NamedField] = name_fields(kernels, used, saved, job.arrays)
        names = {each.view: name for name, each in self.fields.items()}
        labels = {view: label for each in builders.values() for view, label in tooling.field_labels(each).items()}
        self.field_paths = {label: names[view] for view, label in labels.items() if view in names}
        self.optional = self.fields.keys() - self.field_paths.values() - saved.keys()
        self.held = Held({name: each.view for name, each in self.fields.items()})
        self.held.arrays |= saved

        def name_of(thing: Any) -> str:
            return f"field: {names[thing]}" if isinstance(thing, tooling.View) else source_of(thing)

        self.facts = {f"kernels.{phase}": each.digest(name_of) for phase, each in prints.items() if not each.is_empty}
        self.facts |= {f"inputs.{name}{FIELD}": digest for name, digest in self.held.starts.items()}
        if settings := {setting for each in prints.values() for setting in each.fast_math}:
            self.facts["fast_math"] = " and ".join(sorted(str(setting).lower() for setting in settings))
        self.draws = any(map(tooling.draws, builders.values()))


def named_fields(job: Job, kernels: Kernels) -> dict[str, Any]:
    """Those that `save` may name."""
    fields = kernels.all("fields").items()
    return {name: found for name, found in fields if name not in job.arrays and not isinstance(found, ti.StructField)}
