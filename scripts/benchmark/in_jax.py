"""The reference workloads as a user of JAX writes them: one jitted loop over a step, with donated buffers.

A step takes the arrays by name and returns the new ones. XLA may gain or lose when the loop is unrolled, so both are
timed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from workloads import LBM_WEIGHTS, LBM_X, LBM_Y, Prepared, Workload

State = dict[str, Any]


def _around(u: jax.Array) -> jax.Array:
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]


def heat(a: jax.Array, b: jax.Array) -> State:
    def diffuse(u: jax.Array) -> jax.Array:
        return u + jnp.pad(0.2 * (_around(u) - 4 * u[1:-1, 1:-1]), 1)

    b = diffuse(a)
    return {"a": diffuse(b), "b": b}


def wave3d(a: jax.Array, b: jax.Array) -> State:
    def advance(now: jax.Array, other: jax.Array) -> jax.Array:
        near = sum(jnp.roll(now, shift, axis) for axis in range(3) for shift in (1, -1))
        return 2 * now - other + 0.1 * (near - 6 * now)

    b = advance(a, b)
    return {"a": advance(b, a), "b": b}


def verlet(x: jax.Array, v: jax.Array, f: jax.Array) -> State:
    v = v + 0.005 * f
    x = x + 0.01 * v
    f = -x - 0.1 * x**3
    return {"x": x, "v": v + 0.005 * f, "f": f}


def cg(x: jax.Array, r: jax.Array, p: jax.Array, q: jax.Array, s: jax.Array) -> State:
    q = jnp.pad(4.001 * p[1:-1, 1:-1] - _around(p), 1)
    pq = (p * q).sum()
    alpha = s[0] / (pq + 1e-20)
    r = r - alpha * q
    rr = (r * r).sum()
    return {"x": x + alpha * p, "r": r, "p": r + rr / (s[0] + 1e-20) * p, "q": q, "s": jnp.stack([rr, pq, rr])}


def lbm(a: list[jax.Array], b: list[jax.Array]) -> State:
    def collide(src: list[jax.Array]) -> list[jax.Array]:
        f = [jnp.roll(plane, shift, (0, 1)) for plane, *shift in zip(src, LBM_X, LBM_Y, strict=True)]
        rho = sum(f)
        ux, uy = (sum(c * g for c, g in zip(axis, f, strict=True) if c) / rho for axis in (LBM_X, LBM_Y))
        cu = [3 * (LBM_X[k] * ux + LBM_Y[k] * uy) for k in range(9)]
        rest = [LBM_WEIGHTS[k] * rho * (1 + cu[k] + 0.5 * cu[k] ** 2 - 1.5 * (ux * ux + uy * uy)) for k in range(9)]
        return jax.lax.optimization_barrier([f[k] + 1.2 * (rest[k] - f[k]) for k in range(9)])

    b = collide(a)
    return {"a": collide(b), "b": b}


def mpm(x: list[jax.Array], v: list[jax.Array], c: list[jax.Array], vol: jax.Array, mv: Any, m: jax.Array) -> State:
    cells = len(m)
    h = 1 / cells
    dt = 0.0128 * h
    corner = [(part / h - 0.5).astype(jnp.int32) for part in x]
    d = [part / h - low for part, low in zip(x, corner, strict=True)]
    w = [jnp.stack([0.5 * (1.5 - part) ** 2, 0.75 - (part - 1) ** 2, 0.5 * (part - 0.5) ** 2]) for part in d]
    a, b = np.indices((3, 3), np.int32).reshape(2, 9, 1)  # all that follows has a row for each of the nine nodes
    share, arm = (w[0][:, None] * w[1]).reshape(9, -1), [a - d[0], b - d[1]]
    node = (corner[0] + a) * cells + corner[1] + b

    pressure = 1600 * dt / (h * h) * (1 - vol)
    given = [share * (v[k] + h * (c[2 * k] * arm[0] + c[2 * k + 1] * arm[1] + pressure * arm[k])) for k in range(2)]
    *momentum, mass = (jnp.zeros(cells**2).at[node].add(part, mode="promise_in_bounds") for part in (*given, share))
    m, speeds = mass.reshape(cells, cells), []
    for k, part in enumerate(momentum):
        u, at = part.reshape(m.shape) / jnp.maximum(m, 1e-12) - 9.8 * dt * k, jnp.indices(m.shape)[k]
        speeds.append(jnp.where(((at < 3) & (u < 0)) | ((at > cells - 4) & (u > 0)), 0, u))

    taken = [share * u.reshape(-1).at[node].get(mode="promise_in_bounds") for u in speeds]
    v = [part.sum(0) for part in taken]
    c = [4 / h * (part * along).sum(0) for part in taken for along in arm]
    x = [part + dt * speed for part, speed in zip(x, v, strict=True)]
    return {"x": x, "v": v, "c": c, "vol": vol * (1 + dt * (c[0] + c[3])), "mv": speeds, "m": m}


def nbody(x: list[jax.Array], v: list[jax.Array]) -> State:
    d = [part[None, :] - part[:, None] for part in x]
    weight = jax.lax.rsqrt(d[0] ** 2 + d[1] ** 2 + d[2] ** 2 + 0.01) ** 3
    v = [speed + 0.001 / len(speed) * (part * weight).sum(1) for speed, part in zip(v, d, strict=True)]
    return {"x": [part + 0.001 * speed for part, speed in zip(x, v, strict=True)], "v": v}


STEPS = {step.__name__: step for step in (heat, wave3d, verlet, cg, lbm, mpm, nbody)}


def _by_component(value: np.ndarray, element: tuple[int, ...]) -> Any:
    """XLA does best with an array for each component."""
    flat = value.reshape(*value.shape[: value.ndim - len(element)], -1)
    return [part.copy() for part in np.moveaxis(flat, -1, 0)] if element else value.copy()


def _upload(step: Callable[..., State], work: Workload, arch: str, unroll: int) -> Callable[[], Prepared]:
    state = jax.device_put({name: _by_component(*each) for name, each in work.arrays.items()}, jax.devices(arch)[0])
    jax.block_until_ready(state)

    def turn(_: int, arrays: State) -> State:
        # Unrolled stencils would be fused into each other, and their points computed many times over.
        return step(**arrays) if unroll == 1 or step is verlet else jax.lax.optimization_barrier(step(**arrays))

    loop = jax.jit(lambda arrays: jax.lax.fori_loop(0, work.repeat, turn, arrays, unroll=unroll), donate_argnums=0)
    return lambda: Prepared(
        lambda: state.update(jax.block_until_ready(loop(state))), lambda name: np.array(state[name])
    )


def ways(kind: str, work: Workload, arch: str) -> dict[str, Callable[[], Callable[[], Prepared]]]:
    unrolls = {"loop": 1} | ({"unrolled": min(work.repeat, 10)} if work.repeat > 1 else {})
    return {name: partial(_upload, STEPS[kind], work, arch, unroll) for name, unroll in unrolls.items()}
