"""Random loops with sums, and serial code between them on a few numbers, keep their bits when that code is handed over.

The reference is the same calls one by one on the same device, with the pass left out.
"""

import random

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import COUNT, array_arg, sequence
from tests.runtime.properties.seeds import load, seeds
from ti_runtime.graph import GraphBuilder

TYPES = {"a": ti.f32, "b": ti.f32, "s": ti.f32, "n": ti.i32}
HEAD = "@ti.kernel\ndef step{}(" + ", ".join(f"{name}: ti.types.ndarray()" for name in TYPES) + "):"


def serial_line(rng):
    s, t, u = (f"s[{rng.randrange(6)}]" for _ in range(3))
    return rng.choice(
        [
            f"{s} = {t} / (abs({u}) + 1)",
            f"{s} = {t}",
            f"{s} = ti.sin({s} + {t})",
            f"if {t} > {u}: {s} = 0.5 * ({t} - {s})",
            f"n[{rng.randrange(2)}] += 1",
            f"{s} = 0.25",
            f"a[{rng.randrange(3)}] = ti.cos({t})",
            f"s[n[0] % 6] = {t} * 0.5",
        ][: rng.choice([6, 6, 6, 8])]
    )


def kernel_lines(rng):
    """Each loop reads its neighbours in the other array, so no two of them fuse."""
    own, other = rng.sample("ab", 2)
    summed, *read = rng.sample(range(6), 3)
    terms = [f"s[{k}]" for k in read] + rng.choice([[], ["n[0] % 3"], ["ti.random()"]])
    yield from [f"s[{summed}] = 0"] * rng.randint(0, 1)
    yield f"for i in range(a.shape[0] - {rng.choice([0, 0, 7])}):"
    yield f"    {own}[i] = ti.sin({other}[a.shape[0] - 1 - i] + {' + '.join(terms)})"
    sums = [f"s[{summed}] += {own}[i] / 64", f"ti.atomic_max(s[{summed}], {own}[i])", f"n[1] += int({own}[i] > 0)"]
    yield from (f"    {line}" for line in rng.choice([[], sums[:1], sums[:1], sums[1:2], sums[::2]]))
    yield from (serial_line(rng) for _ in range(rng.randint(0, 3)))


@pytest.mark.parametrize("seed", seeds(quick=range(6)))
def test_serial_code_gives_the_same_bits_in_the_next_launch(cuda, seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    bodies = [list(kernel_lines(rng)) for _ in range(rng.randint(2, 4))]
    source = "\n\n".join("\n    ".join([HEAD.format(k), *body]) for k, body in enumerate(bodies))
    kernels = load(source, tmp_path / "steps.py")
    steps, length = [kernels[f"step{k}"] for k in range(len(bodies))], rng.choice([300, 2500, 9000])
    inner, outer = rng.choice([0, 1, 4, 5]), rng.choice([1, 4])
    around = [steps[:1], steps[-1:]] if rng.random() < 0.4 else [[], []]

    def start(skipped):
        monkeypatch.setenv("TI_SKIP_PASSES", skipped)
        ti.init(arch=cuda, enable_fallback=False, random_seed=seed, record_calls=False)
        arrays = {name: ti.ndarray(dtype, length if name in "ab" else 6) for name, dtype in TYPES.items()}
        for name in "abs":
            arrays[name].from_numpy(np.random.default_rng(seed).random(arrays[name].shape, np.float32))
        return arrays

    arrays = start("persist,hand_over")
    for step in (around[0] + steps * inner + around[1]) * outer * 2:
        step(*arrays.values())
    expected = {name: array.to_numpy() for name, array in arrays.items()}

    arrays, builder = start("persist"), GraphBuilder()
    args = [array_arg(name, dtype, 1) for name, dtype in TYPES.items()]
    turn = sequence(builder, *((step, *args) for step in around[0]))
    turn.repeat(sequence(builder, *((step, *args) for step in steps)), COUNT if seed % 2 else inner)
    turn.append(sequence(builder, *((step, *args) for step in around[1])))
    builder.repeat(turn, outer)
    graph = builder.compile()
    for _ in range(2):
        graph.run(arrays | ({"count": inner} if seed % 2 else {}))
    for name, array in arrays.items():
        np.testing.assert_array_equal(array.to_numpy(), expected[name], f"{source}\n{graph.explain()}")
