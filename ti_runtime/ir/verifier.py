"""Checks the rules of the IR, so that a faulty pass is caught before its output is compiled."""

from collections.abc import Iterable

from ti_runtime.base.dtypes import u1
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.ops import ATOMICS, CAS, COMPARISONS, OPS
from ti_runtime.ir.schedule import Repeat, Schedule, Use, distinct


class InvalidIRError(Exception):
    """The compiler broke one of its own rules."""


def _require(holds: bool, rule: str, subject: object) -> None:
    if not holds:
        line = getattr(subject, "line", None)
        raise InvalidIRError(f"{rule}{f' at {line.file}:{line.number}' if line else ''}: {subject!r}")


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
    if isinstance(statement, ir.Atomic):
        is_known = statement.op == CAS if statement.value.op == "pair" else statement.op in ATOMICS
        _require(is_known, "unknown atomic", statement)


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


def _code_of(task: ir.Task) -> list[tuple[ir.Block, list[object]]]:
    """Each block that runs on its own, with what is defined for it beforehand."""
    match task:
        case ir.SerialTask(_, body):
            return [(body, [])]
        case ir.LoopTask(axes=axes, reductions=reductions):
            _require(bool(axes), "loop has no axis", task)
            loop = (*task.prologue, ir.Parallel(axes, task.body))
            return [(loop, [r.accumulator for r in reductions]), (task.epilogue, [r.total for r in reductions])]
        case ir.TiledTask(first, second):
            return _code_of(first) + _code_of(second)
        case ir.MappedTask(functions=functions):
            return [(block, []) for each in functions for block in (each.sizing, each.main, each.finish)]


def verify_schedule(schedule: Schedule) -> None:
    """As `verify` for the code of each task. It may also use no argument that the schedule does not have."""
    for node in distinct(schedule.nodes):
        used: list[ir.Param] = []
        if isinstance(node, Use):
            _require(len(node.args) == len(node.kernel.params), "wrong number of arguments", node)
            used += node.args
        elif isinstance(node, Repeat):
            _require(node.count.op in ("const", "arg"), "count is computed", node)
            used += filter(None, [node.count, node.flag])
        else:
            for block, given in _code_of(node):
                _check_block(block, set(), given, isinstance(node, ir.LoopTask | ir.TiledTask))
                used += [*walk.values(block), *walk.buffers(block)]
        for each in used:
            is_given = (
                each.op == "arg" if isinstance(each, ir.Value) else each.kind is ir.Kind.NDARRAY or each.is_texture
            )
            _require(not is_given or each in schedule.params, "argument is not the schedule's", each)
