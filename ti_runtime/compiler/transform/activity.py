"""Which values and variables of a kernel vary with the inputs that it is differentiated by."""

from collections import defaultdict
from collections.abc import Iterable

from ti_runtime.compiler.transform.refusal import refusal
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.derivatives import RULES


def _sources(value: ir.Value) -> list[ir.Value]:
    """An extreme is always followed by a choice, which has its derivative."""
    if not (value.dtype.is_float and value.args) or value.op in ("min", "max", "pair"):
        return []
    return [arg for arg, rule in zip(value.args, RULES[value.op], strict=True) if rule]


def _reached(starts: Iterable[object], users: defaultdict[object, list[object]]) -> set[object]:
    found: set[object] = set()
    pending = list(starts)
    while pending:
        if (item := pending.pop()) not in found:
            found.add(item)
            pending += users[item]
    return found


def active_in(kernel: ir.Kernel, inputs: Iterable[ir.Param]) -> set[object]:
    """The inputs, and all values and variables that depend on them. Any other array holds constants."""
    users: defaultdict[object, list[object]] = defaultdict(list)
    for value in walk.values(kernel.body):
        for source in _sources(value):
            users[source].append(value)
    for statement in walk.statements(kernel.body):
        storage, floats = walk.touched(statement), [each for each in walk.results(statement) if each.dtype.is_float]
        users[storage] += floats
        for operand in statement.args if isinstance(statement, ir.Call) else ():
            users[operand] += floats
        if isinstance(statement, ir.Store | ir.Atomic) and isinstance(storage, ir.Local):
            users[statement.value].append(storage)
    active = _reached(inputs, users)
    _refuse_floats_from_bits(kernel, active)
    return active


def _refuse_floats_from_bits(kernel: ir.Kernel, active: set[object]) -> None:
    """A float that is taken apart and put together again varies, though no rule says how."""
    bits: set[ir.Value] = set()
    seen: set[ir.Value] = set()
    for statement in walk.statements(kernel.body):
        for value in walk.postorder(walk.operands(statement), seen):
            seen.add(value)
            if value.op == "bit_cast" and value.dtype.is_float and value.args[0] in bits:
                raise refusal(kernel.name, statement, "ti.bit_cast or ti.frexp makes a float from the bits of another.")
            is_cast = value.op == "bit_cast" and value.args[0] in active
            if is_cast or (not value.dtype.is_float and value.dtype.bits > 1 and not bits.isdisjoint(value.args)):
                bits.add(value)
