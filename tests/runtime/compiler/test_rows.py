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


@ti.kernel
def margins(a: Rows, rows: Line, peaks: Line):
    for i, j in a:
        rows[i] += a[i, j]
        if a[i, j] < 0.5:
            ti.atomic_max(peaks[i], a[i, j])


def test_atomics_that_a_whole_row_aims_at_one_place_become_one_update(arch, scene, noise):
    a, rows = noise(301, 77), noise(301)
    table = scene([(margins, "a rows peaks")], a=a, rows=rows, peaks=-rows)
    result = table.run()
    np.testing.assert_allclose(result["rows"], rows + a.sum(1, dtype=float), rtol=1e-5)
    assert result["peaks"].tolist() == np.where(a < 0.5, a, 0).max(1).tolist()
    assert "ti_atomic" not in table.on_cuda().source.split("_args {", 1)[1]


def test_a_loop_runs_along_the_contiguous_axis(arch, noise):
    @ti.kernel
    def number(a: Rows):
        for i, j in a:
            a[i, j] = 100 * i + j

    a = np.zeros((5, 7), np.float32, order="F")
    builder = ti.graph.GraphBuilder()
    builder.dispatch(number, ti.graph.Arg(ti.graph.ArgKind.NDARRAY, "a", ti.f32, ndim=2))
    graph = builder.compile()
    graph.run({"a": a})
    assert a.tolist() == (100 * np.arange(5)[:, None] + np.arange(7)).tolist()
    assert "a loop over 7 x 5" in graph.explain()
