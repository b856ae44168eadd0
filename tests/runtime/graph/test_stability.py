"""What stores rely on from one release to the next. If these change, an unfinished run can no longer be resumed."""

import ti_runtime as ti
from tests.runtime.graph.helpers import digest_of
from ti_runtime.graph import Arg, ArgKind, GraphBuilder


@ti.kernel
def relax(u: ti.types.ndarray(ti.f32, 2), total: ti.types.ndarray(ti.f64, 0), rate: ti.f32):
    total[None] = 0
    for i, j in u:
        offset = ti.Vector([i, j]) / u.shape[0] - 0.5
        if offset.norm() < 0.4 and j % 2 == 0:
            u[i, j] += rate * ti.exp(-ti.random())
        total[None] += u[i, j] ** 2


def test_a_fingerprint_is_the_one_that_stores_of_scheme_2_hold(arch):
    builder = GraphBuilder()
    u, total = Arg(ArgKind.NDARRAY, "u", ti.f32, ndim=2), Arg(ArgKind.NDARRAY, "total", ti.f64, ndim=0)
    builder.dispatch(relax, u, total, Arg(ArgKind.SCALAR, "rate", ti.f32))
    assert digest_of(builder) == "dd45bc4535d87f6f98dc8108c1a4d3acf74af2fb4c1a8c4b8e2f89c35bee2a20"


def splitmix(state, steps):
    z = (state + steps * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def test_random_numbers_are_splitmix64_of_the_seed_the_launch_the_task_and_the_index(arch):
    @ti.kernel
    def draw(out: ti.types.ndarray(ti.u64, 2)):
        for i in range(3):
            out[i, 0], out[i, 1] = ti.random(ti.u64), ti.random(ti.u64)

    ti.init(arch=arch, random_seed=7)
    out = ti.ndarray(ti.u64, (3, 2))
    for launch in range(2):
        draw(out)
        task = splitmix(splitmix(splitmix(7, 0), launch + 1), 1)
        assert out.to_numpy().tolist() == [[splitmix(splitmix(task, i + 1), k) for k in (1, 2)] for i in range(3)]
