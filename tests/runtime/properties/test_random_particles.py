"""Random particle steps, which go through components one by one and scatter to a grid, equal their plain calls.

All numbers are small and whole, so that no order of atomics can change them.
"""

import random

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import COUNT, array_arg, sequence
from tests.runtime.properties.seeds import load, seeds
from ti_runtime.compiler.cuda import block_tables, pack_scatters, persist
from ti_runtime.graph import GraphBuilder

PARTICLES, CELLS = 150, 40
HEAD = "@ti.kernel\ndef {}(" + ", ".join(f"{name}: ti.types.ndarray()" for name in ("a", "b", "g", "m", "s")) + "):"


class Program:
    """Each particle owns a row of `a` and of `b`. `g` and `m` are the grid, and `s` has a sum."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.components = {"a": 4, "b": rng.choice([2, 3, 6]), "g": rng.choice([1, 2, 3, 5]), "m": 0, "s": 0}
        kinds = ["clear", "scatter", "solve", "gather"]
        kinds.insert(rng.randint(0, 4), rng.choice([*kinds, "own", "own", "total"]))
        self.kernels = [f"{kind}{number}" for number, kind in enumerate(kinds)]
        self.source = "\n".join(
            line for name in self.kernels for line in (HEAD.format(name), *getattr(self, name[:-1])(), "")
        )

    def number(self, array, index):
        count = self.components[array]
        component = f"k % {count}" if self.rng.random() < 0.1 and array in "ab" else self.rng.randrange(count or 1)
        return f"{array}[{index}]" + (f"[{component}]" if count else "")

    def own_number(self):
        return self.number(self.rng.choice("aab"), f"p, {self.rng.choice([0, 0, 0, 1, 1, 'k % 2'])}")

    def grid_number(self):
        return self.number(self.rng.choice("ggm"), self.rng.choice(["cell", "cell", "cell + 1"]))

    def value(self, kind):
        other = self.grid_number() if kind == "gather" and self.rng.random() < 0.5 else self.own_number()
        return self.rng.choice([self.own_number(), f"ti.f32(ti.i32({self.own_number()} + 2 * {other} + 1) % 7)"])

    def statements(self, kind, count, indent):
        for _ in range(count):
            form, test = self.rng.random(), f"if {self.own_number()} > {self.rng.randint(1, 5)}:"
            if form < 0.15:
                place = self.own_number()
                other = place if self.rng.random() < 0.7 else self.own_number()
                lines = [test, f"    {place} = {self.value(kind)}", "else:", f"    {other} = {self.value(kind)}"]
            elif form < 0.25:
                head = self.rng.choice([test, test, "for _ in range(k % 3):"])
                lines = [head, *self.statements(kind, self.rng.randint(1, 3), "    ")]
            elif form < 0.3:
                lines = [f"if {self.own_number()} > 5:", "    continue"]
            elif kind == "scatter" and form < 0.8:
                lines = [f"{self.grid_number()} += {self.value(kind)}"]
            else:
                lines = [f"{self.own_number()} = {self.value(kind)}"]
            yield from (indent + line for line in lines)

    def own(self, kind="own"):
        yield "    for p in range(a.shape[0]):"
        yield "        k = ti.i32(a[p, 0][0] + 7 * a[p, 1][1])"
        yield f"        cell = k % {CELLS - 1}"
        yield from self.statements(kind, self.rng.randint(6, 16), " " * 8)

    def scatter(self):
        return self.own("scatter")

    def gather(self):
        return self.own("gather")

    def clear(self):
        return ["    for cell in m:", f"        m[cell] = {self.rng.randint(0, 2)}", "        g[cell] *= 0"]

    def solve(self):
        return ["    for cell in m:", "        g[cell] = ti.cast(ti.cast(g[cell] + m[cell], ti.i32) % 7, ti.f32)"]

    def total(self):
        return ["    for p in range(a.shape[0]):", "        s[0] += a[p, 0][1]", "    a[0, 0][0] = ti.i32(s[0]) % 7"]

    def arrays(self):
        shapes = {"a": (PARTICLES, 2), "b": (PARTICLES, 2), "g": (CELLS,), "m": (CELLS,), "s": (1,)}
        arrays, rng = {}, np.random.default_rng(0)
        for name, count in self.components.items():
            arrays[name] = ti.ndarray(self.element(name), shapes[name])
            arrays[name].from_numpy(rng.integers(7, size=(*shapes[name], *[count] * bool(count))).astype(np.float32))
        return arrays

    def element(self, name):
        return ti.types.vector(self.components[name], ti.f32) if self.components[name] else ti.f32


@pytest.mark.parametrize("seed", seeds(quick=range(5)))
def test_random_particle_steps_equal_their_plain_calls(cuda, seed, tmp_path, monkeypatch):
    program = Program(seed)
    kernels, turns, is_constant = load(program.source, tmp_path / "steps.py"), program.rng.randint(4, 6), seed % 4 < 3
    ti.init(arch=ti.cpu, advanced_optimization=False)
    arrays = program.arrays()
    for name in program.kernels * 2 * turns:
        kernels[name](*arrays.values())
    expected = {name: array.to_numpy() for name, array in arrays.items()}

    monkeypatch.setattr(block_tables, "_MOST_BYTES", 0)
    for name in ("_SAVED_FOR_A_CELL", "_FEWEST_SAVED"):
        monkeypatch.setattr(pack_scatters, name, -1e9)
    monkeypatch.setattr(pack_scatters, "_copies_for", lambda *_: [1, 4, 2][seed % 3])
    monkeypatch.setattr(persist, "_WORK_OF_A_LAUNCH", [0, 10**9][seed % 2])
    ti.init(arch=cuda, enable_fallback=False)
    arrays, builder = program.arrays(), GraphBuilder()
    args = [array_arg(name, program.element(name), len(array.shape)) for name, array in arrays.items()]
    step = sequence(builder, *((kernels[name], *args) for name in program.kernels))
    builder.repeat(step, turns if is_constant else COUNT)
    graph = builder.compile()
    for _ in range(2):
        graph.run(arrays | ({} if is_constant else {"count": turns}))
    for name, array in arrays.items():
        np.testing.assert_array_equal(array.to_numpy(), expected[name], f"{program.source}\n{graph.explain()}")
