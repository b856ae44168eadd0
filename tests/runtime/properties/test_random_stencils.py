"""Random pairs of stencils in a repeat, which CUDA takes several steps at a time, give the same bits as NumPy."""

import ast
import random

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import COUNT, array_arg, scalar_arg, sequence
from tests.runtime.properties.graph_model import run_kernel
from tests.runtime.properties.kernel_model import numpy_type
from tests.runtime.properties.seeds import load, seeds
from ti_runtime.graph import GraphBuilder


class Pair:
    """`forth` computes the arrays y0... from x0..., and `back` the reverse. Both may read `c`, which never changes."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.large = seed % 3 == 2  # beyond 2^18 points the tiles are of another kind, and take only cheap stencils
        self.shape = tuple(rng.randint(520, 640) if self.large else rng.choice([23, 32, 47, 64, 131]) for _ in range(2))
        self.reach = rng.choice([1, 1, 2])
        self.kinds = {"c": ("i32", 0)}
        for side in "xy":
            for number in range(rng.choice([1, 1, 2])):
                dtype = rng.choice(["i32", "i32", "i64", "f32", "f64", "u8", "i16"])
                self.kinds[f"{side}{number}"] = dtype, rng.choice([0, 0, 0, 2])
        self.source = self.kernel("forth", "x", "y") + self.kernel("back", "y", "x")

    def index(self, name, size, bounds):
        shift = self.rng.randint(-self.reach, self.reach)
        moved, last = f"{name} + {shift}", size - 1
        clamped, mirrored = f"ti.min(ti.max({moved}, 0), {last})", f"ti.max({moved}, -({moved}))"
        forms = [f"({moved}) % {size}"] * 2 + [clamped, f"ti.min({mirrored}, {2 * last} - ({moved}))"]
        inside = bounds[0] + shift >= 0 and bounds[1] + shift <= size
        return moved if inside and self.rng.random() < 0.8 else self.rng.choice(forms)

    def read(self, side, box):
        name = self.rng.choice([name for name in self.kinds if name[0] == side] * 5 + ["c"])
        components = self.kinds[name][1]
        element = f"{name}[{', '.join(map(self.index, 'ij', self.shape, box))}]"
        return f"ti.cast({element}{f'[{self.rng.randrange(components)}]' if components else ''}, ti.i32)"

    def kernel(self, name, source, target):
        rng = self.rng
        margins = rng.choice([[0], [self.reach], [0, 1, 2, 3]])
        box = [(rng.choice(margins), size - rng.choice(margins)) for size in self.shape]
        body = [f"v = {self.read(source, box)} * 3 + {self.read(source, box)} + {rng.choice('ijk')}"]
        if rng.random() < 0.4:
            test = rng.choice(["v & 1 == 0", f"i > {box[0][0]}", f"j < {box[1][1] - 1}", "c[i, j] > 40"])
            body += [f"if {test}:", f"    v = v ^ {self.read(source, box)}"]
        for array, (dtype, components) in self.kinds.items():
            for component in [f"[{k}]" for k in range(components)] or [""] if array[0] == target else ():
                value = "v" if self.large and not component else f"(v - {self.read(source, box)})"
                body.append(f"{array}[i, j]{component} = ti.cast({value}{' & 4095' * (dtype[0] == 'f')}, ti.{dtype})")
        params = ", ".join(f"{array}: ti.types.ndarray()" for array in self.kinds)
        head = f"@ti.kernel\ndef {name}({params}, n: ti.i32, k: ti.i32):\n    for i, j in ti.ndrange{tuple(box)}:\n"
        return head + "".join(f"        {line}\n" for line in body)

    def build(self, kernels, count):
        def element(dtype, components):
            return ti.types.vector(components, getattr(ti, dtype)) if components else getattr(ti, dtype)

        builder = GraphBuilder()
        args = [*(array_arg(name, element(*kind), 2) for name, kind in self.kinds.items()), *map(scalar_arg, "nk")]
        builder.repeat(sequence(builder, (kernels["forth"], *args), (kernels["back"], *args)), count)
        return builder.compile()

    def arrays(self):
        rng = np.random.default_rng(0)
        return {
            name: rng.integers(0, 100, self.shape + (components,) * bool(components)).astype(numpy_type(dtype))
            for name, (dtype, components) in self.kinds.items()
        }


@pytest.mark.parametrize("seed", seeds(quick=[0, 2]))
def test_a_random_pair_of_stencils_leaves_every_array_as_numpy_does(arch, seed, tmp_path, monkeypatch):
    monkeypatch.setenv("TI_SKIP_PASSES", "" if seed % 2 else "streams")  # which takes large pairs first
    pair = Pair(seed)
    constant = pair.rng.choice([None, pair.rng.randint(2, 9)])
    counts = [constant] if constant else pair.rng.sample(range(8 if pair.large else 13), 2)
    graph = pair.build(load(pair.source, tmp_path / "stencils.py"), constant or COUNT)
    expected, actual, definitions = pair.arrays(), pair.arrays(), ast.parse(pair.source).body
    for count in counts:
        graph.run(actual | {"n": 0, "k": count} | ({} if constant else {"count": count}))
        for definition in definitions * count:
            run_kernel(definition, [*expected.values(), 0, count])
        wrong = {name: int(np.sum(actual[name] != expected[name])) for name in expected}
        assert not any(wrong.values()), f"Wrong numbers: {wrong}\n{counts}\n{pair.source}\n{graph.explain()}"
