"""The reference workloads: ordinary Taichi 1.7 source, run unchanged by every engine.

TI_MODULE names the engine (ti_runtime, taichi or quadrants). Each function below returns a
Workload whose steps are plain functions; measure.py turns them into kernels and a graph.
Contended updates are spelled ti.atomic_add because `+=` is not atomic in Quadrants, and sums go
through a local variable because that is the form that the peers reduce efficiently.
"""

import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

ti = importlib.import_module(os.environ.get("TI_MODULE", "ti_runtime"))

F1 = ti.types.ndarray(dtype=ti.f32, ndim=1)
F2 = ti.types.ndarray(dtype=ti.f32, ndim=2)
F3 = ti.types.ndarray(dtype=ti.f32, ndim=3)

LBM_X, LBM_Y = (0, 1, 0, -1, 0, 1, -1, -1, 1), (0, 0, 1, 0, -1, 1, 1, -1, -1)
LBM_WEIGHTS = (4 / 9,) + (1 / 9,) * 4 + (1 / 36,) * 4


def vectors(n: int, ndim: int) -> Any:
    return ti.types.ndarray(dtype=ti.types.vector(n, ti.f32), ndim=ndim)


@dataclass
class Workload:
    arrays: dict[str, tuple[np.ndarray, tuple[int, ...]]]  # name -> (initial value, element shape)
    steps: list[tuple[Callable[..., None], str]]  # (function, argument names), in order
    repeat: int  # how often one graph run repeats the steps


@dataclass
class Prepared:
    """A workload on some engine."""

    run: Callable[[], object]  # returns when the device has finished
    read: Callable[[str], np.ndarray]


def uniform(*shape: int, low: float = 0.0, high: float = 1.0) -> np.ndarray:
    values = np.random.default_rng(sum(shape)).random(shape, dtype=np.float32)
    return low + (high - low) * values


def zeros(*shape: int) -> np.ndarray:
    return np.zeros(shape, np.float32)


def heat(n: int, repeat: int) -> Workload:
    """Five-point diffusion on an n x n plate."""

    def diffuse(src: F2, dst: F2):
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            around = src[i - 1, j] + src[i + 1, j] + src[i, j - 1] + src[i, j + 1]
            dst[i, j] = src[i, j] + 0.2 * (around - 4 * src[i, j])

    u = uniform(n, n)
    return Workload({"a": (u, ()), "b": (u, ())}, [(diffuse, "a b"), (diffuse, "b a")], repeat)


def wave3d(n: int, repeat: int) -> Workload:
    """Seven-point acoustic wave on a periodic cube whose size the kernel reads at run time."""

    def advance(now: F3, other: F3):
        for i, j, k in now:
            a, b, c = now.shape[0], now.shape[1], now.shape[2]
            around = (
                now[(i - 1) % a, j, k] + now[(i + 1) % a, j, k]
                + now[i, (j - 1) % b, k] + now[i, (j + 1) % b, k]
                + now[i, j, (k - 1) % c] + now[i, j, (k + 1) % c]
            )  # fmt: skip
            other[i, j, k] = 2 * now[i, j, k] - other[i, j, k] + 0.1 * (around - 6 * now[i, j, k])

    u = uniform(n, n, n)
    return Workload({"a": (u, ()), "b": (u, ())}, [(advance, "a b"), (advance, "b a")], repeat)


def verlet(n: int, repeat: int) -> Workload:
    """Velocity Verlet for n anharmonic oscillators, written as four element-wise kernels."""

    def kick(v: F1, f: F1):
        for i in v:
            v[i] += 0.005 * f[i]

    def drift(x: F1, v: F1):
        for i in x:
            x[i] += 0.01 * v[i]

    def force(f: F1, x: F1):
        for i in f:
            f[i] = -x[i] - 0.1 * x[i] ** 3

    arrays = {"x": (uniform(n), ()), "v": (zeros(n), ()), "f": (zeros(n), ())}
    return Workload(arrays, [(kick, "v f"), (drift, "x v"), (force, "f x"), (kick, "v f")], repeat)


