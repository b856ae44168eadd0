"""The reference workloads as a user of Warp writes them. On a GPU they replay a captured graph.

Grids are launched flat and their indices found with constant divisors, as Warp's own divide by 64-bit variables.
Kernels are timed with and without Warp's grid-stride loop.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import warp as wp
from workloads import LBM_WEIGHTS, LBM_X, LBM_Y, Prepared, Workload

F1, F2, F3 = wp.array(dtype=float), wp.array2d(dtype=float), wp.array3d(dtype=float)
V2, V3, M2, G2 = wp.array(dtype=wp.vec2), wp.array(dtype=wp.vec3), wp.array(dtype=wp.mat22), wp.array2d(dtype=wp.vec2)
ELEMENTS = {(2,): wp.vec2, (3,): wp.vec3, (2, 2): wp.mat22}

Arrays = dict[str, wp.array]
Launches = list[tuple[Any, int, str]]  # (kernel, threads, argument names)


def heat(kernel: Any, arrays: Arrays) -> Launches:
    inner = len(arrays["a"]) - 2

    @kernel
    def diffuse(src: F2, dst: F2):
        t = wp.tid()
        i, j = t // inner + 1, t % inner + 1
        around = src[i - 1, j] + src[i + 1, j] + src[i, j - 1] + src[i, j + 1]
        dst[i, j] = src[i, j] + 0.2 * (around - 4.0 * src[i, j])

    return [(diffuse, inner**2, "a b"), (diffuse, inner**2, "b a")]


def wave3d(kernel: Any, arrays: Arrays) -> Launches:
    n = len(arrays["a"])

    @kernel
    def advance(now: F3, other: F3):
        t = wp.tid()
        i, j, k = t // (n * n), t // n % n, t % n
        near = now[(i + n - 1) % n, j, k] + now[(i + 1) % n, j, k] + now[i, (j + n - 1) % n, k]
        near += now[i, (j + 1) % n, k] + now[i, j, (k + n - 1) % n] + now[i, j, (k + 1) % n]
        other[i, j, k] = 2.0 * now[i, j, k] - other[i, j, k] + 0.1 * (near - 6.0 * now[i, j, k])

    return [(advance, n**3, "a b"), (advance, n**3, "b a")]


def verlet(kernel: Any, arrays: Arrays) -> Launches:
    n = len(arrays["x"])

    @kernel
    def kick(v: F1, f: F1):
        i = wp.tid()
        v[i] = v[i] + 0.005 * f[i]

    @kernel
    def drift(x: F1, v: F1):
        i = wp.tid()
        x[i] = x[i] + 0.01 * v[i]

    @kernel
    def force(f: F1, x: F1):
        i = wp.tid()
        f[i] = -x[i] - 0.1 * x[i] * x[i] * x[i]

    return [(kick, n, "v f"), (drift, n, "x v"), (force, n, "f x"), (kick, n, "v f")]


def cg(kernel: Any, arrays: Arrays) -> Launches:
    n = len(arrays["x"])

    @kernel
    def apply(p: F2, q: F2, s: F1):
        t = wp.tid()
        i, j = t // (n - 2) + 1, t % (n - 2) + 1
        q[i, j] = 4.001 * p[i, j] - p[i - 1, j] - p[i + 1, j] - p[i, j - 1] - p[i, j + 1]
        if t == 0:
            s[1] = 0.0
            s[2] = 0.0

    def dot(slot: int) -> Any:
        @kernel
        def by_block(p: F2, q: F2, s: F1):
            t = wp.tid()
            total = float(0.0)  # noqa: UP018
            for k in range(8):  # so that fewer blocks contend for the sum
                i, j = t // n * 8 + k, t % n
                total += p[i, j] * q[i, j]
            wp.tile_atomic_add(s, wp.tile_sum(wp.tile(total)), offset=slot)

        return by_block

    @kernel
    def update(x: F2, r: F2, p: F2, q: F2, s: F1):
        t = wp.tid()
        i, j, alpha = t // n, t % n, s[0] / (s[1] + 1e-20)
        x[i, j] = x[i, j] + alpha * p[i, j]
        r[i, j] = r[i, j] - alpha * q[i, j]

    @kernel
    def turn(p: F2, r: F2, s: F1):
        t = wp.tid()
        i, j = t // n, t % n
        p[i, j] = r[i, j] + s[2] / (s[0] + 1e-20) * p[i, j]

    @kernel
    def carry(s: F1):
        s[0] = s[2]

    first = [(apply, (n - 2) ** 2, "p q s"), (dot(1), n * n // 8, "p q s"), (update, n * n, "x r p q s")]
    return [*first, (dot(2), n * n // 8, "r r s"), (turn, n * n, "p r s"), (carry, 1, "s")]


def lbm(kernel: Any, arrays: Arrays) -> Launches:
    n, vec9 = arrays["a"].shape[-1], wp.types.vector(9, float)

    @kernel
    def collide(src: F3, dst: F3):
        t = wp.tid()
        i, j, f = t // n, t % n, vec9()
        rho, ux, uy = 0.0, 0.0, 0.0
        for k in range(wp.static(9)):
            f[k] = src[k, (i + wp.static(n - LBM_X[k])) % n, (j + wp.static(n - LBM_Y[k])) % n]
            rho += f[k]
            ux += wp.static(float(LBM_X[k])) * f[k]
            uy += wp.static(float(LBM_Y[k])) * f[k]
        ux /= rho
        uy /= rho
        for k in range(wp.static(9)):
            cu = wp.static(3.0 * LBM_X[k]) * ux + wp.static(3.0 * LBM_Y[k]) * uy
            rest = wp.static(LBM_WEIGHTS[k]) * rho * (1.0 + cu + 0.5 * cu * cu - 1.5 * (ux * ux + uy * uy))
            dst[k, i, j] = f[k] + 1.2 * (rest - f[k])

    return [(collide, n * n, "a b"), (collide, n * n, "b a")]


def mpm(kernel: Any, arrays: Arrays) -> Launches:
    n, cells = len(arrays["x"]), len(arrays["m"])
    h = 1 / cells
    dt = 0.0128 * h

    @wp.func
    def spline(d: float):
        return wp.vec3(0.5 * (1.5 - d) * (1.5 - d), 0.75 - (d - 1.0) * (d - 1.0), 0.5 * (d - 0.5) * (d - 0.5))

    @kernel
    def clear(mv: G2, m: F2):
        t = wp.tid()
        mv[t // cells, t % cells] = wp.vec2()
        m[t // cells, t % cells] = 0.0

    @kernel
    def scatter(x: V2, v: V2, c: M2, vol: F1, mv: G2, m: F2):
        p = wp.tid()
        at, speed = x[p] / h, v[p]
        i, j = int(at[0] - 0.5), int(at[1] - 0.5)
        d = at - wp.vec2(float(i), float(j))
        wx, wy = spline(d[0]), spline(d[1])
        affine = c[p] + 1600.0 * dt / (h * h) * (1.0 - vol[p]) * wp.identity(2, dtype=float)
        for a in range(3):
            for b in range(3):
                share = wx[a] * wy[b]
                wp.atomic_add(mv, i + a, j + b, share * (speed + affine @ ((wp.vec2(float(a), float(b)) - d) * h)))
                wp.atomic_add(m, i + a, j + b, share)

    @kernel
    def solve(mv: G2, m: F2):
        t = wp.tid()
        i, j = t // cells, t % cells
        u = mv[i, j] / wp.max(m[i, j], 1e-12) - wp.vec2(0.0, 9.8 * dt)
        if (i < 3 and u[0] < 0.0) or (i > cells - 4 and u[0] > 0.0):
            u[0] = 0.0
        if (j < 3 and u[1] < 0.0) or (j > cells - 4 and u[1] > 0.0):
            u[1] = 0.0
        mv[i, j] = u

    @kernel
    def gather(x: V2, v: V2, c: M2, vol: F1, mv: G2):
        p = wp.tid()
        at = x[p] / h
        i, j = int(at[0] - 0.5), int(at[1] - 0.5)
        d = at - wp.vec2(float(i), float(j))
        wx, wy = spline(d[0]), spline(d[1])
        speed, gradient = wp.vec2(), wp.mat22()
        for a in range(3):
            for b in range(3):
                part = wx[a] * wy[b] * mv[i + a, j + b]
                speed += part
                gradient += 4.0 / h * wp.outer(part, wp.vec2(float(a), float(b)) - d)
        v[p] = speed
        c[p] = gradient
        x[p] = x[p] + dt * speed
        vol[p] = vol[p] * (1.0 + dt * wp.trace(gradient))

    to_grid = [(clear, cells**2, "mv m"), (scatter, n, "x v c vol mv m")]
    return [*to_grid, (solve, cells**2, "mv m"), (gather, n, "x v c vol mv")]


def nbody(kernel: Any, arrays: Arrays) -> Launches:
    n = len(arrays["x"])

    @kernel
    def attract(x: V3, v: V3):
        i = wp.tid()
        here, pull = x[i], wp.vec3()
        for j in range(n):
            d = x[j] - here
            inverse = 1.0 / wp.sqrt(wp.length_sq(d) + 0.01)
            pull += d * (inverse * inverse * inverse)
        v[i] = v[i] + wp.static(0.001 / n) * pull

    @kernel
    def drift(x: V3, v: V3):
        i = wp.tid()
        x[i] = x[i] + 0.001 * v[i]

    return [(attract, n, "x v"), (drift, n, "x v")]


STEPS = {step.__name__: step for step in (heat, wave3d, verlet, cg, lbm, mpm, nbody)}


def _on_device(value: np.ndarray, element: tuple[int, ...], arch: str) -> wp.array:
    """A long vector is stored component by component."""
    if element and element not in ELEMENTS:
        value = np.moveaxis(value, -1, 0)
    return wp.array(np.array(value, order="C"), dtype=ELEMENTS.get(element, float), device=arch)


def _upload(kind: str, work: Workload, arch: str, grid_stride: bool) -> Callable[[], Prepared]:
    arrays = {name: _on_device(*each, arch) for name, each in work.arrays.items()}
    wp.synchronize()

    def prepare() -> Prepared:
        options = {"module": "unique", "enable_backward": False, "module_options": {"fast_math": True}}
        launches = STEPS[kind](wp.kernel(grid_stride=grid_stride, **options), arrays)

        def launch_all() -> None:
            for kernel, threads, names in launches * work.repeat:
                wp.launch(kernel, threads, [arrays[name] for name in names.split()], device=arch)

        start = launch_all
        if arch == "cuda":
            with wp.ScopedCapture(device=arch) as capture:
                launch_all()
            start = partial(wp.capture_launch, capture.graph)
        return Prepared(lambda: (start(), wp.synchronize()), lambda name: arrays[name].numpy())

    return prepare


def ways(kind: str, work: Workload, arch: str) -> dict[str, Callable[[], Callable[[], Prepared]]]:
    strides = {"grid_stride": True} | ({"thread_for_each": False} if arch == "cuda" else {})
    return {name: partial(_upload, kind, work, arch, grid_stride) for name, grid_stride in strides.items()}
