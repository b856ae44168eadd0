"""Random kernels of f64 that are smooth almost everywhere, free of races, and overwrite what they read."""

import random

SIZE = 7
ARRAYS = "a", "b", "c"

_FUNC = """
@ti.func
def early(x, k):
    if x > 0.3:
        return ti.sin(x * x)
    for m in range(k):
        x = ti.cos(x) * 0.9
        if x < 0.5:
            return x * 1.5
    return x
"""
_UNARY = (
    "ti.sin({})", "ti.cos({})", "ti.tanh({})", "ti.exp(ti.sin({}))", "ti.sqrt(1.5 + ti.cos({}))", "ti.abs({} - 0.123)",
    "ti.log(2 + ti.sin({}))", "ti.asin(0.8 * ti.sin({}))", "ti.acos(0.7 * ti.cos({}))", "ti.tan(ti.sin({}))",
    "ti.rsqrt(2 + ti.sin({}))", "(-{})", "(ti.tanh({}) ** 3)", "(({} + 0.0123) % 0.77)", "early({}, 3)",
)  # fmt: skip
_BINARY = (
    "({} + {})", "({} - {})", "(ti.tanh({}) * {})", "({} / (2 + ti.sin({})))", "ti.min({}, {} + 0.0137)",
    "ti.max({}, {} - 0.0171)", "ti.atan2({}, 2 + ti.cos({}))", "((2 + ti.sin({})) ** ti.cos({}))",
)  # fmt: skip


