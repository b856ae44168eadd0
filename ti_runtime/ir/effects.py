"""Which statements of a kernel can change the values in its arrays.

What only serves `print`, `assert` or a check of `debug` cannot. Stores' identities rest on this answer, so it uses no
pass: the passes are free to become cleverer, and this must not.
"""

from collections import defaultdict

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk


def is_check(statement: ir.Statement) -> bool:
    """A failed check ends the run, so a run that goes on has passed it."""
    return isinstance(statement, ir.If) and any(walk.touched(inner) is ir.FAULT for inner in statement.then)


def _has_effect(statement: ir.Statement) -> bool:
    if isinstance(statement, ir.Invoke) or (isinstance(statement, ir.Call) and statement.name == ir.RANDOM):
        return True  # A draw moves the generator on, even if nothing uses it.
    storage = walk.touched(statement)
    if walk.meets_other_threads(statement):
        return True
    return walk.is_write(statement) and isinstance(storage, ir.Buffer) and storage is not ir.LOG


def effective(body: ir.Block) -> set[object]:
    """The statements with an effect, and the statements, values, locals and labels that those depend on."""
    needs: defaultdict[object, list[object]] = defaultdict(list)
    pending: list[object] = []
    unvisited: list[tuple[ir.Statement, ir.Statement | None]] = [(statement, None) for statement in body]
    while unvisited:
        statement, parent = unvisited.pop()
        if is_check(statement):
            continue
        unvisited += [(inner, statement) for block in walk.blocks(statement) for inner in block]
        needs[statement] += [*walk.operands(statement), *filter(None, [parent])]
        for result in walk.results(statement):
            needs[result].append(statement)
        if isinstance(local := walk.touched(statement), ir.Local):
            needs[statement].append(local)
            if walk.is_write(statement):
                needs[local].append(statement)
        match statement:
            case ir.Declare(local):
                needs[local].append(statement)
            case ir.Scope(label) | ir.Invoke(label=label):
                needs[statement].append(label)
            case ir.Exit(label):
                needs[label].append(statement)
            case ir.Recursion(label, outputs=outputs):
                needs[label] += [statement, *outputs]
        if _has_effect(statement):
            pending.append(statement)
    found: set[object] = set()
    while pending:
        if (item := pending.pop()) not in found:
            found.add(item)
            pending += item.args if isinstance(item, ir.Value) else ()
            pending += needs.get(item, ())
    return found
