"""Times gradients against Taichi's Tape and JAX, and checks that all give the same one.

    python -m scripts.benchmark.gradients --arch cuda --peers PYTHON [wave] [mpm] [long]

PYTHON is an interpreter that has Taichi and JAX. Each contestant runs in a process of its own. A time is the best of
some runs after the first, and covers the forward run too. `long` has no peer: it is the time of a step of a long run in
the memory of 64 states, against that of a short run which stores every state.
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SIZES = {
    "cuda": {"wave": (1024, 1024), "mpm": (65_536, 256), "long": (2048, 10_000)},
    "cpu": {"wave": (512, 256), "mpm": (8192, 128), "long": (512, 2000)},
    "small": {"wave": (48, 16), "mpm": (256, 8), "long": (48, 200)},
}
"""The side or the number of particles, and the number of time steps."""
CONTESTANTS = {
    "wave": ["graph", "tape", "taichi", "jax"],
    "mpm": ["graph", "tape", "taichi"],
    "long": ["short", "long"],
}
GRID, DT, STATES = 64, 2e-4, 64


def wave_start(n):
    y, x = np.mgrid[:n, :n] / n
    pulse = np.pad(np.exp(-400 * ((y - 0.3) ** 2 + (x - 0.5) ** 2))[1:-1, 1:-1], 1)
    return pulse.astype(np.float32), (0.4 + 0.1 * x).astype(np.float32)


def wave_on_a_tape(ti, n, steps):
    """Every state has its own place, as Taichi needs."""
    u, speed, loss = (ti.field(ti.f32, shape, needs_grad=True) for shape in ((steps + 2, n, n), (n, n), ()))
    pulse, speeds = wave_start(n)
    speed.from_numpy(speeds)

    @ti.kernel
    def begin(start: ti.types.ndarray()):
        for i, j in start:
            u[0, i, j] = u[1, i, j] = start[i, j]

    @ti.kernel
    def step(t: ti.i32):
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            around = u[t, i - 1, j] + u[t, i + 1, j] + u[t, i, j - 1] + u[t, i, j + 1] - 4 * u[t, i, j]
            u[t + 1, i, j] = 2 * u[t, i, j] - u[t - 1, i, j] + speed[i, j] ** 2 * around
        for j in range(n):
            loss[None] += u[t + 1, n // 3, j] ** 2

    def run():
        with ti.ad.Tape(loss):
            for t in range(1, steps + 1):
                step(t)
        return speed.grad.to_numpy()

    begin(pulse)
    return run


def wave_in_a_graph(ti, n, steps, memory=None):
    u, old, start, speed, loss = *(ti.field(ti.f32, (n, n)) for _ in range(4)), ti.field(ti.f32, ())
    for field, values in zip((start, speed), wave_start(n), strict=True):
        field.from_numpy(values)

    @ti.kernel
    def step(u: ti.template(), old: ti.template()):
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]
            old[i, j] = 2 * u[i, j] - old[i, j] + speed[i, j] ** 2 * around
        for j in range(n):
            loss[None] += old[n // 3, j] ** 2

    builder = ti.graph.GraphBuilder()
    both = builder.create_sequential()
    both.dispatch(step, u, old)
    both.dispatch(step, old, u)
    builder.repeat(both, steps // 2)
    gradient = builder.compile().gradient(loss, [speed], memory)

    def run():
        u.copy_from(start), old.copy_from(start), loss.fill(0)
        return gradient.run({})[speed].to_numpy()

    return run


def wave_in_jax(n, steps):
    """With a checkpoint for each step, and for each of about sqrt(steps) stretches. The faster one counts."""
    jax = importlib.import_module("jax")
    pulse, speeds = map(jax.numpy.asarray, wave_start(n))

    def misfit(speed, stretch):
        def step(state, _):
            u, old, loss = state
            around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
            new = jax.numpy.pad(2 * u[1:-1, 1:-1] - old[1:-1, 1:-1] + speed[1:-1, 1:-1] ** 2 * around, 1)
            return (new, u, loss + (new[n // 3] ** 2).sum()), None

        def several(state, _):
            return jax.lax.scan(step, state, length=stretch)

        return jax.lax.scan(jax.checkpoint(several), (pulse, pulse, 0.0), length=steps // stretch)[0][2]

    gradient = jax.jit(jax.grad(misfit), static_argnums=1)
    return [lambda k=k: np.asarray(gradient(speeds, k)) for k in (1, 2 ** (steps.bit_length() // 2))]


def mpm(ti, count, steps, in_place):
    """An elastic block that falls and spins. The gradient is of where it ends, by its particles' first velocities."""
    states, grids = (1, 1) if in_place else (steps + 1, steps)
    x, v = (ti.Vector.field(2, ti.f32, (states, count), needs_grad=not in_place) for _ in range(2))
    affine, strain = (ti.Matrix.field(2, 2, ti.f32, (states, count), needs_grad=not in_place) for _ in range(2))
    momentum, flow = (ti.Vector.field(2, ti.f32, (grids, GRID, GRID), needs_grad=not in_place) for _ in range(2))
    mass, loss = (ti.field(ti.f32, shape, needs_grad=not in_place) for shape in ((grids, GRID, GRID), ()))
    first_x, first_v = ti.Vector.field(2, ti.f32, count), ti.Vector.field(2, ti.f32, count, needs_grad=not in_place)
    places = np.random.default_rng(0).uniform(0.3, 0.7, (count, 2)).astype(np.float32)
    first_x.from_numpy(places)
    first_v.from_numpy((places - 0.5) @ np.array([[1, -3], [3, 0]], np.float32))
    later, index = int(not in_place), ti.template() if in_place else ti.i32

    @ti.func
    def weights(at):
        base = ti.cast(at * GRID - 0.5, ti.i32)
        f = at * GRID - base
        return base, f, ti.Matrix.rows([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2])

    @ti.kernel
    def begin():
        for p in range(count):
            x[0, p], v[0, p] = first_x[p], first_v[p]
            affine[0, p], strain[0, p] = ti.Matrix.zero(ti.f32, 2, 2), ti.Matrix.identity(ti.f32, 2)

    @ti.kernel
    def step(t: index):
        for i, j in ti.ndrange(GRID, GRID):
            momentum[t, i, j], mass[t, i, j] = ti.Vector([0.0, 0.0]), 0.0
        for p in range(count):
            base, f, w = weights(x[t, p])
            bent = (ti.Matrix.identity(ti.f32, 2) + DT * affine[t, p]) @ strain[t, p]
            strain[t + later, p] = bent
            volume, rotation = bent.determinant(), ti.polar_decompose(bent)[0]
            stress = (
                200 * (bent - rotation) @ bent.transpose() + ti.Matrix.identity(ti.f32, 2) * 100 * (volume - 1) * volume
            )
            carried = affine[t, p] - DT * 4 * GRID**2 * stress
            for a, b in ti.static(ti.ndrange(3, 3)):
                weight = w[a, 0] * w[b, 1]
                momentum[t, base[0] + a, base[1] + b] += weight * (v[t, p] + carried @ (ti.Vector([a, b]) - f) / GRID)
                mass[t, base[0] + a, base[1] + b] += weight
        for i, j in ti.ndrange(GRID, GRID):
            flow[t, i, j] = momentum[t, i, j] / (mass[t, i, j] + 1e-4) - ti.Vector([0.0, DT * 9.8])
        for p in range(count):
            base, f, w = weights(x[t, p])
            new_v, new_affine = ti.Vector([0.0, 0.0]), ti.Matrix.zero(ti.f32, 2, 2)
            for a, b in ti.static(ti.ndrange(3, 3)):
                share = w[a, 0] * w[b, 1] * flow[t, base[0] + a, base[1] + b]
                new_v += share
                new_affine += 4 * GRID * share.outer_product(ti.Vector([a, b]) - f)
            x[t + later, p], v[t + later, p], affine[t + later, p] = x[t, p] + DT * new_v, new_v, new_affine

    @ti.kernel
    def measure():
        for p in range(count):
            loss[None] += (x[states - 1, p] - ti.Vector([0.6, 0.4])).norm_sqr()

    def on_a_tape():
        with ti.ad.Tape(loss):
            begin()
            for t in range(steps):
                step(t)
            measure()
        return first_v.grad.to_numpy()

    if not in_place:
        return on_a_tape
    builder = ti.graph.GraphBuilder()
    builder.dispatch(begin)
    (body := builder.create_sequential()).dispatch(step, 0)
    builder.repeat(body, steps)
    builder.dispatch(measure)
    gradient = builder.compile().gradient(loss, [first_v])
    return lambda: gradient.run({})[first_v].to_numpy()


