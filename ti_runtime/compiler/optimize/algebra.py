"""Builds values in a normal form: shared, folded, and simplified by the range that each integer can take.

Every rule is exact, the wrap-around of integers and the rounding of floats included.
"""

import math
from typing import Any

from ti_runtime.base.dtypes import DataType, Number, u1
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.ops import COMPARISONS, EXACT, OPS

Range = tuple[int, int]
_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "min", "max", "eq", "ne"})
_SHORTEST_PERIOD = 16  # of a grid; a shorter one is more likely that of a pattern


def split_offset(value: ir.Value) -> tuple[ir.Value | None, int]:
    """An integer in normal form as a base, or None for a constant, and a constant offset."""
    if value.op == "const":
        return None, value.attr
    if value.op == "add" and value.args[1].op == "const":
        return value.args[0], value.args[1].attr
    return value, 0


def address_of(place: ir.Place, layout: ir.Layout) -> tuple[list[tuple[ir.Value, int]], int]:
    """Where the place lies, in numbers: each value that varies with its stride, and the constant rest."""
    coordinates = zip((*place.indices, place.component), (*layout.strides, layout.component_stride), strict=True)
    parts = [(*split_offset(value), stride) for value, stride in coordinates]
    return [(base, stride) for base, _, stride in parts if base], sum(offset * stride for _, offset, stride in parts)


