"""The adjoint of a stencil is a gather."""

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.ad.helpers import differences, gradient, varying
from ti_runtime.compiler.transform import reverse


def test_the_adjoint_of_a_stencil_has_no_atomics(arch, capsys, monkeypatch):
    rng = np.random.default_rng(0)
    point, weights = rng.normal(size=(2, 3, 5, 6))
    u, loss = varying(point), varying(0)

    @ti.kernel
    def step(t: int):
        for j, i in ti.ndrange(6, 4):
            left = u[t, i, j - 1] if j > 0 else u[t, i, j]
            u[t + 1, i, j] = left * u[t, i + 1, j]
            if t > 0:
                u[t + 1, i, j] += u[t - 1, i + 1, j]

    @ti.kernel
    def weigh(w: ti.types.ndarray()):
        for t, i, j in u:
            loss[None] += w[t, i, j] * u[t, i, j]

    def exact(p):
        for t in range(2):
            p[t + 1, :4] = p[t, :4][:, [0, 0, 1, 2, 3, 4]] * p[t, 1:] + (p[t - 1, 1:] if t else 0)
        return (p * weights).sum()

    found = gradient(loss, u, lambda: (step(0), step(1), weigh(weights)))
    assert found == pytest.approx(differences(exact, point), abs=1e-7)

    def has_atomics():
        step.instance((None,), [0]).derivatives = None
        step.grad(0)
        return "atomic" in capsys.readouterr().err.replace("demote_atomics", "")

    monkeypatch.setenv("TI_PRINT_PASSES", "late_demote_atomics")
    assert not has_atomics()
    monkeypatch.setattr(reverse, "as_gathers", lambda body, adjoints: body)
    assert has_atomics()
