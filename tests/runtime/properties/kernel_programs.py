"""Writes random kernels whose every result is defined.

Shift counts stay below the width, floats are clamped before they become integers, and the sign of a zero that `min` or
`max` returns is dropped. Values are recorded in `ints` and `reals`, in a column for each place in the source.
"""

import random

from tests.runtime.properties.graph_loops import indented
from tests.runtime.properties.kernel_model import FLOATS, INTEGERS, bits, limits, promote

ROWS, INPUTS = 40, 3
COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]
NOTE = """\
@ti.func
def note(ints: ti.types.ndarray(), row: ti.i32, column: ti.i32, value: ti.i64) -> ti.i64:
    ints[row, column] = ints[row, column] * 31 + value + 1
    return value
"""


def awkward_number(rng, dtype):
    if dtype in FLOATS:
        return rng.choice([0.0, -0.0, 0.5, -1.5, 2.5, 3.0, 0.1, -7.25, 1e-6, 6e4, rng.uniform(-200, 200)])
    low, high = limits(dtype)
    power = 1 << rng.randrange(bits(dtype) - 1)
    near = [0, 1, 2, 3, 7, 10, -1, -2, -5, power, power - 1, low, low + 1, high, high - 1, rng.randint(low, high)]
    return rng.choice([number for number in near if low <= number <= high])


