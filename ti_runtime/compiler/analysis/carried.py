"""The variables that a serial loop carries from turn to turn."""

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.ops import ATOMICS

# Where the running value may stand among an operation's operands, and what the operation then does to it.
_STEPS: dict[tuple[object, ...], str] = {(op, *at): op for op in ATOMICS for at in [(True, False), (False, True)]}
_STEPS |= {("sub", True, False): "add", ("fma", False, False, True): "add"}


def carried(loop: ir.For) -> list[ir.Local]:
    """Those that it sets and does not declare."""
    own = walk.declared(loop.body)
    stored = dict.fromkeys(walk.touched(s) for s in walk.statements(loop.body) if walk.is_write(s))
    return [local for local in stored if isinstance(local, ir.Local) and local not in own]


def combiner(local: ir.Local, body: ir.Block) -> str | None:
    """The one operation by which the body gathers into `local`, if it makes no other use of it."""
    if local.components > 1 or local.dtype.size < 4:
        return None
    statements = list(walk.statements(body))
    running = {s.result for s in statements if isinstance(s, ir.Load) and s.place.storage is local}
    ops = set()
    for value in walk.values(body):
        form = (value.op, *[arg in running for arg in value.args])
        if True not in form:
            continue
        if form in _STEPS:
            ops.add(_STEPS[form])
        elif form != ("select", False, True, True):
            return None
        running.add(value)
    for statement in statements:
        gathers = walk.touched(statement) is local and walk.is_write(statement)
        if gathers != any(operand in running for operand in walk.operands(statement)) or (
            gathers and not isinstance(statement, ir.Store)
        ):
            return None
    return ops.pop() if len(ops) == 1 else None


def float_sums(loop: ir.For) -> list[ir.Local]:
    """Those of a float type that it only adds to."""
    return [local for local in carried(loop) if local.dtype.is_float and combiner(local, loop.body) == "add"]