def cg(n: int, repeat: int) -> Workload:
    """Conjugate gradients for a shifted Poisson problem; s holds r.r, p.Ap and the next r.r."""

    def apply(p: F2, q: F2):
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            q[i, j] = 4.001 * p[i, j] - p[i - 1, j] - p[i + 1, j] - p[i, j - 1] - p[i, j + 1]

    def dot_pq(p: F2, q: F2, s: F1):
        total = 0.0
        for i, j in p:
            ti.atomic_add(total, p[i, j] * q[i, j])
        s[1] = total

    def update(x: F2, r: F2, p: F2, q: F2, s: F1):
        for i, j in x:
            alpha = s[0] / (s[1] + 1e-20)
            x[i, j] += alpha * p[i, j]
            r[i, j] -= alpha * q[i, j]

    def dot_rr(r: F2, s: F1):
        total = 0.0
        for i, j in r:
            ti.atomic_add(total, r[i, j] * r[i, j])
        s[2] = total

    def turn(p: F2, r: F2, s: F1):
        for i, j in p:
            p[i, j] = r[i, j] + s[2] / (s[0] + 1e-20) * p[i, j]
        s[0] = s[2]

    r = np.pad(uniform(n - 2, n - 2, low=-1), 1)
    s = np.array([np.square(r, dtype=np.float64).sum(), 0, 0], np.float32)
    arrays = {"x": zeros(n, n), "r": r, "p": r, "q": zeros(n, n), "s": s}
    steps = [(apply, "p q"), (dot_pq, "p q s"), (update, "x r p q s"), (dot_rr, "r s"), (turn, "p r s")]
    return Workload({name: (value, ()) for name, value in arrays.items()}, steps, repeat)


def lbm(n: int, repeat: int) -> Workload:
    """D2Q9 lattice Boltzmann, pull scheme, on a periodic n x n lattice of nine-vectors."""
    cx, cy, weight = LBM_X, LBM_Y, LBM_WEIGHTS

    def stream_collide(src: vectors(9, 2), dst: vectors(9, 2)):
        for i, j in src:
            f = ti.Vector.zero(ti.f32, 9)
            rho, ux, uy = 0.0, 0.0, 0.0
            for k in ti.static(range(9)):
                f[k] = src[(i - cx[k]) % n, (j - cy[k]) % n][k]
                rho += f[k]
                ux += cx[k] * f[k]
                uy += cy[k] * f[k]
            ux /= rho
            uy /= rho
            for k in ti.static(range(9)):
                cu = 3 * (cx[k] * ux + cy[k] * uy)
                rest = weight[k] * rho * (1 + cu + 0.5 * cu * cu - 1.5 * (ux * ux + uy * uy))
                f[k] += 1.2 * (rest - f[k])
            dst[i, j] = f

    f0 = np.float32(weight) * uniform(n, n, 9, low=0.99, high=1.01)
    steps = [(stream_collide, "a b"), (stream_collide, "b a")]
    return Workload({"a": (f0, (9,)), "b": (f0, (9,))}, steps, repeat)


