"""Checks Taichi's rule for differentiable programs: no element is written after it has been read."""

from collections.abc import Mapping
from dataclasses import replace

from ti_runtime.compiler.transform.refusal import located
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.rewrite import Rewriter


class _Validator(Rewriter):
    def __init__(self, name: str, marks: Mapping[ir.Buffer, ir.Buffer]) -> None:
        super().__init__()
        self._name, self._marks, self.builder = name, marks, Builder()

    def statement(self, old: ir.Statement, out: list[ir.Statement]) -> None:
        is_access = isinstance(old, ir.Load | ir.Store | ir.Atomic)
        if is_access and isinstance(buffer := old.place.storage, ir.Buffer) and buffer in self._marks:  # type: ignore[union-attr]
            builder, mark = self.builder, replace(self.place(old.place), storage=self._marks[buffer])  # type: ignore[union-attr]
            text = (
                f"{located(self._name, old)}\n(kernel={self._name}) Breaks the global data access rule. "
                f"An element of {buffer.name} is overwritten after it has been read."
            )
            with builder.collect() as check:
                if isinstance(old, ir.Load):
                    builder.store(mark, ir.const(1))
                else:
                    with builder.when(builder.load(mark)):
                        builder.report(ir.FAULT, ir.Message((text,)), ())
            out += check
        super().statement(old, out)


def validated(kernel: ir.Kernel, marks: Mapping[ir.Buffer, ir.Buffer]) -> ir.Kernel:
    """`marks` has, for each array to watch, one of u1 that notes what has been read. They follow the parameters."""
    validator = _Validator(kernel.name, marks)
    body = validator.block(kernel.body)
    messages = (*kernel.messages, *validator.builder.messages)
    return replace(kernel, params=(*kernel.params, *marks.values()), body=body, messages=messages)