def runs_of(workload, contestant, arch, size, steps):
    if contestant == "jax":
        return wave_in_jax(size, steps)
    ti = importlib.import_module("taichi" if contestant == "taichi" else "ti_runtime")
    ti.init(arch=getattr(ti, arch), enable_fallback=False)
    if workload == "mpm":
        return [mpm(ti, size, steps, in_place=contestant == "graph")]
    if contestant in ("tape", "taichi"):
        return [wave_on_a_tape(ti, size, steps)]
    return [wave_in_a_graph(ti, size, steps, STATES * 2 * 4 * size**2 if contestant == "long" else None)]


def measured(options, workload, contestant):
    """The seconds for each time step, and the gradient."""
    size, steps = SIZES["small" if options.small else options.arch][workload]
    steps, times = 2 * STATES if contestant == "short" else steps, []
    for run in runs_of(workload, contestant, options.arch, size, steps):
        gradient = run()
        for _ in range(options.runs):
            began = time.perf_counter()
            run()
            times.append(time.perf_counter() - began)
    return min(times) / steps, gradient


def compare(options, workload, folder):
    platform = {"JAX_PLATFORMS": options.arch, "XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TI_SKIP_VERSION_CHECK": "ON"}
    first = None
    for contestant in CONTESTANTS[workload]:
        if not (python := options.peers if contestant in ("taichi", "jax") else sys.executable):
            continue
        file = Path(folder, f"{workload}-{contestant}.npz")
        command = [python, "-m", __spec__.name, workload, "--arch", options.arch, "--runs", str(options.runs)]
        command += ["--one", contestant, str(file), *["--small"] * options.small]
        done = subprocess.run(command, env=os.environ | platform, capture_output=True, text=True)
        if done.returncode:
            print(f"{workload:5} {contestant:7} fails: {done.stderr.strip()[-300:]}")
            continue
        seconds, gradient = np.load(file).values()
        first = first or (contestant, seconds, gradient)
        line = (
            f"{workload:5} {contestant:7} {1e6 * seconds:10.1f} µs a step, {seconds / first[1]:5.2f} times {first[0]}'s"
        )
        if workload != "long":
            line += f"; the gradients differ by {np.linalg.norm(gradient - first[2]) / np.linalg.norm(first[2]):.1e}"
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(CONTESTANTS))
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--small", action="store_true", help="only to see that it works")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        np.savez(options.one[1], *measured(options, options.workloads[0], options.one[0]))
        return
    with tempfile.TemporaryDirectory() as folder:
        for workload in options.workloads:
            compare(options, workload, folder)


if __name__ == "__main__":
    main()
