"""Programs of several stencils each, written as textbooks and published codes write them."""

import numpy as np
from workloads import F1, F2, F3, Workload, ti, uniform, vectors, zeros


def _scalars(**arrays: np.ndarray) -> dict[str, tuple[np.ndarray, tuple[int, ...]]]:
    return {name: (value, ()) for name, value in arrays.items()}


def fdtd(n: int, repeat: int) -> Workload:
    """Yee's scheme in 2-D: three stencils that update their arrays in place."""

    def advance_hx(hx: F2, e: F2):
        for i, j in hx:
            if j < n - 1:
                hx[i, j] -= 0.5 * (e[i, j + 1] - e[i, j])

    def advance_hy(hy: F2, e: F2):
        for i, j in hy:
            if i < n - 1:
                hy[i, j] += 0.5 * (e[i + 1, j] - e[i, j])

    def advance_e(e: F2, hx: F2, hy: F2):
        for i, j in e:
            if i > 0 and j > 0:
                e[i, j] += 0.5 * (hy[i, j] - hy[i - 1, j] - hx[i, j] + hx[i, j - 1])

    steps = [(advance_hx, "hx e"), (advance_hy, "hy e"), (advance_e, "e hx hy")]
    return Workload(_scalars(e=uniform(n, n), hx=zeros(n, n), hy=zeros(n, n)), steps, repeat)


def shallow_water(rows: int, columns: int, repeat: int) -> Workload:
    """Waves over a seabed on a staggered grid, with upwind fluxes in arrays of their own, and loops for the walls."""

    def accelerate(u: F2, v: F2, eta: F2):
        for i, j in ti.ndrange((1, rows), columns):
            u[i, j] -= 0.2 * (eta[i, j] - eta[i - 1, j])
        for i, j in ti.ndrange(rows, (1, columns)):
            v[i, j] -= 0.2 * (eta[i, j] - eta[i, j - 1])

    def walls(u: F2, v: F2):
        for j in range(columns):
            u[0, j] = 0.0
            u[rows, j] = 0.0
        for i in range(rows):
            v[i, 0] = 0.0
            v[i, columns] = 0.0

    def fluxes(fx: F2, fy: F2, u: F2, v: F2, eta: F2, depth: F2):
        for i, j in ti.ndrange((1, rows), columns):
            fx[i, j] = u[i, j] * (eta[i - 1, j] + depth[i - 1, j] if u[i, j] > 0 else eta[i, j] + depth[i, j])
        for i, j in ti.ndrange(rows, (1, columns)):
            fy[i, j] = v[i, j] * (eta[i, j - 1] + depth[i, j - 1] if v[i, j] > 0 else eta[i, j] + depth[i, j])

    def rise(eta: F2, fx: F2, fy: F2):
        for i, j in eta:
            eta[i, j] -= 0.2 * (fx[i + 1, j] - fx[i, j] + fy[i, j + 1] - fy[i, j])

    across, along = zeros(rows + 1, columns), zeros(rows, columns + 1)
    eta, depth = uniform(rows, columns, high=0.1), uniform(rows, columns, low=1, high=2)[::-1].copy()
    steps = [(accelerate, "u v eta"), (walls, "u v"), (fluxes, "fx fy u v eta depth"), (rise, "eta fx fy")]
    return Workload(_scalars(eta=eta, depth=depth, u=across, v=along, fx=across, fy=along), steps, repeat)


def cahn_hilliard(n: int, repeat: int) -> Workload:
    """Spinodal decomposition on a periodic square: a chemical potential, its Laplacian, and a copy back."""

    def potential(mu: F2, c: F2):
        for i, j in c:
            around = c[(i - 1) % n, j] + c[(i + 1) % n, j] + c[i, (j - 1) % n] + c[i, (j + 1) % n]
            mu[i, j] = c[i, j] ** 3 - c[i, j] - 0.5 * (around - 4 * c[i, j])

    def diffuse(new: F2, c: F2, mu: F2):
        for i, j in c:
            around = mu[(i - 1) % n, j] + mu[(i + 1) % n, j] + mu[i, (j - 1) % n] + mu[i, (j + 1) % n]
            new[i, j] = c[i, j] + 0.01 * (around - 4 * mu[i, j])

    def copy(c: F2, new: F2):
        for i, j in c:
            c[i, j] = new[i, j]

    arrays = _scalars(c=uniform(n, n, low=-0.5, high=0.5), mu=zeros(n, n), new=zeros(n, n))
    return Workload(arrays, [(potential, "mu c"), (diffuse, "new c mu"), (copy, "c new")], repeat)


