"""A column of water collapses in a unit box, by the moving-least-squares material point method. Its density is 1."""

import ti_runtime as ti

Vec, Mat = ti.types.vector(2, ti.f32), ti.types.matrix(2, 2, ti.f32)
Numbers, Vectors, Matrices = (ti.types.ndarray(dtype=element, ndim=1) for element in (ti.f32, Vec, Mat))
Grid, VectorGrid = (ti.types.ndarray(dtype=element, ndim=2) for element in (ti.f32, Vec))
Total, VectorTotal = (ti.types.ndarray(dtype=element, ndim=0) for element in (ti.f64, ti.types.vector(2, ti.f64)))

WALL = 3  # cells


@ti.func
def stencil(x, n):
    """The first of the 3 x 3 nodes around x, x's offset from it in cells, and the spline weights along each axis."""
    first = ti.min(ti.max(int(x * n - 0.5), 0), n - 3)  # on the grid even if too long a time step blows the water up
    d = x * n - first
    return first, d, [0.5 * (1.5 - d) ** 2, 0.75 - (d - 1) ** 2, 0.5 * (d - 0.5) ** 2]


@ti.kernel
def pour(position: Vectors, column: Vec, n: ti.i32):
    for p in position:
        position[p] = (WALL - 0.5) / n + column * ti.Vector([ti.random(), ti.random()])


@ti.kernel
def to_grid(
    position: Vectors, velocity: Vectors, gradient: Matrices, volume: Numbers,
    node_mass: Grid, node_momentum: VectorGrid, column: Vec, stiffness: ti.f32, dt: ti.f32,
):  # fmt: skip
    n, mass = node_mass.shape[0], column[0] * column[1] / position.shape[0]
    for i, j in node_mass:
        node_mass[i, j], node_momentum[i, j] = 0, Vec(0)
    for p in position:
        first, d, weights = stencil(position[p], n)
        pressure = stiffness * (1 - volume[p])
        affine = gradient[p] + 4 * n**2 * dt * pressure * ti.Matrix.identity(ti.f32, 2)
        for i, j in ti.static(ti.ndrange(3, 3)):
            node, share = first + ti.Vector([i, j]), mass * weights[i][0] * weights[j][1]
            node_mass[node] += share
            node_momentum[node] += share * (velocity[p] + affine @ (Vec(i, j) - d) / n)


@ti.kernel
def push(node_mass: Grid, node_momentum: VectorGrid, wall_impulse: VectorTotal, gravity: Vec, dt: ti.f32):
    for node in ti.grouped(node_mass):
        free = node_momentum[node] + dt * gravity * node_mass[node]
        blocked = (node < WALL) & (free < 0) | (node > node_mass.shape[0] - WALL) & (free > 0)
        node_momentum[node] = ti.select(blocked, 0, free)
        wall_impulse[None] -= ti.select(blocked, free, 0)


@ti.kernel
def to_particles(
    position: Vectors, velocity: Vectors, gradient: Matrices, volume: Numbers,
    node_mass: Grid, node_momentum: VectorGrid, dt: ti.f32,
):  # fmt: skip
    n = node_mass.shape[0]
    for p in position:
        first, d, weights = stencil(position[p], n)
        v, slope = Vec(0), Mat(0)
        for i, j in ti.static(ti.ndrange(3, 3)):
            node = first + ti.Vector([i, j])
            part = weights[i][0] * weights[j][1] * node_momentum[node] / ti.max(node_mass[node], 1e-30)
            v += part
            slope += 4 * n * part.outer_product(Vec(i, j) - d)
        velocity[p], gradient[p] = v, slope
        volume[p] = ti.min(volume[p] * (1 + dt * slope.trace()), 1)  # water bears no tension
        position[p] += dt * v


@ti.kernel
def measure(velocity: Vectors, node_mass: Grid, mass: Total, momentum: VectorTotal, column: Vec):
    mass[None], momentum[None] = 0, Vec(0)
    for i, j in node_mass:
        mass[None] += node_mass[i, j]
    for p in velocity:
        momentum[None] += velocity[p] * column[0] * column[1] / velocity.shape[0]
