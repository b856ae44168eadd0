"""Checks the rules of the IR, so that a faulty pass is caught before its output is compiled."""

from collections.abc import Iterable

from ti_runtime.base.dtypes import u1
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.ops import ATOMICS, COMPARISONS, OPS


class InvalidIRError(Exception):
    """The compiler broke one of its own rules."""


def _require(holds: bool, rule: str, subject: object) -> None:
    if not holds:
        raise InvalidIRError(f"{rule}: {subject!r}")


def _check_types(value: ir.Value) -> None:
    _require(value.op in OPS and OPS[value.op].arity == len(value.args), "unknown operation", value)
    given = [arg.dtype for arg in value.args]
    if value.op in COMPARISONS:
        _require(value.dtype is u1 and given[0] is given[1], "ill-typed comparison", value)
    elif value.op == "select":
        _require(given == [u1, value.dtype, value.dtype], "ill-typed select", value)
    elif value.op == "bit_cast":
        _require(given[0].size == value.dtype.size, "bit_cast changes the size", value)
    elif value.op != "cast":
        _require(all(dtype is value.dtype for dtype in given), "operands differ in type", value)


def _check_access(statement: ir.Load | ir.Store | ir.Atomic, visible: set[object]) -> None:
    place = statement.place
    if isinstance(place.storage, ir.Local):
        _require(place.storage in visible and not place.indices, "local is not declared", statement)
    else:
        _require(len(place.indices) == place.storage.ndim, "wrong number of indices", statement)
    _require(not any(index.dtype.is_float for index in (*place.indices, place.component)), "float index", statement)
    moved = statement.result if isinstance(statement, ir.Load) else statement.value
    _require(moved.dtype is place.storage.dtype, "access has the wrong type", statement)
    _require(not isinstance(statement, ir.Atomic) or statement.op in ATOMICS, "unknown atomic", statement)


def _check_block(block: ir.Block, visible: set[object], given: Iterable[object], top: bool) -> None:
    added = list(given)
    visible.update(added)
    for statement in block:
        new: list[object] = []
        for value in walk.postorder(walk.operands(statement), visible):
            _require(value.op != "var", "variable is used outside its scope", statement)
            if value.args:
                _check_types(value)
            new.append(value)
        inner: list[object] = list(walk.inner_variables(statement))
        match statement:
            case ir.Load() | ir.Store() | ir.Atomic():
                _check_access(statement, visible)
            case ir.Declare(local):
                new.append(local)
            case ir.If(condition):
                _require(condition.dtype is u1, "condition is not u1", statement)
            case ir.Parallel():
                _require(top, "parallel loop is nested", statement)
            case ir.Scope(label):
                inner.append(label)
            case ir.Recursion(label, _, outputs):
                inner += outputs
                new.append(label)
            case ir.Exit(label) | ir.Invoke(label=label):
                _require(label in visible or label is ir.ABORT, "label is not in scope", statement)
        for result in walk.results(statement):
            _require(result not in visible, "variable is defined twice", statement)
            new.append(result)
        visible.update(new)
        added += new
        for body in walk.blocks(statement):
            _check_block(body, visible, inner, False)
    visible.difference_update(added)


def verify(block: ir.Block) -> None:
    """Raises `InvalidIRError` unless the block is well typed and uses only what it defines."""
    _check_block(block, set(), (), True)
