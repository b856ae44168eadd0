"""Keeps NVRTC from working out an approximate operation at compile time. No value changes.

It would round differently from the GPU, and which operands it knows depends on fusion, unrolling and shapes. So each
operand is made `opaque`, at the price of one integer addition, unless it certainly comes from an input.
"""

from dataclasses import replace

from ti_runtime.base.options import Options
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import Rewriter

_LIBRARY = frozenset({"rsqrt", "sin", "cos", "tan", "asin", "acos", "tanh", "exp", "log", "pow", "atan2"})
_APPROXIMATE_IN_F32 = frozenset({"div", "sqrt"})  # under fast_math
# One unknown operand makes these unknown. A root is not among them, for NVRTC merges it into a division.
_KEEP_UNKNOWN = frozenset({"add", "sub", "mul", "fma", "neg", "abs", "min", "max", "cast"})


class _Hider(Rewriter):
    def __init__(self, written: set[ir.Storage], fast_math: bool) -> None:
        super().__init__()
        self._written, self._fast_math = written, fast_math
        self._unknown: set[ir.Value] = set()

    def copy(self, old: ir.Statement) -> ir.Statement:
        if isinstance(old, ir.Load) and isinstance(old.place.storage, ir.Buffer):
            self._unknown.update([] if old.place.storage in self._written else [old.result])
        return super().copy(old)

    def node(self, old: ir.Value, args: tuple[ir.Value, ...]) -> ir.Value:
        if old.dtype.is_float:
            known = [arg not in self._unknown or not arg.dtype.is_float for arg in old.args]
            if old.op == "arg" or (old.op in _KEEP_UNKNOWN and not all(known)):
                self._unknown.add(old)
            elif old.op in _LIBRARY or (old.op in _APPROXIMATE_IN_F32 and self._fast_math and old.dtype.bits < 64):
                known[0] &= old.op != "div"  # the reciprocal of the divisor is what is approximate
                args = tuple(ir.Value("opaque", a.dtype, (a,)) if k else a for a, k in zip(args, known, strict=True))
        return super().node(old, args)


def _hidden(function: ir.Function, fast_math: bool) -> ir.Function:
    code = function.main + function.finish
    if not any(value.op in _LIBRARY or value.op in _APPROXIMATE_IN_F32 for value in walk.values(code)):
        return function
    main, finish = (_Hider(walk.written(code), fast_math).block(block) for block in (function.main, function.finish))
    return replace(function, main=main, finish=finish)


def hide_constants(task: ir.MappedTask, options: Options) -> ir.MappedTask:
    return replace(task, functions=tuple(_hidden(function, options.fast_math) for function in task.functions))
