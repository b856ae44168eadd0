"""A routine of another library, behind the signature of a kernel. Each operand may be an ndarray or a field."""

import hashlib
import inspect
import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, SupportsIndex

from ti_runtime.arrays.annotations import NdarrayType, Template
from ti_runtime.arrays.field import Field
from ti_runtime.arrays.storage import require_all_placed
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.frontend.captures import Captures
from ti_runtime.frontend.kernel import Instance, Kernel, Key
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime import hosted
from ti_runtime.runtime.environment import declare_external
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import View

_SOURCE, _OPTIONAL = "source", "values"
"""The operand that is only read, and the one that may be left out or be a field of structs."""
Operands = tuple[tuple[str, bool], ...]
"""The name of each, and whether it is a field."""


@cache
def routine(name: str, summary: str, operands: Operands, options: tuple[tuple[str, Any], ...] = ()) -> "Routine":
    return Routine(name, summary, operands, options)


class Routine(Kernel):
    def __init__(self, name: str, summary: str, operands: Operands, options: tuple[tuple[str, Any], ...]) -> None:
        def function() -> None: ...

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        declared = [inspect.Parameter(n, kind, annotation=Template() if f else NdarrayType()) for n, f in operands]
        function.__name__, function.__qualname__, function.__doc__ = name, name, summary
        vars(function)["__signature__"] = inspect.Signature(declared)
        super().__init__(function)
        self._summary, self._operands, self._options = summary, operands, options

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return routine, (self.name, self._summary, self._operands, self._options)

    def _with(self, **options: Any) -> "Routine":
        return routine(self.name, self._summary, self._operands, tuple(options.items()))

    def along(self, *axes: int) -> "Routine":
        """The same transform, over only these axes. A real one halves the last of them."""
        if not self.name.endswith("fft") or not axes or not all(type(axis) is int for axis in axes):
            raise TaichiRuntimeError(f"along takes the numbers of a transform's axes, not {axes} for {self.name}")
        return self._with(axes=axes)

    def suited_to(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Kernel, Sequence[Any]]:
        given = dict(zip(self.annotations, args, strict=False)) | dict(kwargs)
        names = [name for name in self.annotations if name != _OPTIONAL or given.get(name) is not None]
        operands = tuple((name, isinstance(given.get(name), Field)) for name in names)
        kept = [
            each
            for name, each in zip([*self.annotations, *[""] * len(args)], args, strict=False)
            if name in (*names, "")
        ]
        return routine(self.name, self._summary, operands, self._options), kept

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        suited, kept = self.suited_to(args, kwargs)
        Kernel.__call__(
            suited, *kept, **{name: each for name, each in kwargs.items() if name != _OPTIONAL or each is not None}
        )

    def _views(self, name: str, field: Any) -> list[View]:
        leaves = field._leaves()
        if len(leaves) > 1 and name != _OPTIONAL:
            raise TaichiRuntimeError(f"{self.name} needs a field of numbers as {name}, not one of structs")
        views: list[View] = [leaf._view for leaf in leaves.values()]
        for view in views:
            view.program.require_current(f"Argument {name} of {self.name}")
        return views

    def _instantiate(self, owner: Program, key: Key, args: Sequence[Any]) -> Instance:
        require_all_placed(owner)
        params: list[ir.Param] = []
        operands: list[tuple[str, ir.Buffer | View]] = []
        for parameter, known, value, (name, is_field) in zip(self.parameters, key, args, self._operands, strict=True):
            if is_field:
                operands += [(name, view) for view in self._views(name, value)]
            else:
                operands.append((name, parameter.declare(known, None, params)._buffer))
        build = hosted.build_of(self.name, dict(self._options), operands, [name != _SOURCE for name, _ in operands])
        types = [(name, isinstance(each, View), each.dtype.name, each.element_shape) for name, each in operands]
        meaning = hashlib.sha256(json.dumps([self.name, self._options, types]).encode()).hexdigest()
        roots = [each for _, each in operands if isinstance(each, View)]
        return Instance(owner, *declare_external(self.name, params, build, roots, meaning), Captures(self.name))
