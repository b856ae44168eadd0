"""Random turns of a solver, with a stencil, sums and updates in place, have the bits of their plain calls."""

import random

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import array_arg, sequence
from tests.runtime.properties.seeds import load, seeds
from ti_runtime.compiler.cuda import update_late
from ti_runtime.compiler.tiling import recompute
from ti_runtime.graph import GraphBuilder

ROWS, COLUMNS, QUICK = 13, 37, range(8)
HEAD = "@ti.kernel\ndef {}(" + ", ".join(f"{name}: ti.types.ndarray()" for name in "pqrs") + "):"
WHOLE, INTERIOR = f"ti.ndrange({ROWS}, {COLUMNS})", f"ti.ndrange((1, {ROWS - 1}), (1, {COLUMNS - 1}))"


def kernels_of(rng, is_vector, is_regular):
    """Unless it `is_regular`, a solver may do one thing that must keep its update where it is."""
    fault = None if is_regular else rng.randrange(12)
    box, first = rng.choice([WHOLE, INTERIOR]), "[0]" * is_vector

    def beside(array):
        i, j = rng.choice([(1, 0), (-1, 0), (0, 1), (-1, -1)])
        forms = [f"(i + {i}) % {ROWS}, (j + {j}) % {COLUMNS}", f"ti.max(i - 1, 0), ti.min(j + 1, {COLUMNS - 1})"]
        return f"{array}[{rng.choice(forms + [f'i + {i}, j + {j}'] * 2 * (box == INTERIOR))}]"

    stencil = [
        "total = 0.0",
        f"for i, j in {box}:",
        *rng.choice([[], ["    if (i + j) % 5 == 0:", "        continue"]]),
        f"    q[i, j] = 0.5 * p[i, j] - 0.2 * {beside('p')} + 0.1 * {beside('p')}",
        *{0: ["    q[i, j] *= s[0]"], 1: ["    r[i, j] *= 0.9"], 2: ["    ti.atomic_max(s[2], 2.5)"]}.get(fault, []),
        f"    total += (q[i, j] * p[i, j]){first}",
        f"s[1] = ti.sin(total){rng.choice(['', f' + p[3, 4]{first}'])}",
        *["p[0, 0] *= 0.5"] * (fault == 3),
    ]
    step = [
        "total = 0.0",
        f"for i, j in {WHOLE}:",
        f"    r[i, j] -= 0.3 * s[1] * (q[i, j] + {rng.choice(['p[i, j]', 'q[i, j]', 'p[2, j]'])})",
        f"    total += r[i, j]{first} ** 2",
        "s[2] = 2 + ti.sin(total)",
        *["p[0, 5] += 1"] * (fault == 4),
    ]
    change = f"0.3 * {'r[i, j]' if fault == 5 else rng.choice(['r[i, j]', beside('r')])} + 0.2 * s[2] / s[0] * p[i, j]"
    test = rng.choice(["True", "True", "j % 3", f"r[i, j]{first} > 0.3"])
    update = [
        f"for i, j in {WHOLE if fault == 5 else rng.choice([box, INTERIOR])}:",
        f"    if {test}:",
        f"        p[i, j]{first} = ({change}){first}" if fault == 6 else f"        p[i, j] = {change}",
        *["    q[i, j] += 1"] * (fault == 7),
        rng.choice(["s[0] = s[2]", "s[0] = 3 - 0.5 * s[2]"]),
        *{8: ["p[1, 1] *= 2"], 9: [f"s[0] += ti.abs(q[4, 4]{first})"], 10: ["r[2, 2] *= 2"]}.get(fault, []),
    ]
    bodies = {"stencil": stencil, "step": step, "update": update}
    return "\n\n".join("\n    ".join([HEAD.format(name), *body]) for name, body in bodies.items())


@pytest.mark.parametrize("seed", seeds(QUICK))
def test_a_random_solver_gives_the_bits_of_plain_calls(cuda, seed, tmp_path, monkeypatch):
    rng, is_regular = random.Random(seed), seed % 2 == 0
    is_vector, count, start = rng.random() < 0.3, rng.randint(9, 12), rng.randrange(3)
    kernels = load(source := kernels_of(rng, is_vector, is_regular), tmp_path / "solver.py")
    order = [kernels[name] for name in np.roll(["stencil", "step", "update"], start)]
    elements = dict.fromkeys("pqr", ti.types.vector(2, ti.f32) if is_vector else ti.f32) | {"s": ti.f32}
    monkeypatch.setattr(update_late, "_FEWEST_POINTS", 0)
    monkeypatch.setattr(update_late, "_MOST_LOADS", 99)
    monkeypatch.setattr(update_late, "_DEAREST", 99)
    monkeypatch.setattr(recompute, "_FEWEST_BYTES", rng.choice([0, 1 << 30]))
    monkeypatch.setenv("TI_SKIP_PASSES", rng.choice(["", "persist"]))
    ti.init(arch=cuda, enable_fallback=False)

    def fresh():
        arrays, numbers = {}, np.random.default_rng(seed)
        for name, element in elements.items():
            arrays[name] = ti.ndarray(element, (3,) if name == "s" else (ROWS, COLUMNS))
            arrays[name].from_numpy((name == "s") + numbers.random(arrays[name].to_numpy().shape, np.float32))
        return arrays

    plain, arrays, builder = fresh(), fresh(), GraphBuilder()
    args = [array_arg(name, element, len(arrays[name].shape)) for name, element in elements.items()]
    builder.repeat(sequence(builder, *((kernel, *args) for kernel in order)), count)
    graph = builder.compile()
    for _ in range(2):
        graph.run(arrays)
        for kernel in order * count:
            kernel(*plain.values())
    for name, array in arrays.items():
        assert np.isfinite(plain[name].to_numpy()).all()
        np.testing.assert_array_equal(array.to_numpy(), plain[name].to_numpy(), f"{source}\n{graph.explain()}")
    assert not is_regular or "`p` is updated where it is next read" in graph.explain(), f"{source}\n{graph.explain()}"
