"""Prints a loop with the hint LOCKSTEP as vector code, with a lane for each turn; see `cpu/lockstep.py`.

A mask says which lanes are running. Each branch, loop and scope has its own, and an exit clears its lanes in every mask
up to its label's. No memory is touched under an empty mask, so what is the same for all lanes can stay scalar. So does
a value that grows evenly from lane to lane: its name stands for the first lane's.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count

from ti_runtime.base.dtypes import DataType, i32, i64, u1
from ti_runtime.compiler.analysis.cost import price, size
from ti_runtime.compiler.cpu.lanes import ENQUEUE, WIDEST_ROW, Lanes, is_wide_sinusoid, reads_beside_its_stores
from ti_runtime.compiler.emit.emitter import Emitter, Traits
from ti_runtime.compiler.emit.frame import FrameView
from ti_runtime.compiler.emit.placement import Path
from ti_runtime.compiler.optimize.algebra import address_of
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.ops import COMPARISONS, OPS

_NARROW_SPAN = 1 << 30
_FEWEST_LANES = 8
_LARGEST_WRITTEN_OUT = 1 << 15  # points, times the statements and values of each
_DEAREST_UNTESTED = 24  # a branch that costs more is skipped when no lane takes it

_OF_ANY = {"assume": "{0}", "select": "ti_blend({0}, {1}, {2})"} | {op: OPS[op].code for op in ("and", "or", "xor")}
_OF_TRUTHS = _OF_ANY | {"not": "~{0}"}
_OF_INTEGERS = _OF_ANY | {op: f"__builtin_elementwise_{op}({{0}}, {{1}})" for op in ("min", "max")} | {"invert": "~{0}"}
_OF_FLOATS = {
    **_OF_ANY,
    **{op: OPS[op].code for op in ("neg", "add", "sub", "mul", "div", "product")},
    **{op: f"__builtin_elementwise_{op}({{0}})" for op in ("abs", "sqrt", "floor", "ceil")},
    "ieee_div": "{0} / {1}",
    "rsqrt": "{t}(1) / __builtin_elementwise_sqrt({0})",
    "fma": "__builtin_elementwise_fma({0}, {1}, {2})",
    "min": "({0} < {1}) | ({1} != {1}) ? {0} : {1}",
    "max": "({0} > {1}) | ({1} != {1}) ? {0} : {1}",
}


def _element(dtype: DataType) -> DataType:
    return i32 if dtype is u1 else dtype


def _type(dtype: DataType) -> str:
    return f"ti_lanes<{_element(dtype)}>"


def _vector_code(value: ir.Value) -> str | None:
    """The operation on whole vectors, if there is one that does just what the prelude's scalar function does."""
    op, dtype, given = value.op, value.dtype, value.args[-1].dtype
    if op == "cast" and dtype is u1:
        return f"TI_CONVERT(i32, {{0}} != {_element(given)}(0))"
    if op == "cast":
        is_plain = dtype.is_float or not given.is_float or dtype in (i32, i64)
        return f"TI_CONVERT({dtype}, {'-' * (given is u1)}{{0}})" if is_plain else None
    if given is u1:
        return _OF_TRUTHS.get(op)
    if op in COMPARISONS:
        return f"TI_CONVERT(i32, {OPS[op].code})"
    if dtype is u1:
        return None
    if op == "bit_cast":
        return f"__builtin_bit_cast({_type(dtype)}, {{0}})"
    if is_wide_sinusoid(value):
        return f"ti_sinusoids<{int(op == 'cos')}>({{0}})"
    if dtype.is_float:
        return _OF_FLOATS.get(op)
    unsigned = [f"TI_CONVERT(u{dtype.bits}, {{{k}}})" for k in range(2)]
    if OPS[op].wraps:
        return f"TI_CONVERT({dtype}, {OPS[op].code.format(*unsigned)})"
    if op in ("shl", "shr") and dtype.bits >= 32:
        places = f"({{1}} & {dtype}({dtype.bits - 1}))"
        return f"TI_CONVERT({dtype}, {unsigned[0]} << {places})" if op == "shl" else f"{{0}} >> {places}"
    return _OF_INTEGERS.get(op)


