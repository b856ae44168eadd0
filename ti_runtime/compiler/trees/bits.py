"""The arithmetic that puts quantized numbers into a word and takes them out.

Integers and fixed-point numbers wrap, and the latter round half away from zero. Floats have a biased exponent, no
subnormals, and saturate. One that shares its exponent stores its leading digit, and the others do not.
"""

from collections.abc import Mapping, Sequence
from functools import reduce

from ti_runtime.base.dtypes import f32, i32, i64, u1, u32, u64
from ti_runtime.base.quantized import QuantType
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.trees import Leaf

_FRACTION, _BIAS, _QUIET_NAN = 23, 127, 0x7FC00000  # of f32

Shift = ir.Value | int


def widened(word: ir.Value) -> ir.Value:
    return word.cast(u64 if word.dtype.bits == 64 else u32)


def _extract(word: ir.Value, shift: Shift, bits: int, is_signed: bool = False) -> ir.Value:
    top = word.apply("shr", shift).apply("shl", word.dtype.bits - bits)
    return top.cast((i64 if word.dtype is u64 else i32) if is_signed else word.dtype).apply(
        "shr", word.dtype.bits - bits
    )


def _insert(word: ir.Value, shift: Shift, bits: int, digits: ir.Value) -> ir.Value:
    mask = ir.const((1 << bits) - 1, word.dtype).apply("shl", shift)
    return word.apply("xor", word.apply("xor", digits.cast(word.dtype).apply("shl", shift)) & mask)


def _digits_of(quant: QuantType, value: ir.Value) -> ir.Value:
    if quant.kind == "int":
        return value
    scaled = value * ir.const(1 / quant.scale, value.dtype)
    half = ir.select(scaled < 0, ir.const(-0.5, value.dtype), ir.const(0.5, value.dtype))
    return (scaled + half).cast(i32 if quant.bits < 24 else i64)


def _quant(leaf: Leaf) -> QuantType:
    assert leaf.quant
    return leaf.quant


def _about(leaf: Leaf) -> tuple[QuantType, int, int]:
    """Of a float: its type, its digits without the sign, and what makes its exponent that of an f32."""
    quant = _quant(leaf)
    return quant, quant.bits - quant.is_signed, _BIAS + 1 - (1 << quant.exponent_bits - 1)


def _as_float(bits: ir.Value) -> ir.Value:
    return ir.Value("bit_cast", f32, (bits,))


def _split(value: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The bits of its magnitude, and its sign."""
    bits = ir.Value("bit_cast", i32, (value,))
    return bits & i32.limits[1], bits.apply("shr", 31) & 1


def _float_in(word: ir.Value, leaf: Leaf, is_shared: bool) -> ir.Value:
    quant, count, rebias = _about(leaf)
    digits = _extract(word, leaf.shift, count).cast(i32)
    stored = _extract(word, leaf.exponent_shift, quant.exponent_bits).cast(i32)
    sign = _extract(word, leaf.shift + count, 1).cast(i32).apply("shl", 31) if quant.is_signed else ir.ZERO
    power = (stored + rebias).apply("shl", _FRACTION).apply("or", sign)
    if is_shared:
        return digits.cast(f32) * ir.const(2.0 ** (1 - count), f32) * _as_float(power)
    return _as_float(ir.select(stored >= 1, power.apply("or", digits.apply("shl", _FRACTION - count)), ir.ZERO))


def _with_digits(word: ir.Value, leaf: Leaf, digits: ir.Value, sign: ir.Value) -> ir.Value:
    quant, count, _ = _about(leaf)
    return _insert(word, leaf.shift, quant.bits, digits.apply("or", sign.apply("shl", count)))


def _with_float(word: ir.Value, leaf: Leaf, value: ir.Value) -> ir.Value:
    (quant, count, rebias), (magnitude, sign) = _about(leaf), _split(value)
    dropped = _FRACTION - count
    rounded = (magnitude.apply("min", _QUIET_NAN) + (1 << dropped >> 1)).apply("shr", dropped) - (rebias << count)
    is_normal = rounded >= 1 << count
    both = ir.select(is_normal, rounded.apply("min", (1 << quant.exponent_bits + count) - 1), ir.ZERO)
    word = _insert(word, leaf.exponent_shift, quant.exponent_bits, both.apply("shr", count))
    return _with_digits(word, leaf, both & (1 << count) - 1, sign)


def _with_sharers(word: ir.Value, values: Mapping[Leaf, ir.Value]) -> ir.Value:
    first, parts = next(iter(values)), {leaf: _split(value) for leaf, value in values.items()}
    quant, _, rebias = _about(first)
    largest = reduce(lambda a, b: a.apply("max", b), (magnitude for magnitude, _ in parts.values()))
    exponent = largest.apply("shr", _FRACTION).apply("min", min((1 << quant.exponent_bits) - 1 + rebias, 2 * _BIAS))
    is_normal = exponent >= rebias + 1
    word = _insert(word, first.exponent_shift, quant.exponent_bits, ir.select(is_normal, exponent - rebias, ir.ZERO))
    for leaf, (magnitude, sign) in parts.items():
        count, own = _about(leaf)[1], magnitude.apply("shr", _FRACTION)
        dropped = (exponent - own + (_FRACTION + 1 - count)).apply("min", _FRACTION + 2).apply("max", 1)
        whole = (magnitude & (1 << _FRACTION) - 1) + (1 << _FRACTION)
        digits = (whole.apply("shr", dropped - 1) + 1).apply("shr", 1).apply("min", (1 << count) - 1)
        digits = ir.select(exponent < own, ir.const((1 << count) - 1), digits)
        digits = ir.select(is_normal & (own >= 1), digits, ir.ZERO)
        word = _with_digits(word, leaf, digits, ir.select(digits.apply("ne", 0, u1), sign, ir.ZERO))
    return word


class Word:
    """`shift` is added to that of each leaf, for a cell of a quant_array."""

    def __init__(self, sharers: Mapping[Leaf, Sequence[Leaf]], shift: ir.Value) -> None:
        self._sharers, self._shift = sharers, shift

    def number(self, word: ir.Value, leaf: Leaf) -> ir.Value:
        quant = _quant(leaf)
        if quant.kind == "float":
            return _float_in(word, leaf, len(self._sharers[leaf]) > 1)
        digits = _extract(word, self._shift + leaf.shift, quant.bits, quant.is_signed).cast(quant.compute)
        return digits if quant.kind == "int" else digits * ir.const(quant.scale, quant.compute)

    def holding(self, word: ir.Value, values: Mapping[Leaf, ir.Value]) -> ir.Value:
        """The word with these numbers. Those that share an exponent are rounded once, together."""
        left = dict(values)
        while left:
            leaf = next(iter(left))
            quant = _quant(leaf)
            if quant.kind != "float":
                word = _insert(word, self._shift + leaf.shift, quant.bits, _digits_of(quant, left.pop(leaf)))
            elif len(group := self._sharers[leaf]) == 1:
                word = _with_float(word, leaf, left.pop(leaf))
            else:
                word = _with_sharers(
                    word, {each: left.pop(each) if each in left else self.number(word, each) for each in group}
                )
        return word

    def plus(self, word: ir.Value, leaf: Leaf, value: ir.Value) -> ir.Value:
        """For an integer or a fixed-point number. The term is rounded, so the order of the terms does not matter."""
        quant = _quant(leaf)
        shift = self._shift + leaf.shift
        return _insert(word, shift, quant.bits, word.apply("shr", shift) + _digits_of(quant, value))