def mpm(count: int, cells: int, repeat: int) -> Workload:
    """MLS-MPM fluid: particles scatter to a grid with atomics and gather back."""
    h = 1 / cells
    dt = 0.0128 * h
    mat = ti.types.ndarray(dtype=ti.types.matrix(2, 2, ti.f32), ndim=1)

    def clear(mv: vectors(2, 2), m: F2):
        for i, j in m:
            mv[i, j] = ti.Vector([0.0, 0.0])
            m[i, j] = 0.0

    def scatter(x: vectors(2, 1), v: vectors(2, 1), c: mat, vol: F1, mv: vectors(2, 2), m: F2):
        for p in x:
            corner = ti.cast(x[p] / h - 0.5, ti.i32)
            d = x[p] / h - corner
            w = [0.5 * (1.5 - d) ** 2, 0.75 - (d - 1) ** 2, 0.5 * (d - 0.5) ** 2]
            pressure = 1600 * dt / (h * h) * (1 - vol[p])
            affine = c[p] + pressure * ti.Matrix.identity(ti.f32, 2)
            for a, b in ti.static(ti.ndrange(3, 3)):
                share = w[a][0] * w[b][1]
                node = ti.Vector([a, b])
                ti.atomic_add(mv[corner + node], share * (v[p] + affine @ ((node - d) * h)))
                ti.atomic_add(m[corner + node], share)

    def solve(mv: vectors(2, 2), m: F2):
        for i, j in m:
            u = mv[i, j] / ti.max(m[i, j], 1e-12)
            u[1] -= 9.8 * dt
            if (i < 3 and u[0] < 0) or (i > cells - 4 and u[0] > 0):
                u[0] = 0.0
            if (j < 3 and u[1] < 0) or (j > cells - 4 and u[1] > 0):
                u[1] = 0.0
            mv[i, j] = u

    def gather(x: vectors(2, 1), v: vectors(2, 1), c: mat, vol: F1, mv: vectors(2, 2)):
        for p in x:
            corner = ti.cast(x[p] / h - 0.5, ti.i32)
            d = x[p] / h - corner
            w = [0.5 * (1.5 - d) ** 2, 0.75 - (d - 1) ** 2, 0.5 * (d - 0.5) ** 2]
            speed = ti.Vector.zero(ti.f32, 2)
            gradient = ti.Matrix.zero(ti.f32, 2, 2)
            for a, b in ti.static(ti.ndrange(3, 3)):
                node = ti.Vector([a, b])
                part = w[a][0] * w[b][1] * mv[corner + node]
                speed += part
                gradient += 4 / h * part.outer_product(node - d)
            v[p] = speed
            c[p] = gradient
            x[p] += dt * speed
            vol[p] *= 1 + dt * gradient.trace()

    arrays = {
        "x": (uniform(count, 2, low=0.2, high=0.6), (2,)),
        "v": (uniform(count, 2, low=-0.5, high=0.0), (2,)),
        "c": (zeros(count, 2, 2), (2, 2)),
        "vol": (zeros(count) + 1, ()),
        "mv": (zeros(cells, cells, 2), (2,)),
        "m": (zeros(cells, cells), ()),
    }
    steps = [(clear, "mv m"), (scatter, "x v c vol mv m"), (solve, "mv m"), (gather, "x v c vol mv")]
    return Workload(arrays, steps, repeat)


def nbody(n: int, repeat: int) -> Workload:
    """All-pairs softened gravity."""

    def attract(x: vectors(3, 1), v: vectors(3, 1)):
        for i in x:
            pull = ti.Vector.zero(ti.f32, 3)
            for j in range(n):
                d = x[j] - x[i]
                pull += d * ti.rsqrt(d.norm_sqr() + 0.01) ** 3
            v[i] += 0.001 / n * pull

    def drift(x: vectors(3, 1), v: vectors(3, 1)):
        for i in x:
            x[i] += 0.001 * v[i]

    arrays = {"x": (uniform(n, 3), (3,)), "v": (zeros(n, 3), (3,))}
    return Workload(arrays, [(attract, "x v"), (drift, "x v")], repeat)


# name -> (function, arguments on CUDA, arguments on the CPU)
SUITE = {
    "heat_small": (heat, (256, 100), (64, 100)),
    "cg_small": (cg, (256, 50), (64, 50)),
    "mpm_small": (mpm, (8192, 128, 50), (1024, 32, 50)),
    "heat": (heat, (8192, 10), (2048, 10)),
    "wave3d": (wave3d, (400, 10), (160, 10)),
    "verlet": (verlet, (1 << 26, 10), (1 << 22, 10)),
    "cg": (cg, (4096, 10), (1024, 10)),
    "lbm": (lbm, (4096, 10), (512, 10)),
    "mpm": (mpm, (1 << 21, 1024, 10), (1 << 16, 256, 10)),
    "nbody": (nbody, (1 << 16, 1), (1 << 12, 1)),
}
