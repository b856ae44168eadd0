"""Writes random kernels that stay within their arrays and have no races.

Within one parallel loop each stretch of memory has one role, whichever argument it is reached through:

    read     any iteration reads any element
    owned    each iteration reads and writes the one element that a one-to-one function of its indices picks
    atomic   iterations update any element by one operation, and nothing reads it
    split    component 0 is only read, anywhere; the last component is owned
    marked   iterations store one constant, anywhere
    row      where the last axis is an inner loop, each iteration reads and writes anywhere in its own row
    table    each entry of the small table is read, or is the target of one kind of reduction

Expressions are computed in i32, and floats only ever hold whole numbers, so that every order gives the same bits.
"""

from dataclasses import dataclass, field, replace

TABLE = 8  # entries of the argument `s`
MOST_SHIFT = 2  # of the argument `k`
INTEGER_OPS = ["add", "add", "sub", "min", "max", "and", "or", "xor", "mul"]
FLOAT_OPS = ["add", "add", "sub", "min", "max", "mul"]


@dataclass(frozen=True)
class Array:
    """An argument: the rows of `memory` from `offset` on."""

    name: str
    memory: str
    dtype: str
    shape: tuple
    components: int = 0  # 0: its elements are scalars
    offset: int = 0

    @property
    def element(self):
        return f"ti.types.vector({self.components}, ti.{self.dtype})" if self.components else f"ti.{self.dtype}"

    @property
    def operations(self):
        return FLOAT_OPS if self.dtype[0] == "f" else INTEGER_OPS


@dataclass(frozen=True)
class Index:
    """A loop variable, which stays in range(low, high)."""

    name: str
    low: int
    high: int


@dataclass
class Scope:
    """What the code at one point may use. `readers` and `writers` make an expression and a statement."""

    indices: list
    names: list
    readers: list = field(default_factory=list)
    writers: list = field(default_factory=list)


