"""A graph's nodes, once they can no longer change."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MethodType
from typing import Any

from ti_runtime.arrays.annotations import spell_element
from ti_runtime.base.errors import TaichiCompilationError, TaichiRuntimeTypeError
from ti_runtime.frontend import parameters
from ti_runtime.frontend.array_parameters import ArrayParameter, TextureParameter
from ti_runtime.frontend.kernel import Instance, Kernel
from ti_runtime.frontend.parameter_kinds import TripletsParameter
from ti_runtime.graph.arg import Arg, ArgKind
from ti_runtime.runtime.view import ArrayType
from ti_runtime.values.matrix_type import MatrixType


class _ShapeError(TaichiCompilationError, RuntimeError):
    """Taichi raises a RuntimeError here."""


def _key(parameter: parameters.Parameter, arg: Any) -> Any:
    """Checks a symbolic argument against a parameter, and gives what `flatten` would for its values."""
    if isinstance(parameter, parameters.TemplateParameter):
        if isinstance(arg, Arg):
            raise parameter.refusal(f"is a template, so it takes a Python value or a field, not {arg}")
        return parameter.flatten(arg, parameters.Values())
    if not isinstance(arg, Arg):
        raise parameter.refusal(f"needs a ti.graph.Arg, but got a {type(arg).__name__}")
    if isinstance(parameter, ArrayParameter):
        return _array_key(parameter, arg)
    if isinstance(parameter, TextureParameter):
        if arg.kind is not (tag := ArgKind.RWTEXTURE if parameter.format else ArgKind.TEXTURE):
            raise parameter.refusal(f"needs an Arg of the kind {tag.name}, but got {arg}")
        return parameter.require(arg.ndim, arg.fmt)
    if isinstance(parameter, parameters.ScalarParameter):
        if arg.kind is not ArgKind.SCALAR:
            raise parameter.refusal(f"is a scalar of type {parameter.dtype}, but got {arg}")
        if arg.dtype is not parameter.dtype:
            raise _wrong_dtype(parameter, arg, str(parameter.dtype))
        return None
    if isinstance(parameter, TripletsParameter):
        if arg.kind is not ArgKind.SPARSE_MATRIX_BUILDER:
            raise parameter.refusal(f"needs an Arg of the kind SPARSE_MATRIX_BUILDER, but got {arg}")
        return arg._key
    if not isinstance(parameter, parameters.CompoundParameter):
        raise parameter.refusal("is of a kind that a graph cannot pass: call the kernel from Python")
    kind = parameter.kind
    if arg.kind is not ArgKind.MATRIX or not isinstance(kind, MatrixType):
        raise parameter.refusal(f"has the type {kind}, but got {arg}")
    if (wanted := (*kind.shape, 1)[:2]) != (given := (*arg.element_shape, 1)[:2]):
        raise _ShapeError(
            f"{parameter.label}: Matrix dimension mismatch, expected {wanted} but dispatched shape {given}."
        )
    if arg.dtype is not kind.dtype:
        raise _wrong_dtype(parameter, arg, str(kind))
    return None


def _wrong_dtype(parameter: parameters.Parameter, arg: Arg, wanted: str) -> TaichiRuntimeTypeError:
    given = spell_element(arg.dtype, arg.element_shape)
    return parameter.refusal(
        f"is refused. Arg {arg.name}'s dtype {given} doesn't match kernel's annotated dtype={wanted}"
    )


def _array_key(parameter: ArrayParameter, arg: Arg) -> ArrayType:
    if arg.kind is not ArgKind.NDARRAY:
        raise parameter.refusal(f"is an ndarray, but got {arg}")
    given = ArrayType(arg.dtype, arg.ndim, arg.element_shape)
    if parameter.ndim not in (None, arg.ndim):
        raise parameter.refusal(
            f"is refused. ndim={arg.ndim} from Arg {arg.name} doesn't match kernel's annotated ndim={parameter.ndim}"
        )
    if parameter.annotation.mismatch(given):
        raise _wrong_dtype(parameter, arg, spell_element(parameter.dtype, parameter.element_shape or ()))
    return given


@dataclass(frozen=True, eq=False)
class Dispatch:
    """One kernel with its arguments: `Arg`s, and plain values for templates."""

    kernel: Kernel
    arguments: tuple[Any, ...]
    key: tuple[Hashable, ...]

    @staticmethod
    def checked(kernel: Any, arguments: Sequence[Any]) -> Dispatch:
        if isinstance(kernel, MethodType):
            kernel, arguments = kernel.__func__, (kernel.__self__, *arguments)
        if not isinstance(kernel, Kernel):
            raise TaichiCompilationError(f"Only a @ti.kernel can be dispatched, not {kernel!r}")
        kernel, arguments = kernel.suited_to(arguments, {})
        wanted = kernel.parameters
        if len(arguments) != len(wanted):
            names = ", ".join(parameter.name for parameter in wanted)
            raise TaichiCompilationError(
                f"Kernel {kernel.name}({names}) takes {len(wanted)} argument(s), but got {len(arguments)}"
            )
        try:
            return Dispatch(kernel, tuple(arguments), tuple(map(_key, wanted, arguments)))
        except TaichiRuntimeTypeError as error:
            raise TaichiCompilationError(str(error)) from None

    @property
    def kernel_name(self) -> str:
        return self.kernel.name

    @property
    def symbolic_args(self) -> tuple[Arg, ...]:
        return tuple(arg for arg in self.arguments if isinstance(arg, Arg))

    def instance(self, wide: frozenset[str]) -> Instance:
        """`wide` names the arrays that need 64-bit indices."""
        key = tuple(
            known._replace(is_wide=True) if isinstance(known, ArrayType) and arg.name in wide else known
            for known, arg in zip(self.key, self.arguments, strict=True)
        )
        return self.kernel.instance(key, self.arguments)


@dataclass(frozen=True, eq=False)
class LoopNode:
    body: Any  # a node; within a builder, also a Sequential
    count: int | Arg
    flag: Arg | None = None
    is_long: bool = False  # see `schedule.Repeat`

    @property
    def symbolic_args(self) -> tuple[Arg, ...]:
        return tuple(arg for arg in (self.count, self.flag) if isinstance(arg, Arg))


Node = Dispatch | LoopNode | tuple["Node", ...]


def flattened(node: Node) -> Iterator[Dispatch]:
    """The dispatches in order. The body of a loop counts once."""
    if isinstance(node, Dispatch):
        yield node
    else:
        for child in node if isinstance(node, tuple) else (node.body,):
            yield from flattened(child)


def renamed(root: Node, args: Mapping[str, Arg]) -> Node:
    """With each argument that `args` names replaced by another of the same type."""
    done: dict[int, Node] = {}

    def other(arg: Any) -> Any:
        return args.get(arg.name, arg) if isinstance(arg, Arg) else arg

    def visit(node: Node) -> Node:
        if id(node) not in done:
            if isinstance(node, Dispatch):
                done[id(node)] = replace(node, arguments=tuple(map(other, node.arguments)))
            elif isinstance(node, LoopNode):
                done[id(node)] = replace(node, body=visit(node.body), count=other(node.count), flag=other(node.flag))
            else:
                done[id(node)] = tuple(map(visit, node))
        return done[id(node)]

    return visit(root) if args else root


def first_uses(root: Node) -> dict[Dispatch | LoopNode, int]:
    """Each distinct dispatch and loop, with the number of dispatches that come before it in `flattened`."""
    found: dict[Dispatch | LoopNode, int] = {}
    sizes: dict[int, int] = {}

    def visit(node: Node, before: int) -> int:
        if id(node) not in sizes:
            size = isinstance(node, Dispatch) + 0
            if not isinstance(node, tuple):
                found[node] = before
            for child in node if isinstance(node, tuple) else [node.body] if isinstance(node, LoopNode) else []:
                size += visit(child, before + size)
            sizes[id(node)] = size
        return sizes[id(node)]

    visit(root, 0)
    return found
