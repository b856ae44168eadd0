"""The keys that take arithmetic: `derived`, and the sizes, counts and times that may use it."""

import graphlib
from collections.abc import Collection
from dataclasses import dataclass

from ti_flows.job import expressions, limits, values
from ti_flows.job.document import Node, as_number
from ti_flows.job.grammar import BadExpression
from ti_flows.job.model import MOMENT, Amount
from ti_flows.messages import suggest


@dataclass(frozen=True)
class Scope:
    """The names that a job defines."""

    numbers: Collection[str]
    """Its params and derived names."""
    arrays: Collection[str]

    def formula(self, node: Node, what: str, kind: str = "a number", extra: Collection[str] = ()) -> str:
        """The canonical text of an expression that takes only the job's numbers, `pi` and the names in `extra`."""
        if isinstance(node.value, dict | None):
            raise node.expected(what, f"{kind} or arithmetic on params")
        written = as_text(node, what)
        try:
            text = expressions.checked(written)
        except BadExpression as error:
            given = Node(written, node.where)
            raise given.expected(what, f"{kind} or arithmetic on params", f" As arithmetic, {error}") from None
        for name in sorted(expressions.names(text)):
            if name in self.arrays:
                raise node.where.error(f"{what} names the array '{name}', but arithmetic takes only params.")
            if not (name in self.numbers or name in expressions.CONSTANTS or name in extra):
                hint = " Only the calls of `init` and `step` may take it." * (name in MOMENT)
                hint = hint or suggest(name, [*self.numbers, *extra])
                raise node.where.error(f"{what} names '{name[:80]}', which is no param.{hint}")
        return text

    def amount(self, node: Node, what: str, kind: str = "a number") -> Amount:
        if (number := node.maybe_number()) is None:
            number = as_number(text := self.formula(node, what, kind))
            return text if number is None else number
        return number

    def count(self, node: Node, what: str, least: int, most: int) -> int | str:
        """A whole number, or an expression that is to give one."""
        if node.maybe_number() is None:
            if isinstance(amount := self.amount(node, what, "a whole number"), str):
                return amount
            node = Node(str(amount), node.where)
        return node.integer(what, least, most)


def as_text(node: Node, what: str) -> str:
    """A list of expressions is an expression too."""
    if isinstance(node.value, list):
        return f"[{', '.join(as_text(item, f'an element of {what}') for item in node.value)}]"
    return node.text(what)


def parse_derived(node: Node, params: Collection[str], scope: Scope) -> dict[str, str]:
    entries = node.mapping("derived")
    if len(entries) > limits.DERIVED:
        raise node.where.error(f"derived has {len(entries):,} names, and the limit is {limits.DERIVED}.")
    for name, entry in entries.items():
        values.identifier(name, "a derived value", entry.where)
        if name in params or name in scope.arrays:
            other = "a param" if name in params else "an array"
            raise entry.where.error(f"'{name}' names both a derived value and {other}.")
    derived = {name: scope.formula(entry, f"derived.{name}") for name, entry in entries.items()}
    needs = {name: sorted(expressions.names(text) & derived.keys()) for name, text in derived.items()}
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        raise entries[cycle[0]].where.error(f"derived has a cycle: {' needs '.join(cycle)}.") from None
    return derived
