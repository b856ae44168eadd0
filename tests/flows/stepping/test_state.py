import numpy as np
import pytest
from ti_flows import stepping, store

import ti_runtime as ti
from tests.flows.stepping.model import bound, plan
from tests.flows.store.driver import files, plain_xarray


def with_fields(arch, modulus_name="modulus"):
    """Fibonacci numbers in fields, of which the steps only read one."""
    ti.init(arch=getattr(ti, arch), enable_fallback=False)
    pair, modulus = ti.Vector.field(2, ti.i32, shape=()), ti.field(ti.i32, shape=3)

    @ti.kernel
    def start():
        pair[None] = [0, 1]
        for i in modulus:
            modulus[i] = 7 + i

    @ti.kernel
    def advance(sums: ti.types.ndarray(dtype=ti.i32, ndim=1)):
        pair[None] = [pair[None][1], pair[None].sum()]
        for i in sums:
            sums[i] += pair[None][0] % modulus[i]

    sums = ti.ndarray(ti.i32, 3)
    step = bound(advance, [ti.graph.Arg(ti.graph.ArgKind.NDARRAY, "sums", ti.i32, ndim=1)], {"sums": sums})
    arrays = {"pair": pair, modulus_name: modulus, "sums": sums}
    return stepping.Simulation(arrays, lambda: None, bound(start, [], {}), step)


def test_a_checkpoint_also_holds_what_is_not_saved(disk, arch):
    for steps in (4, 9):
        outcome = stepping.run(plan(disk, steps, saved=(stepping.Saved("pair"),)), with_fields(arch))
    assert outcome.first_step == 4
    np.testing.assert_array_equal(plain_xarray(disk).pair, [[0, 1], [3, 5], [34, 55]])
    fibonacci = np.array([1, 1, 2, 3, 5, 8, 13, 21, 34])
    np.testing.assert_array_equal(store.open_input(disk, "sums").read(), [sum(fibonacci % m) for m in (7, 8, 9)])
    assert len(store.read_head(disk).checkpoints[-1].arrays) == 3
    assert len([key for key in files(disk) if key.startswith("constants.zarr") and key.endswith("/c.0")]) == 1


def test_a_checkpoint_that_does_not_fit_is_refused_and_kept(disk):
    stepping.run(plan(disk, 4, saved=()), with_fields("cpu"))
    before = files(disk), store.read_head(disk)
    with pytest.raises(store.DifferentJob, match="does not fit this job: it has no `divisor`"):
        stepping.run(plan(disk, 9, saved=()), with_fields("cpu", "divisor"))
    assert (files(disk), store.read_head(disk)) == before


def with_a_texture(arch, fmt, increment):
    ti.init(arch=getattr(ti, arch), enable_fallback=False)

    @ti.kernel
    def brighten(image: ti.types.rw_texture(num_dimensions=2, fmt=fmt, lod=0)):
        for i, j in ti.ndrange(3, 5):
            at = ti.Vector([i, j])
            image.store(at, image.load(at) + increment * (i + 2 * j))

    arrays = {"image": ti.Texture(fmt, (3, 5))}
    step = bound(brighten, [ti.graph.Arg(ti.graph.ArgKind.RWTEXTURE, "image", fmt=fmt, ndim=2)], arrays)
    return stepping.Simulation(arrays, lambda: None, None, step)


@pytest.mark.parametrize(("fmt", "increment"), [("r32f", 1.0), ("rgba8", 1 / 255)])
def test_a_texture_is_saved_and_resumed(disk, arch, fmt, increment):
    for steps in (2, 5, 9):
        job = plan(disk, steps, every=1, saved=(stepping.Saved("image"),))
        outcome = stepping.run(job, with_a_texture(arch, getattr(ti.Format, fmt), increment))
    assert outcome.first_step == 5
    expected = np.multiply.outer([0, 2, 5, 9], np.add.outer(np.arange(3), 2 * np.arange(5)))
    images = plain_xarray(disk).image.values
    np.testing.assert_array_equal(images, np.stack([expected] * 4, -1) if fmt == "rgba8" else expected)
