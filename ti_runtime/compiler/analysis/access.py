"""Which memory a piece of code touches, and whether two pieces can interfere."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.ops import EXACT


@dataclass(frozen=True, eq=False)
class Access:
    buffer: ir.Buffer
    place: ir.Place | None  # None: anywhere in the buffer
    writes: bool
    statement: ir.Statement


Region = ir.Buffer | int  # a buffer, or a group of buffers that overlap
Accesses = dict[Region, list[Access]]


def region(buffer: ir.Buffer) -> Region:
    return buffer if buffer.overlap is None else buffer.overlap


def is_plain(array: ir.Buffer) -> bool:
    """Whether it overlaps no other, and has a known shape with some elements."""
    return array.overlap is None and array.layout is not None and 0 not in array.layout.shape


def accesses(block: ir.Block, key: Callable[[ir.Buffer], Region] = region) -> Accesses:
    found: defaultdict[Region, list[Access]] = defaultdict(list)
    for statement in walk.statements(block):
        if isinstance(buffer := walk.touched(statement), ir.Buffer):
            place = getattr(statement, "place", None)
            found[key(buffer)].append(Access(buffer, place, walk.is_write(statement), statement))
    return dict(found)


def by_buffer(block: ir.Block) -> Accesses:
    """As if no arguments overlapped. It serves choices of rounding, which a module must make as any other plan does."""
    return accesses(block, lambda buffer: buffer)


def steady_loads(block: ir.Block) -> dict[ir.Value, ir.Load]:
    """By their results, those from arrays of known shape that the block does not write."""
    written = {region(each) for each in walk.written(block) if isinstance(each, ir.Buffer)}
    return {
        each.result: each
        for each in walk.statements(block)
        if isinstance(each, ir.Load) and isinstance(array := each.place.storage, ir.Buffer)
        if array.layout and 0 not in array.layout.shape and region(array) not in written
    }


def kept_inside(place: ir.Place) -> ir.Place:
    """The nearest place that exists, for a load from an array of known shape that the program might not have made."""
    array = place.storage
    assert isinstance(array, ir.Buffer) and array.layout
    coordinates = zip((*place.indices, place.component), (*array.layout.shape, array.components), strict=True)
    *indices, component = (
        value.apply("min", min(extent - 1, int(value.dtype.limits[1]))).apply("max", 0) for value, extent in coordinates
    )
    return ir.Place(array, tuple(indices), component)


def axes_by_stride(buffer: ir.Buffer) -> list[int]:
    """From the contiguous axis outwards. An array whose strides are not known counts as being in C order."""
    layout, axes = buffer.layout or buffer.coming_layout, list(reversed(range(buffer.ndim)))
    return sorted(axes, key=lambda axis: layout.strides[axis]) if layout else axes


def _cell(access: Access) -> tuple[object, ...]:
    """The buffer and the access's constant coordinates, with None for the others."""
    if access.place is None:
        return (access.buffer, *[None] * (access.buffer.ndim + 1))
    coordinates = (*access.place.indices, access.place.component)
    return (access.buffer, *(value.attr if value.op == "const" else None for value in coordinates))


def _may_meet(a: tuple[object, ...], b: tuple[object, ...]) -> bool:
    return a[0] is not b[0] or all(x is None or y is None or x == y for x, y in zip(a[1:], b[1:], strict=True))


def interfere(first: Iterable[Access], second: Iterable[Access]) -> bool:
    """Whether one of each, all in one region, may touch the same number while at least one of the two writes."""
    ours, theirs = ({(_cell(access), access.writes) for access in side} for side in (first, second))
    return any((a_writes or b_writes) and _may_meet(a, b) for a, a_writes in ours for b, b_writes in theirs)


def conflicts(first: Accesses, second: Accesses) -> list[Region]:
    """The regions through which the order of two pieces of code matters."""
    return [shared for shared in first if shared in second and interfere(first[shared], second[shared])]


def _injection(index: ir.Value) -> tuple[ir.Value, tuple[object, ...]]:
    """`index` as a base and the one-to-one steps that lead from the base to it."""
    steps: list[object] = []
    while True:
        if index.op == "cast" and index.dtype.bits > index.args[0].dtype.bits and not index.args[0].dtype.is_float:
            steps.append(index.dtype)
        elif index.op in ("add", "sub") and (offset := index.args[1]).op in ("const", "arg"):
            steps.append((index.op, offset.attr if offset.op == "const" else offset))
        elif index.op == "mul" and index.attr == EXACT and index.args[1].op == "const" and index.args[1].attr:
            steps.append(("mul", index.args[1].attr))
        else:
            return index, tuple(steps)
        index = index.args[0]


def _claims(access: Access, axes: Sequence[ir.Axis]) -> set[tuple[object, ...]]:
    """(axis, position, steps) for each index of the access that is a one-to-one function of one loop index."""
    numbers = {axis.index: number for number, axis in enumerate(axes)}
    forms = map(_injection, access.place.indices if access.place else ())
    return {(numbers[base], position, steps) for position, (base, steps) in enumerate(forms) if base in numbers}


def is_owned(*sides: tuple[Sequence[Access], Sequence[ir.Axis]]) -> bool:
    """Whether these accesses to one region meet only within one iteration.

    That holds if they are all to one buffer, and each loop index determines one coordinate of all of them in the same,
    one-to-one way. Each side has its own loop; iterations correspond by the values of their indices.
    """
    if len({access.buffer for found, _ in sides for access in found}) != 1:
        return False
    common = set.intersection(*(_claims(access, axes) for found, axes in sides for access in found))
    return {claim[0] for claim in common} == set(range(len(sides[0][1])))
