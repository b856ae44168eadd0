"""Gravity between all pairs of bodies, with G = 1, integrated by leapfrog."""

import math

import ti_runtime as ti

Vec = ti.types.vector(3, ti.f32)
Vectors = ti.types.ndarray(dtype=Vec, ndim=1)
Masses = ti.types.ndarray(dtype=ti.f32, ndim=1)
Total = ti.types.ndarray(dtype=ti.f64, ndim=0)


@ti.kernel
def spinning_disc(position: Vectors, velocity: Vectors, mass: Masses):
    for i in position:
        radius, angle = ti.sqrt(ti.random()), 2 * math.pi * ti.random()
        outward = Vec(ti.cos(angle), ti.sin(angle), 0)
        position[i] = radius * outward + Vec(0, 0, 0.1 * (ti.random() - 0.5))
        velocity[i] = 1.2 * radius * Vec(0, 0, 1).cross(outward)
        mass[i] = 1 / position.shape[0]


@ti.kernel
def drift(position: Vectors, velocity: Vectors, dt: ti.f32):
    """Half a time step."""
    for i in position:
        position[i] += dt / 2 * velocity[i]


@ti.kernel
def kick(position: Vectors, velocity: Vectors, mass: Masses, softening: ti.f32, dt: ti.f32):
    for i in position:
        pull = Vec(0)
        for j in range(position.shape[0]):
            offset = position[j] - position[i]
            pull += mass[j] * ti.rsqrt(offset.norm_sqr() + softening**2) ** 3 * offset
        velocity[i] += dt * pull


@ti.kernel
def measure(position: Vectors, velocity: Vectors, mass: Masses, energy: Total, softening: ti.f32):
    energy[None] = 0
    for i in position:
        potential = 0.0
        for j in range(i):
            potential -= mass[j] * ti.rsqrt((position[j] - position[i]).norm_sqr() + softening**2)
        energy[None] += mass[i] * (velocity[i].norm_sqr() / 2 + potential)
