"""Decides in the IR which multiplications fuse with additions, so that every copy of a step rounds alike on a GPU.

A compiler decides that by context, which would make results depend on which copy ran a step. Needs `fast_math`.
"""

from ti_runtime.base.options import Options
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import CodeTask, Rewriter


def _negated(value: ir.Value) -> ir.Value:
    return ir.Value("neg", value.dtype, (value,))


class _Pinner(Rewriter):
    def node(self, old: ir.Value, args: tuple[ir.Value, ...]) -> ir.Value:
        if not old.dtype.is_float or old.dtype.bits == 16 or old.op not in ("add", "sub", "div"):
            return super().node(old, args)
        a, b = args
        if old.op == "div":
            return ir.Value("ieee_div", old.dtype, args)
        if b.op == "mul":
            return ir.Value("fma", old.dtype, (_negated(b.args[0]) if old.op == "sub" else b.args[0], b.args[1], a))
        b = _negated(b) if old.op == "sub" else b
        return ir.Value("fma", old.dtype, (*a.args, b)) if a.op == "mul" else ir.Value("lone_add", old.dtype, (a, b))


def pin_rounding(task: CodeTask) -> CodeTask:
    return _Pinner().task(task)


def pin_steps(task: CodeTask, options: Options) -> CodeTask:
    return pin_rounding(task) if options.fast_math and walk.has_steps(task) else task
