"""Sound in a square, with sources and receivers on a ring. Lengths are in cells, and times in steps."""

import ti_runtime as ti

Medium = ti.types.ndarray(dtype=ti.f32, ndim=2)
Waves = ti.types.ndarray(dtype=ti.f32, ndim=3)  # one for each shot
Traces = ti.types.ndarray(dtype=ti.f32, ndim=3)  # by turn, shot and receiver
Counter = ti.types.ndarray(dtype=ti.i32, ndim=0)

RING, SPONGE = 0.36, 0.12  # the ring's radius and the width of the absorbing edge, as shares of the side
PERIOD = 0.45  # of the pulse, in steps for each cell of the side


@ti.func
def on_ring(k, count, n):
    angle = 2 * ti.math.pi * k / count
    return int(n * (0.5 + RING * ti.sin(angle))), int(n * (0.5 + RING * ti.cos(angle)))


@ti.kernel
def hide_anomaly(truth: Medium):
    n = truth.shape[0]
    for i, j in truth:
        truth[i, j] = 0.4 + 0.04 * ti.exp(-((i / n - 0.45) ** 2 + (j / n - 0.58) ** 2) / 0.1**2)


@ti.kernel
def propagate(u: Waves, old: Waves, speed: Medium, turn: Counter, half: ti.i32):
    """The wave of one step ago becomes that of the next."""
    shots, n = u.shape[0], u.shape[1]
    for shot, i, j in ti.ndrange(shots, (1, n - 1), (1, n - 1)):
        damping = 0.15 * max(0.0, 1 - min(i, j, n - 1 - i, n - 1 - j) / (SPONGE * n)) ** 2
        around = u[shot, i - 1, j] + u[shot, i + 1, j] + u[shot, i, j - 1] + u[shot, i, j + 1] - 4 * u[shot, i, j]
        pushed = 2 * u[shot, i, j] - (1 - damping) * old[shot, i, j] + speed[i, j] ** 2 * around
        old[shot, i, j] = pushed / (1 + damping)
    for shot in range(shots):
        phase = ti.math.pi * ((2 * turn[None] + half) / (PERIOD * n) - 1)
        i, j = on_ring(shot + 0.125, shots, n)
        old[shot, i, j] += (1 - 2 * phase**2) * ti.exp(-(phase**2))  # Ricker's wavelet


@ti.kernel
def record(u: Waves, observed: Traces, turn: Counter):
    for shot, k in ti.ndrange(observed.shape[1], observed.shape[2]):
        i, j = on_ring(k, observed.shape[2], u.shape[1])
        observed[turn[None], shot, k] = u[shot, i, j]
    turn[None] += 1


@ti.kernel
def rewind(turn: Counter):
    turn[None] = 0


@ti.kernel
def compare(u: Waves, observed: Traces, turn: Counter, misfit: ti.types.ndarray(dtype=ti.f32, ndim=0)):
    for shot, k in ti.ndrange(observed.shape[1], observed.shape[2]):
        i, j = on_ring(k, observed.shape[2], u.shape[1])
        misfit[None] += (u[shot, i, j] - observed[turn[None], shot, k]) ** 2
    turn[None] += 1
