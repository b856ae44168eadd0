"""What `graph.gradient` gives."""

import difflib
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ti_runtime.ad.calls import same_arrays
from ti_runtime.ad.companions import buffer_of
from ti_runtime.arrays.field import NumberField
from ti_runtime.arrays.ndarray import ndarray
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.frontend.routine import Routine
from ti_runtime.graph.arg import ArgKind
from ti_runtime.graph.gradients import pytorch
from ti_runtime.graph.gradients.derivation import derive
from ti_runtime.graph.gradients.flow import Flow
from ti_runtime.graph.gradients.reversal import Reversal
from ti_runtime.graph.gradients.running import Run, Workspace
from ti_runtime.graph.nodes import Dispatch, first_uses
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime import transfer
from ti_runtime.runtime.launcher import MOST_SPECIALISATIONS, AllFacts
from ti_runtime.runtime.staging import staged
from ti_runtime.values.matrix_type import MatrixType


class Case(NamedTuple):
    """All that the code of a run depends on, so that a module can be optimised for it."""

    reversal: Reversal
    facts: AllFacts  # of the graph's arguments
    shapes: tuple[tuple[ir.Buffer, tuple[int, ...]], ...]  # of the gradient's own arrays


class Gradient:
    """The derivatives of what a graph leaves in one array, by the values that it began with."""

    def __init__(
        self, graph: Any, of: Any, wrt: Any, memory: int | None, saved: Mapping[tuple[Any, ...], Reversal] | None = None
    ) -> None:
        """`saved` are the reversals of a module, by the pairs of arguments that are one array. It makes no others."""
        self._graph, self.of = graph, of
        self.wrt = tuple(dict.fromkeys(wrt if isinstance(wrt, list | tuple) else [wrt]))
        if memory is not None and not (hasattr(memory, "__index__") and operator.index(memory) >= 0):
            raise TaichiRuntimeError(f"memory is a whole number of bytes, or None, not {memory!r}")
        self._memory, self._launcher = memory and operator.index(memory), graph._launchers[frozenset()]
        self._check(of, "of", (ArgKind.NDARRAY,))
        for each in self.wrt:
            self._check(each, "wrt", (ArgKind.NDARRAY, ArgKind.SCALAR, ArgKind.MATRIX))
        dispatches = (node for node in first_uses(graph._root) if isinstance(node, Dispatch))
        self._routines = {
            each.instance(frozenset()).code: each.kernel for each in dispatches if isinstance(each.kernel, Routine)
        }
        self._reversals: dict[tuple[Any, ...], Reversal] = dict(saved or {})
        self._is_saved = saved is not None
        self._cases: dict[Case, None] = {}  # of the first runs
        self._workspaces: dict[Reversal, Workspace] = {}
        self._latest: Run | None = None
        self._plain = self._reversal({})  # so that what has no derivative is refused now

    def _check(self, thing: Any, role: str, kinds: Sequence[ArgKind]) -> None:
        args = self._graph.args
        if isinstance(thing, NumberField) and thing._component is None:
            if thing._view not in self._launcher.environment.fields.values():
                raise TaichiRuntimeError(
                    f"`{role}` has the field {thing._storage}, which is no dense field of the graph"
                )
        elif not isinstance(thing, str):
            raise TaichiRuntimeError(
                f"`{role}` takes the name of an argument, or a whole field of numbers: not {thing!r}"
            )
        elif thing not in args:
            hint = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(thing, args, 1))
            raise TaichiRuntimeError(f"`{role}` names {thing!r}, which is no argument of the graph.{hint}")
        elif args[thing].kind not in kinds:
            raise TaichiRuntimeError(f"`{role}` cannot name {thing}, which is of the kind {args[thing].kind.name}")
        if not (dtype := (args[thing] if isinstance(thing, str) else thing).dtype).is_float:
            raise TaichiRuntimeError(f"`{role}` has {self._name(thing)}, which is of {dtype}: only floats vary")

    @staticmethod
    def _name(thing: Any) -> str:
        return thing if isinstance(thing, str) else f"the field {thing._storage}"

    def _params(self, thing: Any, fields: Mapping[ir.FieldSlot, ir.Buffer], same: Mapping[Any, Any]) -> list[Any]:
        if isinstance(thing, str):
            return [same.get(param, param) for param in self._graph._lowering.params[thing]]
        return [fields[thing._view.slot]]

    def _reversal(self, same: Mapping[Any, Any]) -> Reversal:
        if (key := tuple(same.items())) not in self._reversals:
            if self._is_saved:
                pairs = " and ".join(f"{later.name} is {first.name}" for later, first in same.items())
                raise TaichiRuntimeError(
                    f"The module has no gradient for a run in which {pairs}. Pass separate arrays, or save it with "
                    "such an example."
                )
            schedule, environment = self._launcher.schedule, self._launcher.environment
            flow = Flow(schedule, environment, same)
            for view in (each._view for each in (self.of, *self.wrt) if not isinstance(each, str)):
                flow.fields.setdefault(view.slot, buffer_of(view))
            inputs = [param for each in self.wrt for param in self._params(each, flow.fields, same)]
            (loss,) = self._params(self.of, flow.fields, same)
            self._reversals[key] = derive(schedule, environment, flow, flow.active(loss, inputs), self._routines)
        return self._reversals[key]

    def _writes(self, name: str) -> bool:
        return self._graph._lowering.params[name][0] in self._plain.written

    def run(self, args: Mapping[str, Any]) -> dict[Any, Any]:
        """For each of `wrt` a new ndarray, or a number. The arguments are left as the graph's own `run` leaves them."""
        graph, params = self._graph, self._launcher.schedule.params
        if watcher := graph._program.watcher:
            raise TaichiRuntimeError(f"The gradient of a graph cannot run within a {type(watcher).__name__}")
        for check in graph._captures:
            check()
        with graph._program.lock:
            launcher, values = graph._checked(args)
            if launcher is not self._launcher:
                raise TaichiRuntimeError("A gradient takes no array with 2**31 elements or more along one axis")
            written = {k for k, param in enumerate(params) if param in self._plain.written}
            for k in (k for k in written if values[k].read_only):
                raise TaichiRuntimeError(f"Argument {params[k].name} is read-only, but {graph._name} writes to it")
            same = same_arrays(graph._name.capitalize(), params, values, self._plain.written)
            with staged(graph._program, values, written) as placed:
                return self._run(self._reversal(same), same, dict(zip(params, placed, strict=True)))

    def _run(self, reversal: Reversal, same: Mapping[Any, Any], given: dict[Any, Any]) -> dict[Any, Any]:
        given |= {buffer: reversal.environment.fields[slot] for slot, buffer in reversal.fields.items()}
        (loss,) = self._params(self.of, reversal.fields, same)
        if (count := math.prod(given[loss].shape) * loss.components) != 1:
            raise TaichiRuntimeError(f"`of` must hold one number, and {self._name(self.of)} holds {count}")
        inputs, arrays = {each: self._params(each, reversal.fields, same) for each in self.wrt}, {}
        for param in dict.fromkeys(param for params in inputs.values() for param in params):
            adjoint = reversal.adjoints[param]
            element = MatrixType(adjoint.element_shape, adjoint.dtype) if adjoint.element_shape else adjoint.dtype
            arrays[param] = ndarray(element, given[param].shape if isinstance(param, ir.Buffer) else ())
            given[adjoint] = arrays[param]._view
        run = Run(reversal, self._workspaces.setdefault(reversal, Workspace(self._graph._program)), given, self._memory)
        run.run(loss)
        self._latest = run
        if len(self._cases) < MOST_SPECIALISATIONS:
            values = [given[param] for param in self._launcher.schedule.params]
            self._cases[Case(reversal, self._launcher.facts_of(values), tuple(run.division.shapes.items()))] = None

        def result(name: Any, params: list[Any]) -> Any:
            if isinstance(params[0], ir.Buffer):
                return arrays[params[0]]
            numbers = [float(transfer.to_numpy(arrays[param]._view)) for param in params]
            arg = self._graph.args[name]
            return numbers[0] if arg.kind is ArgKind.SCALAR else np.reshape(numbers, arg.element_shape)

        return {name: result(name, params) for name, params in inputs.items()}

    def explain(self) -> str:
        """Of the last run: what was stored, what was computed again, and the tasks that undo each step."""
        if self._latest is None:
            raise TaichiRuntimeError("There is nothing to explain before the gradient's first run")
        return "\n".join(self._latest.notes())

    def torch(self, args: Mapping[str, Any]) -> Any:
        """Runs the graph, and gives `of` as a tensor that PyTorch can differentiate by the tensors among `wrt`."""
        return pytorch.apply(self, args)
