"""Moments of the magnetisation of the Ising model on a periodic square lattice, with J = k = 1."""

import ti_runtime as ti

Spins = ti.types.ndarray(dtype=ti.i8, ndim=2)
Mean = ti.types.ndarray(dtype=ti.f64, ndim=0)


@ti.kernel
def clear(m2: Mean, m4: Mean):
    m2[None] = 0
    m4[None] = 0


@ti.kernel
def heat_bath(spins: Spins, colour: ti.i32, temperature: ti.f32):
    """Draws each spin on one colour of a chessboard anew, in the field of its neighbours on the other."""
    n = spins.shape[0]
    for i, half in ti.ndrange(n, n // 2):
        j = 2 * half + (i + colour) % 2
        field = spins[(i - 1) % n, j] + spins[(i + 1) % n, j] + spins[i, (j - 1) % n] + spins[i, (j + 1) % n]
        spins[i, j] = ti.i8(1 if ti.random() * (1 + ti.exp(-2 * field / temperature)) < 1 else -1)


@ti.kernel
def add_moments(spins: Spins, m2: Mean, m4: Mean, weight: ti.f64):
    total = 0
    for i, j in spins:
        total += spins[i, j]
    square = (ti.f64(total) / spins.shape[0] ** 2) ** 2
    m2[None] += weight * square
    m4[None] += weight * square**2
