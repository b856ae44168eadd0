"""A 3-D material point method on a 4096³ pointer grid, on the engine that TI_MODULE names. It prints one JSON line.

Cubes of water fall, far apart, so that few of the grid's blocks are active. `ms` is the median wall time of one step of
ordinary calls, and `least_ms` the least. `blocks` is how many blocks of 8³ cells were ever in use at once, and
`resident_mb` the memory of the whole process. `mass` and `height` let engines be checked against each other.

With `--against PYTHON`, that interpreter runs it on Taichi, in turns with this one.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from workloads import ti

SIDE, CUBES = 4096, 8
DX = 1 / SIDE
DT, STIFFNESS, GRAVITY = 2e-6, 400.0, 9.8


def cubes(side: int, order: str) -> np.ndarray:
    """Eight particles in each cell of cubes of side³ cells."""
    rng = np.random.default_rng(0)
    lattice = np.indices((2 * side,) * 3).reshape(3, -1).T / 2
    corners = rng.uniform(0.1, 0.9, (CUBES, 1, 3)) * SIDE
    points = ((corners + lattice + rng.uniform(0, 0.5, (CUBES, *lattice.shape))) * DX).reshape(-1, 3)
    return (rng.permutation(points) if order == "shuffled" else points).astype(np.float32)


class Water:
    def __init__(self, start: np.ndarray) -> None:
        count = len(start)
        x, v = self.x, self.v = ti.Vector.field(3, ti.f32, count), ti.Vector.field(3, ti.f32, count)
        affine, volume = ti.Matrix.field(3, 3, ti.f32, count), ti.field(ti.f32, count)
        momentum, mass = ti.Vector.field(3, ti.f32), ti.field(ti.f32)
        self.grid = ti.root.pointer(ti.ijk, 32)
        self.blocks = self.grid.pointer(ti.ijk, 16)
        self.blocks.dense(ti.ijk, 8).place(momentum, mass)
        self.count = count

        @ti.func
        def stencil(p):
            at = x[p] / DX
            base = ti.cast(at - 0.5, ti.i32)
            f = at - base
            return base, f, [0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2]

        @ti.kernel
        def to_grid():
            for p in x:
                base, f, w = stencil(p)
                stress = -DT * 4 * STIFFNESS * (volume[p] - 1) / DX**2
                spread = ti.Matrix.identity(ti.f32, 3) * stress + affine[p]
                for offset in ti.static(ti.grouped(ti.ndrange(3, 3, 3))):
                    weight = w[offset[0]][0] * w[offset[1]][1] * w[offset[2]][2]
                    momentum[base + offset] += weight * (v[p] + spread @ ((offset - f) * DX))
                    mass[base + offset] += weight

        @ti.kernel
        def on_grid():
            for cell in ti.grouped(mass):
                if mass[cell] > 0:
                    velocity = momentum[cell] / mass[cell] - ti.Vector([0, DT * GRAVITY, 0])
                    leaves = ((cell < 3) & (velocity < 0)) | ((cell > SIDE - 3) & (velocity > 0))
                    momentum[cell] = ti.select(leaves, 0, velocity)

        @ti.kernel
        def to_particles():
            for p in x:
                base, f, w = stencil(p)
                velocity, gradient = ti.Vector.zero(ti.f32, 3), ti.Matrix.zero(ti.f32, 3, 3)
                for offset in ti.static(ti.grouped(ti.ndrange(3, 3, 3))):
                    share = w[offset[0]][0] * w[offset[1]][1] * w[offset[2]][2] * momentum[base + offset]
                    velocity += share
                    gradient += 4 * share.outer_product(offset - f) / DX
                v[p], affine[p] = velocity, gradient
                x[p] += DT * velocity
                volume[p] *= 1 + DT * gradient.trace()

        @ti.kernel
        def total_mass() -> ti.f64:
            total = ti.cast(0, ti.f64)
            for cell in ti.grouped(mass):
                total += mass[cell]
            return total

        x.from_numpy(start)
        v.from_numpy(np.tile(np.float32([1, -2, 0.5]), (count, 1)))
        volume.fill(1)
        self.kernels, self.total_mass = (to_grid, on_grid, to_particles), total_mass

    def steps(self, count: int) -> None:
        for _ in range(count):
            self.grid.deactivate_all()
            for kernel in self.kernels:
                kernel()
        ti.sync()


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure(options: argparse.Namespace) -> dict[str, Any]:
    threads = {"cpu_max_num_threads": options.threads} if options.threads else {}
    ti.init(arch=getattr(ti, options.arch), enable_fallback=False, offline_cache=False, **threads)
    start = cubes(options.side, options.order)
    begin, water = time.perf_counter(), Water(start)
    water.steps(2)
    first, times = time.perf_counter() - begin, []
    for _ in range(options.runs):
        begin = time.perf_counter()
        water.steps(options.steps)
        times.append(1e3 * (time.perf_counter() - begin) / options.steps)
    return {
        "engine": ti.__name__,
        "particles": water.count,
        "ms": round(statistics.median(times), 3),
        "least_ms": round(min(times), 3),
        "first_s": round(first, 2),
        "blocks": water.blocks._num_dynamically_allocated,
        "resident_mb": round(resident_mb()),
        "mass": round(water.total_mass() / water.count, 6),
        "height": round(float((water.x.to_numpy() - start)[:, 1].mean(dtype=float) / DX), 4),
    }


def compare(options: argparse.Namespace) -> None:
    given = [f"--{name}={getattr(options, name)}" for name in ("arch", "side", "order", "steps", "runs", "threads")]
    ratios = []
    for _ in range(options.pairs):
        pair = []
        for python, module in ((sys.executable, "ti_runtime"), (options.against, "taichi")):
            environment = os.environ | {"TI_MODULE": module}
            done = subprocess.run(
                [python, __file__, *given], env=environment, capture_output=True, text=True, check=True
            )
            print(line := done.stdout.splitlines()[-1], flush=True)
            pair.append(json.loads(line))
        ratios.append(pair[1]["ms"] / pair[0]["ms"])
    print(f"Taichi takes {statistics.median(ratios):.2f} times as long: from {min(ratios):.2f} to {max(ratios):.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--side", type=int, default=16, help="of each cube, in cells")
    parser.add_argument("--order", choices=["sorted", "shuffled"], default="shuffled", help="of the particles")
    parser.add_argument("--steps", type=int, default=2, help="in each run")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--threads", type=int, default=0, help="on the CPU")
    parser.add_argument("--against", metavar="PYTHON", help="an interpreter that has Taichi")
    parser.add_argument("--pairs", type=int, default=5)
    options = parser.parse_args()
    compare(options) if options.against else print(json.dumps(measure(options)))


if __name__ == "__main__":
    main()