class KernelWriter:
    """`tame` is how often the plainest choice is made: such loops fuse, and the others must be kept from fusing.

    With `near_misses`, all loops have one domain and use one element of each array, so only their indices decide.
    """

    def __init__(self, rng, arrays, table, total, shape, draws, near_misses):
        self.rng, self.arrays, self.table, self.total, self.shape, self.draws = rng, arrays, table, total, shape, draws
        self.tame = rng.choice([0.5, 0.75, 0.9, 0.97])
        self.reducing = rng.choice([0, 0.05, 0.15, 0.3])
        self.near_misses = near_misses
        if self.near_misses:
            self.tame = 1 - 0.3 / len(shape)
        self.domain = None
        self.variables = 0

    def chance(self, probability):
        return self.rng.random() < probability

    def fresh(self, prefix):
        self.variables += 1
        return f"{prefix}{self.variables}"

    def expression(self, scope, depth=2):
        rng = self.rng
        if depth and self.chance(0.7):
            a, b = self.expression(scope, depth - 1), self.expression(scope, depth - 1)
            forms = [f"({a} + {b})", f"({a} - {b})", f"({a} * 3 + {b})", f"({a} ^ {b})", f"ti.max({a}, {b})"]
            return rng.choice([*forms, f"({a} % {rng.choice([3, 8, 11])} + {b})"])
        if self.draws and self.chance(0.12):
            return "ti.random(ti.i32)"
        if scope.readers and self.chance(0.7):
            return rng.choice(scope.readers)(scope)
        return rng.choice([*scope.names, *(index.name for index in scope.indices)])

    def condition(self, scope):
        rng = self.rng
        if scope.indices and self.chance(0.6):
            index = rng.choice([*scope.indices, scope.indices[-1]])
            edge = rng.choice([index.low + rng.randrange(4), index.high - rng.randrange(4), index.high // 2])
            return f"{index.name} + {rng.randrange(2)} {rng.choice(['<', '<=', '>', '>=', '==', '!='])} {edge}"
        return f"{self.expression(scope, 1)} & {rng.choice([1, 2, 6])} {rng.choice(['==', '!='])} 0"

    def one_to_one(self, array, axis, index):
        """Ways to index the axis that give each value of `index` a place of its own, the plainest first."""
        i, size, shift = index.name, array.shape[axis], self.rng.choice([-2, -1, 1, 2])
        options = [
            (i, index.low >= 0 and index.high <= size),
            (f"{i} + {shift}", index.low + shift >= 0 and index.high + shift <= size),
            (f"{i} + k", index.low >= 0 and index.high + MOST_SHIFT <= size),
            (f"{size - 1} - {i}", index.low >= 0 and index.high <= size),
            (f"({i} + {shift}) % {array.name}.shape[{axis}]", index.high - index.low <= size),
            (f"2 * {i} + {shift % 2}", index.low >= 0 and 2 * index.high <= size),
        ]
        return [text for text, fits in options if fits]

    def pick(self, options):
        return options[0] if self.chance(self.tame) else self.rng.choice(options)

    def own_element(self, array, indices):
        if len(indices) != len(array.shape):
            return None
        order = indices if self.chance(0.5 + self.tame / 2) else self.rng.sample(indices, len(indices))
        options = [self.one_to_one(array, axis, index) for axis, index in enumerate(order)]
        return ", ".join(map(self.pick, options)) if all(options) else None

    def any_element(self, array, scope, tame=None):
        rng, coordinates = self.rng, []
        plain = self.chance(self.tame if tame is None else tame)
        for axis, size in enumerate(array.shape):
            options = [str(rng.choice([0, size - 1, size // 2])), f"{rng.choice(scope.names)} % {size}"]
            if scope.indices:
                index = scope.indices[axis % len(scope.indices)]
                i, shift = index.name, rng.choice([-9, -2, -1, 1, 2, 9])
                many = [f"ti.min(ti.max({i} + {shift}, 0), {size - 1})", f"{i} // 2 % {size}", f"({i} - k) % {size}"]
                options = [*self.one_to_one(array, axis, index) * 2, *many, *options]
            coordinates.append(options[0] if plain else rng.choice(options))
        return ", ".join(coordinates) or "None"

    def component(self, array, scope):
        if not array.components:
            return ""
        varying = f"{self.rng.choice([*scope.names, *(index.name for index in scope.indices)])} % {array.components}"
        return f"[{self.rng.randrange(array.components) if self.chance(0.8) else varying}]"

    @staticmethod
    def as_i32(array, text):
        text = f"ti.cast({text}, ti.i64)" if array.dtype[0] == "f" else text
        return text if array.dtype == "i32" else f"ti.cast({text}, ti.i32)"

    def operand(self, array, op, scope, whole=False):
        def number():
            value = self.expression(scope, 1 if whole else 2)
            if array.dtype[0] == "f":
                return f"({value} & 2) - 1" if op == "mul" else f"({value} & 3) - 1"
            # These keep a reduction of many points from always ending at 0 or -1.
            forms = {"mul": f"{value} | 1", "or": f"1 << ({value} & 21)", "and": f"~(1 << ({value} & 21))"}
            return forms.get(op, value)

        text = f"ti.Vector([{', '.join(number() for _ in range(array.components))}])" if whole else number()
        return f"ti.cast({text}, ti.{array.dtype})"

    def write(self, array, element, op, scope, component=None):
        whole = component is None and 0 < array.components <= 4 and self.chance(0.6)
        place = f"{array.name}[{element}]{'' if whole else component or self.component(array, scope)}"
        value = self.operand(array, op, scope, whole)
        return f"{place} = {value}" if op == "store" else f"ti.atomic_{op}({place}, {value})"

    def reader(self, array, element=None, component=None):
        def read(scope):
            place = f"{array.name}[{element or self.any_element(array, scope)}]"
            return self.as_i32(array, place + (component or self.component(array, scope)))

        return read

    def cast_role(self, scope, names, by_rows):
        """Gives a role to the memory that `names` share."""
        rng, array = self.rng, self.rng.choice(names)
        same = [other for other in names if other.offset == array.offset]
        element, op = self.own_element(array, scope.indices), rng.choice(array.operations)
        role = rng.choices(["read", "owned", "atomic", "split", "marked"], [5, 8, 1.5, 1, 0.3])[0]
        if self.near_misses and role != "owned" and element:
            scope.readers.append(self.reader(array, element))
            return
        row = self.own_element(replace(array, shape=array.shape[:-1]), scope.indices[:-1]) if by_rows else None
        if role == "owned" and row and self.chance(0.25):
            for _ in range(2):
                element = f"{row}, ({scope.indices[-1].name} - {rng.randrange(2)}) % {array.shape[-1]}"
                scope.readers.append(self.reader(array, element))
                scope.writers.append(lambda s, e=element: self.write(array, e, "store", s))
        elif role == "owned" and element:
            scope.readers += [self.reader(each, element) for each in same]
            ops = ["store"] * 6 + array.operations
            scope.writers += [lambda s: self.write(rng.choice(same), element, rng.choice(ops), s)] * 2
        elif role == "split" and element and array.components:
            scope.readers.append(self.reader(array, component="[0]"))
            scope.writers.append(lambda s: self.write(array, element, "store", s, f"[{array.components - 1}]"))
        elif role == "atomic":
            for each in names:
                scope.writers.append(lambda s, a=each: self.write(a, self.any_element(a, s, 0.2), op, s))
        elif role == "marked":
            mark = f"ti.cast({rng.randrange(9)}, ti.{array.dtype})"
            scope.writers.append(lambda s: f"{array.name}[{self.any_element(array, s, 0.1)}] = {mark}")
        else:
            scope.readers += map(self.reader, names)

    def cast_reductions(self, scope, variables):
        """Gives roles to the table, to the 0-D array and to the kernel's variables."""
        rng, table = self.rng, self.table
        if self.chance(self.reducing / 2):
            op = rng.choice(table.operations)
            places = ["k", "0", "2", "n % 8", f"{scope.indices[0].name} % {TABLE}"]
            scope.writers += [lambda s, op=op: self.write(table, rng.choice(places), op, s)] * 2
            entries = []
        else:
            entries = [(table, str(entry)) for entry in rng.sample(range(4), 2)]
        for array, element in [*entries, (self.total, "None")]:
            if self.chance(self.reducing):
                op = rng.choice(array.operations)
                scope.writers.append(lambda s, a=array, e=element, op=op: self.write(a, e, op, s))
            elif self.chance(1.1 - self.tame):
                scope.readers.append(self.reader(array, element))
        for name in variables:
            if self.chance(0.4):
                op = rng.choice(INTEGER_OPS)
                scope.writers.append(lambda s, v=name, op=op: f"ti.atomic_{op}({v}, {self.expression(s)} | 1)")
            else:
                scope.names.append(name)

    def statements(self, scope, count, depth=2):
        scope, lines = Scope(scope.indices, list(scope.names), scope.readers, scope.writers), []
        for _ in range(count):
            if self.chance(0.25):
                lines.append(f"{(name := self.fresh('v'))} = {self.expression(scope)}")
                scope.names.append(name)
            kind = self.rng.choices(["write", "if", "for"], [7, 2 * bool(depth), 0.7 * bool(depth)])[0]
            if kind == "write":
                lines.append(self.rng.choice(scope.writers)(scope))
            elif kind == "if":
                lines += [f"if {self.condition(scope)}:", *indented(self.statements(scope, 1, depth - 1))]
                if self.chance(0.3):
                    lines += ["else:", *indented(self.statements(scope, 1, depth - 1))]
            else:
                turn, turns = self.fresh("t"), self.rng.choice(["2", "k", "k + 1", f"{scope.names[-1]} & 1"])
                inner = Scope(scope.indices, [*scope.names, turn], scope.readers, scope.writers)
                lines += [f"for {turn} in range({turns}):", *indented(self.statements(inner, 1, 0))]
        return lines

    def row_loops(self, scope):
        """Serial loops along the last axis. Most only gather into their variables, so that threads can share them."""
        rng, last, names, lines = self.rng, scope.indices[-1], list(scope.names), []
        for _ in range(rng.randint(1, 2)):
            carried, body = [self.fresh("m") for _ in range(rng.randint(1, 2))], []
            lines += [f"{name} = {self.expression(Scope(scope.indices[:-1], names), 1)}" for name in carried]
            inner = replace(scope, names=names + carried * self.chance(0.15))
            for name in carried + carried[:1] * self.chance(0.2):
                value = self.expression(inner, 1)
                forms = [f"{name} + {value}", f"{name} - {value}", f"{value} ^ {name}", f"{name} * ({value} | 1)"]
                forms = [*forms, f"ti.min({name}, {value})", f"ti.max({value}, {name})"] * 3
                update = f"{name} = {rng.choice([*forms, f'{value} - {name}', f'{name} * 3 + {value}', value])}"
                body += [f"if {self.condition(inner)}:", f"    {update}"] if self.chance(0.25) else [update]
            body += self.statements(inner, int(self.chance(0.4)), 1)
            lines += [f"for {last.name} in range({last.low}, {last.high}):", *indented(body)]
            names += [(name := self.fresh("v"))]
            lines.append(f"{name} = {' + '.join(carried)}")
        after = replace(scope, names=names[-1:] * 6 + names)
        return [*lines, f"{last.name} = {last.high - 1}", *self.statements(after, 2, 0)]

    def new_domain(self):
        """What a loop runs over, and its indices."""
        rng, shape = self.rng, self.shape
        if not self.near_misses and self.chance(0.35):
            array = rng.choice(self.arrays)
            return array.name, [Index(name, 0, size) for name, size in zip("ijl", array.shape, strict=False)]
        bounds, indices = [], []
        for name, size in zip("ijl", shape if self.chance(0.9) else shape[:1], strict=False):
            low, high = self.pick([0, 1, 2, -1, -3]), max(0, self.pick([size, size - 1, size - 2, size // 2]))
            if self.near_misses and size > 4:  # room for shifts
                low, high = 2, size - 2
            begin, end = low, high
            if self.chance(0.12):
                end = rng.choice(
                    [f"ti.min(n, {high})", f"{high} - k", f"{high} - ({self.as_i32(self.table, 's[5]')} & 3)"]
                )
                begin = rng.choice([low, low, f"{low} + k"])
            bounds.append(f"({begin}, {end})")
            indices.append(Index(name, low, high))
        return f"ti.ndrange({', '.join(bounds)})" if bounds[1:] else f"range{bounds[0]}", indices

    def loop(self, variables):
        if self.domain is None or not (self.near_misses or self.chance(self.tame - 0.15)):
            self.domain = self.new_domain()
        iterable, indices = self.domain
        last = indices[-1]
        by_rows = len(indices) > 1 and 32 <= last.high - last.low < 140 and not self.near_misses and self.chance(0.7)
        scope = Scope(indices, ["k", "n"])
        while not scope.writers:
            scope = Scope(indices, ["k", "n"])
            memories = list(dict.fromkeys(array.memory for array in self.arrays))
            for memory in self.rng.sample(memories, self.rng.randint(2, 3)):
                self.cast_role(scope, [array for array in self.arrays if array.memory == memory], by_rows)
            if not self.near_misses:
                self.cast_reductions(scope, variables)
        hint = [f"ti.loop_config(block_dim={self.rng.choice([32, 96, 512])})"] * self.chance(0.07)
        if by_rows:
            bounds = ", ".join(f"({index.low}, {index.high})" for index in indices[:-1])
            iterable, indices = f"ti.ndrange({bounds})" if indices[2:] else f"range{bounds}", indices[:-1]
        body = self.row_loops(scope) if by_rows else self.statements(scope, self.rng.randint(1, 3))
        return [*hint, f"for {', '.join(index.name for index in indices)} in {iterable}:", *indented(body)]

    def serial(self, variables):
        rng, scope = self.rng, Scope([], ["k", "n", *variables])
        for array in [self.total, self.table, self.table, *rng.sample(self.arrays, int(self.chance(1.1 - self.tame)))]:
            element = str(rng.choice([0, 1, 2, 3, 5])) if array is self.table else self.any_element(array, scope, 0)
            ops = ["store"] * 6 + array.operations
            scope.readers.append(self.reader(array, element))
            scope.writers.append(lambda s, a=array, e=element, ops=ops: self.write(a, e, rng.choice(ops), s))
        lines = []
        if self.chance(0.6):
            lines.append(f"{(name := self.fresh('g'))} = {self.expression(scope, 1)}")
            variables.append(name)
        if not lines or self.chance(0.5):
            # The loops that `statements` writes would be parallel at the top level.
            lines += self.statements(scope, rng.randint(1, 2), 0)
        return lines

    def body(self):
        lines, variables = [], []
        mixed = [] if self.near_misses else ["SL", "LS", "S", "SLS", "SLL", "LSL"]
        for piece in self.rng.choice(["L"] * 7 + ["LL"] * 2 + mixed):
            lines += self.loop(variables) if piece == "L" else self.serial(variables)
        return lines


def indented(lines):
    return ["    " + line for line in lines]
