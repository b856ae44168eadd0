"""Runs a kernel's source as plain Python, on numbers that follow the language's rules for types."""

import ast
import functools
import math
import operator
import types
from dataclasses import dataclass

import numpy as np

INTEGERS = ["i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"]
FLOATS = ["f16", "f32", "f64"]


def bits(dtype):
    return int(dtype[1:])


def numpy_type(dtype):
    return np.dtype(f"{dtype[0]}{bits(dtype) // 8}")


def promote(a, b):
    return max(a, b, key=lambda dtype: (dtype[0] == "f", bits(dtype), dtype[0] == "u"))


def limits(dtype):
    low = -(1 << bits(dtype) - 1) if dtype[0] == "i" else 0
    return low, low + (1 << bits(dtype)) - 1


def typed(value):
    """A literal takes the default type."""
    return value if isinstance(value, Number) else cast(value, "f32" if isinstance(value, float) else "i32")


def cast(value, dtype):
    if isinstance(value, Vector):
        return Vector([cast(item, dtype) for item in value.items])
    raw = value.raw if isinstance(value, Number) else value
    if dtype[0] == "f":
        return Number(np.array(raw).astype(numpy_type(dtype))[()], dtype)
    low = limits(dtype)[0]
    return Number((int(raw) - low) % (1 << bits(dtype)) + low, dtype)


