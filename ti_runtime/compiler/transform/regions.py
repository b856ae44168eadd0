"""The parts of arrays that a kernel reaches, as far as its arguments tell before it runs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.ops import OPS

Box = tuple[int | None, ...]
"""For each axis one index, or None for all."""


def is_known(*roots: ir.Value) -> bool:
    """Whether `evaluate` can work them out."""
    return all(
        not value.dtype.is_float
        and (value.op in ("const", "arg", "extent") or bool(value.args and OPS[value.op].fold is not None))
        for value in walk.postorder(roots)
    )


def evaluate(value: ir.Value, given: Mapping[ir.Param, Any]) -> int:
    """`given` has a number for each scalar parameter, and something with a shape for each array."""
    if value.op == "const":
        return int(value.attr)
    if value.op == "arg":
        return int(given[value])
    if value.op == "extent":
        buffer, axis = value.attr
        return int((buffer.layout or given[buffer]).shape[axis])
    fold = OPS[value.op].fold
    assert fold
    return int(value.dtype.convert(fold(*(evaluate(arg, given) for arg in value.args))))


@dataclass(frozen=True)
class Region:
    buffer: ir.Buffer
    indices: tuple[ir.Value | None, ...]

    @staticmethod
    def of(buffer: ir.Buffer, statement: ir.Statement) -> "Region":
        if not isinstance(statement, ir.Load | ir.Store | ir.Atomic):
            return Region(buffer, (None,) * buffer.ndim)
        return Region(buffer, tuple(index if is_known(index) else None for index in statement.place.indices))

    def box(self, given: Mapping[ir.Param, Any]) -> Box:
        return tuple([None if index is None else evaluate(index, given) for index in self.indices])


def regions(statements: Iterable[ir.Statement], among: Iterable[ir.Buffer]) -> tuple[Region, ...]:
    wanted = set(among)
    touched = ((walk.touched(statement), statement) for statement in statements)
    found = dict.fromkeys(Region.of(buffer, each) for buffer, each in touched if buffer in wanted)
    whole = {region.buffer for region in found if not any(region.indices)}
    return tuple(region for region in found if region.buffer not in whole or not any(region.indices))
