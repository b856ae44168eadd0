"""Writes random loops of the kind that C++ compilers vectorise, in text that is both a kernel and plain Python.

All numbers are small and whole, so every type and every order of summing gives the same result.
"""

import numpy as np

import ti_runtime as ti

_WIDE = ["f32", "f32", "f32", "f64", "f64", "i32", "i32", "i64"]


def indented(lines):
    return [f"    {line}" for line in lines]


class Loop:
    """Reads the vectors of `a` and `b` and the scalars of `c`. Writes the vectors of `out`, and its own row of `d`."""

    def __init__(self, rng):
        self.rng, self.size, self.width = rng, rng.choice([37, 64, 75]), rng.choice([2, 2, 2, 3, 3, 4, 4, 5, 6, 8])
        usual = rng.choice(_WIDE)
        self.dtypes = {name: rng.choice([usual] * 30 + _WIDE) for name in ("a", "b", "c", "d", "out")}
        self.dtypes["b"] = rng.choice([self.dtypes["b"]] * 5 + ["i16", "i8", "u8"])
        self.row = self.width * (self.size + 1)
        body = rng.choice([self.each, self.total, self.pairs, self.pairs, self.pairs, self.rows, self.search])()
        code = "\n".join(indented([f"for i in range({self.size}):", *indented(body)]))
        elements = {name: f"ti.types.vector({self.width}, ti.{self.dtypes[name]})" for name in ("a", "b", "out")}
        params = ", ".join(f"{name}: ti.types.ndarray({elements.get(name, '')})" for name in self.dtypes)
        self.python = f"def run({', '.join(self.dtypes)}):\n{code}\n"
        self.kernel = f"@ti.kernel\ndef run({params}):\n{code}\n# {self.dtypes}\n"

    def arrays(self):
        rng, vectors = np.random.default_rng(0), (self.size + 1, self.width)
        shapes = [vectors, vectors, self.row, self.row * self.size, vectors]
        return [
            rng.integers(0 if dtype == "u8" else -4, 5, shape).astype(getattr(ti, dtype).numpy)
            for shape, dtype in zip(shapes, self.dtypes.values(), strict=True)
        ]

    def reads(self, name):
        """One read for each component, all from one element or one stretch."""
        rng, width = self.rng, self.width
        index = rng.choice([name] * 6 + [f"{name} + 1", f"{self.size} - {name}", f"abs(int(c[{name}]))"])
        order = rng.choice([range(width), rng.sample(range(width), width), rng.choices(range(width), k=width)])
        narrow = "b[{}][{}]" if self.dtypes["b"] in _WIDE else "int(b[{}][{}])"
        form = rng.choice(["a[{}][{}]"] * 3 + [narrow] * 2 + [f"c[{width} * ({{}}) + {{}}]"] * 2 + ["c[{} + {}]"])
        return [form.format(index, k) for k in order]

    def vector(self, names):
        """Like expressions for all components, which may share one factor."""
        rng = self.rng
        first, second, shared = (self.reads(rng.choice(names)) for _ in range(3))
        factor = rng.choice(["3", names[-1], shared[0], f"({' + '.join(f'{x} * {x}' for x in first)})"])
        plain = ["{0}", "{0} - {1}", "{0} * {1}", "({0} - {1}) * {2}", "-{2} * {0}"]
        form = rng.choice(
            [*plain, "max({0}, {1})", "abs({0} - {1})", "({0} if {1} > 0 else {2})", "int({0} * {2}) % 3"]
        )
        return [form.format(x, y, factor) for x, y in zip(first, second, strict=True)]

    def guarded(self, lines, name):
        rng = self.rng
        tests = [f"c[{name}] > 0", f"{self.reads(name)[0]} != 1", f"{name} % 3 != 0", f"{name} > 4"]
        test = rng.choice(tests + ["i != j", "i != j", "j < i"] * (name == "j"))
        plain, branch = lines(), [f"if {test}:", *indented(lines())]
        skip = [f"if not {test}:", "    continue", *plain]
        return rng.choice([plain, plain, branch, branch, branch, skip, [*branch, "else:", *indented(plain)]])

    def inner(self, lines):
        end = self.rng.choice([self.size, self.size, self.size, "i", "i", 5])
        return [f"for j in range({end}):", *indented(self.guarded(lines, "j"))]

    def updates(self, target, forms, names):
        """Writes one statement for each component. They may all aim at the first."""
        rng, components = self.rng, range(self.width) if self.rng.random() < 0.8 else [0] * self.width
        targets = [target.format(k) for k in components]

        def lines():
            choices = rng.choice(forms)
            return [rng.choice(choices).format(*pair) for pair in zip(targets, self.vector(names), strict=True)]

        return lines

    def each(self):
        return self.guarded(self.updates("out[i][{}]", [["{} = {}"], ["{} += {}"]], "i"), "i")

    def total(self):
        target = self.rng.choice(["out[0][{}]", "out[0][{}]", "out[i % 4][{}]"])
        return self.guarded(self.updates(target, [["{} += {}"], ["{} += {}", "{} -= {}"]], "i"), "i")

    def in_variables(self, lines):
        components = range(self.width)
        return [*(f"t{k} = out[i][{k}]" for k in components), *lines, *(f"out[i][{k}] = t{k}" for k in components)]

    def pairs(self):
        forms = [["{} += {}"]] * 4 + [["{} += {}", "{} -= {}"], ["{0} = max({0}, {1})"], ["{} = {}"]]
        if self.rng.random() < 0.4:
            return self.inner(self.updates("out[i][{}]", forms, "ijj"))
        return self.in_variables(self.inner(self.updates("t{}", forms, "ijj")))

    def rows(self):
        """Each turn writes a stretch of the row, perhaps from what an earlier turn wrote or a later one will."""
        place = f"d[i * {self.row} + {self.rng.choice([1, self.width, self.width])} * (j + %d) + {{}}]"
        shift, component = self.rng.randrange(2), self.rng.randrange(self.width)
        other = (place % (1 - shift)).format(component)
        forms = [["{} = {}"], ["{} = {}"], ["{} += {}"], [f"{{}} = max({other}, {{}})"], [f"{{}} = {other} + {{}}"]]
        return self.inner(self.updates(place % shift, forms, "ijj"))

    def search(self):
        """Carries something other than a sum from turn to turn."""

        def lines():
            x, y = self.vector("ijj")[:2]
            best = [f"if {x} < t0:", f"    t0 = {x}", "    t1 = j"]
            stop = [f"t0 += {x}", f"if {y} > 3:", "    t1 = j", "    break"]
            return self.rng.choice([best, stop, [f"t0 += t1 - {y}", f"t1 = {x}"], [f"t0 += {x}", "t1 += t0 > 0"]])

        return self.in_variables(self.inner(lines))
