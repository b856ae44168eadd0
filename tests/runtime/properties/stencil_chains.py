"""Random chains of stencils on one grid, as source. No loop of one has a race."""

import random

import numpy as np

from tests.runtime.properties.kernel_model import numpy_type


class RandomChain:
    """The kernels k0, k1... advance the arrays a0, a1... and `clock`. `fixed` and `table` never change."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.point = "ijk"[: rng.choice([2, 2, 3])]
        sizes = (
            [[61, 96, 130], [64, 131, 300, 516]] if len(self.point) == 2 else [[40, 53], [20, 37, 90], [24, 41, 200]]
        )
        self.grid = tuple(map(rng.choice, sizes))
        self.reach, staggers = rng.choice([1, 1, 1, 2]), rng.choice([[0], [0, 0, 1]])
        self.shapes, self.kinds = {"fixed": self.grid}, {"fixed": ("i32", 0)}
        for name in (f"a{number}" for number in range(rng.randint(2, 3))):
            self.shapes[name] = tuple(extent + rng.choice(staggers) for extent in self.grid)
            self.kinds[name] = (
                rng.choice(["i32", "i32", "f32", "f32", "i64", "f64", "u8", "f16"]),
                rng.choice([0] * 5 + [2, 5]),
            )
        self.advanced = list(self.shapes)[1:]
        self.shapes |= {"clock": (2,), "table": (16,)}
        self.kinds |= {"clock": ("i32", 0), "table": ("i32", 0)}
        others = [self.stencil] * 4 + [self.edges] * 2 + [self.chessboard, self.serial, self.tick]
        bodies = [self.stencil(), *(rng.choice(others)() for _ in range(rng.randint(1, 3)))]
        rng.shuffle(bodies)
        params = ", ".join(f"{name}: ti.types.ndarray()" for name in self.shapes)
        self.kernels = [f"k{number}" for number in range(len(bodies))]
        self.source = "".join(
            f"@ti.kernel\ndef {name}({params}, amount: ti.i32):\n" + "".join(f"    {line}\n" for line in body)
            for name, body in zip(self.kernels, bodies, strict=True)
        )

    def arrays(self):
        rng = np.random.default_rng(0)
        return {
            name: rng.integers(0, 100, self.shapes[name] + (components,) * bool(components)).astype(numpy_type(dtype))
            for name, (dtype, components) in self.kinds.items()
        }

    def number(self, name, indices):
        components = self.kinds[name][1]
        component = f"[{self.rng.randrange(components)}]" if components else ""
        return f"ti.cast({name}[{', '.join(indices)}]{component}, ti.i32)"

    def assign(self, name, indices, value, may_add=True):
        """Floats stay whole numbers that they hold exactly."""
        dtype, components = self.kinds[name]
        parts = [f"[{k}]" for k in range(components) if k == 0 or self.rng.random() < 0.9] or [""]
        sign = "+=" if may_add and dtype[0] == "i" and self.rng.random() < 0.3 else "="
        mask = " & 1023" * (dtype[0] == "f")
        return [
            f"{name}[{', '.join(indices)}]{part} {sign} ti.cast(({value} + {k}){mask}, ti.{dtype})"
            for k, part in enumerate(parts)
        ]

    def index(self, index, extent, span):
        shift = self.rng.choice([0, self.rng.randint(-self.reach, self.reach)])
        moved, last = f"{index} + {shift}", extent - 1
        if span[0] + shift >= 0 and span[1] + shift <= extent and self.rng.random() < 0.8:
            return moved
        mirrored = f"ti.min(ti.max({moved}, -({moved})), {2 * last} - ({moved}))"
        return self.rng.choice([f"({moved}) % {extent}"] * 2 + [f"ti.min(ti.max({moved}, 0), {last})", mirrored])

    def near(self, names, box):
        name = self.rng.choice(names)
        return self.number(name, map(self.index, self.point, self.shapes[name], box))

    def loop(self, box, body):
        return [f"for {', '.join(self.point)} in ti.ndrange{tuple(box)}:", *(f"    {line}" for line in body)]

    def stencil(self):
        rng, target = self.rng, self.rng.choice(self.advanced)
        sources, shape = [name for name in self.advanced if name != target] * 3 + ["fixed"], self.shapes[target]
        margins = rng.choice([[0], [0], [self.reach], [0, 1, 2, 3]])
        box = [(rng.choice(margins), extent - rng.choice(margins)) for extent in shape]
        axis, inner = rng.randrange(len(box)), rng.choice(sources)
        index, extent, indices = (
            self.point[axis],
            self.shapes[inner][axis],
            list(map(self.index, self.point, self.shapes[inner], box)),
        )
        beside, around = (
            self.number(inner, [*indices[:axis], at, *indices[axis + 1 :]])
            for at in (f"{index} + 1", f"({index} + d) % {extent}")
        )
        extras = [
            [f"v += 5 * {self.number(target, self.point)}"],
            [f"v ^= {self.near(sources, box)}"],
            [f"if {index} < {extent - 1}:", f"    v -= {beside}"],
            ["for d in range(-1, 2):", f"    v += d * {around}"],
            ["if v & 2:", f"    v += {self.near(sources, box)}", "else:", "    v *= 7"],
            [f"if {rng.choice(['v & 4', f'{index} == {box[axis][0]}', f'{index} > 30 and v & 1'])}:", "    continue"],
            ["v += table[v & 15]"],
            [f"v += table[{index} % 16] + table[clock[0] & 15] * clock[1]"],
            ["v += ti.random(ti.i32)"],
        ]
        body = [f"v = {self.near(sources, box)} * 3 + {self.near(sources, box)} + {rng.choice([index, 'amount'])}"]
        body += [line for lines in rng.sample(extras, rng.randint(0, 3)) for line in lines]
        return self.loop(box, body + self.assign(target, self.point, "v"))

    def chessboard(self):
        target = self.rng.choice(self.advanced)
        shifts = [(axis, step) for axis in self.point for step in (-1, 1)]
        around = (self.number(target, [f"{at} + {step * (at == axis)}" for at in self.point]) for axis, step in shifts)
        test = f"({' + '.join(self.point)}) % 2 == {self.rng.choice(['0', '1', 'amount & 1'])}"
        body = [f"v = {' + '.join(around)}", *self.assign(target, self.point, "v")]
        return self.loop([(1, n - 1) for n in self.shapes[target]], [f"if {test}:", *(f"    {line}" for line in body)])

    def edges(self):
        """The two faces across one axis: constant, copied from beside them, or copied from the far side."""
        target, axis = self.rng.choice(self.advanced), self.rng.randrange(len(self.point))
        shape, margin = self.shapes[target], self.rng.randint(0, 1)
        last, body = shape[axis] - 1, []
        for face, origin in zip((0, last), self.rng.choice([(1, last - 1), (last - 1, 1), (None, None)]), strict=True):
            at, beside = ([*self.point[:axis], str(where), *self.point[axis + 1 :]] for where in (face, origin))
            body += [
                f"v{face} = {self.number(target, beside) if origin else 'amount'}",
                *self.assign(target, at, f"v{face}"),
            ]
        box = tuple((margin, extent - margin) for k, extent in enumerate(shape) if k != axis)
        indices, bounds = (
            self.point.replace(self.point[axis], ""),
            f"ti.ndrange{box}" if len(box) > 1 else f"range{box[0]}",
        )
        return [f"for {', '.join(indices)} in {bounds}:", *(f"    {line}" for line in body)]

    def serial(self):
        """A source at one point, which follows the clock."""
        target = self.rng.choice(self.advanced)
        at = [self.rng.choice([0, extent // 2, extent - 2]) for extent in self.shapes[target]]
        value = f"{self.number(target, [str(n + 1) for n in at])} + clock[0] * clock[0]"
        return [f"v = {value}", *self.assign(target, list(map(str, at)), "v"), *self.tick()[: self.rng.choice([0, 3])]]

    def tick(self):
        return ["clock[0] += 1", "if clock[0] % 3 == 0:", "    clock[1] = clock[1] * 3 + table[clock[0] & 15]"]
