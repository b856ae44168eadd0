"""Prints blocks of IR as C++ statements. Everything here is the same for the CPU and for CUDA."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from ti_runtime.base import dtypes
from ti_runtime.compiler.emit.clamps import bounds_to_hide
from ti_runtime.compiler.emit.frame import FrameView
from ti_runtime.compiler.emit.placement import Path, place_values
from ti_runtime.compiler.optimize.algebra import address_of, split_offset
from ti_runtime.ir import nodes as ir
from ti_runtime.ir import walk
from ti_runtime.ir.ops import CAS, EXACT, OPS

_NEGATING = ("abs", "quot", "floordiv")
_LONGEST_UNCUT, _STRETCH = 1024, 256  # statements
_NARROW_SPAN = 1 << 30  # leaves room for the constant part of an address, which is split off


@dataclass(frozen=True)
class Traits:
    """What a dialect asks of the emitter."""

    narrow_addresses: bool = False  # compute offsets in 32 bits where they fit
    vector_access: bool = False  # move the aligned components of an element at once
    wide_shorts: bool = False  # compute in 32 bits whatever may negate an i16
    cut_long_blocks: bool = False  # the compiler's time grows with the square of a block's length
    unchanging: frozenset[ir.Buffer] = frozenset()  # nothing writes these while the task runs


def literal(value: ir.Value) -> str:
    number, dtype = value.attr, value.dtype
    if dtype is dtypes.i32 and abs(number) < 1 << 31:
        return str(number) if number >= 0 else f"({number})"
    if not dtype.is_float:
        return f"{dtype}({number % (1 << 64)}ull)"
    if math.isfinite(number):
        return f"{dtype}({number!r})"
    return f"{dtype}({'-' if number < 0 else ''}ti_{'nan' if math.isnan(number) else 'inf'}())"


def _factor(value: ir.Value) -> int:
    """A number that divides it."""
    return int(value.args[1].attr) if value.op == "mul" and value.args[1].op == "const" else 1


def _vector_width(run: ir.Block) -> int:
    """How many of the statements at the head of `run` are one aligned access to neighbouring numbers."""
    head = run[0]
    if not isinstance(head, ir.Load | ir.Store | ir.Atomic) or not isinstance(buffer := head.place.storage, ir.Buffer):
        return 1
    if (layout := buffer.layout) is None or buffer.dtype.size < 4:
        return 1
    (terms, first), length = address_of(head.place, layout), 0
    for statement in run:
        if not isinstance(statement, type(head)) or statement.place.storage is not buffer:
            break
        if isinstance(statement, ir.Atomic) and (
            statement.result
            or statement.op != "add"
            or statement.value.op == "product"
            or buffer.dtype is not dtypes.f32
        ):
            break
        if address_of(statement.place, layout) != (terms, first + length):
            break
        length += 1
    steps = first, *(_factor(base) * stride for base, stride in terms)
    for width in (4, 2):
        if (
            width <= length
            and layout.alignment % (width * buffer.dtype.size) == 0
            and all(n % width == 0 for n in steps)
        ):
            return width
    return 1


class Emitter:
    def __init__(self, frame: FrameView, traits: Traits) -> None:
        self._frame, self._traits = frame, traits
        self._names: dict[object, str] = {}
        self._placed: dict[Path, list[ir.Value]] = {}
        self._hidden: set[tuple[ir.Value, ir.Value]] = set()
        self._open_recursions: set[ir.Label] = set()
        self._lines: list[str] = []
        self._depth = 0
        self.headers: dict[str, None] = {}

    def body(self, block: ir.Block, result: ir.Value | None = None) -> str:
        """The statements of a function, which returns `result`."""
        self._names, self._lines = {}, []
        for tile in {b.owner: b for b in walk.buffers(block) if b.kind is ir.Kind.SHARED}.values():
            assert tile.layout is not None
            name = self._name((tile.kind, tile.owner), "tile")
            aligned = f"alignas({tile.layout.alignment}) " if tile.layout.alignment > 1 else ""
            self._lines.append(f"  {aligned}__shared__ {tile.dtype} {name}[{tile.layout.span(tile.components)}];")
        self._placed = place_values(block, (result,) if result else ())
        self._hidden = bounds_to_hide(block, [value for values in self._placed.values() for value in values])
        self._block(block, ())
        if result:
            self._lines.append(f"  return {self._use(result)};")
        return "\n".join(self._lines)

    def _line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def _name(self, thing: object, prefix: str = "v") -> str:
        name = self._names[thing] = f"{prefix}{len(self._names)}"
        return name

    def _use(self, value: ir.Value) -> str:
        match value.op:
            case "const":
                return literal(value)
            case "arg":
                return self._frame.scalar(value)
            case "extent":
                return f"{value.dtype}({self._frame.extent(*value.attr)})"
            case "builtin":
                return f"({value.attr[0]})"
        return self._names[value]

    def _list(self, values: Iterable[ir.Value]) -> list[str]:
        return [self._use(value) for value in values]

    def _operand(self, operand: ir.Value, user: ir.Value) -> str:
        return f"ti_unseen({literal(operand)})" if (user, operand) in self._hidden else self._use(operand)

    def _compute(self, value: ir.Value) -> None:
        op, dtype, args = OPS[value.op], value.dtype, [self._operand(each, value) for each in value.args]
        code, word = op.code, "u64" if dtype.bits == 64 else "u32"
        if value.op in ("quot", "rem") and value.attr == EXACT and value.args[1].op == "const" and value.args[1].attr:
            code = f"{word}({{0}}) {'/' if value.op == 'quot' else '%'} {word}({{1}})"
        elif op.wraps and not dtype.is_float and value.attr != EXACT:
            args = [f"{word}({arg})" for arg in args]
        if self._traits.wide_shorts and dtype is dtypes.i16 and (op.wraps or value.op in _NEGATING):
            code, args = f"ti_keep_wide({code})", args if op.wraps else [f"i32({arg})" for arg in args]
        self._line(f"const {dtype} {self._name(value)} = {dtype}({code.format(*args, t=dtype)});")

    def _pointer(self, storage: ir.Storage) -> str:
        return self._names[storage] if isinstance(storage, ir.Local) else self._frame.pointer(storage)

    def _address(self, place: ir.Place) -> str:
        """The place as an lvalue. Constant offsets stand apart, where they become immediates."""
        buffer = place.storage
        if isinstance(buffer, ir.Local):
            return self._names[buffer] + (f"[{self._use(place.component)}]" if buffer.components > 1 else "")
        coordinates = (*place.indices, place.component)
        pointer = self._names.get((buffer.kind, buffer.owner)) or self._frame.pointer(buffer)
        layout = buffer.layout
        if layout is None:
            used = [(axis, value) for axis, value in enumerate(coordinates) if split_offset(value) != (None, 0)]
            terms = [f"i64({self._use(value)}) * {self._frame.stride(buffer, axis)}" for axis, value in used]
            return f"{pointer}[{' + '.join(terms) or 0}]"
        narrow = self._traits.narrow_addresses and layout.span(buffer.components) < _NARROW_SPAN
        terms, constant = [], 0
        for value, stride in zip(coordinates, (*layout.strides, layout.component_stride), strict=True):
            base, offset = split_offset(value)
            if base and not (value.dtype.is_signed and value.dtype.bits >= 32 and abs(offset * stride) < 1 << 26):
                base, offset = value, 0
            constant += offset * stride
            if base:
                terms.append(
                    f"{'i32' if narrow else 'i64'}({self._use(base)})" + (f" * {stride}" if stride != 1 else "")
                )
        return f"({pointer} + ({' + '.join(terms)}))[{constant}]" if terms else f"{pointer}[{constant}]"

    def _read(self, place: ir.Place, lvalue: str) -> str:
        if place.storage in self._traits.unchanging:
            return f"ti_read_only({lvalue})"
        is_byte = isinstance(place.storage, ir.Buffer) and place.storage.dtype is dtypes.u1  # others may have set it
        return f"ti_bit_cast<u1>(*(const u8*)&{lvalue})" if is_byte else lvalue

    def _block(self, block: ir.Block, prefix: Path) -> None:
        self._depth += 1
        position = 0
        while position < len(block):
            width = _vector_width(block[position : position + 4]) if self._traits.vector_access else 1
            for k in range(position, position + width):
                for value in self._placed.get((*prefix, k), ()):
                    self._compute(value)
            if width > 1:
                self._vector(block[position : position + width])
            else:
                self._statement(block[position], (*prefix, position))
            position += width
            if self._traits.cut_long_blocks and len(block) > _LONGEST_UNCUT and position % _STRETCH < width:
                self._line("ti_cut();")
        for value in self._placed.get((*prefix, position), ()):
            self._compute(value)
        self._depth -= 1

    def _vector(self, run: ir.Block) -> None:
        head = run[0]
        assert isinstance(head, ir.Load | ir.Store | ir.Atomic)
        dtype, address = head.place.storage.dtype, self._address(head.place)
        vector = f"ti_vector<{dtype}, {len(run)}>"
        if isinstance(head, ir.Load):
            name = self._name(head)
            self._line(f"const {vector} {name} = {self._read(head.place, f'*(const {vector}*)&{address}')};")
            self._names.update({s.result: f"{name}.at[{k}]" for k, s in enumerate(run) if isinstance(s, ir.Load)})
            return
        values = ", ".join(self._use(s.value) for s in run if isinstance(s, ir.Store | ir.Atomic))
        if isinstance(head, ir.Store):
            self._line(f"*({vector}*)&{address} = {vector}{{{{{values}}}}};")
        else:
            self._line(f"ti_atomic_add_vector(&{address}, {values});")

    def _braced(self, opening: str, block: ir.Block, path: Path, closing: str = "}") -> None:
        self._line(f"{opening}{{")
        self._block(block, path)
        self._line(closing)

    def _outputs(self, results: tuple[ir.Value, ...]) -> list[str]:
        for result in results:
            self._line(f"{result.dtype} {self._name(result)};")
        return self._list(results)

    def _statement(self, statement: ir.Statement, path: Path) -> None:
        match statement:
            case ir.Declare(local):
                length = f"[{local.components}]" if local.components > 1 else ""
                aligned = "alignas(64) " if local.components >= 16 else ""  # no vector then straddles two cache lines
                self._line(f"{aligned}{local.dtype} {self._name(local, 'l')}{length} = {{}};")
            case ir.Load(result, place):
                self._line(f"const {result.dtype} {self._name(result)} = {self._read(place, self._address(place))};")
            case ir.Store(place, value):
                self._line(f"{self._address(place)} = {self._use(value)};")
            case ir.Atomic(before, op, place, value):
                kind = "update" if isinstance(place.storage, ir.Local) else "atomic"
                target = f"const {before.dtype} {self._name(before)} = " if before else ""
                operator, operand = f"ti_op_{op}()", value
                if value.op == "product":
                    operator, operand = f"ti_op_fma<{value.dtype}>{{{self._use(value.args[0])}}}", value.args[1]
                elif op == CAS:
                    operator, operand = f"ti_op_cas<{value.dtype}>{{{self._use(value.args[0])}}}", value.args[1]
                    self.headers["swap.h"] = None
                self._line(f"{target}ti_{kind}({operator}, &{self._address(place)}, {self._use(operand)});")
            case ir.Call(results, name, args, storage, _, header):
                self.headers.update({header: None} if header else {})
                first = [self._pointer(storage)] if storage else []
                self._line(f"{name}({', '.join(first + self._list(args) + self._outputs(results))});")
            case ir.If(condition, then, otherwise):
                self._braced(f"if ({self._use(condition)}) ", then, (*path, 0))
                if otherwise:
                    self._braced("else ", otherwise, (*path, 1))
            case ir.For(axis, body, step, hint):
                if hint:
                    self._line(f"TI_{hint.name}")
                index, (begin, end) = self._name(axis.index, "it"), self._list((axis.begin, axis.end))
                header = f"for ({axis.index.dtype} {index} = {begin}; {index} < {end}; {index} += {step}) "
                self._braced(header, body, (*path, 0))
            case ir.Forever(body):
                self._braced("for (;;) ", body, (*path, 0))
            case ir.Scope(label, body):
                self._braced("", body, (*path, 0), f"}} {self._name(label, 'end')}:;")
            case ir.Exit(label):
                self._line(f"goto {self._names[label]};")
            case ir.Recursion(label, params, outputs, body):
                self._recursion(label, params, outputs, body, path)
            case ir.Invoke(results, label, args):
                name = self._names[label] + ("_self" if label in self._open_recursions else "")
                self._line(f"{name}({', '.join([name, *self._list(args), *self._outputs(results)])});")
            case ir.Parallel():
                raise AssertionError("parallel loops are mapped to a machine before emission")

    def _recursion(
        self, label: ir.Label, params: tuple[ir.Value, ...], outputs: tuple[ir.Local, ...], body: ir.Block, path: Path
    ) -> None:
        name = self._name(label, "fn")
        inputs = [f"const {param.dtype} {self._name(param)}" for param in params]
        inputs += [f"{output.dtype}& {self._name(output, 'l')}" for output in outputs]
        self._open_recursions.add(label)
        self._braced(
            f"auto {name} = [&]({', '.join([f'auto& {name}_self', *inputs])}) -> void ", body, (*path, 0), "};"
        )
        self._open_recursions.remove(label)
