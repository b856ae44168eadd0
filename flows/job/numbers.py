"""A job's params and derived names, and the amounts that are worked out from them."""

import abc
import functools
import graphlib
from collections.abc import Mapping
from typing import Any

from ti_flows.job import expressions
from ti_flows.job.expressions import Param
from ti_flows.job.grammar import BadExpression
from ti_flows.messages import JobError, Where

Amount = int | float | str
"""A number, or the canonical text of an expression, which may be a lone name."""


def spell(value: object) -> str:
    """A value as a job file has it."""
    return f"[{', '.join(map(spell, value))}]" if isinstance(value, tuple) else str(value)


def canonical(value: Any) -> Any:
    """Of a `Param`. Kernels give values their types, so 2 and 2.0 are one value."""
    if isinstance(value, tuple):
        return tuple(map(canonical, value))
    return int(value) if not isinstance(value, str) and value == int(value) and abs(value) < 1e15 else value


def plain(value: object) -> Any:
    """With lists for tuples, as JSON and YAML have them."""
    return [plain(item) for item in value] if isinstance(value, tuple) else value


def typed(value: Any, kind: type | None) -> Any:
    """A param in the type of the job file's own value, if that can hold it."""
    if isinstance(value, tuple):
        return tuple(typed(item, kind) for item in value)
    if (kind is float and float(value) == value) or (kind is bool and value in (0, 1)):
        return kind(value)
    return canonical(value) if kind else value


@functools.lru_cache(maxsize=64)
def _in_order(derived: tuple[tuple[str, str], ...]) -> list[str]:
    """Each name after those that it needs. All points of a sweep ask for the same order."""
    needs = {name: sorted(expressions.names(text)) for name, text in derived}
    return [name for name in graphlib.TopologicalSorter(needs).static_order() if name in needs]


class Numbers(abc.ABC):
    """The part of a `Job` that does its arithmetic. What goes wrong is a `JobError`."""

    params: Mapping[str, Param]
    param_types: Mapping[str, type]
    derived: Mapping[str, str]
    label: str

    @abc.abstractmethod
    def where(self, key: str) -> Where: ...

    @functools.cached_property
    def known(self) -> Mapping[str, Param]:
        """The params, the derived names and `pi`, as expressions take them."""
        known: dict[str, Param] = dict(expressions.CONSTANTS)
        known |= {name: typed(value, self.param_types.get(name)) for name, value in self.params.items()}
        for name in _in_order(tuple(self.derived.items())):
            known[name] = self._evaluated(self.derived[name], self.where(f"derived.{name}"), known)
        return known

    def _evaluated(self, text: str, where: Where, known: Mapping[str, Param]) -> Param:
        try:
            return expressions.evaluate(text, known)
        except BadExpression as error:
            raise where.error(f"{self._at_point()}{error}") from None

    def _at_point(self) -> str:
        return f"with {self.label}, " if self.label else ""

    def has_number(self, name: str) -> bool:
        """Whether it names a param or a derived value."""
        return name in self.params or name in self.derived

    def evaluate(self, amount: Amount, where: Where, extra: Mapping[str, Param] | None = None) -> Param:
        """`extra` has such names as `step`. The job's own names win."""
        if not isinstance(amount, str):
            return amount
        return self._evaluated(amount, where, {**extra, **self.known} if extra else self.known)

    def number(self, amount: Amount, use: str, where: Where) -> float:
        value = self.evaluate(amount, where)
        if isinstance(value, tuple | str):
            raise self.misfit(amount, use, where, "a number")
        return float(value)

    def whole(self, amount: Amount, use: str, where: Where, least: int, most: int) -> int:
        value = self.evaluate(amount, where)
        if not isinstance(value, tuple | str):
            # Arithmetic leaves noise in the last digits, as in 0.3 / 0.1. A given number has none.
            noise = min(abs(value) * 1e-12, 1e-3) if isinstance(amount, str) and amount not in self.params else 0
            if abs(value - round(value)) <= noise and least <= round(value) <= most:
                return round(value)
        raise self.misfit(amount, use, where, f"a whole number from {least} to {most:,}")

    def misfit(self, amount: Amount, use: str, where: Where, wanted: str) -> JobError:
        """The error for an amount that has a value, but not one for this use."""
        value = self.evaluate(amount, where)
        shown = f"the text {value[:60]!r}" if isinstance(value, str) else spell(value)
        if amount in self.params:
            return self.where(f"params.{amount}").error(f"{amount} is {shown}, but as {use} it must be {wanted}.")
        return where.error(f"{self._at_point()}{amount} is {shown}, but as {use} it must be {wanted}.")

    def for_python(self, name: str) -> object:
        """A param or a derived name as Python code takes it: with the type of the file's own value, and lists."""
        return plain(self.known[name])

    def params_in(self, amount: Amount) -> set[str]:
        """The params on which it depends, also through `derived`."""
        found = expressions.names(amount) if isinstance(amount, str) else set()
        waiting = list(found & self.derived.keys())
        while waiting:
            new = expressions.names(self.derived[waiting.pop()]) - found
            found |= new
            waiting += new & self.derived.keys()
        return found & self.params.keys()
