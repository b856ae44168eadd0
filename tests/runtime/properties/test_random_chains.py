"""A random chain of stencils, tiled in a random way, leaves the same bits as its kernels called one by one."""

from dataclasses import replace

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import AMOUNT, COUNT, array_arg, sequence
from tests.runtime.properties.seeds import load, seeds
from tests.runtime.properties.stencil_chains import RandomChain
from ti_runtime.compiler.cpu import wavefronts
from ti_runtime.compiler.cuda.streams import passes, shapes, strips
from ti_runtime.graph import GraphBuilder

QUICK = [6, 11, 21]


def tile_at_random(monkeypatch, rng):
    """Every shape must be right, so chance takes the place of the estimates, and nothing is too small."""
    most_turns = rng.choice([1, 2, 3, 4])

    def cuts(self, flow, shape, work):
        return [(rng.random() / 1000, replace(shape, strips=rng.randint(1, 6), resident=1))]

    monkeypatch.setattr(shapes.Estimates, "_cuts", cuts)
    monkeypatch.setattr(shapes, "_REGISTERS", 1 << 17)
    monkeypatch.setattr(strips, "_FEWEST_IN_INTERIOR", 1e-9)
    monkeypatch.setattr(passes, "is_small_pair", lambda repeat: False)
    monkeypatch.setattr(wavefronts, "_CACHE", rng.choice([1 << 14, 1 << 16, 1 << 18, 1 << 24]))
    for name, value in ("_FEWEST_BYTES", 0), ("_SHORTEST_ROW", 0), ("_DEAREST_BYTE", 1e9), ("_MOST_TRAFFIC", 1e9):
        monkeypatch.setattr(wavefronts, name, value)
    for module in (wavefronts, passes):
        monkeypatch.setattr(module, "_FEWEST_POINTS", 0)
        monkeypatch.setattr(module, "_MOST_TURNS", most_turns)


def element_of(chain, name):
    dtype, components = chain.kinds[name]
    return ti.types.vector(components, getattr(ti, dtype)) if components else getattr(ti, dtype)


def arrays_of(chain):
    arrays = {name: ti.ndarray(element_of(chain, name), shape) for name, shape in chain.shapes.items()}
    for name, values in chain.arrays().items():
        arrays[name].from_numpy(values)
    return arrays


def one_by_one(chain, kernels, counts):
    ti.init(arch=ti.cpu, advanced_optimization=False, random_seed=7)
    arrays = arrays_of(chain)
    for count in counts:
        for name in chain.kernels * count:
            kernels[name](*arrays.values(), count)
    return {name: array.to_numpy() for name, array in arrays.items()}


@pytest.mark.parametrize("seed", seeds(QUICK))
def test_a_random_chain_gives_the_bits_of_plain_calls(arch, seed, tmp_path, monkeypatch):
    chain = RandomChain(seed)
    rng, kernels = chain.rng, load(chain.source, tmp_path / "chain.py")
    constant = rng.choice([None, None, 1, rng.randint(2, 13), rng.randint(2, 13)])
    counts = [constant] * 2 if constant else [rng.randint(9, 13), rng.randint(0, 5)]
    expected = one_by_one(chain, kernels, counts)

    tile_at_random(monkeypatch, rng)
    ti.init(arch=arch, random_seed=7, cpu_max_num_threads=rng.choice([1, 2, 3]))
    arrays, builder = arrays_of(chain), GraphBuilder()
    args = [array_arg(name, element_of(chain, name), len(shape)) for name, shape in chain.shapes.items()]
    builder.repeat(sequence(builder, *((kernels[name], *args, AMOUNT) for name in chain.kernels)), constant or COUNT)
    graph = builder.compile()
    for count in counts:
        graph.run(arrays | {"amount": count} | ({} if constant else {"count": count}))
    wrong = {name: int(np.sum(arrays[name].to_numpy() != expected[name])) for name in expected}
    assert not any(wrong.values()), f"Wrong numbers: {wrong}\n{counts}\n{chain.source}\n{graph.explain()}"
    assert seed not in QUICK or "at once" in graph.explain()