class Program:
    """An expression is its text and its type. `variables` maps a name to (type, components, whether it can change)."""

    def __init__(self, seed, floats):
        self.rng = rng = random.Random(seed)
        self.integers = ["i32", *rng.sample(INTEGERS, 3)]
        self.dtypes = self.integers + (rng.sample(FLOATS, 2) if floats else [])
        self.inputs = sorted(set(self.dtypes))
        self.scalars = {f"p{number}": rng.choice(self.dtypes) for number in range(2)}
        self.columns = self.names = 0
        self.functions = []
        self.in_kernel = False
        self.source = "\n".join([NOTE, *self.function(), *self.function(), *self.kernel()]) + "\n"

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def column(self):
        self.columns += 1
        return self.columns - 1

    def leaf(self):
        rng, dtype = self.rng, self.rng.choice(self.dtypes)
        kind = rng.choices(["variable", "input", "constant"], [6, 3 * self.in_kernel, 1])[0]
        if kind == "input":
            return f"x_{dtype}[i, {rng.randrange(INPUTS)}]", dtype
        if kind == "constant":
            return f"ti.{dtype}({awkward_number(rng, dtype)})", dtype
        name = rng.choice(list(self.variables))
        dtype, components, _ = self.variables[name]
        return (f"{name}[{self.index(components)}]" if components else name), dtype

    def index(self, size):
        return (
            self.rng.randrange(size) if self.rng.random() < 0.5 else f"ti.cast({self.integer(0)[0]}, ti.i32) % {size}"
        )

    def converted(self, expression, dtype):
        """Safe to cast to `dtype`."""
        text, given = expression
        if given in FLOATS and dtype not in FLOATS:
            return f"ti.min(ti.max({text}, {max(-100, limits(dtype)[0])}), 100)"
        return text

    def of_type(self, dtype, depth):
        expression = self.expression(depth)
        return expression[0] if expression[1] == dtype else f"ti.cast({self.converted(expression, dtype)}, ti.{dtype})"

    def integer(self, depth):
        expression = self.expression(depth)
        if expression[1] not in FLOATS:
            return expression
        dtype = self.rng.choice(self.integers)
        return f"ti.cast({self.converted(expression, dtype)}, ti.{dtype})", dtype

    def operand(self, depth, like):
        """Often a constant, as that is what most simplifications look for."""
        kind = self.rng.choices(["any", "literal", "typed"], [5, 3, 2])[0]
        if kind == "any":
            return self.expression(depth) if like in FLOATS or self.rng.random() < 0.2 else self.integer(depth)
        if kind == "typed":
            return f"ti.{like}({awkward_number(self.rng, like)})", like
        return f"({self.rng.choice([0, 1, -1, 2, 3, 4, 5, 7, 8, -3, 15, ROWS - 1, ROWS, 100, 255, 256])})", "i32"

    def condition(self, depth):
        rng = self.rng
        kind = rng.choices(["compare", "and", "or", "not", "chain", "number"], [6, *[bool(depth)] * 4, 0.5])[0]
        if kind in ("and", "or"):
            return f"({self.condition(depth - 1)} {kind} {self.condition(depth - 1)})"
        if kind == "not":
            return f"(not {self.condition(depth - 1)})"
        text, dtype = self.expression(depth)
        for _ in range({"compare": 1, "chain": 2, "number": 0}[kind]):
            text += f" {rng.choice(COMPARISONS)} {self.operand(0, dtype)[0] if kind == 'compare' else self.leaf()[0]}"
        return f"({text} != 0)" if kind == "number" else f"({text})"

    def arithmetic(self, depth):
        a = self.expression(depth)
        b = self.operand(depth, a[1])
        (a, _), (b, _), dtype = *self.rng.choice([(a, b), (a, b), (b, a)]), promote(a[1], b[1])
        forms = [f"({a} {op} {b})" for op in ["+", "+", "-", "-", "*", *["//", "%", "%"] * (dtype != "f16")]]
        if dtype in FLOATS:
            quotient = f"ti.cast({a} / {b}, ti.f16)" if dtype == "f16" else f"({a} / {b})"
            forms += [quotient, *(f"(ti.{op}({a}, {b}) + ti.{dtype}(0.0))" for op in ("min", "max"))]
        else:
            forms += [f"({a} {op} {b})" for op in "&&|^"]
            forms += [f"ti.{op}({a}, {b})" for op in ("min", "max", "raw_div", "raw_mod")]
            if self.dtypes[-1] in FLOATS and self.rng.random() < 0.05:
                return f"({a} / {b})", "f32"
        return self.rng.choice(forms), dtype

    def unary(self, depth):
        a, dtype = self.expression(depth)
        forms = [f"(-{a})", f"ti.abs({a})", f"({a} ** ti.cast(2, ti.{dtype}))"]
        if dtype in FLOATS:
            return self.rng.choice([*forms, *(f"ti.{op}({a})" for op in ("floor", "ceil", "round", "sqrt"))]), dtype
        count = self.rng.choice([self.rng.randrange(bits(dtype)), f"({self.integer(0)[0]} & {bits(dtype) - 1})"])
        forms += [f"(~{a})", f"({a} << {count})", f"({a} >> {count})", f"ti.bit_shr({a}, {count})"]
        return self.rng.choice([*forms, f"({a} ** ti.cast({self.integer(0)[0]} & 7, ti.{dtype}))"]), dtype

    def expression(self, depth):
        rng, dtype, depth = self.rng, self.rng.choice(self.dtypes), depth - 1
        kinds = {"leaf": 2, "arithmetic": 10, "unary": 3, "cast": 2, "choice": 1, "select": 0.5, "truth": 0.5}
        kinds |= {"call": 0.4 * bool(self.functions), "note": 0.7 * self.in_kernel, "sum": 0.3}
        match "leaf" if depth < 0 else rng.choices(list(kinds), list(kinds.values()))[0]:
            case "leaf":
                return self.leaf()
            case "arithmetic":
                return self.arithmetic(depth)
            case "unary":
                return self.unary(depth)
            case "cast":
                return self.of_type(dtype, depth), dtype
            case "choice":
                return f"({self.of_type(dtype, depth)} if {self.condition(depth)} else {self.of_type(dtype, 1)})", dtype
            case "select":
                a, b = self.expression(depth), self.expression(depth)
                return f"ti.select({self.condition(0)}, {a[0]}, {b[0]})", promote(a[1], b[1])
            case "truth":
                return f"ti.cast({self.condition(depth)}, ti.{dtype})", dtype
            case "note":
                return f"note(ints, i, {self.column()}, {self.integer(depth)[0]})", "i64"
            case "sum":
                return f"{self.vector(dtype, rng.randint(2, 3))}.sum()", dtype
        name, params, result = rng.choice(self.functions)
        return f"{name}({', '.join(self.converted(self.expression(depth), param) for param in params)})", result

    def vector(self, dtype, components):
        known = [name for name, kind in self.variables.items() if kind[:2] == (dtype, components)]
        if known and self.rng.random() < 0.7:
            other = self.rng.choice([*known, self.of_type(dtype, 0)])
            return self.rng.choice([known[-1], f"({self.rng.choice(known)} {self.rng.choice('+-*')} {other})"])
        return f"ti.Vector([{', '.join(self.of_type(dtype, 1) for _ in range(components))}])"

    def declaration(self):
        name, components = self.fresh("v"), self.rng.choice([0, 0, 0, 2, 3])
        text, dtype = self.expression(2)
        text = self.vector(dtype, components) if components else text
        self.variables[name] = (dtype, components, True)
        return [f"{name} = {text}"]

    def assignment(self):
        rng, names = self.rng, [name for name, kind in self.variables.items() if kind[2]]
        if not names:
            return self.declaration()
        name = rng.choice(names)
        dtype, components, _ = self.variables[name]
        if components and rng.random() < 0.3:
            return [f"{name} {rng.choice(['=', '+='])} {self.vector(dtype, components)}"]
        place = f"{name}[{self.index(components)}]" if components else name
        if dtype in FLOATS:
            return [f"{place} {rng.choice(['=', '+=', '-=', '*='])} {self.expression(2)[0]}"]
        return [
            f"{place} {rng.choice(['=', '=', '+=', '-=', '*=', '//=', '%=', '&=', '|=', '^='])} {self.integer(2)[0]}"
        ]

    def record(self, expression=None):
        text, dtype = expression or self.expression(3)
        if dtype in FLOATS:
            return [f"reals[i, {self.column()}] = {text}"]
        return [f"note(ints, i, {self.column()}, {text})"]

    def loop(self, depth):
        rng, name = self.rng, self.fresh("t")
        kind = rng.choice(["constant", "run-time", "run-time", "step", "while", "static"])
        small = f"ti.cast({self.integer(1)[0]} & 3, ti.i32)"
        if kind == "while":
            self.variables[name] = ("i32", 0, False)
            head = [
                f"{name} = {small}",
                f"while {name} < 4 and ({name} < 2 or {self.condition(0)}):",
                f"    {name} += 1",
            ]
            return head + self.block(2, depth, loop=True)
        if kind == "static":
            return [f"for {name} in ti.static(range(2)):", *self.block(1, 0, loop=False)]
        start = rng.choice([0, 0, -2, 1, ROWS - 2])
        bounds = {"constant": f"{start}, {start + rng.randrange(5)}", "run-time": f"{start}, {small} + {start}"}
        bounds["step"] = rng.choice([f"{small}, 7, 2", f"5, {small} - 2, -3"])
        return [f"for {name} in range({bounds[kind]}):", *self.block(2, depth, True, {name: ("i32", 0, False)})]

    def statement(self, depth, loop):
        kinds = {"declare": 3, "assign": 4, "record": 4 * self.in_kernel, "if": 2 * bool(depth)}
        kinds |= {"loop": 2 * bool(depth), "jump": 2 * loop, "return": 1.5 * (not self.in_kernel)}
        match self.rng.choices(list(kinds), list(kinds.values()))[0]:
            case "declare":
                return self.declaration()
            case "assign":
                return self.assignment()
            case "record":
                return self.record()
            case "loop":
                return self.loop(depth - 1)
            case "jump":
                return [f"if {self.condition(1)}:", f"    {self.rng.choice(['break', 'continue'])}"]
            case "return":
                return [f"if {self.condition(1)}:", f"    return {self.converted(self.expression(1), self.result)}"]
        lines = [f"if {self.condition(2)}:", *self.block(2, depth - 1, loop)]
        for branch in self.rng.choice([[], ["else:"], [f"elif {self.condition(1)}:", "else:"]]):
            lines += [branch, *self.block(1, depth - 1, loop)]
        return lines

    def block(self, length, depth, loop, more=None):
        outer = self.variables
        self.variables = outer | (more or {})
        lines = [line for _ in range(self.rng.randint(length, length + 1)) for line in self.statement(depth, loop)]
        self.variables = outer
        return indented(lines)

    def function(self):
        name, self.result = self.fresh("function"), self.rng.choice(self.dtypes)
        params = {self.fresh("a"): self.rng.choice(self.dtypes) for _ in range(2)}
        self.variables = {param: (dtype, 0, True) for param, dtype in params.items()}
        head = (
            f"def {name}({', '.join(f'{param}: ti.{dtype}' for param, dtype in params.items())}) -> ti.{self.result}:"
        )
        lines = ["@ti.func", head, *self.block(2, 1, False), f"    return {self.of_type(self.result, 1)}"]
        self.functions.append((name, list(params.values()), self.result))
        return lines

    def kernel(self):
        self.in_kernel = True
        self.variables = {name: (dtype, 0, False) for name, dtype in (self.scalars | {"i": "i32"}).items()}
        body = []
        for number in range(12):
            body += self.statement(2, False)
            body += [f"if {self.condition(0)} and i % 4 == 0:", "    continue"] * (number == 8)
        for name, (dtype, components, _) in self.variables.items():
            for place in [f"{name}[{k}]" for k in range(components)] or [name]:
                body += self.record((place, dtype))
        params = [f"{name}: ti.types.ndarray()" for name in ["ints", "reals", *(f"x_{dtype}" for dtype in self.inputs)]]
        params += [f"{name}: ti.{dtype}" for name, dtype in self.scalars.items()]
        hint = ["ti.loop_config(serialize=True)"] * (self.rng.random() < 0.2)
        loop = [*hint, f"for i in range({ROWS}):", *indented(body)]
        return ["@ti.kernel", f"def kernel({', '.join(params)}):", *indented(loop)]
