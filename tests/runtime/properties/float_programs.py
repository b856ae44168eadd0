"""Random programs of inexact float arithmetic, with no contended atomics but reductions.

Every kernel takes the grids `a` and `b`, a number for each row in `rows`, some `sums`, and the scalars `p` and `q`.
Numbers stay near 1, and only integers decide a branch, so that results can be compared with those of other arithmetic.
"""

import random

import numpy as np

_SHAPES = {
    1: [(7,), (100,), (777,), (9001,), (70_001,), (300_007,)],
    2: [(3, 5), (17, 130), (40, 67), (300, 33), (2, 9000), (131, 1030)],
    3: [(5, 4, 3), (20, 9, 140), (33, 64, 65)],
}
_FUNCTIONS = ["ti.sin({})", "ti.cos({})", "ti.tanh({})", "ti.exp(-abs({}))", "ti.log(1.3 + abs({}))"]
_FUNCTIONS += ["ti.sqrt(1 + abs({}))", "ti.rsqrt(0.7 + abs({}))", "(1.1 + abs({})) ** 0.3", "ti.atan2({}, 1.7)"]


class FloatProgram:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.dtype = "f64" if seed % 5 == 4 else "f32"
        self.ndim = [2, 1, 2, 2, 3, 2, 1][seed % 7]
        self.shape = rng.choice(_SHAPES[self.ndim])
        self.indices = "ijk"[: self.ndim]
        self.at = ", ".join(self.indices)
        kinds = [self.update, self.update, self.fill, self.stencil, self.reduction, self.reduction, self.row_sum]
        if seed % 6 == 2:  # a GPU takes several steps of such a pair at once
            bodies = [self.stencil("a", "b", depth=1), self.stencil("b", "a", depth=1)]
        elif seed % 6 == 5:  # the repeat moves inside these
            bodies = [self.update(*rng.sample("ab", 2)) for _ in range(2)]
        else:
            bodies = [kind(*rng.sample("ab", 2)) for kind in [*rng.choices(kinds, k=3), self.reduction]]
        self.names = [f"kernel{number}" for number in range(len(bodies))]
        grid, line = (f"ti.types.ndarray(ti.{self.dtype}, ndim={n})" for n in (self.ndim, 1))
        params = f"a: {grid}, b: {grid}, rows: {line}, sums: {line}, p: ti.{self.dtype}, q: ti.{self.dtype}"
        self.source = "".join(
            f"@ti.kernel\ndef {name}({params}):\n" + "".join(f"    {text}\n" for text in body)
            for name, body in zip(self.names, bodies, strict=True)
        )

    def arrays(self):
        rng, dtype = np.random.default_rng(0), {"f32": np.float32, "f64": np.float64}[self.dtype]
        shapes = {"a": self.shape, "b": self.shape, "rows": self.shape[:1], "sums": (3,)}
        return {name: rng.uniform(0.1, 1, shape).astype(dtype) for name, shape in shapes.items()}

    def expression(self, reads, depth=3):
        rng = self.rng
        if depth == 0:
            others = ["p", "q", f"{rng.uniform(0.1, 1):.3f}", f"(a.shape[0] / (a.shape[0] + {rng.random():.2f}))"]
            return rng.choice(reads if rng.random() < 0.7 else others)
        x, y, z = (self.expression(reads, rng.randrange(depth)) for _ in range(3))
        forms = [f"({x} * {y} + {z})", f"({x} - {y} * {z})", f"({x} * {y} - {z} * p)", f"({x} + {y} + {z})"]
        forms += [f"({x} / (1.3 + abs({y})))", f"({x} / 3.7)", f"({x} * 2.3 / a.shape[0] + {y})"]
        return rng.choice([*forms, *(form.format(x) for form in rng.sample(_FUNCTIONS, 3))])

    def bounded(self, reads, depth=3):
        return f"0.4 * ti.min(2, ti.max(-2, {self.expression(reads, depth)}))"

    def loop(self, margins=(0, 0, 0, 1)):
        margin = self.rng.choice(margins)
        ranges = [f"({margin}, a.shape[{axis}] - {margin})" for axis in range(self.ndim)]
        return f"for {self.at} in ti.ndrange({', '.join(ranges)}):"

    def update(self, source, target):
        reads, own = [f"{source}[{self.at}]", f"{target}[{self.at}]", "rows[i]"], f"    {target}[{self.at}]"
        change = f"{own} {self.rng.choice('+-')}= 0.1 * {self.bounded(reads)}"
        return [self.loop(), *self.rng.choice([[change], [f"{own} = {self.bounded(reads)}", change]])]

    def fill(self, source, target):
        """Once this is fused, the compiler knows what the next kernel reads."""
        return [self.loop([0]), f"    {target}[{self.at}] = {self.rng.uniform(0.1, 1):.3f}"]

    def stencil(self, source, target, depth=2):
        def neighbour():
            moved = [f"({i} + {self.rng.randint(-1, 1)}) % a.shape[{n}]" for n, i in enumerate(self.indices)]
            return f"{source}[{', '.join(moved)}]"

        reads = [neighbour() for _ in range(3)]
        return [self.loop(), f"    {target}[{self.at}] = 0.3 * {reads[0]} + {self.bounded(reads, depth)}"]

    def reduction(self, source, target):
        rng, reads = self.rng, [f"{source}[{self.at}]", f"{target}[{self.at}]"]
        slot, loop = f"sums[{rng.randrange(3)}]", self.loop()
        if self.ndim > 1 and rng.random() < 0.2:
            loop = f"for {', '.join(reversed(self.indices))} in ti.ndrange({self.reversed_shape()}):"
        term, other = (f"abs({self.expression(reads, rng.choice([1, 1, 3]))}) * {reads[0]} ** 2" for _ in range(2))
        match rng.randrange(5):
            case 0:
                return [loop, f"    {slot} += {term}"]
            case 1:
                body = [f"    total += {term}", "    if i % 3 == 1:", f"        total += {other}"]
            case 2:
                body = [f"    ti.atomic_mul(total, 1 + 1e-5 * {self.bounded(reads, 1)})"]
            case _:
                body = [f"    total += {term}"]
        return ["total = p", loop, *body, f"{slot} = total"]

    def reversed_shape(self):
        return ", ".join(f"a.shape[{axis}]" for axis in reversed(range(self.ndim)))

    def row_sum(self, source, target):
        """An inner loop. Its result may go on into a reduction."""
        rng = self.rng
        turns = f"a.shape[{self.ndim - 1}]" if self.ndim > 1 else f"ti.min(a.shape[0], {rng.choice([20, 70])})"
        at = ["j", "i, j", "i, 1, j"][self.ndim - 1]
        term = f"abs({self.expression([f'{source}[{at}]', f'{target}[{at}]'], 1)}) * {source}[{at}] ** 2 / {turns}"
        if rng.random() < 0.25:
            return [
                "for i in rows:",
                "    rows[i] *= 0.1",
                f"    for j in range({turns}):",
                f"        rows[i] += {term}",
            ]
        body = ["for i in rows:", "    own = q", f"    for j in range({turns}):", f"        own += {term}"]
        body.append("    rows[i] = ti.min(own, 2)")
        return body if rng.random() < 0.5 else ["total = p", *body, "    total += own * own", "sums[0] = total"]
