"""What traced code does besides giving a value, and the order of evaluation that this calls for.

A variable or an element evaluates to its place, which is read when it is used. Python reads it where it stands. The two
differ only if the code between writes to that place, so only then is it read early.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.trees import TreeBuffer
from ti_runtime.values.expr import Ref
from ti_runtime.values.trace import Trace
from ti_runtime.values.variables import read, scalars


def written_outside(block: Sequence[ir.Statement]) -> set[ir.Storage]:
    """The arrays and the variables of the surrounding code that the block writes to. Messages do not count."""
    own: set[ir.Storage] = {ir.LOG, ir.FAULT}
    for statement in walk.statements(tuple(block)):
        if isinstance(statement, ir.Declare):
            own.add(statement.local)
        elif isinstance(statement, ir.Recursion):
            own.update(statement.outputs)
    return walk.written(tuple(block)) - own


def _may_do_anything(block: Sequence[ir.Statement]) -> bool:
    """It calls a func that is still being traced, or meets other threads."""
    statements = list(walk.statements(tuple(block)))
    if any(map(walk.meets_other_threads, statements)):
        return True
    defined = {statement.label for statement in statements if isinstance(statement, ir.Recursion)}
    return any(isinstance(statement, ir.Invoke) and statement.label not in defined for statement in statements)


def changes_state(block: Sequence[ir.Statement]) -> bool:
    """Whether later code may compute something else for it: it writes, or draws a random number."""
    draws = any(isinstance(each, ir.Call) and each.name == ir.RANDOM for each in walk.statements(tuple(block)))
    return draws or bool(written_outside(block)) or _may_do_anything(block)


def has_effects(block: Sequence[ir.Statement]) -> bool:
    return changes_state(block) or ir.LOG in walk.written(tuple(block))


def _is_argument(storage: ir.Storage) -> bool:
    return isinstance(storage, ir.Buffer) and storage.kind is ir.Kind.NDARRAY


def _storages(value: Any) -> set[ir.Storage]:
    return {scalar.place.storage for scalar in scalars(value) if isinstance(scalar, Ref)}


def _trees(storages: set[ir.Storage]) -> set[object]:
    """A deactivation, or a write to a shared exponent, changes other fields of the same tree."""
    return {each.slot for each in storages if isinstance(each, TreeBuffer)}


def may_change(block: Sequence[ir.Statement], value: Any) -> bool:
    """Whether the block may write to a place within the value. Two ndarray arguments may be one array."""
    written, is_unknown = written_outside(block), _may_do_anything(block)
    if not (written or is_unknown):
        return False
    held = _storages(value)
    return (
        not written.isdisjoint(held)
        or not _trees(written).isdisjoint(_trees(held))
        or (any(map(_is_argument, written)) and any(map(_is_argument, held)))
        or (is_unknown and bool(held))
    )


def left_to_right(
    state: Trace, operands: Iterator[Any], by_reference: Callable[[int], bool] = lambda position: False
) -> list[Any]:
    """`operands` evaluates each as it is asked for. One that a later one may change is read before that happens."""
    values: list[Any] = []
    blocks: list[list[ir.Statement]] = []
    while len(values) == len(blocks):
        with state.collect() as block:
            values += islice(operands, 1)
        blocks.append(block)
    writing = [k for k in range(1, len(values)) if blocks[k] and changes_state(blocks[k])]
    for position, value in enumerate(values):
        state.emit(*blocks[position])
        later = (blocks[k] for k in writing if k > position and _storages(value))
        if any(may_change(block, value) for block in later) and not by_reference(position):
            values[position] = read(value)
    state.emit(*blocks[-1])
    return values
