"""Lattice Boltzmann flow (D2Q9, one relaxation time) in a square box whose lid slides. Lengths are in cells."""

import ti_runtime as ti

Populations = ti.types.ndarray(dtype=ti.types.vector(9, ti.f32), ndim=2)
Velocities = ti.types.ndarray(dtype=ti.types.vector(2, ti.f32), ndim=2)

DIRECTIONS = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
OPPOSITE = [DIRECTIONS.index((-x, -y)) for x, y in DIRECTIONS]
WEIGHTS = [4 / 9] + 4 * [1 / 9] + 4 * [1 / 36]


@ti.func
def flow(f):
    momentum = ti.Vector([0.0, 0.0])
    for k in ti.static(range(9)):
        momentum += f[k] * ti.Vector(DIRECTIONS[k])
    return momentum / f.sum()


@ti.func
def equilibrium(density, u):
    along = ti.Vector([x * u[0] + y * u[1] for x, y in DIRECTIONS])
    return density * ti.Vector(WEIGHTS) * (1 + 3 * along + 4.5 * along**2 - 1.5 * u.norm_sqr())


@ti.kernel
def at_rest(f: Populations):
    for i, j in f:
        f[i, j] = ti.Vector(WEIGHTS)


@ti.kernel
def stream_and_collide(src: Populations, dst: Populations, reynolds: ti.f32, lid: ti.f32):
    n = src.shape[0]
    relaxation_time = 0.5 + 3 * lid * n / reynolds
    for i, j in src:
        f = ti.Vector.zero(ti.f32, 9)
        for k in ti.static(range(9)):
            x, y = i - DIRECTIONS[k][0], j - DIRECTIONS[k][1]
            if 0 <= x < n and 0 <= y < n:
                f[k] = src[x, y][k]
            else:  # it bounced off a wall, and the lid dragged it along
                f[k] = src[i, j][OPPOSITE[k]] + (y == n) * 6 * WEIGHTS[k] * DIRECTIONS[k][0] * lid
        dst[i, j] = f + (equilibrium(f.sum(), flow(f)) - f) / relaxation_time


@ti.kernel
def measure(f: Populations, velocity: Velocities, lid: ti.f32):
    for i, j in f:
        velocity[i, j] = flow(f[i, j]) / lid
