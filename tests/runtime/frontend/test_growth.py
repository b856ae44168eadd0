"""The work of tracing grows in proportion to what is unrolled. It is counted in calls, which no load can distort."""

import cProfile
import pstats

import numpy as np
import pytest

import ti_runtime as ti
from ti_runtime import tooling


@ti.func
def nudged(a, k):
    if a > k:
        return a - 1
    return a + 1


def chain(x: ti.template(), n: ti.template()):
    a = x[0][0]
    for k in ti.static(range(n)):
        a = nudged(a * 1.5, k)
    x[0][0] = a


def wide_element(x: ti.template(), n: ti.template()):
    for k in ti.static(range(1, n)):
        x[0][k] += x[1][k - 1]


def wide_variable(x: ti.template(), n: ti.template()):
    v = x[0]
    for k in ti.static(range(n)):
        v[(int(v[0]) + k) % n] = k
    x[0] = v


@pytest.mark.parametrize("body", [chain, wide_element, wide_variable])
def test_four_times_the_code_takes_under_five_times_the_work(cpu, body):
    def calls(n):
        builder, x, function = ti.graph.GraphBuilder(), ti.Vector.field(n, float, 2), ti.func(body)

        @ti.kernel
        def run():
            function(x, n)

        with cProfile.Profile() as profile:
            builder.dispatch(run)
            tooling.check(builder)
        return pstats.Stats(profile).total_calls

    small, large = calls(120), calls(480)
    assert 3 * small < large < 5 * small


def test_a_block_so_long_that_cuda_gets_it_in_pieces_keeps_its_order(arch):
    @ti.kernel
    def ripple(x: ti.types.ndarray(ti.i32, ndim=2)):
        for i in range(x.shape[0]):
            for k in ti.static(range(1, 600)):
                x[i, k] += x[i, k - 1]

    x = np.random.default_rng(0).integers(-9, 9, (70, 600), np.int32)
    expected = x.cumsum(axis=1)
    ripple(x)
    assert np.array_equal(x, expected)
