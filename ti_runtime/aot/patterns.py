"""Stretches of a schedule as a module records them, and what is known of the arrays of such a stretch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ti_runtime.aot.plans import Pattern, RepeatRecord, UseRecord
from ti_runtime.compiler.lower.link import Facts
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import External, Node, Repeat, Schedule, Use
from ti_runtime.runtime.launcher import AllFacts

Positions = Mapping[ir.Kernel | External, int]  # of each kernel in a module's code


def _flag_size(repeat: Repeat) -> int:
    return repeat.flag.dtype.size if repeat.flag else 0


def pattern_of(nodes: Sequence[Node], positions: Positions) -> tuple[Pattern, tuple[ir.Param, ...]]:
    """With the parameter that each of its arguments stands for."""
    numbers: dict[ir.Param, int] = {}

    def number(param: ir.Param) -> int:
        return numbers.setdefault(param, len(numbers))

    def record(node: Node) -> UseRecord | RepeatRecord:
        if isinstance(node, Use):
            return UseRecord(positions[node.kernel], tuple(map(number, node.args)))
        assert isinstance(node, Repeat)
        count, count_arg = (node.count.attr, None) if node.count.op == "const" else (0, number(node.count))
        body = tuple(map(record, node.body))
        return RepeatRecord(body, count, count_arg, number(node.flag) if node.flag else None, _flag_size(node))

    return tuple(map(record, nodes)), tuple(numbers)


def match(pattern: Pattern, nodes: Sequence[Node], positions: Positions) -> tuple[ir.Param, ...] | None:
    """The arguments with which the pattern does what `nodes` do, if there are any. Several may be the same."""
    args: dict[int, ir.Param] = {}

    def binds(number: int | None, param: ir.Param | None) -> bool:
        if number is None or param is None:
            return number is None and param is None
        return args.setdefault(number, param) is param

    def fits(record: UseRecord | RepeatRecord, node: Node) -> bool:
        if isinstance(record, UseRecord):
            if not isinstance(node, Use) or positions.get(node.kernel) != record.code:
                return False
            return all(map(binds, record.args, node.args))
        if not isinstance(node, Repeat):
            return False
        count, count_arg = (node.count.attr, None) if node.count.op == "const" else (0, node.count)
        if (count, _flag_size(node)) != (record.count, record.flag_size):
            return False
        return binds(record.count_arg, count_arg) and binds(record.flag, node.flag) and all_fit(record.body, node.body)

    def all_fit(records: Pattern, nodes: Sequence[Node]) -> bool:
        return len(records) == len(nodes) and all(map(fits, records, nodes))

    return tuple(args[number] for number in range(len(args))) if all_fit(pattern, nodes) else None


def codes_in(pattern: Pattern) -> Iterator[int]:
    for record in pattern:
        yield from [record.code] if isinstance(record, UseRecord) else codes_in(record.body)


def renumbered(pattern: Pattern, codes: Mapping[int, int]) -> Pattern:
    return tuple(
        replace(record, code=codes[record.code])
        if isinstance(record, UseRecord)
        else replace(record, body=renumbered(record.body, codes))
        for record in pattern
    )


def facts_among(args: Sequence[ir.Param], schedule: Schedule, facts: AllFacts) -> AllFacts:
    """What `aliasing.facts_of` would give for a launch that had only these of the schedule's arguments."""
    known = {param: each for param, each in zip(schedule.params, facts, strict=True) if each}
    twins = {param: param if each.same_as is None else schedule.params[each.same_as] for param, each in known.items()}
    firsts: dict[ir.Param, int] = {}
    groups: dict[int | None, list[int]] = {}
    for k, arg in enumerate(args):
        if arg in known and firsts.setdefault(twins[arg], k) == k and known[arg].overlap is not None:
            groups.setdefault(known[arg].overlap, []).append(k)

    def among(k: int, arg: ir.Param) -> Facts:
        group, first = groups.get(known[arg].overlap, []), firsts[twins[arg]]
        return Facts(known[arg].layout, group[0] if len(group) > 1 else None, None if first == k else first)

    return tuple(among(k, arg) if arg in known else None for k, arg in enumerate(args))
