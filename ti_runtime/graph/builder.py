"""Describing a graph."""

import operator
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

from ti_runtime.base.dtypes import i32
from ti_runtime.base.errors import TaichiRuntimeError, within_recursion_limit
from ti_runtime.graph.arg import Arg, ArgKind
from ti_runtime.graph.compiled import CompiledGraph
from ti_runtime.graph.nodes import Dispatch, LoopNode, Node


def _count(count: Any) -> int | Arg:
    if isinstance(count, Arg) and (count.kind, count.dtype) == (ArgKind.SCALAR, i32):
        return count
    if hasattr(count, "__index__") and 0 <= operator.index(count) <= i32.limits[1]:
        return operator.index(count)
    raise TaichiRuntimeError(f"A count must be an integer from 0 to 2**31 - 1, or a SCALAR Arg of i32; got {count!r}")


class Sequential:
    """Nodes that run in order. It is appended by reference: what is added to it later counts too, until `compile`."""

    def __init__(self, builder: "GraphBuilder") -> None:
        self._builder = builder
        self._children: list[Any] = []

    def dispatch(self, kernel_fn: Any, *args: Any) -> None:
        """Appends a kernel, with an `Arg` for each parameter and a plain value for each template."""
        self._children.append(self._builder._shared(Dispatch.checked(kernel_fn, args)))

    def append(self, node: "Sequential | CompiledGraph") -> None:
        self._children.append(self._adopted(node))

    def repeat(self, node: "Sequential | CompiledGraph", count: int | Arg) -> None:
        """Appends `node`, to run `count` times without the host."""
        self._loop(node, _count(count), None)

    def repeat_while(self, node: "Sequential | CompiledGraph", flag: Arg, max_count: int | Arg) -> None:
        """Appends `node`, to run at most `max_count` times, for as long as the first number of `flag` is not zero."""
        if not isinstance(flag, Arg) or flag.kind is not ArgKind.NDARRAY or flag.dtype.is_float:
            raise TaichiRuntimeError(f"The flag of repeat_while must be an NDARRAY Arg of integers; got {flag!r}")
        self._loop(node, _count(max_count), flag)

    def _loop(self, node: Any, count: int | Arg, flag: Arg | None, is_long: bool = False) -> None:
        loop = LoopNode(self._adopted(node), count, flag, is_long)
        self._builder._declare(loop.symbolic_args)
        self._children.append(loop)

    def _adopted(self, node: Any) -> Any:
        if isinstance(node, CompiledGraph):
            self._builder._declare(node.args.values())
            return node._root
        if not isinstance(node, Sequential):
            raise TaichiRuntimeError(f"Expected a Sequential or a compiled graph, but got a {type(node).__name__}")
        if node._builder is not self._builder:
            raise TaichiRuntimeError("This Sequential belongs to another GraphBuilder")
        return node


class GraphBuilder:
    def __init__(self) -> None:
        self._root = Sequential(self)
        self._args: dict[str, Arg] = {}
        self._dispatches: dict[Hashable, Dispatch] = {}

    def _declare(self, args: Iterable[Arg]) -> None:
        """Takes all of them or none."""
        new: dict[str, Arg] = {}
        for arg in args:
            if (known := self._args.get(arg.name) or new.setdefault(arg.name, arg)) != arg:
                raise TaichiRuntimeError(f"An arg with name {arg.name} already exists: {known} differs from {arg}")
        self._args |= new

    def _shared(self, dispatch: Dispatch) -> Dispatch:
        """Equal dispatches become one object, which is then compiled once."""
        self._declare(dispatch.symbolic_args)
        return self._dispatches.setdefault((dispatch.kernel, dispatch.key, dispatch.symbolic_args), dispatch)

    def _frozen(self) -> Node:
        done: dict[Sequential, Node | None] = {}

        def freeze(node: Any) -> Any:
            if isinstance(node, LoopNode):
                return replace(node, body=freeze(node.body))
            if not isinstance(node, Sequential):
                return node
            if node not in done:
                done[node] = None
                done[node] = tuple(map(freeze, node._children))
            if done[node] is None:
                raise TaichiRuntimeError("A Sequential contains itself")
            return done[node]

        return tuple(freeze(self._root))

    def seq(self) -> Sequential:
        """The root, to which this builder's own methods append."""
        return self._root

    def create_sequential(self) -> Sequential:
        return Sequential(self)

    def dispatch(self, kernel_fn: Any, *args: Any) -> None:
        self._root.dispatch(kernel_fn, *args)

    def append(self, node: Sequential | CompiledGraph) -> None:
        self._root.append(node)

    def repeat(self, node: Sequential | CompiledGraph, count: int | Arg) -> None:
        self._root.repeat(node, count)

    def repeat_while(self, node: Sequential | CompiledGraph, flag: Arg, max_count: int | Arg) -> None:
        self._root.repeat_while(node, flag, max_count)

    @within_recursion_limit("The graph")
    def compile(self) -> CompiledGraph:
        """Compiles every kernel, so that errors show here. A run then optimises the whole for its own arrays."""
        return CompiledGraph(self._frozen())
