"""Keeps NVRTC from working out an approximate operation at compile time. No value changes.

It would round differently from the GPU, and which operands it knows depends on fusion, unrolling and shapes. So each
operand is made `opaque`, at the price of one integer addition, unless it certainly comes from an input. Where it
comes from a variable, that is made opaque instead, which serves all the operands that come from it.
"""

from collections import defaultdict
from collections.abc import Container
from dataclasses import replace

from ti_runtime.base.options import Options
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import Rewriter

_LIBRARY = frozenset({"rsqrt", "sin", "cos", "tan", "asin", "acos", "tanh", "exp", "log", "pow", "atan2"})
_APPROXIMATE_IN_F32 = frozenset({"div", "sqrt", "quick_sqrt"})  # under fast_math
# One unknown operand makes these unknown. A root is not among them, for NVRTC merges it into a division.
_KEEP_UNKNOWN = frozenset({"add", "sub", "mul", "fma", "neg", "abs", "min", "max", "cast"})


class _Hider(Rewriter):
    def __init__(self, written: set[ir.Storage], fast_math: bool, hidden: Container[ir.Value] = ()) -> None:
        """`hidden` has the loads whose results are to be opaque."""
        super().__init__()
        self._written, self._fast_math, self._hidden = written, fast_math, hidden
        self._unknown: set[ir.Value] = set()
        self._source: dict[ir.Value, ir.Value] = {}  # a load that would make the value unknown
        self.served: defaultdict[ir.Value, set[ir.Value]] = defaultdict(set)
        """For each such load, the operands that were made opaque."""

    def copy(self, old: ir.Statement) -> ir.Statement:
        new = super().copy(old)
        if not isinstance(old, ir.Load):
            return new
        if old.result in self._hidden:
            self.values[old.result] = ir.Value("opaque", old.result.dtype, (self.values[old.result],))
            self._unknown.add(old.result)
        elif isinstance(old.place.storage, ir.Buffer) and old.place.storage not in self._written:
            self._unknown.add(old.result)
        elif old.result.dtype.is_float:
            self._source[old.result] = old.result
        return new

    def node(self, old: ir.Value, args: tuple[ir.Value, ...]) -> ir.Value:
        if old.dtype.is_float:
            known = [arg not in self._unknown or not arg.dtype.is_float for arg in old.args]
            if old.op == "arg" or (old.op in _KEEP_UNKNOWN and not all(known)):
                self._unknown.add(old)
            elif old.op in _KEEP_UNKNOWN:
                if source := next(filter(None, map(self._source.get, old.args)), None):
                    self._source[old] = source
            elif old.op in _LIBRARY or (old.op in _APPROXIMATE_IN_F32 and self._fast_math and old.dtype.bits < 64):
                known[0] &= old.op != "div"  # the reciprocal of the divisor is what is approximate
                for arg in (arg for arg, k in zip(old.args, known, strict=True) if k and arg in self._source):
                    self.served[self._source[arg]].add(arg)
                args = tuple(ir.Value("opaque", a.dtype, (a,)) if k else a for a, k in zip(args, known, strict=True))
        return super().node(old, args)


def _hidden(function: ir.Function, fast_math: bool) -> ir.Function:
    code = function.main + function.finish
    if not any(value.op in _LIBRARY or value.op in _APPROXIMATE_IN_F32 for value in walk.values(code)):
        return function
    written = walk.written(code)
    main = (hider := _Hider(written, fast_math)).block(function.main)
    if hidden := {load for load, operands in hider.served.items() if len(operands) > 1}:
        main = _Hider(written, fast_math, hidden).block(function.main)
    return replace(function, main=main, finish=_Hider(written, fast_math).block(function.finish))


def hide_constants(task: ir.MappedTask, options: Options) -> ir.MappedTask:
    return replace(task, functions=tuple(_hidden(function, options.fast_math) for function in task.functions))
