"""Arrays of more than 2^31 elements."""

import math

import pytest

import ti_runtime as ti
from ti_runtime import tooling
from ti_runtime.graph import Arg, ArgKind, GraphBuilder

pytestmark = pytest.mark.xdist_group("large arrays")


@pytest.mark.parametrize("shape", [(2**31 + 1001,), (32_771, 65_537)], ids=["one long axis", "two short ones"])
def test_every_element_is_reached_once(arch, shape):
    size = math.prod(shape)
    if tooling.free_memory() < 1.5 * size:
        pytest.skip("needs 3 GiB of free memory")

    @ti.kernel
    def mark(x: ti.types.ndarray(ti.u8, ndim=len(shape))):
        for index in ti.grouped(x):
            x[index] += ti.cast(index.sum() & 3, ti.u8)

    @ti.kernel
    def count(x: ti.types.ndarray(ti.u8, ndim=len(shape)), right: ti.types.ndarray(ti.i64, ndim=0)):
        for index in ti.grouped(x):
            right[None] += x[index] == index.sum() & 3

    x, right, builder = ti.ndarray(ti.u8, shape), ti.ndarray(ti.i64, ()), GraphBuilder()
    builder.dispatch(
        count, Arg(ArgKind.NDARRAY, "x", ti.u8, ndim=len(shape)), Arg(ArgKind.NDARRAY, "right", ti.i64, ndim=0)
    )
    mark(x)
    builder.compile().run({"x": x, "right": right})
    assert right[None] == size
    for back in range(1, 5):
        index = (*(extent - 1 for extent in shape[:-1]), shape[-1] - back)
        assert x[index] == sum(index) & 3
