"""A long loop with a flag ends after the right turn, wherever in the turn the flag is cleared."""

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import COUNT, array_arg, sequence
from ti_runtime import tooling

Ints = ti.types.ndarray(ti.i32, 1)


@ti.kernel
def shift(a: Ints, b: Ints):
    for i in a:
        b[i] = a[(i + 1) % a.shape[0]] + 1


@ti.kernel
def stop_at(a: Ints, flag: Ints, last: ti.template()):
    if a[0] >= last:
        flag[0] = 0


@pytest.mark.parametrize("skipped", ["", "persist"], ids=["in one launch", "in many"])
@pytest.mark.parametrize(("place", "last", "expected"), [(2, 38, 38), (1, 37, 38), (0, 37, 40), (2, 999, 70)])
def test_no_turn_is_cut_short_and_none_is_added(arch, place, last, expected, skipped, monkeypatch):
    monkeypatch.setenv("TI_SKIP_PASSES", skipped)
    builder = ti.graph.GraphBuilder()
    a, b, flag = (array_arg(name, ti.i32, 1) for name in ("a", "b", "flag"))
    calls = [(shift, a, b), (shift, b, a)]
    calls.insert(place, (stop_at, a if place == 2 else b, flag, last))
    tooling.repeat_long_while(builder, sequence(builder, *calls), flag, COUNT)
    arrays = {name: ti.ndarray(ti.i32, size) for name, size in {"a": 700, "b": 700, "flag": 1}.items()}
    arrays["flag"].fill(1)
    builder.compile().run(arrays | {"count": 35})
    np.testing.assert_array_equal(arrays["a"].to_numpy(), expected)
    np.testing.assert_array_equal(arrays["b"].to_numpy(), expected - 1)
