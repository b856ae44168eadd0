"""The tape on which a job with Python is fitted."""

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.ad.helpers import squares
from ti_runtime.runtime import program
from ti_runtime.tooling import NotFollowed, Slope, gradient_of, supplies_of


def by_number(run, loss, at):
    slope = Slope(supplies_of(lambda: run(at - 1e-4)), supplies_of(lambda: run(at + 1e-4)), 2e-4)
    return gradient_of(lambda: run(at), lambda: loss, [], [slope])[1].item()


def test_every_way_in_which_python_writes_has_its_slope(wide_arch):
    x, loss, numbers = ti.Vector.field(2, ti.f64, 3, offset=-1), ti.field(ti.f64, ()), np.arange(6.0).reshape(3, 2)

    @ti.kernel
    def measure():
        for i in x:
            loss[None] += x[i].dot(ti.Vector([1, 2])) * (i + 2)

    def run(p):
        loss.fill(p**2)
        x.fill([p, 2 * p]), measure()
        x.from_numpy(numbers * p), measure()
        x[-1] = [p, 1]
        x[1].y = 7 * p
        measure()
        x.get_scalar_field(1).fill(p), measure()

    weights = np.outer([1, 2, 3], [1, 2])
    states = [[[1, 2]] * 3, numbers, [[1, 0], [2, 3], [4, 7]], [[1, 1], [2, 1], [4, 1]]]
    assert by_number(run, loss, 1.5) == pytest.approx(3 + (weights * states).sum())


def test_a_sparse_field_needs_no_grad(wide_arch):
    x, loss = ti.field(ti.f64), ti.field(ti.f64, ())
    ti.root.pointer(ti.i, 4).dense(ti.i, 2).place(x)

    @ti.kernel
    def place(p: ti.f64):
        x[2], x[7] = p, 3 * p

    def run(p):
        loss.fill(0), place(p), squares(x, loss), squares(x, loss)

    assert by_number(run, loss, 0.5) == pytest.approx(2 * 2 * 10 * 0.5)


def test_a_tape_that_fills_the_memory_is_ended_with_the_reason(wide, monkeypatch):
    x, free = ti.field(ti.f64, 1 << 21), iter([10**9, 9 * 10**8, 10**8])
    monkeypatch.setattr(program.current().backend, "free_memory", lambda: next(free))

    @ti.kernel
    def square():
        for i in x:
            x[i] = x[i] ** 2

    with pytest.raises(NotFollowed, match="do not fit in memory"):
        gradient_of(lambda: [square() for _ in range(9)], lambda: x, [x], [])
    assert program.current().watcher is None
