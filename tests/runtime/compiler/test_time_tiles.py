"""Several steps of a stencil in one pass."""

import numpy as np
import pytest

import ti_runtime as ti

Grid = ti.types.ndarray(ndim=2)


@pytest.fixture(autouse=True)
def without_streams(monkeypatch):
    """That pass takes a large pair first, if there is memory for its shadows."""
    monkeypatch.setenv("TI_SKIP_PASSES", "streams")


@ti.kernel
def walled(src: Grid, dst: Grid):
    for i, j in ti.ndrange((1, src.shape[0] - 1), (1, src.shape[1] - 1)):
        dst[i, j] = 0.3 * src[i - 1, j] + 0.1 * src[i + 1, j] + 0.4 * src[i, j - 1] + src[i, j + 1] / 5


def walled_numpy(src, dst):
    dst[1:-1, 1:-1] = 0.3 * src[:-2, 1:-1] + 0.1 * src[2:, 1:-1] + 0.4 * src[1:-1, :-2] + src[1:-1, 2:] / 5


@ti.kernel
def periodic(src: Grid, dst: Grid):
    for i, j in src:
        n, m = src.shape
        dst[i, j] = 0.7 * src[(i - 1) % n, (j + 1) % m] + 0.3 * src[(i + 1) % n, j]


def periodic_numpy(src, dst):
    dst[...] = 0.7 * np.roll(src, (1, -1), (0, 1)) + 0.3 * np.roll(src, -1, 0)


@ti.kernel
def clamped(src: Grid, dst: Grid):
    for i, j in src:
        dst[i, j] = 0.6 * src[ti.max(i - 2, 0), j] + 0.4 * src[i, ti.min(j + 1, src.shape[1] - 1)]


def clamped_numpy(src, dst):
    rows, columns = np.arange(src.shape[0]), np.arange(src.shape[1])
    dst[...] = 0.6 * src[np.maximum(rows - 2, 0)] + 0.4 * src[:, np.minimum(columns + 1, columns[-1])]


@ti.kernel
def copy_part(src: Grid, dst: Grid):
    for i, j in ti.ndrange((3, src.shape[0]), src.shape[1] - 5):
        dst[i, j] = src[i, j]


def copy_part_numpy(src, dst):
    dst[3:, :-5] = src[3:, :-5]


NUMPY = {walled: walled_numpy, periodic: periodic_numpy, clamped: clamped_numpy, copy_part: copy_part_numpy}
PAIRS = [(walled, walled, ()), (periodic, walled, ()), (clamped, copy_part, ()), (periodic, periodic, (2,))]


@pytest.mark.parametrize("shape", [(37, 64), (523, 509)], ids=["small", "large"])
@pytest.mark.parametrize(("first", "second", "element"), PAIRS, ids=lambda value: getattr(value, "name", ""))
def test_both_arrays_end_as_numpy_says_however_the_steps_are_chunked(cuda, scene, noise, first, second, element, shape):
    a, b = noise(*shape, *element), 2 - noise(*shape, *element)
    steps = [(first, "a b"), (second, "b a")]
    counted, fixed = (scene(steps, count, element, a=a.copy(), b=b.copy()) for count in (None, 17))
    for _ in range(17):
        NUMPY[first](a, b)
        NUMPY[second](b, a)
    results = [fixed.run(), counted.run(17), counted.run(*[1] * 17), counted.run(0, 3, 4, 10)]
    assert "steps at once" in fixed.graph.explain()
    np.testing.assert_allclose(results[0]["a"], a, rtol=2e-5)
    np.testing.assert_allclose(results[0]["b"], b, rtol=2e-5)
    for other in results[1:]:
        assert all(np.array_equal(other[name], results[0][name]) for name in "ab")


@pytest.mark.parametrize("shape", [(37, 64), (523, 509)], ids=["small", "large"])
def test_the_tiles_compile(cpu, cuda_compiler, scene, noise, shape):
    build = scene([(periodic, "a b"), (walled, "b a")], None, a=noise(*shape), b=noise(*shape)).on_cuda()
    assert any("steps at once" in note for note in build.notes)
    assert b"bar.sync" in cuda_compiler.compile(build.source)


@ti.kernel
def in_place(src: Grid, dst: Grid):
    for i, j in src:
        dst[i, j] = src[(i + 1) % src.shape[0], j] - dst[i, j]


@ti.kernel
def sometimes(src: Grid, dst: Grid):
    for i, j in src:
        if src[i, j] > 0.5:
            dst[i, j] = src[(i + 1) % src.shape[0], j]


@ti.kernel
def far(src: Grid, dst: Grid):
    for i, j in src:
        dst[i, j] = src[(i + 9) % src.shape[0], j]


@ti.kernel
def transposed(src: Grid, dst: Grid):
    for i, j in src:
        dst[i, j] = src[j, i]


@ti.kernel
def advected(src: Grid, dst: Grid):
    for i, j in src:
        dst[i, j] = src[ti.max(i - int(src[i, j] > 0.5), 0), j]


@pytest.mark.parametrize("kernel", [in_place, sometimes, far, transposed, advected], ids=lambda kernel: kernel.name)
def test_what_is_no_plain_stencil_keeps_its_single_steps(cpu, scene, noise, kernel):
    build = scene([(walled, "a b"), (kernel, "b a")], 20, a=noise(64, 64), b=noise(64, 64)).on_cuda()
    assert not any("steps at once" in note for note in build.notes)
