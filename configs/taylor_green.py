"""Incompressible flow in a periodic square of side 2 pi, by projection.

The velocity lives in a texture, whose sampler interpolates and wraps around. Each time step advects it back along its
own paths, lets it diffuse, and then subtracts the pressure gradient that leaves it free of divergence.
"""

import math

import ti_runtime as ti

Vec = ti.types.vector(2, ti.f32)
Sampled, Stored = ti.types.texture(2), ti.types.rw_texture(2, fmt=ti.Format.rg32f)
Vectors, Numbers = (ti.types.ndarray(dtype=element, ndim=2) for element in (Vec, ti.f32))
Flag, Total = (ti.types.ndarray(dtype=element, ndim=0) for element in (ti.i32, ti.f64))

SIDE = 2 * math.pi


@ti.func
def at(a: ti.template(), i, j):
    return a[i % a.shape[0], j % a.shape[1]]


@ti.func
def texel(u: ti.template(), i, j):
    return u.fetch([i % u.shape[0], j % u.shape[1]], 0).xy


@ti.func
def sample(u: ti.template(), i, j, shift):
    return u.sample_lod((Vec(i, j) + 0.5) / u.shape[0] + shift / SIDE, 0).xy


@ti.kernel
def vortices(u: Stored, drift: Vec):
    for i, j in u:
        x, y = (Vec(i, j) + 0.5) * SIDE / u.shape[0]
        u.store([i, j], drift + Vec(ti.sin(x) * ti.cos(y), -ti.cos(x) * ti.sin(y)))


@ti.kernel
def advect(u: Sampled, rough: Stored, dt: ti.f32):
    for i, j in rough:
        rough.store([i, j], sample(u, i, j, -dt * texel(u, i, j)))


@ti.kernel
def sharpen_and_diffuse(u: Sampled, rough: Sampled, w: Vectors, unsettled: Flag, viscosity: ti.f32, dt: ti.f32):
    """Going forward again shows what interpolation smeared, and MacCormack's scheme takes that back."""
    for i, j in w:
        own = texel(u, i, j)
        smear = (sample(rough, i, j, dt * own) - own) / 2
        around = texel(u, i - 1, j) + texel(u, i + 1, j) + texel(u, i, j - 1) + texel(u, i, j + 1)
        w[i, j] = texel(rough, i, j) - smear + dt * viscosity * (around - 4 * own) * (w.shape[0] / SIDE) ** 2
    unsettled[None] = 1


@ti.kernel
def relax(w: Vectors, p: Numbers, next_p: Numbers, unsettled: Flag, dt: ti.f32, tolerance: ti.f32):
    """A damped Jacobi sweep. `left` is the divergence that this pressure would leave."""
    h, worst = SIDE / p.shape[0], 0.0
    for i, j in p:
        divergence = (at(w, i + 1, j).x - at(w, i - 1, j).x + at(w, i, j + 1).y - at(w, i, j - 1).y) / (2 * h)
        around = at(p, i - 2, j) + at(p, i + 2, j) + at(p, i, j - 2) + at(p, i, j + 2)
        left = divergence - dt * (around - 4 * p[i, j]) / (2 * h) ** 2
        next_p[i, j] = p[i, j] - 0.9 * h**2 * left / dt
        ti.atomic_max(worst, abs(left))
    unsettled[None] = worst > tolerance


@ti.kernel
def project(w: Vectors, p: Numbers, u: Stored, dt: ti.f32):
    for i, j in w:
        rise = Vec(at(p, i + 1, j) - at(p, i - 1, j), at(p, i, j + 1) - at(p, i, j - 1))
        u.store([i, j], w[i, j] - dt * rise * w.shape[0] / (2 * SIDE))


@ti.kernel
def measure(u: Sampled, vorticity: Numbers, energy: Total, drift: Vec):
    n = vorticity.shape[0]
    energy[None] = 0
    for i, j in vorticity:
        curl = texel(u, i + 1, j).y - texel(u, i - 1, j).y - texel(u, i, j + 1).x + texel(u, i, j - 1).x
        vorticity[i, j] = curl * n / (2 * SIDE)
        energy[None] += (texel(u, i, j) - drift).norm_sqr() / (2 * n**2)
