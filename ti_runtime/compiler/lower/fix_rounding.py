"""Fixes how each float operation of a kernel rounds, before anything is known of how the kernel will be run.

The C++ compilers are told to fuse and reorder nothing, and later passes change a float operation only where the result
stays the same. So every copy of the kernel's code rounds alike. Under `fast_math` these changes are made here:
- A product whose only uses are sums is not rounded: each of those sums becomes an `fma`.
- Dividing by a constant, or by an integer that the shapes determine, becomes multiplying by the reciprocal.
- Adding zero is left out, which may change the sign of a zero.
"""

from dataclasses import replace

from ti_runtime.compiler.analysis import access, cost
from ti_runtime.compiler.lower.offload import offload
from ti_runtime.compiler.optimize.demote_atomics import demote
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import CodeTask, Rewriter


def _negated(value: ir.Value) -> ir.Value:
    return value.args[0] if value.op == "neg" else ir.Value("neg", value.dtype, (value,))


def _is_wide_float(value: ir.Value) -> bool:
    return value.dtype.is_float and value.dtype.bits > 16


def _is_zero(value: ir.Value) -> bool:
    return value.op == "const" and value.attr == 0


def _reciprocal(divisor: ir.Value) -> ir.Value | None:
    if divisor.op == "const":
        return ir.const(1 / divisor.attr, divisor.dtype) if 1e-30 < abs(divisor.attr) < 1e30 else None
    if divisor.op == "cast" and not divisor.args[0].dtype.is_float and walk.is_set_by_shapes(divisor):
        return ir.const(1, divisor.dtype).apply("ieee_div", divisor)
    return None


class _Cheapener(Rewriter):
    def node(self, old: ir.Value, args: tuple[ir.Value, ...]) -> ir.Value:
        if _is_wide_float(old):
            if old.op == "div" and (reciprocal := _reciprocal(args[1])):
                return args[0] * reciprocal
            if old.op == "add" and any(map(_is_zero, args)):
                return args[_is_zero(args[0])]
        return super().node(old, args)


def _lone_updates(task: ir.SerialTask | ir.LoopTask) -> set[ir.Statement]:
    """The atomic additions that no other thread contends, unless arguments overlap."""
    loop = isinstance(task, ir.LoopTask)
    return {
        each.statement
        for found in access.by_buffer(task.body).values()
        if not loop or access.is_owned((found, task.axes))  # type: ignore[union-attr]
        for each in found
        if isinstance(each.statement, ir.Atomic) and each.statement.op == "add"
    }


class _Contractor(Rewriter):
    def __init__(self, task: ir.SerialTask | ir.LoopTask) -> None:
        super().__init__()
        self._updates, code = _lone_updates(task), walk.whole(task)
        # Were a product with another use fused, `x * y - floor(x * y)` could be negative.
        self._rounded = {v for s in walk.statements(code) if s not in self._updates for v in walk.operands(s)}
        for value in reversed(walk.values(code)):
            adds = value.op in ("add", "sub") and value.args[0] is not value.args[1]
            if not adds and (value.op != "neg" or value in self._rounded):
                self._rounded.update(value.args)

    def _factors(self, old: ir.Value, negate: bool = False) -> tuple[ir.Value, ir.Value] | None:
        if old in self._rounded or not _is_wide_float(old):
            return None
        if old.op == "neg":
            return self._factors(old.args[0], not negate)
        if old.op != "mul":
            return None
        a, b = self.all(old.args)
        return _negated(a) if negate else a, b

    def node(self, old: ir.Value, args: tuple[ir.Value, ...]) -> ir.Value:
        if old.op in ("add", "sub"):
            if factors := self._factors(old.args[1], negate=old.op == "sub"):
                return ir.Value("fma", old.dtype, (*factors, args[0]))
            if factors := self._factors(old.args[0]):
                return ir.Value("fma", old.dtype, (*factors, _negated(args[1]) if old.op == "sub" else args[1]))
        return super().node(old, args)

    def copy(self, old: ir.Statement) -> ir.Statement:
        new = super().copy(old)
        if old in self._updates and isinstance(old, ir.Atomic) and (factors := self._factors(old.value)):
            assert isinstance(new, ir.Atomic)
            return replace(new, value=ir.Value("product", old.value.dtype, factors))
        return new


def fix_rounding(task: CodeTask, fast_math: bool) -> CodeTask:
    """Also weighs a loop, for the weight sets the order of its reductions."""
    # Variables that threads share have become buffers by now.
    task = replace(task, body=demote(task.body, lambda storage: isinstance(storage, ir.Local)))
    if isinstance(task, ir.LoopTask):
        task = replace(task, weight=cost.weight(task.body))
    if not fast_math:
        return task
    task = _Cheapener().task(task)
    return _Contractor(task).task(task)


def rounded_tasks(kernel: ir.Kernel, fast_math: bool) -> tuple[ir.SerialTask | ir.LoopTask, ...]:
    tasks = [fix_rounding(task, fast_math) for task in offload(kernel)]
    if kernel.rounds_like:
        loops = {k: task for k, task in enumerate(tasks) if isinstance(task, ir.LoopTask)}
        models = [task for task in rounded_tasks(kernel.rounds_like, fast_math) if isinstance(task, ir.LoopTask)]
        for (k, loop), model in zip(loops.items(), models, strict=True) if len(loops) == len(models) else ():
            tasks[k] = replace(loop, weight=model.weight)
    return tuple(tasks)
