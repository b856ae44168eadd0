"""A small simulation with a known answer, a random walk and a constant. As a program, it runs until it is stopped."""

import sys

import numpy as np
import pytest
from ti_flows import stepping, store

import ti_runtime as ti
from ti_runtime import tooling

N = 48
RATE = np.arange(N) / 8
FOR_EVER = 10**15
Line = ti.types.ndarray(dtype=ti.f64, ndim=1)
Walkers = ti.types.ndarray(dtype=ti.types.vector(2, ti.f32), ndim=1)

needs_gpu = pytest.mark.skipif(not tooling.cuda_available(), reason="needs a GPU")


@ti.kernel
def start(u: Line, rate: Line, walk: Walkers):
    for i in u:
        u[i] = 1
        rate[i] = i / 8
        walk[i][0] += ti.random(ti.f32)


@ti.kernel
def advance(u: Line, rate: Line, walk: Walkers, limit: ti.f64, poison: ti.f64):
    for i in u:
        u[i] += rate[i]
        if u[i] > limit:
            u[i] = poison
        walk[i] += ti.Vector([ti.random(ti.f32), ti.random(ti.f32)]) - 0.5


def expected_u(steps):
    return 1 + np.multiply.outer(steps, RATE)


def step_loop(kernel, *symbols):
    builder = ti.graph.GraphBuilder()
    step = builder.create_sequential()
    step.dispatch(kernel, *symbols)
    builder.repeat(step, ti.graph.Arg(ti.graph.ArgKind.SCALAR, stepping.COUNT, ti.i32))
    return builder.compile()


def simulation(arch="cpu", *, limit=1e300, poison=np.nan):
    """In a new program. An element of `u` turns to `poison` once it passes `limit`."""
    ti.init(arch=getattr(ti, arch), enable_fallback=False, random_seed=7)
    vec2 = ti.types.vector(2, ti.f32)
    arrays = {"u": ti.ndarray(ti.f64, N), "rate": ti.ndarray(ti.f64, N), "walk": ti.ndarray(vec2, N)}
    kind = ti.graph.ArgKind
    symbols = [ti.graph.Arg(kind.NDARRAY, name, vec2 if name == "walk" else ti.f64, ndim=1) for name in arrays]
    scalars = {"limit": limit, "poison": poison}
    init = ti.graph.GraphBuilder()
    init.dispatch(start, *symbols)
    loop = step_loop(advance, *symbols, *(ti.graph.Arg(kind.SCALAR, name, ti.f64) for name in scalars))

    def reset():
        for array in arrays.values():
            array.fill(0)

    return stepping.Simulation(
        arrays, reset, stepping.BoundGraph(init.compile(), arrays), stepping.BoundGraph(loop, arrays | scalars)
    )


def plan(output, steps, *, save_every=None, every=None, seconds=None, keep=2, **options):
    identity = store.Identity.of(
        kernels={}, params={}, seed=7, arrays={}, inputs={}, save_every=save_every, saved=["u"]
    )
    options.setdefault("saved", (stepping.Saved("u", ("x",), "K"), stepping.Saved("walk", ("x",))))
    checkpoints = stepping.Checkpoints(every, seconds, keep)
    provenance = store.Provenance("model", "name: model\n")
    return stepping.Plan(output, identity, steps, provenance, save_every=save_every, checkpoints=checkpoints, **options)


def bare_walk(steps, arch="cpu"):
    """The walk after one launch of all the steps, with no store involved."""
    model = simulation(arch)
    model.init.graph.run(model.init.args)
    model.step.graph.run({**model.step.args, stepping.COUNT: steps})
    return model.arrays["walk"].to_numpy()


if __name__ == "__main__":
    output, arch = sys.argv[1:]
    try:
        endless = plan(output, FOR_EVER, seconds=0.1)
        stepping.run(endless, simulation(arch), progress=lambda progress: print(progress.step, flush=True))
    except (stepping.Stopped, KeyboardInterrupt) as stop:
        sys.exit(type(stop).__name__)
