"""Runs a graph as calls of its kernels, one by one, so that an open Tape or `FwdMode` sees each."""

from collections.abc import Mapping
from typing import Any

from ti_runtime.graph.arg import Arg, ArgKind
from ti_runtime.graph.checks import Checks
from ti_runtime.graph.nodes import Dispatch, LoopNode, Node
from ti_runtime.runtime.accessors import accessors_of
from ti_runtime.runtime.staging import staged


def call_kernels(root: Node, checks: Checks, args: Mapping[str, Any]) -> None:
    """The arguments have been checked."""

    def value(arg: Any) -> Any:
        if isinstance(arg, Arg) and arg.kind is ArgKind.MATRIX:  # A graph takes more forms of one than a kernel does.
            return arg._annotation._build(iter(checks.flatten_one(arg.name, args[arg.name])))
        return args[arg.name] if isinstance(arg, Arg) else arg

    def is_set(flag: Arg) -> object:
        (view,) = checks.flatten_one(flag.name, args[flag.name])
        with view.program.lock, staged(view.program, [view], set()) as (placed,):
            return accessors_of(placed).read(placed.pointer)

    def run(node: Node) -> None:
        if isinstance(node, Dispatch):
            node.kernel(*map(value, node.arguments))
        elif isinstance(node, LoopNode):
            for _ in range(value(node.count)):
                if node.flag and not is_set(node.flag):
                    break
                run(node.body)
        else:
            for child in node:
                run(child)

    run(root)
