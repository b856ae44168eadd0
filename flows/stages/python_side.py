"""The Python of a job that runs some: its model, its identity, and the state that it keeps."""

import ast
import json
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from ti_flows.job import Job
from ti_flows.job.describe import describe
from ti_flows.messages import first_few
from ti_flows.stages import python_calls
from ti_flows.stages.arguments import moments_in
from ti_flows.stages.kernels import Kernels, users_code
from ti_flows.state import Tracker
from ti_flows.stepping.simulation import Warn
from ti_flows.store.format.checkpoints import PythonState

from ti_runtime import tooling

_MOST_NAMED = 10


def with_model(job: Job, kernels: Kernels) -> Kernels:
    if not (call := job.model):
        return kernels
    if kernels.is_saved:
        raise call.where.error("a saved module has no Python, so there is no model to make.")
    for text in sorted(python_calls.amounts_of(call)):
        if text in job.arrays or moments_in(job, text):
            raise call.where.error(
                f"the model is made before the run, so it cannot take '{text}'. Pass that in `init`."
            )
    assert kernels.imports
    kernels.imports.adopt(kernels.module)
    python_calls.check(call, job, kernels)
    with users_code(kernels, call.where):
        return replace(kernels, model=python_calls.bound(call, job, kernels, {})(0, 0.0))


def _essence(node: Any) -> Any:
    """A syntax tree without its docstrings, in a form that is the same in every version of Python."""
    if isinstance(node, list):
        return [
            _essence(each) for each in node if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
        ]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    return [type(node).__name__, {name: found for name, value in ast.iter_fields(node) if (found := _essence(value))}]


def facts(job: Job, kernels: Kernels) -> dict[str, str]:
    """Python cannot be traced, so it is known by its source, and the calls by their text."""
    found, described = {}, describe(job)
    for path, data in kernels.read.items():
        # The file that is run may be renamed.
        name = "kernels" if path == kernels.first else _relative(path, kernels.folder)
        found[f"python.{name}"] = xxhash.xxh3_128_hexdigest(json.dumps(_essence(tooling.parse(data))).encode())
    calls = {key: described[key] for key in ("model", "init", "step") if key in described}
    found |= {f"calls.{key}": json.dumps(entry, ensure_ascii=False) for key, entry in calls.items()}
    return found | {f"is.{name}": array.path for name, array in job.arrays.items() if array.path}


def _relative(path: Path, folder: Path) -> str:
    return (path.relative_to(folder) if path.is_relative_to(folder) else Path(path.parent.name, path.name)).as_posix()


class PythonSide:
    """Make it while the kernels are loading, when all that they and the model hold is there."""

    def __init__(self, kernels: Kernels) -> None:
        assert kernels.imports
        self._imports, self._folder = kernels.imports, Path.cwd()
        self._imports.adopt(kernels.module)
        self._modules = list(dict.fromkeys([kernels.module, *self._imports.modules()]))
        self._imports.read_late_imports()
        self._identified = set(self._imports.read)
        self.tracker = Tracker(self._modules, kernels.model, {})
        self.starts: Mapping[str, str] = {}
        """What each array held at first. They are no part of the identity, since each checkpoint holds every array."""

    def check(self, job: Job) -> None:
        lost = [each for each in self.tracker.unsaveable if each.has_state]
        if lost and job.checkpoint.keep:
            raise job.where("model" if job.model else "kernels").error(
                f"a checkpoint cannot hold {_listed(lost)}, so a resumed run would go wrong. Keep plain numbers there, "
                "give the owner `state_dict` and `load_state_dict`, or set `checkpoint: false`."
            )

    def warnings(self, job: Job) -> Iterator[str]:
        first, *others = self._modules
        for copy in (each for each in others if getattr(each, "__file__", None) == first.__file__):
            if names := [name for name, value in vars(copy).items() if _is_array(value)]:
                yield (
                    f"{job.where('kernels')}: this file is also imported as {copy.__name__}, so there are two of "
                    f"`{names[0]}`. As `kernels`, give a new file that only has `from {copy.__name__} import *`."
                )
        if self.tracker.unsaveable and job.checkpoint.keep:
            where, left_out = job.where("model" if job.model else "kernels"), _listed(self.tracker.unsaveable)
            yield f"{where}: checkpoints leave out {left_out}. A resumed run has them as loading makes them."

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._imports.active(), chdir(self._folder), self.tracker.running():
            yield

    def capture(self, warn: Warn) -> PythonState:
        for path in sorted(self._imports.read.keys() - self._identified):
            warn(f"Edits of {path} go unnoticed, for no `import` statement names it. Add one to the kernels' file.")
        for module in self._imports.modules():
            if module not in self._modules and any(map(_is_data, vars(module).items())):
                warn(
                    f"The module {module.__name__} was first imported during the run, so checkpoints leave out its "
                    "variables. Import it at the top of the kernels' file."
                )
        state = self.tracker.capture(warn)
        return PythonState(json.dumps(self.starts).encode() + b"\n" + state.document, state.arrays)

    def restore(self, state: PythonState, warn: Warn, *, inherited: bool = False) -> None:
        self.tracker.restore(objects_of(state), warn, inherited=inherited)

    def reseed(self, seed: str) -> None:
        self.tracker.reseed(seed)


def starts_of(state: PythonState) -> dict[str, str]:
    return dict(json.loads(state.document.partition(b"\n")[0]))


def objects_of(state: PythonState) -> PythonState:
    return PythonState(state.document.partition(b"\n")[2], state.arrays)


def _is_array(value: Any) -> bool:
    return tooling.is_array(value) or isinstance(value, np.ndarray)


def _is_data(variable: tuple[str, Any]) -> bool:
    name, value = variable
    return not name.startswith("__") and not callable(value) and not isinstance(value, type(ast))


def _listed(things: Any) -> str:
    return first_few(things, _MOST_NAMED, lambda each: f"{each.path} ({each.kind})")
