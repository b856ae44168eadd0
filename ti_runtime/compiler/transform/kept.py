"""What a forward run must keep for its reverse, because the memory that it leaves no longer tells.

That is a number which the kernel reads and may then overwrite, and what its atomics and its calls give. Each has a
place in an array of its own, which exists only if the reverse turns out to use it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ti_runtime.base import dtypes
from ti_runtime.compiler.optimize.simplify import are_apart
from ti_runtime.compiler.transform.normal_form import Plain, pieces
from ti_runtime.compiler.transform.refusal import located, name_of
from ti_runtime.compiler.transform.regions import Region, is_known
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.builder import Builder
from ti_runtime.ir.trees import APPEND

_Loop = ir.For | ir.Forever | ir.Parallel
_MARK = 0x7FF5_A5A5_0000_0000  # tells a word that has been kept from an untouched zero; as an f64 it is a NaN


@dataclass(frozen=True, eq=False)
class KeptArray:
    buffer: ir.Buffer
    extents: tuple[ir.Value, ...]
    problem: str = ""  # why there can be no such array
    is_checked: bool = False  # it starts as zeros, and a statement that comes to a place again must find its number


@dataclass(frozen=True, eq=False)
class Kept:
    statement: ir.Statement
    array: KeptArray
    place: ir.Place

    def read(self, builder: Builder, place: ir.Place, dtype: dtypes.DataType) -> ir.Value:
        number = builder.load(place)
        if not self.array.is_checked:
            return number
        bits = number.apply("xor", _MARK)
        return ir.Value("bit_cast", dtype, (bits.cast(dtypes.unsigned(dtype)),)) if dtype.is_float else bits.cast(dtype)

    def write(self, builder: Builder, place: ir.Place, number: ir.Value, kernel: str) -> None:
        if self.array.is_checked:
            if number.dtype.is_float:
                number = ir.Value("bit_cast", dtypes.unsigned(number.dtype), (number,))
            number, before = number.cast(dtypes.u64).apply("xor", _MARK), builder.load(place)
            text = (
                f"{located(kernel, self.statement)}\nKernel {kernel} cannot be differentiated: a loop whose length is "
                f"not known before the launch reads an element of {self.array.buffer.name}, overwrites it and reads "
                "it again. Hold the number in a variable, and store it after the loop."
            )
            with builder.when(before.apply("ne", 0, dtypes.u1) & before.apply("ne", number, dtypes.u1)):
                builder.report(ir.FAULT, ir.Message((text,)), ())
        builder.store(place, number)


@dataclass(frozen=True, eq=False)
class Site:
    statement: ir.Statement
    order: int
    piece: int
    loops: tuple[_Loop, ...]


def sites(body: ir.Block) -> list[Site]:
    def within(block: ir.Block, loops: tuple[_Loop, ...]) -> Iterator[tuple[ir.Statement, tuple[_Loop, ...]]]:
        for statement in block:
            yield statement, loops
            for inner in walk.blocks(statement):
                yield from within(inner, (*loops, statement) if isinstance(statement, _Loop) else loops)

    found = [(number, *each) for number, piece in enumerate(pieces(body)) for each in within(piece, ())]
    return [Site(statement, order, piece, loops) for order, (piece, statement, loops) in enumerate(found)]


def _address(site: Site) -> tuple[ir.Value, ...]:
    assert isinstance(site.statement, ir.Load | ir.Store | ir.Atomic)
    return *site.statement.place.indices, site.statement.place.component


def may_precede(first: Site, second: Site) -> bool:
    """Whether one thread, or an earlier loop, may come to an address at `first` and then to the same at `second`."""
    a, b = _address(first), _address(second)
    if any(loop in second.loops and not isinstance(loop, ir.Parallel) for loop in first.loops):
        fixed = [k for k in range(len(a)) if walk.is_uniform(a[k], b[k])]
        return not are_apart(tuple(a[k] for k in fixed), tuple(b[k] for k in fixed))
    return first.order < second.order and not are_apart(a, b)


def _array(name: str, dtype: dtypes.DataType, extents: Sequence[ir.Value], element: tuple[int, ...] = ()) -> KeptArray:
    return KeptArray(ir.Buffer(name, ir.Kind.NDARRAY, dtype, len(extents), element), tuple(extents))


def _by_turn(site: Site, name: str, dtype: dtypes.DataType) -> Kept | None:
    """With a place for each time that the statement runs, if the arguments tell how often that can be."""
    if any(isinstance(loop, ir.Forever) for loop in site.loops):
        return None
    axes = [axis for loop in site.loops for axis in ([loop.axis] if isinstance(loop, ir.For) else loop.axes)]  # type: ignore[union-attr]
    if not is_known(*walk.bounds(axes)):
        return None
    array = _array(name, dtype, [axis.end - axis.begin for axis in axes])
    return Kept(site.statement, array, ir.Place(array.buffer, tuple(axis.index - axis.begin for axis in axes)))


def _repeating(site: Site, place: ir.Place) -> list[ir.Axis]:
    """The axes of the serial loops that may come to the same element again, as far as their lengths are known."""
    axes, used = [loop.axis for loop in site.loops if isinstance(loop, ir.For)], walk.postorder(place.indices)
    return [axis for axis in axes if is_known(axis.begin, axis.end) and axis.index not in used]


def _by_element(load: ir.Load, arrays: dict[Region, KeptArray], turns: Sequence[ir.Axis] | None = None) -> Kept:
    """With a place for each element of the slice that it reads. With `turns` it has one for each, and is checked."""
    buffer = load.place.storage
    assert isinstance(buffer, ir.Buffer)
    region = Region.of(buffer, load)
    is_checked, turns = turns is not None, turns or ()
    free = [axis for axis, index in enumerate(region.indices) if index is None]
    if region not in arrays:
        extents = [ir.Value("extent", dtypes.i64, (), (buffer, axis)) for axis in free]
        extents = [*(axis.end - axis.begin for axis in turns), *extents]
        array = _array(buffer.name, dtypes.u64 if is_checked else buffer.dtype, extents, buffer.element_shape)
        arrays[region] = replace(array, is_checked=is_checked)
    indices = *(axis.index - axis.begin for axis in turns), *(load.place.indices[axis] for axis in free)
    place = ir.Place(arrays[region].buffer, indices, load.place.component)
    return Kept(load, arrays[region], place)


def _impossible(statement: ir.Statement, dtype: dtypes.DataType, problem: str) -> Kept:
    array = KeptArray(ir.Buffer("unknown", ir.Kind.NDARRAY, dtype, 0), (), problem)
    return Kept(statement, array, ir.Place(array.buffer))


def _described(statement: ir.Statement) -> str:
    if isinstance(statement, ir.Atomic):
        return f"what ti.atomic_{statement.op} on {name_of(statement.place.storage)} gives"
    assert isinstance(statement, ir.Call)
    return "where append puts its element" if statement.name == APPEND else "the answer of a sparse field or a texture"


def what_to_keep(body: ir.Block, can_keep: bool) -> dict[ir.Value, Kept]:
    """By the variable that the reverse cannot work out again. Unless it `can_keep`, memory is taken as it stands."""
    everywhere, kept = sites(body), dict[ir.Value, Kept]()
    writes: defaultdict[object, list[Site]] = defaultdict(list)
    for site in everywhere:
        if isinstance(site.statement, ir.Store | ir.Atomic) and isinstance(site.statement.place.storage, ir.Buffer):
            writes[site.statement.place.storage].append(site)
    of_piece: defaultdict[int, dict[Region, KeptArray]] = defaultdict(dict)
    for site in everywhere:
        match site.statement:
            case ir.Load(result, place) as load if can_keep:
                if not any(may_precede(site, write) for write in writes[place.storage]):
                    continue
                if any(write.piece == site.piece and may_precede(write, site) for write in writes[place.storage]):
                    found = _by_turn(site, name_of(place.storage), result.dtype)
                    kept[result] = found or _by_element(load, {}, _repeating(site, place))
                else:
                    kept[result] = _by_element(load, of_piece[site.piece])
            case ir.Atomic() | ir.Call() as other if can_keep or walk.is_write(other):
                why = "in a loop whose length is not known before the launch" if can_keep else "which only a Tape keeps"
                for result in walk.results(other):
                    found = _by_turn(site, "results", result.dtype) if can_keep else None
                    kept[result] = found or _impossible(other, result.dtype, f"it needs {_described(other)}, {why}.")
    return kept


class Keeper(Plain):
    """Makes the forward run."""

    def __init__(self, name: str, kept: Mapping[ir.Value, Kept]) -> None:
        super().__init__()
        self._name, self._kept, self.builder = name, kept, Builder()

    def statement(self, old: ir.Statement, out: list[ir.Statement]) -> None:
        out.append(self.copy(old))
        with self.builder.collect() as stores:
            for result in walk.results(old):
                if kept := self._kept.get(result):
                    kept.write(self.builder, self.place(kept.place), self.value(result), self._name)
        out += stores
