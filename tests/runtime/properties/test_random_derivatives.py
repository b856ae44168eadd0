"""The gradients of random programs agree with central differences, and with forward mode to rounding."""

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.properties.seeds import load, seeds
from tests.runtime.properties.smooth_programs import ARRAYS, SIZE, smooth_program
from ti_runtime.runtime import program

FIELDS = f"""
a, b, c = (ti.field(ti.f64, {SIZE}, needs_grad=True, needs_dual=True) for _ in range(3))
loss, counts = ti.field(ti.f64, (), needs_grad=True, needs_dual=True), ti.field(ti.i32, {SIZE})
start = ti.field(ti.f64, (3, {SIZE}), needs_grad=True, needs_dual=True)

@ti.kernel
def begin():
    loss[None] = 0
    for i in a:
        a[i], b[i], c[i] = start[0, i], start[1, i], start[2, i]

@ti.kernel
def measure():
    for i in a:
        loss[None] += ti.sin(a[i] + i) + ti.cos(b[i] - i) + 0.3 * c[i]
"""


def agrees_with_differences(slope, loss_at):
    """A step that crosses a kink, or that a steep program makes too long, disagrees. So any of three will do."""
    estimates = [(loss_at(step) - loss_at(-step)) / (2 * step) for step in (1e-5, 1e-6, 1e-8)]
    return any(estimate == pytest.approx(slope, rel=2e-6, abs=1e-7) for estimate in estimates)


@pytest.mark.parametrize("seed", seeds(range(4)))
def test_a_tape_gives_the_gradient_of_kernels_that_overwrite_their_state(arch, seed, tmp_path):
    ti.init(arch=arch, default_fp=ti.f64, enable_fallback=False)
    names, rng = load(FIELDS + smooth_program(seed), tmp_path / "kernels.py"), np.random.default_rng(seed)
    start, loss = names["start"], names["loss"]
    point, direction = rng.uniform(-1, 1, (2, 3, SIZE))
    names["counts"].from_numpy(rng.integers(0, SIZE - 1, SIZE))

    def run():
        program.current().launch_number = 0
        names["begin"]()
        for name, s in ("first", 0.4), ("second", -0.7), ("first", 0.2):
            names[name](s, SIZE - 1)
        names["measure"]()

    def state():
        return np.array([names[name].to_numpy() for name in ARRAYS])

    def loss_at(step):
        start.from_numpy(point + step * direction)
        run()
        return loss[None]

    loss_at(0)
    plain = state()
    with ti.ad.Tape(loss):
        run()
    assert state() == pytest.approx(plain, rel=1e-9)
    slope = (start.grad.to_numpy() * direction).sum()
    with ti.ad.FwdMode(loss, start, seed=direction):
        run()
    assert loss.dual[None] == pytest.approx(slope, rel=1e-9, abs=1e-11)
    assert agrees_with_differences(slope, loss_at)
