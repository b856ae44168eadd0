"""The reaction u + 2v -> 3v in a periodic dish that is fed with u. Lengths are in cells."""

import ti_runtime as ti

Dish = ti.types.ndarray(dtype=ti.f32, ndim=2)

DIFFUSION_U, DIFFUSION_V = 0.2, 0.1


@ti.func
def laplacian(a: ti.template(), i, j):
    n = a.shape[0]
    return a[(i - 1) % n, j] + a[(i + 1) % n, j] + a[i, (j - 1) % n] + a[i, (j + 1) % n] - 4 * a[i, j]


@ti.kernel
def inoculate(u: Dish, v: Dish):
    for i, j in u:
        inside = max(abs(i - u.shape[0] // 2), abs(j - u.shape[1] // 2)) < 10
        u[i, j] = 1 - 0.5 * inside
        v[i, j] = (0.2 + 0.1 * ti.random()) * inside


@ti.kernel
def react(u: Dish, v: Dish, next_u: Dish, next_v: Dish, feed: ti.f32, kill: ti.f32):
    for i, j in u:
        reaction = u[i, j] * v[i, j] ** 2
        next_u[i, j] = u[i, j] + DIFFUSION_U * laplacian(u, i, j) - reaction + feed * (1 - u[i, j])
        grown = v[i, j] + DIFFUSION_V * laplacian(v, i, j) + reaction - (feed + kill) * v[i, j]
        next_v[i, j] = 0 if abs(grown) < 1e-20 else grown  # a CPU is very slow with the smallest floats
