"""Incompressible flow in a periodic square of side 2 pi, as the Fourier modes of its vorticity.

Derivatives are taken among the modes and products on the grid. The top third of the modes stays empty, so that products
do not alias. A time step is the classical Runge-Kutta scheme, with an exact factor for the viscosity.
"""

import ti_runtime as ti

Complex = ti.types.vector(2, ti.f64)
Modes, Grid = (ti.types.ndarray(dtype=element, ndim=2) for element in (Complex, ti.f64))
ModesOfFour, GridsOfFour = (ti.types.ndarray(dtype=element, ndim=3) for element in (Complex, ti.f64))
Stage, Total = (ti.types.ndarray(dtype=element, ndim=0) for element in (ti.i32, ti.f64))

to_modes, to_grid, to_grids = ti.algorithms.rfft, ti.algorithms.irfft, ti.algorithms.irfft.along(1, 2)


@ti.func
def wavenumber(i, j, n):
    return Complex((i + n // 2) % n - n // 2, j)


@ti.func
def is_kept(k, n):
    return 3 * abs(k.x) < n and 3 * k.y < n and k.any()


@ti.kernel
def stir(w: Modes, peak: ti.f64):
    """White noise, filtered to a band of wavenumbers."""
    n = w.shape[0]
    for i, j in w:
        size = wavenumber(i, j, n).norm() / peak
        w[i, j] *= 4 * n / peak * size**2 * ti.exp(-(size**2))


@ti.kernel
def noise(vorticity: Grid):
    for i, j in vorticity:
        vorticity[i, j] = ti.randn(ti.f64)


@ti.kernel
def begin(w: Modes, trial: Modes):
    for i, j in w:
        w[i, j] *= is_kept(wavenumber(i, j, w.shape[0]), w.shape[0])
        trial[i, j] = w[i, j]


@ti.kernel
def differentiate(trial: Modes, parts: ModesOfFour):
    """The velocity, and the gradient of the vorticity."""
    for i, j in trial:
        k, turned = wavenumber(i, j, trial.shape[0]), Complex(-trial[i, j].y, trial[i, j].x)
        stream = turned / ti.max(k.norm_sqr(), 1)
        parts[0, i, j], parts[1, i, j] = k.y * stream, -k.x * stream
        parts[2, i, j], parts[3, i, j] = k.x * turned, k.y * turned


@ti.kernel
def carry(grids: GridsOfFour, change: Grid, drift: Complex):
    for i, j in change:
        change[i, j] = -(grids[0, i, j] + drift.x) * grids[2, i, j] - (grids[1, i, j] + drift.y) * grids[3, i, j]


@ti.kernel
def runge_kutta(w: Modes, trial: Modes, total: Modes, rate: Modes, stage: Stage, viscosity: ti.f64, dt: ti.f64):
    for i, j in w:
        k = wavenumber(i, j, w.shape[0])
        half = ti.exp(-viscosity * k.norm_sqr() * dt / 2)
        push = dt * rate[i, j] * is_kept(k, w.shape[0])
        if stage[None] == 0:
            total[i, j], trial[i, j] = half**2 * push, half * (w[i, j] + push / 2)
        elif stage[None] == 1:
            total[i, j], trial[i, j] = total[i, j] + 2 * half * push, half * w[i, j] + push / 2
        elif stage[None] == 2:
            total[i, j], trial[i, j] = total[i, j] + 2 * half * push, half**2 * w[i, j] + half * push
        else:
            w[i, j] = half**2 * w[i, j] + (total[i, j] + push) / 6
            trial[i, j] = w[i, j]
    stage[None] = (stage[None] + 1) % 4


@ti.kernel
def measure(w: Modes, energy: Total, enstrophy: Total):
    """Both are means over the square. Each mode off the axis stands for its mirror image too."""
    n = w.shape[0]
    energy[None], enstrophy[None] = 0, 0
    for i, j in w:
        power = (w[i, j] / n**2).norm_sqr() * (1 if j else 0.5)
        energy[None] += power / ti.max(wavenumber(i, j, n).norm_sqr(), 1)
        enstrophy[None] += power
