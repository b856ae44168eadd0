"""A small simulation with a known answer, a random walk and a constant. As a program, it runs until it is stopped."""

import sys

import numpy as np
import pytest
from ti_flows import stepping, store
from ti_flows.stepping.graph_steps import looped
from ti_flows.stepping.watching import COUNT

import ti_runtime as ti
from ti_runtime import tooling

N = 48
RATE = np.arange(N) / 8
FOR_EVER = 10**15
SAVED = (stepping.Saved("u", ("x",), "K"), stepping.Saved("walk", ("x",)))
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


def bound(kernel, symbols, args):
    builder = ti.graph.GraphBuilder()
    builder.dispatch(kernel, *symbols)
    return stepping.BoundGraph(stepping.Graph(builder), args)


def simulation(arch="cpu", *, limit=1e300, poison=np.nan):
    """In a new program. An element of `u` turns to `poison` once it passes `limit`."""
    ti.init(arch=getattr(ti, arch), enable_fallback=False, random_seed=7)
    vec2 = ti.types.vector(2, ti.f32)
    arrays = {"u": ti.ndarray(ti.f64, N), "rate": ti.ndarray(ti.f64, N), "walk": ti.ndarray(vec2, N)}
    kind = ti.graph.ArgKind
    symbols = [ti.graph.Arg(kind.NDARRAY, name, vec2 if name == "walk" else ti.f64, ndim=1) for name in arrays]
    scalars = {"limit": limit, "poison": poison}
    numbers = [ti.graph.Arg(kind.SCALAR, name, ti.f64) for name in scalars]

    def reset():
        for array in arrays.values():
            array.fill(0)

    step = bound(advance, symbols + numbers, arrays | scalars)
    return stepping.Simulation(arrays, reset, bound(start, symbols, arrays), step)


def plan(
    output, steps, *, save_every=None, every=None, seconds=None, keep=2, saved=SAVED, check_finite=True, **options
):
    identity = store.Identity.of(
        kernels={}, params={}, seed=7, arrays={}, inputs={}, save_every=save_every, saved=["u"]
    )
    series = (stepping.SeriesSettings(saved, save_every, check_finite=check_finite),)
    checkpoints = stepping.Checkpoints(every, seconds, keep)
    provenance = store.Provenance("model", "name: model\n")
    return stepping.Plan(output, identity, steps, provenance, series, checkpoints, **options)


def bare_walk(steps, arch="cpu"):
    """The walk after one launch of all the steps, with no store involved."""
    model = simulation(arch)
    model.init(0, 0.0)
    looped(model.step.graph.builder).compile().run({**model.step.args, COUNT: steps})
    return model.arrays["walk"].to_numpy()


if __name__ == "__main__":
    output, arch = sys.argv[1:]
    try:
        endless = plan(output, FOR_EVER, seconds=0.1)
        stepping.run(endless, simulation(arch), progress=lambda progress: print(progress.step, flush=True))
    except (stepping.Stopped, KeyboardInterrupt) as stop:
        sys.exit(type(stop).__name__)