def _starts_just_after_a_line(loop: ir.For) -> bool:
    """As a loop over a grid's interior does. Its vectors had better start at 0, or each lies in two cache lines."""
    if not (walk.known_turns(loop.axis) and 0 < loop.axis.begin.attr < _FEWEST_LANES):
        return False
    lanes, adds_a_vector = Lanes(loop), (loop.axis.end.attr - 1) % _FEWEST_LANES < loop.axis.begin.attr
    for each in walk.statements(loop.body):
        if isinstance(each, ir.Store) and isinstance(array := each.place.storage, ir.Buffer) and array.layout:
            terms, offset = address_of(each.place, array.layout)
            rest = [offset, *(stride for value, stride in terms if value is not loop.axis.index)]
            is_lined = lanes.stride(each.place) == 1 and not any(number % _FEWEST_LANES for number in rest)
            return is_lined and (not adds_a_vector or loop.axis.end.attr > 8 * _FEWEST_LANES)
    return False


def _is_worth_writing_out(loop: ir.For) -> bool:
    """Whole vectors then have no mask. Some processors fetch nothing ahead of a load that has one."""
    return not walk.has_loops(loop.body) and 0 < walk.known_turns(loop.axis) * size(loop.body) <= _LARGEST_WRITTEN_OUT


@dataclass(frozen=True)
class _Region:
    """Code that runs under one mask."""

    mask: str
    label: ir.Label | None