def red_black(n: int, repeat: int) -> Workload:
    """Over-relaxation of a Poisson problem in place, by colours, with a loop that mirrors the walls."""

    def sweep(colour: int):
        def relax(p: F2, source: F2):
            for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
                if (i + j) % 2 == colour:
                    mean = 0.25 * (p[i - 1, j] + p[i + 1, j] + p[i, j - 1] + p[i, j + 1] - source[i, j])
                    p[i, j] += 1.7 * (mean - p[i, j])

        return relax

    def mirror(p: F2):
        for k in range(1, n - 1):
            p[0, k] = p[1, k]
            p[n - 1, k] = p[n - 2, k]
            p[k, 0] = p[k, 1]
            p[k, n - 1] = p[k, n - 2]

    steps = [(sweep(0), "p source"), (sweep(1), "p source"), (mirror, "p")]
    return Workload(_scalars(p=zeros(n, n), source=uniform(n, n, low=-1)), steps, repeat)


def elastic(rows: int, columns: int, repeat: int) -> Workload:
    """Seismic waves by velocity and stress, to fourth order in space, with a source that follows a clock."""

    def stress(s: vectors(3, 2), v: vectors(2, 2), modulus: F2):
        for i, j in ti.ndrange((2, rows - 2), (2, columns - 2)):
            xx = 1.125 * (v[i, j][0] - v[i - 1, j][0]) - (v[i + 1, j][0] - v[i - 2, j][0]) / 24
            zz = 1.125 * (v[i, j][1] - v[i, j - 1][1]) - (v[i, j + 1][1] - v[i, j - 2][1]) / 24
            xz = 1.125 * (v[i, j + 1][0] - v[i, j][0]) - (v[i, j + 2][0] - v[i, j - 1][0]) / 24
            zx = 1.125 * (v[i + 1, j][1] - v[i, j][1]) - (v[i + 2, j][1] - v[i - 1, j][1]) / 24
            s[i, j] += 0.2 * modulus[i, j] * ti.Vector([3 * xx + zz, xx + 3 * zz, xz + zx])

    def shoot(s: vectors(3, 2), time: F1):
        time[0] += 0.2
        s[rows // 2, columns // 3][0] += ti.sin(time[0])

    def velocity(v: vectors(2, 2), s: vectors(3, 2)):
        for i, j in ti.ndrange((2, rows - 2), (2, columns - 2)):
            xx = 1.125 * (s[i + 1, j][0] - s[i, j][0]) - (s[i + 2, j][0] - s[i - 1, j][0]) / 24
            zz = 1.125 * (s[i, j + 1][1] - s[i, j][1]) - (s[i, j + 2][1] - s[i, j - 1][1]) / 24
            xz = 1.125 * (s[i, j][2] - s[i, j - 1][2]) - (s[i, j + 1][2] - s[i, j - 2][2]) / 24
            zx = 1.125 * (s[i, j][2] - s[i - 1, j][2]) - (s[i + 1, j][2] - s[i - 2, j][2]) / 24
            v[i, j] += 0.2 * ti.Vector([xx + xz, zx + zz])

    arrays = {"s": (zeros(rows, columns, 3), (3,)), "v": (uniform(rows, columns, 2, low=-1), (2,))}
    arrays |= _scalars(modulus=uniform(rows, columns, low=0.5), time=zeros(1))
    return Workload(arrays, [(stress, "s v modulus"), (shoot, "s time"), (velocity, "v s")], repeat)


def acoustic3d(n: int, repeat: int) -> Workload:
    """Sound in a box by pressure and velocity, each in place."""

    def velocity(u: F3, v: F3, w: F3, p: F3):
        for i, j, k in ti.ndrange(n - 1, n - 1, n - 1):
            u[i, j, k] -= 0.4 * (p[i + 1, j, k] - p[i, j, k])
            v[i, j, k] -= 0.4 * (p[i, j + 1, k] - p[i, j, k])
            w[i, j, k] -= 0.4 * (p[i, j, k + 1] - p[i, j, k])

    def pressure(p: F3, u: F3, v: F3, w: F3):
        for i, j, k in ti.ndrange((1, n), (1, n), (1, n)):
            spread = u[i, j, k] - u[i - 1, j, k] + v[i, j, k] - v[i, j - 1, k] + w[i, j, k] - w[i, j, k - 1]
            p[i, j, k] -= 0.4 * spread

    arrays = _scalars(p=uniform(n, n, n, low=-1), u=zeros(n, n, n), v=zeros(n, n, n), w=zeros(n, n, n))
    return Workload(arrays, [(velocity, "u v w p"), (pressure, "p u v w")], repeat)


# name -> (function, arguments on CUDA, arguments on the CPU)
STENCILS = {
    "fdtd": (fdtd, (5000, 10), (1000, 10)),
    "shallow_water": (shallow_water, (4000, 3000, 20), (1400, 1000, 20)),
    "cahn_hilliard": (cahn_hilliard, (4096, 20), (2048, 20)),
    "red_black": (red_black, (4098, 20), (2050, 20)),
    "elastic": (elastic, (3001, 4001, 20), (1001, 1501, 20)),
    "acoustic3d": (acoustic3d, (320, 12), (160, 12)),
}
