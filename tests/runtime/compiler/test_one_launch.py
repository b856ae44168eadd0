"""Small tasks that one block runs in one launch."""

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.compiler.stages import stages, tasks

Array = ti.types.ndarray()


@ti.kernel
def shift(a: Array, b: Array):
    for i, j in a:
        b[i, j] = a[(i + 1) % a.shape[0], a.shape[1] - 1 - j] + 0.25


@ti.kernel
def normalise(b: Array, a: Array, s: Array):
    total, largest = 0.0, 0.0
    for i, j in b:
        total += b[i, j]
        ti.atomic_max(largest, b[i, j])
    s[0] += largest
    for i, j in a:
        a[i, j] = b[i, j] * (b.shape[0] * b.shape[1]) / total


STEPS = [(shift, "a b"), (normalise, "b a s")]


@pytest.mark.parametrize("shape", [(3, 5), (9, 31), (17, 150)], ids=str)
def test_sums_have_the_bits_of_their_own_launches(cuda, scene, noise, shape, monkeypatch):
    a, s = noise(*shape), 0
    values = {"a": a, "b": a, "s": np.zeros(1, np.float32)}
    together = scene(STEPS, None, **values)
    found = together.run(3, 0, 2)
    assert "One launch of one block runs small tasks of shift + normalise." in together.graph.explain()
    for _ in range(5):
        b = np.roll(a, -1, 0)[:, ::-1].astype(float) + 0.25
        a, s = b / b.mean(), s + b.max()
    np.testing.assert_allclose(found["a"], a, rtol=1e-5)
    np.testing.assert_allclose(found["s"], s, rtol=1e-5)
    monkeypatch.setenv("TI_SKIP_PASSES", "persist")
    for name, apart in scene(STEPS, None, **values).run(5).items():
        np.testing.assert_array_equal(found[name], apart)


@ti.kernel
def count_values(a: Array, b: Array):
    for i, j in a:
        for k in ti.static(range(4)):
            b[int(a[i, j]), k] += 1


@pytest.mark.parametrize(
    ("steps", "side", "launches"),
    [(STEPS, 32, 1), (STEPS, 256, 2), ([*STEPS, (count_values, "b a")], 32, 2)],
    ids=["small", "large", "many atomics"],
)
def test_only_what_one_processor_does_sooner_is_joined(cpu, steps, side, launches):
    layouts = {"a": (side, side), "b": (side, side), "s": (1,)}
    assert len(tasks(stages("cuda", steps, layouts, 3)["persist"])) == launches


def test_a_point_sees_its_own_add_to_a_number_that_all_points_read(cuda, scene):
    @ti.kernel
    def count(seen: Array, total: Array):
        for i in seen:
            before = ti.atomic_add(total[0], 1)
            seen[i] = total[0] > before

    counted = scene([(count, "seen total")], 2, seen=np.zeros(90, np.int32), total=np.zeros(1, np.int32))
    found = counted.run()
    assert found["seen"].all() and found["total"] == 180 and "One launch" in counted.graph.explain()
