"""Brings a thread's loads together, and the stores to each element, so that it waits once and moves whole elements.

Kernels often go through a vector's components one by one, with a store after each load. A GPU then waits for every load
in turn. So loads move up, stores and atomic adds move down, and two branches that store to the same places become one
choice.

Sound because nothing passes a statement that may touch the same number, leave the block or meet another thread.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from ti_runtime.base.options import Options
from ti_runtime.compiler.analysis import access, cost
from ti_runtime.compiler.optimize.simplify import are_apart
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.rewrite import CodeTask, with_blocks

_MOST_ELEMENTS = 16  # that are held in registers at once
_DEAREST_CHOICE = 16  # operations, for the values of both branches

Element = tuple[ir.Storage, tuple[ir.Value, ...]] | ir.Statement
Write = ir.Store | ir.Atomic


def _is_fence(statement: ir.Statement) -> bool:
    return any(
        isinstance(each, ir.Call | ir.Invoke | ir.Exit | ir.For | ir.Forever | ir.Recursion)
        or (isinstance(each, ir.Atomic) and each.result is not None)
        for each in walk.statements((statement,))
    )


def _places(statement: ir.Statement, *, written: bool = False) -> list[tuple[access.Region, ir.Place]]:
    return [
        (access.region(each.place.storage), each.place)
        for each in walk.statements((statement,))
        if isinstance(each, ir.Load | ir.Store | ir.Atomic) and isinstance(each.place.storage, ir.Buffer)
        if walk.is_write(each) or not written
    ]


def _meets(place: ir.Place, others: Iterable[ir.Place]) -> bool:
    """All are in one region."""
    address = *place.indices, place.component
    return any(
        other.storage is not place.storage or not are_apart(address, (*other.indices, other.component))
        for other in others
    )


def _element(statement: ir.Load | Write) -> Element:
    place = statement.place
    return (place.storage, place.indices) if place.component.op == "const" else statement


def _component(statement: ir.Load | Write) -> int:
    return int(statement.place.component.attr) if statement.place.component.op == "const" else 0


def _with_branches_joined(block: ir.Block) -> ir.Block:
    out: list[ir.Statement] = []
    computed: set[ir.Value] = set()
    for statement in block:
        computed.update(walk.postorder(walk.operands(statement), computed))
        stores = _as_choices(statement) if isinstance(statement, ir.If) else []
        price = cost.price(walk.postorder((value for store in stores for value in store.value.args), computed))
        out += stores if stores and price <= _DEAREST_CHOICE else [statement]
    return tuple(out)


def _as_choices(branch: ir.If) -> list[ir.Store]:
    stores = [
        replace(one, value=ir.select(branch.condition, one.value, other.value))
        for one, other in zip(branch.then, branch.otherwise, strict=False)
        if isinstance(one, ir.Store) and isinstance(other, ir.Store) and isinstance(one.place.storage, ir.Buffer)
        if _element(one) == _element(other) and _component(one) == _component(other)
    ]
    return stores if len(stores) == len(branch.then) == len(branch.otherwise) else []


class _Stretch:
    """Statements whose loads all come first."""

    def __init__(self) -> None:
        self._loads: defaultdict[Element, list[ir.Load]] = defaultdict(list)
        self._rest: list[ir.Statement] = []
        self._late: set[ir.Value] = set()  # what the rest defines
        self._early: set[ir.Value] = set()  # what is known to depend on none of that
        self._written: defaultdict[access.Region, list[ir.Place]] = defaultdict(list)

    def takes(self, load: ir.Load) -> bool:
        if len(self._loads) >= _MOST_ELEMENTS and _element(load) not in self._loads:
            return False
        if not self._late.isdisjoint(needed := walk.postorder(walk.operands(load), self._early)):
            return False
        self._early.update(needed)
        return not any(_meets(place, self._written[region]) for region, place in _places(load))

    def add_load(self, load: ir.Load) -> None:
        self._loads[_element(load)].append(load)

    def add_other(self, statement: ir.Statement) -> None:
        self._rest.append(statement)
        self._late.update(walk.results(statement))
        for region, place in _places(statement, written=True):
            self._written[region].append(place)

    def statements(self) -> list[ir.Statement]:
        return [*(load for loads in self._loads.values() for load in sorted(loads, key=_component)), *self._rest]


def _with_loads_first(block: ir.Block) -> ir.Block:
    stretches = [_Stretch()]
    for statement in block:
        if isinstance(statement, ir.Load) and isinstance(statement.place.storage, ir.Buffer):
            if not stretches[-1].takes(statement):
                stretches.append(_Stretch())
            stretches[-1].add_load(statement)
        else:
            stretches[-1].add_other(statement)
            if _is_fence(statement):
                stretches.append(_Stretch())
    return tuple(statement for stretch in stretches for statement in stretch.statements())


def _as_movable_write(statement: ir.Statement) -> Write | None:
    match statement:
        case ir.Store(place=ir.Place(ir.Buffer())) | ir.Atomic(None, "add", ir.Place(ir.Buffer(components=2 | 4))):
            return statement
    return None


def _with_writes_together(block: ir.Block) -> ir.Block:
    """Each waits for the next of its kind to its element. Of two stores to one number, only the later is left."""
    slots: list[list[ir.Statement]] = []
    waiting: dict[tuple[type, Element], tuple[int, access.Region, dict[int, Write]]] = {}  # each with its slot
    for statement in block:
        places = _places(statement)
        write = _as_movable_write(statement)
        own = waiting.pop((type(write), _element(write)), None) if write else None
        if own and isinstance(write, ir.Atomic) and _component(write) in own[2]:
            own = None
        if _is_fence(statement):
            waiting.clear()
        waiting = {
            key: (slot, region, writes)
            for key, (slot, region, writes) in list(waiting.items())[-_MOST_ELEMENTS:]
            if not any(_meets(place, (w.place for w in writes.values())) for its, place in places if its == region)
        }
        if write is None:
            slots.append([statement])
            continue
        writes = (own[2] if own else {}) | {_component(write): write}
        if own:
            slots[own[0]] = []
        waiting[type(write), _element(write)] = len(slots), places[0][0], writes
        slots.append([writes[component] for component in sorted(writes)])
    return tuple(statement for slot in slots for statement in slot)


def _batched(block: ir.Block) -> ir.Block:
    block = tuple(with_blocks(each, list(map(_batched, walk.blocks(each)))) for each in block)
    return _with_writes_together(_with_loads_first(_with_branches_joined(block)))


def batch_accesses(task: CodeTask, options: Options) -> CodeTask:
    if isinstance(task, ir.LoopTask):
        return replace(task, body=_batched(task.body), epilogue=_batched(task.epilogue))
    return replace(task, body=_batched(task.body))
