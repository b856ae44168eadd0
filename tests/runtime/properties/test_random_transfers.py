"""Random gathers from a grid and scatters to it keep their bits when the CPU takes their particles in vectors."""

import random

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.properties.seeds import load, seeds
from tests.runtime.properties.test_random_lockstep import has_lanes
from ti_runtime.compiler.cpu import lockstep, scatter_later

CELLS = 12
HEAD = "@ti.kernel\ndef {}(x: ti.types.ndarray(), a: ti.types.ndarray(), grid: ti.types.ndarray()):"


def program(rng, own, width):
    """Each particle has `own` numbers in `a`, and each cell `width` in `grid`."""
    reach = [rng.randint(1, 3), rng.randint(1, 4)]
    start = [
        f"for p in range({rng.choice([0, 0, 1, 5])}, x.shape[0]):",
        f"    corner = ti.cast(x[p] * {CELLS - 4}, ti.i32)",
        "    weight = x[p][0] * x[p][1] + a[p][0]",
        *rng.choice([[], ["    if weight > 0.7:", "        weight = ti.sqrt(weight) - 1"]]),
        *rng.choice([[], [], [], ["    if x[p][1] > 0.9:", "        continue"]]),
        "    total = a[p] * 0.5",
        f"    for i, j in ti.static(ti.ndrange{tuple(reach)}):",
    ]
    cell = rng.choice(
        ["corner + ti.Vector([i, j])", "corner[0] + i, corner[1] + j", "corner[0] + j, corner[1] + 3 - i"]
    )
    numbers = rng.choice([range(width), rng.choices(range(width), k=width)])
    gather = [f"        total[{k % own}] += weight * (i - j + 0.3) * grid[{cell}][{k}]" for k in numbers]
    scatter = [f"        grid[{cell}][{k}] += weight * (i + 0.1 * j) * total[{k % own}]" for k in numbers]
    end = rng.choice([["    a[p] = total"], ["    if weight > 0.2:", "        a[p] = total"], ["    a[p][0] = weight"]])
    bodies = {"gather": start + gather + end, "scatter": start + scatter + rng.choice([end, []])}
    return "\n\n".join("\n    ".join([HEAD.format(name), *body]) for name, body in bodies.items())


@pytest.mark.parametrize("seed", seeds(quick=range(4)))
def test_random_transfers_have_the_bits_of_plain_loops(cpu, seed, sources, tmp_path, monkeypatch):
    rng = random.Random(seed)
    own, width, count, dtype = rng.randint(1, 4), rng.randint(1, 4), rng.randint(520, 600), rng.choice([ti.f32, ti.f64])
    kernels = load(source := program(rng, own, width), tmp_path / "transfers.py")
    monkeypatch.setattr(lockstep, "_is_of_particles", lambda loop, options: lockstep.is_possible(loop))
    monkeypatch.setattr(scatter_later, "_LEAST_WORK", 0)

    def run(skipped):
        monkeypatch.setenv("TI_SKIP_PASSES", skipped)
        ti.init(arch=cpu, default_fp=dtype, cpu_max_num_threads=1)
        arrays, numbers = [], np.random.default_rng(seed)
        for components, shape in (2, (count,)), (own, (count,)), (width, (CELLS, CELLS)):
            arrays.append(ti.ndarray(ti.types.vector(components, dtype), shape))
            arrays[-1].from_numpy(numbers.random((*shape, components)).astype(dtype.numpy) * 0.99)
        kernels["gather"](*arrays)
        kernels["scatter"](*arrays)
        return [array.to_numpy() for array in arrays]

    expected = run("lockstep,scatter_later")
    assert not has_lanes(sources)
    for found, plain in zip(run(""), expected, strict=True):
        np.testing.assert_array_equal(found, plain, source)
    assert has_lanes(sources)