class SmoothKernel:
    """Each loop reads some arrays anywhere, owns element `i` of others, and only adds to the rest."""

    def __init__(self, rng, name, parameters="", draws=True):
        self.rng, self.names, self.draws = rng, 0, draws
        self.lines = ["@ti.kernel", f"def {name}({parameters}s: ti.f64, n: ti.i32):"]
        self.variables, self.shared, self.vectors, self.indices = ["t"], [], [], []
        self.emit(1, "t = s * 1.0")
        for _ in range(rng.randint(1, 3)):
            self.piece()
        self.source = "\n".join(self.lines) + "\n\n"

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def piece(self):
        rng, kind = self.rng, self.rng.choice(["serial", "stencil", "loop", "loop", "loop"])
        order = rng.sample(ARRAYS, 3)
        if kind == "serial":
            self.read, self.owned, self.summed, self.own_index = order, order, [], None
            return self.block(1, 3, can_store=True, in_loop=False)
        self.read, self.owned, self.own_index = order[:1], order[1 : rng.randint(2, 3)], "i"
        self.summed = order[1 + len(self.owned) :]
        outer, vectors = self.variables, self.vectors
        self.variables, self.shared, self.vectors, self.indices = [], outer, [], ["i"]
        if kind == "stencil":
            self.emit(1, f"for i in range(1, {SIZE - 2}):")
            terms = [f"ti.sin({order[0]}[i + {k}] * {self.expression(1)})" for k in rng.sample([-1, 0, 1, 2], 3)]
            self.emit(2, f"{self.owned[0]}[i] = {' + '.join(terms)}")
        else:
            self.emit(1, f"for i in range({rng.choice([SIZE, 'n', 'counts[0] + 2'])}):")
            self.block(2, 3, can_store=True, in_loop=False)
            self.emit(2, f"{self.owned[0]}[i] = {self.expression(1)} + {' + '.join(self.variables) or 0}")
        self.variables, self.shared, self.vectors, self.indices = outer, [], vectors, []

    def index(self):
        base = self.rng.choice([*self.indices, "n", "0"])
        return self.rng.choice(["({} + {}) % {}", "(counts[({} + {}) % {}])"]).format(
            base, self.rng.randint(0, 4), SIZE
        )

    def element(self):
        return f"{self.rng.choice(self.owned)}[{self.own_index or self.index()}]"

    def expression(self, depth=2):
        rng = self.rng
        if depth and (roll := rng.random()) < 0.8:
            if roll < 0.1:
                return f"({self.expression(depth - 1)} if {self.condition()} else {self.expression(depth - 1)})"
            form = rng.choice(_UNARY if roll < 0.4 else _BINARY)
            return form.format(*(self.expression(depth - 1) for _ in range(form.count("{}"))))
        choices = [f"{rng.choice(self.read)}[{self.index()}]", self.element(), "s", *self.variables * 2, *self.shared]
        choices += [f"{vector}[{self.index()} % 3]" for vector in self.vectors]
        return "ti.random(ti.f64)" if self.draws and rng.random() < 0.04 else rng.choice(choices)

    def condition(self):
        return self.rng.choice([f"{self.expression(0)} > {self.rng.uniform(-0.4, 0.6):.4f}", f"{self.index()} < 3"])

    def inner(self, depth, room, can_store, in_loop, index=None):
        saved = self.variables, self.vectors, self.indices
        self.variables, self.vectors, self.indices = [*saved[0]], [*saved[1]], [*saved[2], *filter(None, [index])]
        self.block(depth + 1, room - 1, can_store, in_loop)
        self.variables, self.vectors, self.indices = saved

    def block(self, depth, room, can_store, in_loop):
        for _ in range(self.rng.randint(1, 3)):
            self.statement(depth, room, can_store, in_loop)

    def statement(self, depth, room, can_store, in_loop):
        rng = self.rng
        kinds = ["declare", "vector", *["assign"] * 3 * bool(self.variables), *["component"] * bool(self.vectors)]
        kinds += ["store"] * 2 * can_store + ["scatter"] * bool(self.summed) + ["jump"] * in_loop
        kind = rng.choice(kinds + ["if", "for", "for", "while"] * (room > 1))
        if kind == "declare":
            self.emit(depth, f"{(name := self.fresh('v'))} = {self.expression()}")
            self.variables = [*self.variables, name]
        elif kind == "vector":
            self.emit(
                depth, f"{(name := self.fresh('w'))} = ti.Vector([s, {self.expression(1)}, {self.expression(0)}])"
            )
            self.vectors = [*self.vectors, name]
        elif kind == "assign":
            name = rng.choice(self.variables)
            self.emit(depth, f"{name} {rng.choice(['=', '+='])} 0.5 * ti.sin({name} + {self.expression()})")
        elif kind == "component":
            self.emit(depth, f"{rng.choice(self.vectors)}[{self.index()} % 3] = ti.sin({self.expression()})")
        elif kind == "store":
            self.emit(depth, f"{self.element()} {rng.choice(['=', '+=', '*='])} ti.cos({self.expression()})")
        elif kind == "scatter":
            self.emit(depth, f"{rng.choice(self.summed)}[{self.index()}] += 0.1 * {self.expression()}")
        elif kind == "jump":
            self.emit(depth, f"if {self.condition()}:")
            self.emit(depth + 1, rng.choice(["break", "continue"]))
        elif kind == "if":
            for head in [f"if {self.condition()}:", "else:"][: rng.randint(1, 2)]:
                self.emit(depth, head)
                self.inner(depth, room, can_store, in_loop)
        else:
            self.loop(kind, depth, room, can_store)

    def loop(self, kind, depth, room, can_store):
        """Only one whose length the arguments tell may overwrite an element again and again."""
        index, count = self.fresh("k"), self.rng.choice(["3", "n - 3", "40", f"{self.index()} + 1"])
        count = "2" if count == "40" and room < 3 else count
        if kind == "for":
            self.emit(depth, "ti.loop_config(serialize=True)") if depth == 1 else None
            self.emit(depth, f"for {index} in range({count}):")
        else:
            self.emit(depth, f"{index} = 0")
            self.emit(depth, f"while {index} < {count}:")
            self.emit(depth + 1, f"{index} += 1")
        self.inner(depth, room, can_store and kind == "for" and "%" not in count, True, index)


def smooth_program(seed, parameters="", draws=True):
    """The source of the kernels `first` and `second`."""
    rng = random.Random(seed)
    return _FUNC + "".join(SmoothKernel(rng, name, parameters, draws).source for name in ("first", "second"))