def _truncated(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _extremum(choose):
    return lambda a, b: b if a != a else a if b != b else choose(a, b)


def _float_mod(a, b):
    left = a - b * np.floor(a / b)
    return type(left)(0) if left < 0 < b or b < 0 < left else left


def _either(on_integers, on_floats):
    return lambda a, b: (on_integers if isinstance(a, int) else on_floats)(a, b)


ARITHMETIC = {
    **{name: getattr(operator, f"__{name}__") for name in ["add", "sub", "mul", "and", "or", "xor"]},
    "pow": _either(pow, lambda a, b: math.prod([a] * int(b), start=type(a)(1))),
    "floordiv": _either(lambda a, b: a // b if b else 0, lambda a, b: np.floor(a / b)),
    "mod": _either(lambda a, b: a % b if b else a, _float_mod),
    "raw_div": _truncated,
    "raw_mod": lambda a, b: a - b * _truncated(a, b),
    "min": _extremum(min),
    "max": _extremum(max),
}
SHIFTS = {"lshift": operator.lshift, "rshift": operator.rshift}
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]


def binary(name, a, b):
    if isinstance(a, Vector) or isinstance(b, Vector):
        count = len((a if isinstance(a, Vector) else b).items)
        sides = [side.items if isinstance(side, Vector) else [side] * count for side in (a, b)]
        return Vector([binary(name, x, y) for x, y in zip(*sides, strict=True)])
    a, b = typed(a), typed(b)
    if name in SHIFTS:
        return cast(SHIFTS[name](a.raw, b.raw), a.dtype)
    if name == "bit_shr":
        return cast(cast(a, "u" + a.dtype[1:]).raw >> b.raw, a.dtype)
    dtype = promote(a.dtype, b.dtype)
    if name == "truediv" and not a.dtype[0] == b.dtype[0] == "f":  # an integer counts as the default float
        dtype = promote(dtype, "f32")
    x, y = cast(a, dtype).raw, cast(b, dtype).raw
    if name in COMPARISONS:
        return Number(int(getattr(operator, name)(x, y)), "u1")
    return cast(x / y if name == "truediv" else ARITHMETIC[name](x, y), dtype)


class Operand:
    def __neg__(self):
        return self.map(operator.neg)

    def __invert__(self):
        return self.map(operator.invert)


for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", *SHIFTS, *COMPARISONS]:
    setattr(Operand, f"__{_name}__", lambda a, b, name=_name: binary(name, a, b))
    setattr(Operand, f"__r{_name}__", lambda a, b, name=_name: binary(name, b, a))
# The forms that are atomic cast their operand first.
for _name in ["add", "sub", "and", "or", "xor"]:
    setattr(Operand, f"__i{_name}__", lambda a, b, name=_name: binary(name, a, assigned(a, b)))
for _name in ["mul", "floordiv", "mod"]:
    setattr(Operand, f"__i{_name}__", lambda a, b, name=_name: assigned(a, binary(name, a, b)))


@dataclass(eq=False)
class Number(Operand):
    raw: object  # a Python integer, or a NumPy float of the type
    dtype: str

    def map(self, function):
        return cast(function(self.raw), self.dtype)

    def __bool__(self):
        return bool(self.raw != 0)

    def __index__(self):
        return self.raw


class Vector(Operand):
    def __init__(self, items):
        self.dtype = functools.reduce(promote, (typed(item).dtype for item in items))
        self.items = [cast(item, self.dtype) for item in items]

    def map(self, function):
        return Vector([item.map(function) for item in self.items])

    def sum(self):
        return functools.reduce(operator.add, self.items)

    def __getitem__(self, index):
        return self.items[index]

    def __setitem__(self, index, value):
        self.items[index] = cast(typed(value), self.dtype)


class Array:
    def __init__(self, data):
        self.data, self.dtype = data, f"{data.dtype.kind}{8 * data.itemsize}"

    def __getitem__(self, index):
        value = self.data[tuple(map(int, index))]
        return Number(value if self.dtype[0] == "f" else int(value), self.dtype)

    def __setitem__(self, index, value):
        self.data[tuple(map(int, index))] = cast(value, self.dtype).raw


def declared(value):
    return Vector(value.items) if isinstance(value, Vector) else typed(value)


def assigned(variable, value):
    return cast(declared(value), variable.dtype)


class Type(str):
    def __call__(self, value):
        return cast(value, self)


def _function(function):
    """Arguments go by value and take the types of their annotations, as does the result."""
    kinds = function.__annotations__

    def call(*args):
        pairs = zip(function.__code__.co_varnames, args, strict=False)
        result = function(*(kinds[name](arg) if isinstance(kinds[name], Type) else arg for name, arg in pairs))
        return kinds["return"](result) if "return" in kinds else result

    return call


def _round(x):
    """Halves go away from zero."""
    whole = np.trunc(x)
    return whole + np.sign(x) if abs(x - whole) >= 0.5 else whole


def _select(condition, a, b):
    return cast(typed(a if condition else b), promote(typed(a).dtype, typed(b).dtype))


LANGUAGE = types.SimpleNamespace(
    **{dtype: Type(dtype) for dtype in INTEGERS + FLOATS},
    **{name: functools.partial(binary, name) for name in ["min", "max", "raw_div", "raw_mod", "bit_shr"]},
    **{name: lambda x, f=f: x.map(f) for name, f in [("abs", abs), ("round", _round)]},
    **{name: lambda x, name=name: x.map(getattr(np, name)) for name in ["floor", "ceil", "sqrt"]},
    kernel=_function,
    func=_function,
    cast=cast,
    select=_select,
    Vector=Vector,
    static=lambda numbers: [number.raw for number in numbers],
    loop_config=lambda **_: None,
    types=types.SimpleNamespace(ndarray=lambda: None),
)


class _Assignments(ast.NodeTransformer):
    """The first assignment to a name fixes its type. No name is declared twice."""

    def __init__(self):
        self.known = set()

    def visit_arg(self, node):
        self.known.add(node.arg)
        return node

    def visit_Assign(self, node):
        if isinstance(target := node.targets[0], ast.Name):
            wrapper = f"assigned({target.id}, {{}})" if target.id in self.known else "declared({})"
            node.value = ast.parse(wrapper.format(ast.unparse(node.value)), mode="eval").body
            self.known.add(target.id)
        return node


def evaluate(source, *args):
    """Calls the source's `kernel` with NumPy arrays and Python numbers."""
    names = {"ti": LANGUAGE, "assigned": assigned, "declared": declared}
    names["range"] = lambda *bounds: map(typed, range(*bounds))
    exec(ast.unparse(_Assignments().visit(ast.parse(source))), names)
    with np.errstate(all="ignore"):
        names["kernel"](*(Array(arg) if isinstance(arg, np.ndarray) else arg for arg in args))
