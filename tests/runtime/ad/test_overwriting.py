"""A Tape gives the true gradient of a program that overwrites its state."""

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.ad.helpers import differences, gradient, slope, squares, varying
from ti_runtime.ad import history


def test_a_program_that_overwrites_nothing_costs_no_copies(wide, monkeypatch):
    x, loss = varying(np.full((6, 3), 0.9)), varying(0)

    @ti.kernel
    def step(t: int):
        for i in range(3):
            x[t + 1, i] = x[t, i] ** 2
            loss[None] += x[t + 1, i] * (t == 4)

    monkeypatch.delattr(history.Shelves, "save")
    assert gradient(loss, x, lambda: [step(t) for t in range(5)])[0] == pytest.approx(32 * 0.9**31)


def test_a_wave_that_is_stepped_in_place_has_its_true_gradient_and_keeps_its_state(wide_arch):
    rng = np.random.default_rng(0)
    start, speeds = rng.normal(size=(6, 5)), rng.uniform(0.1, 0.3, (6, 5))
    u, before, speed, loss = varying(start), varying(start), varying(speeds), varying(0)

    @ti.kernel
    def step(now: ti.template(), other: ti.template()):
        for i, j in ti.ndrange((1, 5), (1, 4)):
            around = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1] - 4 * now[i, j]
            other[i, j] = 2 * now[i, j] - other[i, j] + speed[i, j] ** 2 * around
            loss[None] += other[i, j] ** 2

    def exact(c):
        now, other, total = start.copy(), start.copy(), 0
        for _ in range(8):
            around = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:] - 4 * now[1:-1, 1:-1]
            other[1:-1, 1:-1] = 2 * now[1:-1, 1:-1] - other[1:-1, 1:-1] + c[1:-1, 1:-1] ** 2 * around
            now, other, total = other, now, total + (other[1:-1, 1:-1] ** 2).sum()
        return total, now

    found = gradient(loss, speed, lambda: [(step(u, before), step(before, u)) for _ in range(4)])
    assert found == pytest.approx(differences(lambda c: exact(c)[0], speeds), rel=1e-6, abs=1e-6)
    assert u.to_numpy() == pytest.approx(exact(speeds)[1])


def test_writes_from_python_are_overwrites_like_any_other(wide):
    x, y, loss = varying([1, 2]), varying([0, 0]), varying(0)

    def run():
        x[0] = 3  # It is an input still.
        squares(x, loss)
        y.copy_from(x)
        x[1] = 5
        squares(x, loss)
        x.fill(9)
        squares(x, loss)
        squares(y, loss)
        y.from_numpy(np.array([7.0, 8.0]))

    assert gradient(loss, x, run).tolist() == [18, 8]
    assert (x.to_numpy().tolist(), y.to_numpy().tolist()) == ([9, 9], [7, 8])
    x.from_numpy(np.array([1.0, 2.0]))
    assert slope(loss, x, run, [1, 10]) == 98


def test_slices_that_meet_in_part_are_saved_and_put_back(wide):
    point = np.random.default_rng(0).uniform(0.5, 1, (3, 3))
    x, loss = varying(point), varying(0)

    @ti.kernel
    def row(r: int):
        for k in range(3):
            x[r, k] = ti.sin(x[(r + 1) % 3, k]) * x[(r + 2) % 3, 0]

    @ti.kernel
    def column(c: int):
        for k in range(3):
            x[k, c] = x[k, (c + 1) % 3] ** 2 + 0.5

    @ti.kernel
    def cell(r: int, c: int):
        loss[None] += x[r, c] ** 3

    calls = np.random.default_rng(1).integers(0, 3, (40, 3)).tolist()

    def exact(p):
        total = 0
        for kind, r, c in calls:
            if kind == 0:
                p[r] = np.sin(p[(r + 1) % 3]) * p[(r + 2) % 3, 0]
            elif kind == 1:
                p[:, c] = p[:, (c + 1) % 3] ** 2 + 0.5
            else:
                total += p[r, c] ** 3
        return total

    found = gradient(loss, x, lambda: [(row, column, cell)[kind](*([r], [c], [r, c])[kind]) for kind, r, c in calls])
    assert found == pytest.approx(differences(exact, point), rel=1e-6, abs=1e-7)
    exact(point)
    assert x.to_numpy() == pytest.approx(point)


def test_python_may_overwrite_one_component_of_a_field_in_any_layout(cpu):
    x, loss = ti.Vector.field(2, ti.f32, (2, 3), order="ji", offset=(-1, 0), needs_grad=True), varying(0)
    second = x.get_scalar_field(1)
    x.fill(2)

    @ti.kernel
    def products():
        for index in ti.grouped(x):
            loss[None] += x[index].x * second[index]

    with ti.ad.Tape(loss):
        products()
        second[0, 2], x[-1, 1].x = 5, 7
        products()
        second.fill(1)
        products()
    assert x.grad.to_numpy().tolist() == [[[5, 4], [2, 9], [5, 4]], [[5, 4], [5, 4], [8, 2]]]


def test_copies_fill_several_shelves_and_the_last_state_comes_back(wide_arch):
    start, turns = np.linspace(0.5, 2, 6).reshape(2, 3), 300
    x, loss = varying(start), varying(0)

    @ti.kernel
    def bend_row(row: int):
        for j in range(3):
            x[row, j] = ti.sin(x[row, j]) + 0.01

    @ti.kernel
    def bend_all():
        for i, j in x:
            x[i, j] += 0.01 * x[i, j] ** 2

    @ti.kernel
    def measure():
        for i, j in x:
            loss[None] += x[i, j] ** 2

    def run():
        for turn in range(turns):
            bend_row(turn % 2)
            bend_all()
        measure()

    state, slopes = start.copy(), np.ones_like(start)
    for turn in range(turns):
        slopes[turn % 2] *= np.cos(state[turn % 2])
        state[turn % 2] = np.sin(state[turn % 2]) + 0.01
        slopes *= 1 + 0.02 * state
        state += 0.01 * state**2
    np.testing.assert_allclose(gradient(loss, x, run), 2 * state * slopes, rtol=1e-9)
    np.testing.assert_allclose(x.to_numpy(), state, rtol=1e-12)
