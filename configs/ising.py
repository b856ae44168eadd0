"""The Ising model on a periodic square lattice, with J = k = 1, by Metropolis sampling."""

import ti_runtime as ti

Spins = ti.types.ndarray(dtype=ti.i8, ndim=2)
Total = ti.types.ndarray(dtype=ti.f64, ndim=0)


@ti.kernel
def flip(spins: Spins, colour: ti.i32, temperature: ti.f32):
    """Squares of one colour of a chessboard do not touch, so they can all flip at once."""
    n = spins.shape[0]
    for i, j in spins:
        if (i + j) % 2 != colour:
            continue
        around = spins[(i - 1) % n, j] + spins[(i + 1) % n, j] + spins[i, (j - 1) % n] + spins[i, (j + 1) % n]
        if ti.random() < ti.exp(-2 * spins[i, j] * around / temperature):
            spins[i, j] = -spins[i, j]


@ti.kernel
def measure(spins: Spins, magnetisation: Total):
    total = 0
    for i, j in spins:
        total += spins[i, j]
    magnetisation[None] = abs(total) / spins.shape[0] ** 2
