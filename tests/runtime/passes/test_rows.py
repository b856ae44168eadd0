"""Loops over the rows of a matrix: shared among lanes on a GPU, interleaved on the CPU."""

import numpy as np
import pytest

import ti_runtime as ti

Rows, Line = ti.types.ndarray(ti.f32, 2), ti.types.ndarray(ti.f32, 1)


@ti.kernel
def softmax(a: Rows, peak: Line):
    for i in peak:
        top, total = a[i, 0], 0.0
        for j in range(a.shape[1]):
            top = ti.max(top, a[i, j])
        for j in range(a.shape[1]):
            total += ti.exp(a[i, j] - top)
        for j in range(a.shape[1]):
            a[i, j] = ti.exp(a[i, j] - top) / total
        peak[i] += top


@ti.kernel
def offset_sums(a: Rows, out: Line):
    for i in out:
        total = out[i]
        for j in range(3, a.shape[1]):
            total -= a[i, j]
        out[i] = total


@ti.kernel
def running_sums(a: Rows, out: Line):
    for i in out:
        total = 0.0
        for j in range(a.shape[1]):
            total += a[i, j]
            a[i, j] = total


@ti.kernel
def decaying(a: Rows, out: Line):
    for i in out:
        level = 0.0
        for j in range(a.shape[1]):
            level = 0.5 * level + a[i, j]
        out[i] = level


def expected_of(kernel, a, out):
    weights = np.exp(a - a.max(1, keepdims=True))
    return {
        softmax: (weights / weights.sum(1, keepdims=True), out + a.max(1)),
        offset_sums: (a, out - a[:, 3:].sum(1)),
        running_sums: (a.cumsum(1), out),
        decaying: (a, a @ 0.5 ** np.arange(a.shape[1])[::-1]),
    }[kernel]


@pytest.mark.parametrize(
    ("kernel", "shared"),
    [(softmax, True), (offset_sums, True), (running_sums, False), (decaying, False)],
    ids=lambda value: getattr(value, "name", ""),
)
def test_lanes_share_a_row_only_where_its_order_does_not_matter(arch, scene, noise, kernel, shared):
    a, out = noise(71, 203), noise(71)
    rows = scene([(kernel, "a out")], a=a, out=out)
    for got, wanted in zip(rows.run().values(), expected_of(kernel, a.astype(float), out), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=2e-5)
    assert ("__syncwarp();" in rows.on_cuda().source) == shared
