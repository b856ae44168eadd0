"""Loops that work on one colour of a chessboard, for which a GPU starts half the threads."""

import numpy as np
import pytest

from tests.runtime.compiler.stages import stages, tasks
from tests.runtime.properties.seeds import load
from ti_runtime.ir import walk

# Each with whether half the threads will do.
CONDITIONS = {
    "(i + j) % 2 == c": True,
    "c == (j - i + 3) & 1": True,
    "(i - j) % 2": True,
    "i > 1 and (i + j + c) % 2 == 0": True,
    "(i + j) % 2 != c": False,  # It holds everywhere if c is 2.
    "(i + j) % 2 == 0 or i == 2": False,
    "(i + 2 * j) % 2 == c": False,
    "(i + j) % 2 == j % 3": False,
    "i % 2 == c": False,
    "(i + j) % 3 == c": False,
}
FORMS = ["if {}:\n            x[i, j] += j + 9", "if not ({}):\n            continue\n        x[i, j] += j + 9"]


def kernel_of(condition, form, path, c="c: ti.i32"):
    source = f"""
c = 1

@ti.kernel
def mark(x: ti.types.ndarray(), {c}):
    for i, j in ti.ndrange(x.shape[0], (1, x.shape[1])):
        {form.format(condition)}
"""
    return load(source, path / "mark.py")["mark"]


@pytest.mark.parametrize("condition", CONDITIONS)
def test_each_point_that_passes_runs_once(cuda, condition, tmp_path):
    form, width = FORMS[len(condition) % 2], 20 + len(condition) // 2 % 2
    mark = kernel_of(condition, form, tmp_path)
    for c in range(3):
        mark(x := np.zeros((4, width), np.int32), c)
        passes = [[j and bool(eval(condition, {"i": i, "j": j, "c": c})) for j in range(width)] for i in range(4)]
        np.testing.assert_array_equal(x, np.array(passes) * (np.arange(width) + 9))


@pytest.mark.parametrize("form", FORMS, ids=["if", "continue"])
@pytest.mark.parametrize("condition", [each for each in CONDITIONS if "!=" not in each])
def test_only_a_test_that_never_holds_for_two_neighbours_halves_the_loop(cpu, condition, form, tmp_path):
    found = stages("cuda", [(kernel_of(condition, form, tmp_path, c=""), "x")], {"x": (4, 22)})["one_colour"]
    assert walk.extents(tasks(found)[0].axes) == (4, 11 if CONDITIONS[condition] else 21)
