"""Which kind of parameter an annotation asks for. A pack is here because its members may be of any kind."""

import inspect
from collections.abc import Hashable
from typing import Any

from ti_runtime.arrays.annotations import NdarrayType, Template, TextureType
from ti_runtime.arrays.argpack import ArgPack, ArgPackType
from ti_runtime.arrays.triplets import Triplets, TripletsRef, sparse_matrix_builder
from ti_runtime.base.errors import TaichiSyntaxError
from ti_runtime.frontend.array_parameters import ArrayParameter, TextureParameter
from ti_runtime.frontend.parameters import CompoundParameter, Parameter, ScalarParameter, TemplateParameter, Values
from ti_runtime.frontend.signature import require_positional
from ti_runtime.frontend.source import Source
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime.program import Program
from ti_runtime.values.conversion import value_type
from ti_runtime.values.expr import primitive
from ti_runtime.values.matrix_type import MatrixType


class PackParameter(Parameter):
    """An argument pack is a parameter for each of its members."""

    def __init__(self, program: Program, name: str, label: str, kind: ArgPackType) -> None:
        super().__init__(program, name, label)
        self.kind = kind
        self.members = {
            member: parameter_for(program, f"{name}.{member}", f"{label}, member {member},", annotation)
            for member, annotation in kind.members.items()
        }

    def flatten(self, value: Any, out: Values) -> Hashable:
        self.kind.check_argument(value, self.label)
        return tuple([parameter.flatten(value._entries[member], out) for member, parameter in self.members.items()])

    def declare(self, key: Any, value: Any, params: list[ir.Param]) -> Any:
        members = zip(self.members.items(), key, strict=True)
        return ArgPack._of({member: parameter.declare(known, None, params) for (member, parameter), known in members})


class TripletsParameter(Parameter):
    """The builder of a sparse matrix is three arrays."""

    def __init__(self, program: Program, name: str, label: str) -> None:
        super().__init__(program, name, label)
        parts = "count", "places", "values"
        self._arrays = [ArrayParameter(program, f"{name}.{part}", label, NdarrayType()) for part in parts]

    def flatten(self, value: Any, out: Values) -> Hashable:
        if not isinstance(value, Triplets):
            raise self.refusal(f"must be a ti.linalg.SparseMatrixBuilder, not a {type(value).__name__}")
        return tuple([each.flatten(array, out) for each, array in zip(self._arrays, value._arrays(), strict=True)])

    def declare(self, key: Any, value: Any, params: list[ir.Param]) -> Any:
        return TripletsRef(*[each.declare(known, None, params) for each, known in zip(self._arrays, key, strict=True)])


def kind_of(source: Source, position: int, declared: inspect.Parameter) -> Any:
    """The annotation in its normal form. A kernel's first parameter may be a bare `self`."""
    function = source.name
    require_positional("kernel", function, declared)
    if declared.default is not declared.empty:
        raise TaichiSyntaxError(
            f"Taichi kernels do not support default values for arguments: `{declared.name}` of {function}"
        )
    annotation = declared.annotation
    if annotation is declared.empty:
        if declared.name != source.receiver:
            raise TaichiSyntaxError(
                f"Taichi kernels parameters must be type annotated: `{declared.name}` of {function}"
            )
        return Template()
    if annotation is sparse_matrix_builder or isinstance(annotation, sparse_matrix_builder):
        return sparse_matrix_builder()
    annotation = annotation() if annotation is Template or annotation is NdarrayType else annotation
    if not (isinstance(annotation, Template | ArgPackType | NdarrayType | TextureType) or value_type(annotation)):
        raise TaichiSyntaxError(
            f"Invalid type annotation (argument {position}) of Taichi kernel: {annotation}, in {function}"
        )
    if isinstance(annotation, MatrixType) and None in (*annotation.shape, annotation.given):
        raise TaichiSyntaxError(f"The type of `{declared.name}` of {function} needs a size and a dtype: {annotation}")
    return annotation


def parameter_for(program: Program, name: str, label: str, annotation: Any) -> Parameter:
    if isinstance(annotation, Template):
        return TemplateParameter(program, name, label)
    if isinstance(annotation, TextureType):
        return TextureParameter(program, name, label, annotation)
    if isinstance(annotation, NdarrayType):
        return ArrayParameter(program, name, label, annotation)
    if isinstance(annotation, ArgPackType):
        return PackParameter(program, name, label, annotation)
    if isinstance(annotation, sparse_matrix_builder):
        return TripletsParameter(program, name, label)
    if dtype := primitive(annotation):
        return ScalarParameter(program, name, label, dtype)
    kind = value_type(annotation)
    assert kind is not None
    return CompoundParameter(program, name, label, kind)
