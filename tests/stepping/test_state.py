import numpy as np
from ti_flows import stepping, store

import ti_runtime as ti
from tests.stepping.model import plan, step_loop
from tests.store.driver import files, plain_xarray


def with_fields(arch):
    """Fibonacci numbers in fields that only the kernels know of, and an array that only the graph's arguments name."""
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

    builder, sums = ti.graph.GraphBuilder(), ti.ndarray(ti.i32, 3)
    builder.dispatch(start)
    step = step_loop(advance, ti.graph.Arg(ti.graph.ArgKind.NDARRAY, "sums", ti.i32, ndim=1))
    loop = stepping.Call(step, {"sums": sums})
    return stepping.Simulation({"pair": pair}, lambda: None, stepping.Call(builder.compile(), {}), loop)


def test_a_checkpoint_holds_the_fields_and_arrays_that_nobody_listed(disk, arch):
    for steps in (4, 9):
        outcome = stepping.run(plan(disk, steps, saved=(stepping.Saved("pair"),)), with_fields(arch))
    assert outcome.first_step == 4
    np.testing.assert_array_equal(plain_xarray(disk).pair, [[0, 1], [3, 5], [34, 55]])
    fibonacci = np.array([1, 1, 2, 3, 5, 8, 13, 21, 34])
    np.testing.assert_array_equal(store.open_input(disk, "sums").read(), [sum(fibonacci % m) for m in (7, 8, 9)])
    assert len(store.read_head(disk).checkpoints[-1].arrays) == 3
    assert len([key for key in files(disk) if key.startswith("constants.zarr") and key.endswith("/c.0")]) == 1
