"""Temporaries that a repeat works out where it reads them."""

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.compiler.stages import stages
from ti_runtime.compiler.tiling import recompute

Array = ti.types.ndarray()


@ti.kernel
def apply(p: Array, q: Array):
    for i, j in ti.ndrange((1, p.shape[0] - 1), p.shape[1]):
        if j % 7:
            q[i, j] = 0.5 * p[i, j] - 0.2 * p[i - 1, j] - 0.1 * p[i + 1, j - 1]


@ti.kernel
def dot(p: Array, q: Array, s: Array):
    total = 0.0
    for i, j in p:
        total += p[i, j] * q[i, j]
    s[0] = total / (p.shape[0] * p.shape[1])


@ti.kernel
def update(x: Array, p: Array, q: Array, s: Array):
    for i, j in x:
        x[i, j] += s[0] * (p[i, j] - q[i, j])


@ti.kernel
def turn(p: Array, x: Array):
    for i, j in ti.ndrange((1, p.shape[0]), p.shape[1]):
        p[i, j] = 0.5 * p[i, j] + 0.1 * x[i - 1, j]


SOLVER = [(apply, "p q"), (dot, "p q s"), (update, "x p q s"), (turn, "p x")]


def test_a_solver_ends_with_every_array_as_if_it_had_stored_its_temporary(cuda, scene, noise, monkeypatch):
    monkeypatch.setattr(recompute, "_FEWEST_BYTES", 0)
    p, q, x = noise(40, 50), noise(40, 50) + 1, noise(40, 50) - 1
    counted = scene(SOLVER, None, p=p.copy(), q=q.copy(), x=x.copy(), s=np.zeros(1, np.float32))
    for _ in range(4):
        made = 0.5 * p[1:-1] - 0.2 * p[:-2] - 0.1 * np.roll(p[2:], 1, 1)
        q[1:-1] = np.where(np.arange(50) % 7, made, q[1:-1])
        x += np.mean(p * q) * (p - q)
        p[1:] = 0.5 * p[1:] + 0.1 * x[:-1]
    whole, singly = counted.run(4), counted.run(1, 1, 0, 1, 1)  # a turn alone is always the last
    assert "`q` is worked out where it is read" in counted.graph.explain()
    for name, expected in {"p": p, "q": q, "x": x}.items():
        np.testing.assert_allclose(whole[name], expected, atol=1e-5)
        np.testing.assert_array_equal(whole[name], singly[name])


@ti.kernel
def apply_where_positive(p: Array, q: Array):
    for i, j in p:
        if p[i, j] > 0:
            q[i, j] = 2 * p[i, j]


@ti.kernel
def accumulate(p: Array, q: Array):
    for i, j in p:
        q[i, j] += 2 * p[i, j]


@pytest.mark.parametrize(
    ("calls", "is_recomputed"),
    [
        (SOLVER, True),
        ([SOLVER[2], *SOLVER[:2]], False),
        ([*SOLVER[:2], SOLVER[3], SOLVER[2]], False),
        ([*SOLVER, (turn, "x q")], False),
        ([(apply_where_positive, "p q"), *SOLVER[1:]], False),
        ([(accumulate, "p q"), *SOLVER[1:]], False),
    ],
    ids=["plain", "read first", "source changes", "read beside", "data decides", "accumulated"],
)
def test_only_what_can_be_made_again_is_left_out(cpu, calls, is_recomputed):
    layouts = dict.fromkeys("pqx", (4096, 4096)) | {"s": (1,)}
    notes = stages("cuda", calls, layouts, 9)["recompute"].notes
    assert any("`q` is worked out" in note for note in notes) == is_recomputed
