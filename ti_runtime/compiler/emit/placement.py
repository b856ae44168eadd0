"""Chooses where each pure value is computed: as late as possible, in the innermost block that holds all its uses."""

from collections import defaultdict

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk

Path = tuple[int, ...]  # a statement's position, then for each level below it a block's and a statement's


def _meet(a: Path, b: Path) -> Path:
    for k in range(0, min(len(a), len(b)), 2):
        if a[k] != b[k]:
            return (*a[:k], min(a[k], b[k]))
        if a[k + 1 : k + 2] != b[k + 1 : k + 2]:
            return a[: k + 1]
    return a


def place_values(block: ir.Block, outputs: tuple[ir.Value, ...]) -> dict[Path, list[ir.Value]]:
    """For each position, the values to compute just before it. `outputs` are needed at the block's end."""
    where: dict[ir.Value, Path] = {}

    def need(values: tuple[ir.Value, ...], path: Path) -> None:
        for value in values:
            if value.args:
                where[value] = _meet(where[value], path) if value in where else path

    def visit(inner: ir.Block, prefix: Path) -> None:
        for position, statement in enumerate(inner):
            need(walk.operands(statement), (*prefix, position))
            for number, body in enumerate(walk.blocks(statement)):
                visit(body, (*prefix, position, number))

    visit(block, ())
    need(outputs, (len(block),))
    order = [value for value in walk.postorder(list(where)) if value.args]
    for value in reversed(order):
        need(value.args, where[value])
    placed: defaultdict[Path, list[ir.Value]] = defaultdict(list)
    for value in order:
        placed[where[value]].append(value)
    return placed
