"""The arrays that a module's code is optimised for, from the examples that its author gives.

An example is an argument. That of an ndarray may also be a shape, or the name of another argument that is the very same
array: neither needs the memory.
"""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from ti_runtime.arrays.texture import Texture
from ti_runtime.base.errors import TaichiRuntimeError
from ti_runtime.frontend.array_parameters import ArrayParameter
from ti_runtime.frontend.parameter_kinds import parameter_for
from ti_runtime.frontend.parameters import Parameter, Values
from ti_runtime.graph.arg import Arg, ArgKind
from ti_runtime.ir import nodes as ir
from ti_runtime.runtime.aliasing import facts_of
from ti_runtime.runtime.launcher import AllFacts
from ti_runtime.runtime.program import Program
from ti_runtime.runtime.view import View, best_layout

_STAND_IN_SPACING = 1 << 80  # of the addresses that shapes are given, which no memory has


def stands_in(example: Any) -> bool:
    return isinstance(example, str | tuple | list) or (isinstance(example, int) and not isinstance(example, bool))


def _with_shape(parameter: ArrayParameter, example: Any, pointer: int) -> View:
    try:
        shape = tuple(map(operator.index, [example] if isinstance(example, int) else example))
    except TypeError:
        raise parameter.refusal(f"has the example {example!r:.60}, which is neither an array nor a shape") from None
    if any(extent < 0 for extent in shape):
        raise parameter.refusal(f"cannot have the shape {shape}")
    dtype, element = parameter.dtype, parameter.element_shape or ()
    if dtype is None or None in element:
        raise parameter.refusal("has no dtype in its annotation, so its example must be an array and not a shape")
    return View(parameter.program, None, pointer, dtype, element, best_layout(shape, math.prod(element)))


def views_of(parameters: Sequence[Parameter], examples: Mapping[str, Any]) -> dict[str, list[View]]:
    """For each of the parameters, which take arrays or packs of them, those of its example. They are checked."""
    views: dict[str, list[View]] = {}
    for number, parameter in enumerate(sorted(parameters, key=lambda each: isinstance(examples[each.name], str)), 1):
        example = examples[parameter.name]
        if not (isinstance(parameter, ArrayParameter) and stands_in(example)):
            parameter.flatten(example, values := Values())
            views[parameter.name] = [value for value in values if isinstance(value, View)]
            continue
        if not isinstance(example, str):
            view = _with_shape(parameter, example, number * _STAND_IN_SPACING)
        elif len(views.get(example, ())) == 1 and not isinstance(examples[example], str | Texture):
            (view,) = views[example]
        else:
            raise parameter.refusal(
                f"has the example {example!r:.60}, which names no argument with an array or a shape"
            )
        parameter.check(view, is_foreign=False)
        views[parameter.name] = [view]
    return {parameter.name: views[parameter.name] for parameter in parameters}


def require_all(names: Sequence[str], examples: Mapping[str, Any], whose: str) -> None:
    if missing := [name for name in names if name not in examples]:
        raise TaichiRuntimeError(
            f"The example for {whose} lacks {', '.join(missing)}. Optimised code needs one of each array: "
            f"{', '.join(names)}"
        )


def of_graph(owner: Program, name: str, args: Mapping[str, Arg], example: Any) -> dict[str, list[View]]:
    """The example may have numbers too, as the arguments of a run do."""
    if not isinstance(example, Mapping):
        raise TaichiRuntimeError(
            f"An example for graph {name} is a dict from the names of its arguments, not a {type(example).__name__}"
        )
    for unknown in example.keys() - args.keys():
        raise TaichiRuntimeError(f"Graph {name}({', '.join(args)}) has no argument {unknown!r}")
    arrays = [arg for arg in args.values() if arg.kind not in (ArgKind.SCALAR, ArgKind.MATRIX)]
    require_all([arg.name for arg in arrays], example, f"graph {name}")
    parameters = [parameter_for(owner, a.name, f"Argument {a.name} of graph {name}", a._annotation) for a in arrays]
    return views_of(parameters, example)


def facts_for(params: Sequence[ir.Param], views: Mapping[str, Sequence[View]]) -> AllFacts:
    """`views` are in the order of the parameters."""
    arrays = {k: param for k, param in enumerate(params) if isinstance(param, ir.Buffer)}
    placed = dict(zip(arrays, (view for each in views.values() for view in each), strict=True))
    facts = facts_of(placed, {k for k, param in arrays.items() if param.is_texture})
    return tuple(map(facts.get, range(len(params))))