class Algebra:
    def __init__(self) -> None:
        self._shared: dict[tuple[Any, ...], ir.Value] = {}
        self.ranges: dict[ir.Value, Range] = {}

    def range(self, value: ir.Value) -> Range:
        return self.ranges.get(value) or value.dtype.limits

    def const(self, number: Number, dtype: DataType) -> ir.Value:
        number = dtype.convert(number)
        key = ("const", dtype, repr(number))  # repr tells 0.0 from -0.0, and makes NaN equal to itself
        if key not in self._shared:
            value = self._shared[key] = ir.Value("const", dtype, (), number)
            if isinstance(number, int):
                self.ranges[value] = (number, number)
        return self._shared[key]

    def make(self, op: str, dtype: DataType, args: tuple[ir.Value, ...], attr: Any = None) -> ir.Value:
        """The value `op(*args)`, whose operands this object made."""
        if op == "const":
            return self.const(attr, dtype)
        if op == "extent" and attr[0].layout is not None:
            return self.const(attr[0].layout.shape[attr[1]], dtype)
        if op in _COMMUTATIVE and args[0].op == "const":
            args = args[::-1]
        key = (op, dtype, args, attr)
        if key not in self._shared:
            self._shared[key] = self._simplest(op, dtype, args, attr)
        return self._shared[key]

    def _simplest(self, op: str, dtype: DataType, args: tuple[ir.Value, ...], attr: Any) -> ir.Value:
        if op == "select" and (args[0].op == "const" or args[1] is args[2]):
            return args[1] if args[0].attr else args[2]
        if op == "cast" and (args[0].dtype is dtype or args[0].op == "const"):
            cast = args[0].cast(dtype)
            return self.const(cast.attr, dtype) if cast.op == "const" else cast
        if dtype.is_float or any(arg.dtype.is_float for arg in args):
            return self._float_rule(op, dtype, args) or ir.Value(op, dtype, args, attr)
        if args and (fold := OPS[op].fold) and all(arg.op == "const" for arg in args):
            return self.const(fold(*(arg.attr for arg in args)), dtype)
        if op == "assume" and attr[0] <= self.range(args[0])[0] and self.range(args[0])[1] <= attr[1]:
            return args[0]
        if len(args) == 2 and (simpler := self._integer_rule(op, dtype, args[0], args[1], attr)):
            return simpler
        low, high = self._bounds(op, dtype, [self.range(arg) for arg in args], attr)
        fits = dtype.holds(low) and dtype.holds(high)
        if fits and low == high:
            return self.const(low, dtype)
        if op in ("add", "sub", "mul") and fits:
            attr = EXACT
        elif op in ("quot", "rem"):
            attr = EXACT if min(self.range(args[0])[0], self.range(args[1])[0]) >= 0 else attr
        value = self._shared.setdefault((op, dtype, args, attr), ir.Value(op, dtype, args, attr))
        if fits:
            self.ranges[value] = (low, high)
        return value

    def _float_rule(self, op: str, dtype: DataType, args: tuple[ir.Value, ...]) -> ir.Value | None:
        if op not in ("mul", "div", "ieee_div") or args[1].op != "const":
            return None
        number = args[1].attr
        if number == 1:
            return args[0]
        if op != "mul" and 1e-30 < abs(number) < 1e30 and dtype.bits > 16 and abs(math.frexp(number)[0]) == 0.5:
            return self.make("mul", dtype, (args[0], self.const(1 / number, dtype)))
        return None

    def _integer_rule(self, op: str, dtype: DataType, a: ir.Value, b: ir.Value, attr: Any) -> ir.Value | None:
        (a_low, a_high), (b_low, b_high) = self.range(a), self.range(b)
        if op in ("min", "max") and (a_high <= b_low or b_high <= a_low):
            return a if (a_high <= b_low) == (op == "min") else b
        if op in ("mod", "rem") and a_low >= 0 and a_high < b_low:
            return a
        if op == "and" and b_low == b_high and b_low & (b_low + 1) == 0 and 0 <= a_low <= a_high <= b_low:
            return a
        if b.op == "const" and (simpler := self._constant_rule(op, dtype, a, b.attr, attr)):
            return simpler
        if op in ("floordiv", "mod") and a_low >= 0 and b_low >= 0:
            return self.make("quot" if op == "floordiv" else "rem", dtype, (a, b))
        return None

    def _constant_rule(self, op: str, dtype: DataType, a: ir.Value, number: int, attr: Any) -> ir.Value | None:
        if (op in ("add", "sub", "or", "xor", "shl", "shr") and number == 0) or (
            op in ("mul", "quot", "floordiv") and number == 1
        ):
            return a
        if dtype is u1:
            return {("and", 1): a, ("and", 0): self.const(0, u1), ("or", 1): self.const(1, u1)}.get((op, number))
        if op == "sub":
            exact = attr if dtype.holds(-number) else None
            return self.make("add", dtype, (a, self.const(-number, dtype)), exact)
        if op == "add" and a.op == "add" and a.args[1].op == "const":
            total = a.args[1].attr + number
            exact = EXACT if attr == a.attr == EXACT and dtype.holds(total) else None
            return self.make("add", dtype, (a.args[0], self.const(total, dtype)), exact)
        if op in ("mod", "rem") and number >= _SHORTEST_PERIOD and a.op == "add" and a.attr == EXACT:
            base, offset = split_offset(a)
            if base and (laps := (offset + (number - 1) // 2) // number) > 0 and self.range(base)[0] >= 0:
                nearer = self.make("add", dtype, (base, self.const(offset - laps * number, dtype)))
                if dtype.is_signed and (wrapped := self._periodic(dtype, nearer, number)):
                    return wrapped  # `(j + 1 + n) % n` is `(j + 1) % n`
        if op == "mod" and number > 0:
            return self._periodic(dtype, a, number)
        return None

    def _periodic(self, dtype: DataType, a: ir.Value, period: int) -> ir.Value | None:
        """`a % period` without a division."""
        low, high = self.range(a)
        if period & (period - 1) == 0:
            return self.make("and", dtype, (a, self.const(period - 1, dtype)))
        if not dtype.is_signed or low < -period or high >= 2 * period:
            return None
        wrapped = a
        if low < 0:
            below = self.make("lt", u1, (a, self.const(0, dtype)))
            raised = self.make("add", dtype, (a, self.const(period, dtype)))
            wrapped = self.make("select", dtype, (below, raised, wrapped))
        if high >= period:
            within = self.make("lt", u1, (a, self.const(period, dtype)))
            lowered = self.make("add", dtype, (a, self.const(-period, dtype)))
            wrapped = self.make("select", dtype, (within, wrapped, lowered))
        return self.make("assume", dtype, (wrapped,), (0, period - 1))

    def _bounds(self, op: str, dtype: DataType, ranges: list[Range], attr: Any) -> Range:
        """The range of the result before it wraps."""
        if op == "builtin":
            return attr[1], attr[2]
        if op == "extent":
            return 0, dtype.limits[1]
        if op == "select":
            return min(ranges[1][0], ranges[2][0]), max(ranges[1][1], ranges[2][1])
        if op == "assume":
            low, high = max(ranges[0][0], attr[0]), min(ranges[0][1], attr[1])
            return (low, high) if low <= high else ranges[0]
        if op == "cast":
            return ranges[0]
        if op == "neg":
            return -ranges[0][1], -ranges[0][0]
        return _binary_bounds(op, *ranges[0], *ranges[1]) or dtype.limits if len(ranges) == 2 else dtype.limits


def _binary_bounds(op: str, a_low: int, a_high: int, b_low: int, b_high: int) -> Range | None:
    if op in COMPARISONS:
        apart = a_high < b_low or b_high < a_low
        always = {"lt": a_high < b_low, "le": a_high <= b_low, "ne": apart, "eq": False}[op]
        never = {"lt": a_low >= b_high, "le": a_low > b_high, "eq": apart, "ne": False}[op]
        return int(always), int(not never)
    match op:
        case "add":
            return a_low + b_low, a_high + b_high
        case "sub":
            return a_low - b_high, a_high - b_low
        case "mul":
            corners = (a_low * b_low, a_low * b_high, a_high * b_low, a_high * b_high)
            return min(corners), max(corners)
        case "min":
            return min(a_low, b_low), min(a_high, b_high)
        case "max":
            return max(a_low, b_low), max(a_high, b_high)
        case "quot" if a_low >= 0 and b_low >= 0:
            return (a_low // b_high, a_high // b_low) if b_low else (0, a_high)
        case "rem" if a_low >= 0:
            return 0, min(a_high, b_high - 1) if b_low > 0 else a_high
        case "mod" if b_low > 0:
            return 0, b_high - 1
        case "and" if b_low >= 0:
            return 0, b_high
    return None
