"""Loops over interleaved components, with branches and sums, give what Python does, whatever the compiler."""

import random

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.properties.seeds import load, seeds
from tests.runtime.properties.vector_loops import Loop
from ti_runtime.runtime.launcher import nothing_known


def unspecialised(launcher, _):
    return launcher.compile(nothing_known(launcher.schedule.params, may_overlap=False))


@pytest.mark.parametrize("seed", seeds(quick=range(2)))
def test_random_vector_loops_give_what_python_does(arch, seed, tmp_path, monkeypatch):
    ti.init(arch=arch, enable_fallback=False, fast_math=seed % 5 != 4)
    if seed % 7 == 1:  # shapes and strides are then read at run time
        monkeypatch.setattr("ti_runtime.runtime.launcher.Launcher.plan", unspecialised)
    check_loops(random.Random(seed), tmp_path)


def check_loops(rng, tmp_path):
    for number in range(4):
        loop = Loop(rng)
        arrays, namespace = loop.arrays(), {}
        lists = [array.tolist() for array in arrays]
        exec(loop.python, namespace)
        namespace["run"](*lists)
        load(loop.kernel, tmp_path / f"loop{number}.py")["run"](*arrays)
        assert [array.tolist() for array in arrays] == lists, loop.kernel


@pytest.mark.parametrize("dtype", [ti.i32, ti.f32, ti.f64], ids=str)
def test_sums_of_vectors_that_gcc_gets_wrong_when_left_alone(arch, dtype):
    Pairs = ti.types.ndarray(ti.types.vector(2, dtype), ndim=1)

    @ti.kernel
    def others(x: Pairs, out: Pairs):
        for i in x:
            here = x[i]
            for j in range(x.shape[0]):
                if i != j:
                    apart = here - x[j]
                    out[i] += -apart.norm_sqr() * apart

    @ti.kernel
    def earlier(x: Pairs, out: Pairs):
        for i in x:
            for j in range(i):
                if j < i:
                    out[i] += x[j]

    x = np.random.default_rng(0).integers(-9, 10, (100, 2)).astype(dtype.numpy)
    apart = x[:, None] - x
    for kernel, expected in (others, -((apart**2).sum(2, keepdims=True) * apart).sum(1)), (earlier, x.cumsum(0) - x):
        kernel(x, out := np.zeros_like(x))
        assert np.array_equal(out, expected)


def test_a_shuffle_that_gcc_gets_wrong_with_avx_512(arch):
    Triples = ti.types.ndarray(ti.types.vector(3, ti.f64), ndim=1)

    @ti.kernel
    def add(x: Triples, out: Triples):
        for i in x:
            out[i] += x[i].xzz

    add(x := np.arange(225.0).reshape(75, 3), out := np.ones((75, 3)))
    assert np.array_equal(out, 1 + x[:, [0, 2, 2]])
