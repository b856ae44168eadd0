"""The adjoints of pure values, within one block."""

from collections.abc import Callable, Container
from typing import NamedTuple

from ti_runtime.base.dtypes import u1
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.derivatives import RULES


class _Term(NamedTuple):
    """It is zero unless `guard` holds. So what a `select` did not choose adds nothing, even if its slope is NaN."""

    value: ir.Value
    guard: ir.Value | None = None

    @property
    def guarded(self) -> ir.Value:
        return ir.select(self.guard, self.value, ir.const(0, self.value.dtype)) if self.guard else self.value


class Adjoints:
    """`primal` gives what a value of the kernel is in the code that is being written."""

    def __init__(self, active: Container[object], primal: Callable[[ir.Value], ir.Value]) -> None:
        self._active, self._primal = active, primal
        self._terms: dict[ir.Value, _Term] = {}

    def add(self, value: ir.Value, change: ir.Value, guard: ir.Value | None = None) -> None:
        if value not in self._active:
            return
        term = _Term(change.cast(value.dtype), guard)
        if (earlier := self._terms.get(value)) and earlier.guard is guard:
            term = _Term(earlier.value + term.value, guard)
        elif earlier:
            term = _Term(earlier.guarded + term.guarded, earlier.guard and guard and guard.apply("or", earlier.guard))
        self._terms[value] = term

    def take(self, value: ir.Value) -> ir.Value | None:
        term = self._terms.pop(value, None)
        return term.guarded if term else None

    def pass_on(self, value: ir.Value) -> None:
        """To its operands, once all that use it have added their part."""
        if not value.args or value not in self._terms:
            return
        change, guard = self._terms.pop(value)
        operands = [self._primal(arg) for arg in value.args]
        if value.op == "select":
            for arg, chosen in zip(value.args[1:], (operands[0], ir.Value("not", u1, (operands[0],))), strict=True):
                self.add(arg, change, guard & chosen if guard else chosen)
            return
        for arg, rule in zip(value.args, RULES[value.op], strict=True):
            if rule and arg in self._active:
                self.add(arg, rule(change, self._primal(value), *operands), guard)

    def remaining(self) -> list[tuple[ir.Value, ir.Value]]:
        """Those of the variables that enclosing blocks define, and of arguments."""
        return [(value, term.guarded) for value, term in self._terms.items()]