class LockstepEmitter(Emitter):
    def __init__(self, frame: FrameView, traits: Traits) -> None:
        super().__init__(frame, traits)
        self._loop: Lanes | None = None
        self._regions: list[_Region] = []
        self._homes: dict[ir.Storage, _Region] = {}  # where each variable was declared
        self._numbers = count()

    @property
    def _lanes(self) -> Lanes:
        assert self._loop is not None
        return self._loop

    @property
    def _mask(self) -> str:
        return self._regions[-1].mask

    def _statement(self, statement: ir.Statement, path: Path) -> None:
        if not (isinstance(statement, ir.For) and statement.hint is ir.Hint.LOCKSTEP):
            return super()._statement(statement, path)
        self.headers["cpu_lanes.h"] = None
        names, axis = dict(self._names), statement.axis
        self._loop = Lanes(statement)
        self._lines.append("#ifdef TI_LANES")
        begin, end = (f"i64({bound})" for bound in self._list((axis.begin, axis.end)))
        lanes = f"ti_first_lanes({end} - first)"
        if _starts_just_after_a_line(statement):
            begin, lanes = "0", f"{lanes} & ~ti_first_lanes(first ? 0 : {begin})"
        if reads_beside_its_stores(statement):  # A load would wait for the store of the vector just before it.
            self._line("TI_SCALAR for (int lap = 0; lap < 2; lap++)")
            self._line(f"for (i64 first = {begin} + lap * TI_LANES; first < {end}; first += 2 * TI_LANES) {{")
        else:
            if _is_worth_writing_out(statement):
                self._line("TI_WRITTEN_OUT")
            self._line(f"for (i64 first = {begin}; first < {end}; first += TI_LANES) {{")
        self._line(f"const {axis.index.dtype} {self._name(axis.index, 'it')} = first;")
        with self._region(lanes):
            self._block(statement.body, (*path, 0))
        self._line("}")
        self._loop, self._names = None, names
        self._lines.append("#else")
        super()._statement(replace(statement, hint=None), path)
        self._lines.append("#endif")

    @contextmanager
    def _region(self, lanes: str, label: ir.Label | None = None) -> Iterator[str]:
        mask = f"mask{next(self._numbers)}"
        self._regions.append(_Region(mask, label))
        self._line(f"{{ ti_mask {mask} = {lanes};")
        yield mask
        self._line(f"}} {self._regions.pop().mask}_end:;")

    def _leave_if_empty(self) -> None:
        self._line(f"if (!ti_set_lanes({self._mask})) goto {self._mask}_end;")

    def _spread(self, value: ir.Value) -> str:
        """The value as a vector."""
        step, name = self._lanes.step(value), self._use(value)
        return name if step is None else f"ti_ramp({name}, {step})" if step else f"ti_all({value.dtype}({name}))"

    @contextmanager
    def _by_lane(self, loop: str, operands: Iterable[ir.Value], results: Iterable[ir.Value]) -> Iterator[None]:
        """Scalar code that is printed meanwhile runs for each lane of the loop in turn."""
        apart = {result: f"apart{next(self._numbers)}" for result in results}
        for result, name in apart.items():
            self._line(f"ti_apart<{_element(result.dtype)}> {name} = {{}};")
        taken = {each: f"apart{next(self._numbers)}" for each in operands if self._lanes.varies(each)}
        for value, name in taken.items():
            self._line(f"const ti_apart<{_element(value.dtype)}> {name} = {self._spread(value)};")
        names, lanes = {value: self._names[value] for value in taken}, self._loop
        self._names.update({value: f"{value.dtype}({name}.at[lane])" for value, name in taken.items()})
        self._loop = None
        self._line(f"{loop} {{")
        yield
        for result, name in apart.items():
            self._line(f"{name}.at[lane] = {'-' * (result.dtype is u1)}{self._use(result)};")
        self._line("}")
        self._loop = lanes
        self._names.update(names | {result: f"{name}.joined()" for result, name in apart.items()})

    def _compute(self, value: ir.Value) -> None:
        if self._loop is None or self._loop.step(value) is not None:
            super()._compute(value)
        elif code := _vector_code(value):
            args = [
                f"ti_all({self._operand(each, value)})" if (value, each) in self._hidden else self._spread(each)
                for each in value.args
            ]
            self._line(f"const {_type(value.dtype)} {self._name(value)} = {code.format(*args, t=value.dtype)};")
        else:  # the C++ compiler makes a vector operation of this where it can
            with self._by_lane("TI_ROLLED for (int lane = 0; lane < TI_LANES; lane++)", value.args, [value]):
                super()._compute(value)

    def _block(self, block: ir.Block, prefix: Path) -> None:
        if self._loop is None:
            return super()._block(block, prefix)
        self._depth += 1
        position = 0
        while position < len(block):
            run = self._run_at(block, position)
            for k in range(position, position + len(run)):
                for value in self._placed.get((*prefix, k), ()):
                    self._compute(value)
            self._run(run, (*prefix, position))
            position += len(run)
            if position < len(block) and walk.escapes(run[-1]):
                self._leave_if_empty()
        self._depth -= 1

    def _goes_by_lane(self, statement: ir.Statement) -> bool:
        if not isinstance(statement, ir.Load | ir.Store | ir.Atomic):
            return False
        place, lanes = statement.place, self._lanes
        if place.storage in lanes.own:
            return lanes.varies(place.component) or isinstance(statement, ir.Atomic)
        if isinstance(statement, ir.Load):
            return place.storage.dtype is u1 and lanes.stride(place) != 0
        return isinstance(statement, ir.Atomic) or place.storage.dtype is u1 or lanes.stride(place) != 1

    def _run_at(self, block: ir.Block, position: int) -> ir.Block:
        """The statements from here on that are printed as one."""
        first, end = block[position], position + 1
        if self._lanes.stores_elements(block, position):
            return self._lanes.row_at(block, position)
        if self._goes_by_lane(first):
            while end < len(block) and not walk.results(block[end - 1]) and self._goes_by_lane(block[end]):
                end += 1
        elif isinstance(first, ir.Load):
            return self._lanes.row_at(block, position)
        return block[position:end]

    def _address(self, place: ir.Place) -> str:
        if self._loop is None and place.storage in self._homes and self._regions:
            return f"(({_element(place.storage.dtype)}*)&{super()._address(place)})[lane]"
        return super()._address(place)

    def _run(self, run: ir.Block, path: Path) -> None:
        lanes, mask = self._lanes, self._mask
        match statement := run[0]:
            case ir.Store(place) if lanes.stores_elements(run, 0):
                values = ", ".join(self._spread(each.value) for each in run if isinstance(each, ir.Store))
                self._line(f"ti_store_elements({mask}, &{self._address(place)}, {values});")
            case _ if self._goes_by_lane(statement):
                self._in_turn(run, path)
            case ir.Declare(local):
                self._homes[local] = self._regions[-1]
                length = f"[{local.components}]" if local.components > 1 else ""
                self._line(f"{_type(local.dtype)} {self._name(local, 'l')}{length} = {{}};")
            case ir.Load(result, place) if place.storage in lanes.own:
                self._line(f"const {_type(result.dtype)} {self._name(result)} = {self._address(place)};")
            case ir.Load(result, place) if lanes.stride(place) == 0:
                super()._statement(statement, path)
            case ir.Load(result, place) if lanes.stride(place) == 1:
                self._line(f"const auto {self._name(result)} = ti_load_lanes({mask}, &{self._address(place)});")
            case ir.Load(result, place):
                names = ", ".join(self._name(result) for each in run for result in walk.results(each))
                self._line(f"{_type(result.dtype)} {names};")
                if lanes.stride(place) in range(len(run), WIDEST_ROW + 1):
                    self._line(f"ti_load_spaced<{lanes.stride(place)}>({mask}, &{self._address(place)}, {names});")
                else:
                    self._gather(place, names)
            case ir.Store(place, value) if place.storage in lanes.own:
                target, new = self._address(place), self._spread(value)
                is_home = self._homes[place.storage] is self._regions[-1]  # lanes that left it never read it again
                self._line(f"{target} = {new if is_home else f'ti_blend({mask}, {new}, {target})'};")
            case ir.Store(place, value):
                self._line(f"ti_store_lanes({mask}, &{self._address(place)}, {self._spread(value)});")
            case ir.Call((), name, (value, test), ir.Local() as queue) if name == ENQUEUE:
                self._line(f"{name}({self._pointer(queue)}, {self._spread(value)}, {mask} & {self._spread(test)});")
            case ir.Call((total,), name, _, ir.Local() as slots):
                fold = name.replace("ti_fold", "ti_fold_lanes")
                self._line(f"{_type(total.dtype)} {self._name(total)};")
                self._line(f"{fold}({self._pointer(slots)}, {self._use(total)});")
            case ir.If(condition) if not lanes.varies(condition):
                super()._statement(statement, path)
            case ir.If(condition, then, otherwise):
                for number, (sign, body) in enumerate([("", then), ("~", otherwise)]):
                    if body:
                        self._branch(f"{mask} & {sign}{self._spread(condition)}", body, (*path, number))
            case ir.For():
                self._inner_loop(statement, path)
            case ir.Forever(body):
                with self._region(mask):
                    self._repeat("for (;;)", body, path)
            case ir.Scope(label, body):
                with self._region(mask, label):
                    self._block(body, (*path, 0))
            case ir.Exit(label):
                outermost = [region.label for region in self._regions].index(label)
                for region in self._regions[outermost:]:
                    self._line(f"{region.mask} &= ~{mask};")
            case _:
                raise AssertionError(f"{statement} cannot run in lockstep")

    def _in_turn(self, run: ir.Block, path: Path) -> None:
        operands = [operand for each in run for operand in walk.operands(each)]
        # The scalar code looks one level into sums and products.
        operands += [arg for each in operands if each.op in ("add", "product") for arg in each.args]
        with self._by_lane(f"TI_FOR_SET_LANES({self._mask})", operands, walk.results(run[-1])):
            for statement in run:
                super()._statement(statement, path)
                match statement:
                    case ir.Store(place) if place.storage in self._homes and place.storage.dtype is u1:
                        self._line(f"{self._address(place)} *= -1;")  # as a mask has it

    def _gather(self, place: ir.Place, names: str) -> None:
        storage, coordinates = place.storage, (*place.indices, place.component)
        varying = [axis for axis, each in enumerate(coordinates) if self._lanes.varies(each)]
        is_narrow = all(coordinates[axis].dtype.bits <= 32 for axis in varying)
        if isinstance(storage, ir.Local):
            strides = ["1"]
        elif layout := storage.layout:
            strides = [str(stride) for stride in (*layout.strides, layout.component_stride)]
            is_narrow &= layout.span(storage.components) < _NARROW_SPAN
        else:
            strides = [self._frame.stride(storage, axis) for axis in range(len(coordinates))]
            is_narrow = False
        bits = 32 if is_narrow else 64
        vectors = {
            axis: f"{'-' * (coordinates[axis].dtype is u1)}{self._spread(coordinates[axis])}" for axis in varying
        }
        offsets = " + ".join(
            f"TI_CONVERT(u{bits}, {each}) * u{bits}({strides[axis]})" for axis, each in vectors.items()
        )
        *indices, component = (ir.ZERO if axis in varying else each for axis, each in enumerate(coordinates))
        base = self._address(ir.Place(storage, tuple(indices), component))
        self._line(f"ti_gather<i{bits}>({self._mask}, &{base}, TI_CONVERT(i{bits}, {offsets}), {names});")

    def _is_harmless(self, block: ir.Block) -> bool:
        """Whether it may run under an empty mask."""
        rest = [
            each for each in walk.statements(block) if not isinstance(each, ir.Declare | ir.If | ir.Exit | ir.Scope)
        ]
        places = [each.place for each in rest if isinstance(each, ir.Load | ir.Store)]
        return len(places) == len(rest) and all(
            place.storage in self._lanes.own and place.component.op == "const" for place in places
        )

    def _branch(self, lanes: str, body: ir.Block, path: Path) -> None:
        with self._region(lanes):
            inside = [value for at, values in self._placed.items() if at[: len(path)] == path for value in values]
            if not self._is_harmless(body) or price(inside) > _DEAREST_UNTESTED:
                self._leave_if_empty()
            self._block(body, path)

    def _repeat(self, header: str, body: ir.Block, path: Path, going_on: str = "") -> None:
        self._line(f"{header} {{")
        if going_on:
            self._line(f"{self._mask} &= {going_on};")
        if going_on or walk.escapes(*body):
            self._leave_if_empty()
        self._block(body, (*path, 0))
        self._line("}")

    def _inner_loop(self, loop: ir.For, path: Path) -> None:
        axis, lanes = loop.axis, self._lanes
        dtype, index = axis.index.dtype, self._name(axis.index, "it")
        with self._region(self._mask):
            if lanes.varies(axis.begin):
                word = f"u{dtype.bits}"
                forward = f"{index} = TI_CONVERT({dtype}, TI_CONVERT({word}, {index}) + {word}({loop.step}))"
                header = f"for ({_type(dtype)} {index} = {self._spread(axis.begin)};; {forward})"
            else:
                test = "" if lanes.varies(axis.end) else f"{index} < {self._use(axis.end)}"
                header = f"for ({dtype} {index} = {self._use(axis.begin)}; {test}; {index} += {loop.step})"
            is_ragged = lanes.varies(axis.begin) or lanes.varies(axis.end)
            going_on = f"TI_CONVERT(i32, {self._spread(axis.index)} < {self._spread(axis.end)})" if is_ragged else ""
            self._repeat(f"TI_ROLLED {header}", loop.body, path, going_on)
