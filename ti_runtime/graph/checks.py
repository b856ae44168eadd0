"""The checks of one run's arguments. One name is one `Arg`, so a name is checked once for all its dispatches."""

import difflib
import warnings
from collections.abc import Hashable, Mapping
from typing import Any

from ti_runtime.base.errors import TaichiRuntimeError, TaichiRuntimeTypeError
from ti_runtime.frontend.array_parameters import ArrayParameter
from ti_runtime.frontend.parameter_kinds import TripletsParameter, parameter_for
from ti_runtime.frontend.parameters import CompoundParameter, Parameter, Values
from ti_runtime.graph.arg import Arg, ArgKind
from ti_runtime.graph.nodes import Dispatch, LoopNode, Node, first_uses
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import View
from ti_runtime.values.matrix import Matrix


class _GraphArray(ArrayParameter):
    where = ""

    def check(self, view: View, is_foreign: bool) -> None:
        if wrong := self.annotation.mismatch(view.type):
            what, wanted, got = wrong
            what = "field_dim" if what == "ndim" else what
            prefix = f"Mismatched shape information for argument {self.name}. " * (what == "element_shape")
            raise TaichiRuntimeTypeError(
                f"{prefix}Dispatch node is compiled for argument {self.name} with {what}={wanted} "
                f"but got an ndarray with {what}={got} ({self.where})"
            )


class _GraphMatrix(CompoundParameter):
    def flatten(self, value: Any, out: Values) -> None:
        """As in Taichi, a vector, a row or a column may hold the entries row by row."""
        if isinstance(value, Matrix) and sorted((value.n, value.m)) == [1, len(self.dtypes)]:
            value = self.kind._build(iter(value._parts()))
        super().flatten(value, out)


class _GraphTriplets(TripletsParameter):
    def __init__(self, program: Program, arg: Arg, label: str) -> None:
        super().__init__(program, arg.name, label)
        self._arg = arg

    def flatten(self, value: Any, out: Values) -> Hashable:
        key = super().flatten(value, out)
        if value.dtype is not self._arg.dtype:
            raise self.refusal(f"is compiled for a builder with dtype={self._arg.dtype}, but got dtype={value.dtype}")
        if key != self._arg._key:
            raise self.refusal("has room for 2**31 - 1 triplets or more, which only a call from Python can take")
        return key


def _parameter(program: Program, arg: Arg, where: str) -> Parameter:
    label = f"Argument {arg.name} ({where})"
    if arg.kind is ArgKind.MATRIX:
        return _GraphMatrix(program, arg.name, label, arg._annotation)
    if arg.kind is ArgKind.SPARSE_MATRIX_BUILDER:
        return _GraphTriplets(program, arg, label)
    if arg.kind is not ArgKind.NDARRAY:
        return parameter_for(program, arg.name, label, arg._annotation)
    parameter = _GraphArray(program, arg.name, label, arg._annotation)
    parameter.where = where
    return parameter


class Checks:
    def __init__(self, program: Program, root: Node) -> None:
        self._where: dict[str, str] = {}
        self._parameters: dict[str, Parameter] = {}
        self._counts: set[str] = set()
        self._flags: set[str] = set()
        for node, number in first_uses(root).items():
            where = (
                f"dispatch {number}, kernel {node.kernel_name}"
                if isinstance(node, Dispatch)
                else f"the loop at dispatch {number}"
            )
            for arg in node.symbolic_args:
                if arg.name not in self._parameters:
                    self._where[arg.name], self._parameters[arg.name] = where, _parameter(program, arg, where)
                if isinstance(node, LoopNode):
                    (self._flags if arg is node.flag else self._counts).add(arg.name)

    def flatten(self, args: Mapping[str, Any]) -> tuple[Values, frozenset[str]]:
        """The values for a launch, and the names of the arrays that need 64-bit indices."""
        if not isinstance(args, dict | Mapping):
            raise TaichiRuntimeTypeError(f"A graph takes a dict from names to values, not a {type(args).__name__}")
        values, wide = Values(), []
        for name, parameter in self._parameters.items():
            if name not in args:
                hint = _closest(name, args.keys() - self._parameters.keys(), ". Is {} a misspelling of it?")
                raise TaichiRuntimeError(f"Missing runtime value for {name} ({self._where[name]}){hint}")
            if getattr(parameter.flatten(args[name], values), "is_wide", False):
                wide.append(name)
            if name in self._counts or name in self._flags:
                self._check_loop_use(name, values[-1])
        return values, frozenset(wide)

    def flatten_one(self, name: str, value: Any) -> Values:
        parameter, values = self._parameters[name], Values()
        parameter.flatten(value, values)
        self._check_loop_use(name, values[-1])
        return values

    def _check_loop_use(self, name: str, value: Any) -> None:
        if name in self._counts and value < 0:
            raise self._parameters[name].refusal(f"is a count, so it cannot be {value}")
        if name in self._flags and not value.size:
            raise self._parameters[name].refusal("is a flag, so it cannot be empty")

    def warn_of_unused(self, args: Mapping[str, Any]) -> None:
        for name in args.keys() - self._parameters.keys():
            hint = _closest(str(name), self._parameters, " Did you mean {}?")
            warnings.warn(f"No dispatch of the graph has an argument {name!r}.{hint}", stacklevel=4)


def _closest(name: str, others: Any, sentence: str) -> str:
    return "".join(map(sentence.format, difflib.get_close_matches(name, [str(other) for other in others], 1)))
