"""Reading the IR: what a statement uses, defines and contains."""

from collections.abc import Container, Iterable, Iterator

from ti_runtime.ir import nodes as ir

_WITH_A_BODY = ir.For, ir.Forever, ir.Parallel, ir.Scope, ir.Recursion  # A union would be made anew for each test.


def blocks(statement: ir.Statement) -> tuple[ir.Block, ...]:
    if isinstance(statement, ir.If):
        return statement.then, statement.otherwise
    if isinstance(statement, _WITH_A_BODY):
        return (statement.body,)
    return ()


def statements(block: ir.Block) -> Iterator[ir.Statement]:
    """Every statement at any depth, in program order."""
    pending = list(reversed(block))
    while pending:
        statement = pending.pop()
        yield statement
        for inner in reversed(blocks(statement)):
            pending.extend(reversed(inner))


def bounds(axes: Iterable[ir.Axis]) -> tuple[ir.Value, ...]:
    return tuple(bound for axis in axes for bound in (axis.begin, axis.end))


def operands(statement: ir.Statement) -> tuple[ir.Value, ...]:
    """The values that the statement itself uses, without those of the blocks within."""
    match statement:
        case ir.Load(place=place):
            return *place.indices, place.component
        case ir.Store(place=place, value=value) | ir.Atomic(place=place, value=value):
            return *place.indices, place.component, value
        case ir.Call(args=args) | ir.Invoke(args=args):
            return args
        case ir.If(condition=condition):
            return (condition,)
        case ir.For(axis=axis):
            return axis.begin, axis.end
        case ir.Parallel(axes=axes):
            return bounds(axes)
    return ()


def results(statement: ir.Statement) -> tuple[ir.Value, ...]:
    """The variables that the statement defines for what follows it."""
    match statement:
        case ir.Load(result=result) | ir.Atomic(result=ir.Value() as result):
            return (result,)
        case ir.Call(results=defined) | ir.Invoke(results=defined):
            return defined
    return ()


def inner_variables(statement: ir.Statement) -> tuple[ir.Value, ...]:
    """The variables that the statement defines for its own body."""
    match statement:
        case ir.For(axis=axis):
            return (axis.index,)
        case ir.Parallel(axes=axes):
            return tuple(axis.index for axis in axes)
        case ir.Recursion(params=params):
            return params
    return ()


def touched(statement: ir.Statement) -> ir.Storage | None:
    if isinstance(statement, ir.Load | ir.Store | ir.Atomic):
        return statement.place.storage
    return statement.target if isinstance(statement, ir.Call) else None


def is_write(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Store | ir.Atomic) or (isinstance(statement, ir.Call) and statement.writes)


def written(block: ir.Block) -> set[ir.Storage]:
    return {storage for s in statements(block) if is_write(s) and (storage := touched(s)) is not None}


def declared(block: ir.Block) -> set[ir.Storage]:
    return {each.local for each in statements(block) if isinstance(each, ir.Declare)}


def postorder(roots: Iterable[ir.Value], skip: Container[object] = ()) -> list[ir.Value]:
    """The values under `roots`, each once and after its operands. It does not recurse: chains can be very long."""
    order: list[ir.Value] = []
    seen: set[ir.Value] = set()
    above: list[tuple[ir.Value, Iterator[ir.Value]]] = []  # each with what is left of the values beside it
    left = iter(roots)
    while True:
        for value in left:
            if value in seen or value in skip:
                continue
            seen.add(value)
            if value.args:
                above.append((value, left))
                left = iter(value.args)
                break
            order.append(value)
        else:
            if not above:
                return order
            value, left = above.pop()
            order.append(value)


def values(block: ir.Block, *more: ir.Value) -> list[ir.Value]:
    """Every value that the block, or one of `more`, depends on."""
    return postorder([*(operand for s in statements(block) for operand in operands(s)), *more])


def buffers(block: ir.Block, *more: ir.Value) -> list[ir.Buffer]:
    """The buffers whose memory or extents are used, in order of first use."""
    found = [storage for s in statements(block) if isinstance(storage := touched(s), ir.Buffer)]
    found += [value.attr[0] for value in values(block, *more) if value.op == "extent"]
    return list(dict.fromkeys(found))


def is_uniform(*roots: ir.Value) -> bool:
    """Whether the values depend on nothing but constants and the launch's arguments."""
    return not any(value.op in ("var", "builtin") for value in postorder(roots))


def is_set_by_shapes(*roots: ir.Value) -> bool:
    """Whether the values are constants in any plan that is specialised for its shapes."""
    return not any(value.op in ("var", "builtin", "arg") for value in postorder(roots))


def whole(task: ir.SerialTask | ir.LoopTask) -> ir.Block:
    """The task as one block, for analysis."""
    if isinstance(task, ir.SerialTask):
        return task.body
    return *task.prologue, ir.Parallel(task.axes, task.body), *task.epilogue


def title(task: ir.Task) -> str:
    return " + ".join(task.names) or "the launch counter"


def extents(axes: Iterable[ir.Axis]) -> tuple[int, ...] | None:
    """The number of points along each axis, if all bounds are constants."""
    axes = tuple(axes)
    if any(bound.op != "const" for bound in bounds(axes)):
        return None
    return tuple(max(0, axis.end.attr - axis.begin.attr) for axis in axes)


def known_turns(axis: ir.Axis) -> int:
    """The number of points along the axis, or 0 if its bounds are not constants."""
    return (extents([axis]) or (0,))[0]


def has_loops(block: ir.Block) -> bool:
    return any(isinstance(each, ir.For | ir.Forever) for each in statements(block))


def meets_other_threads(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Call) and statement.header == ir.SIMT


def cooperates(block: ir.Block) -> bool:
    """Whether code from the front end uses `ti.simt`."""
    return any(
        meets_other_threads(each) or getattr(touched(each), "kind", None) is ir.Kind.SHARED
        for each in statements(block)
    )


def escapes(*block: ir.Statement) -> bool:
    """Whether an exit leads out of these statements."""
    inside = list(statements(block))
    own = {each.label for each in inside if isinstance(each, ir.Scope)}
    return any(isinstance(each, ir.Exit) and each.label not in own for each in inside)
