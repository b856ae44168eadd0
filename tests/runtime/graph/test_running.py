"""A run takes new values each time, and checks all of them before it launches anything."""

import contextlib
import random
import re

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import (
    AMOUNT,
    COUNT,
    FLAG,
    Ints,
    X,
    Y,
    add,
    array_arg,
    graph_of,
    ints,
    listed,
    rotate,
    scalar_arg,
    sequence,
    triple,
)
from ti_runtime.graph import Arg, ArgKind, GraphBuilder
from ti_runtime.runtime.launcher import MOST_SPECIALISATIONS, Launcher

vec2, mat2 = ti.types.vector(2, ti.f32), ti.types.matrix(2, 2, ti.f32)


@ti.kernel
def turn(points: ti.types.ndarray(vec2, ndim=1), matrix: mat2, scale: ti.f32, shift: ti.i8):
    for i in points:
        points[i] = scale * (matrix @ points[i]) + shift


TURN = (
    turn,
    array_arg("points", vec2),
    Arg(ArgKind.MATRIX, "matrix", mat2),
    scalar_arg("scale", ti.f32),
    scalar_arg("shift", ti.i8),
)


def test_every_check_refuses_by_name_before_the_first_dispatch_runs(arch):
    stale = ti.ndarray(vec2, 3)
    ti.init(arch=arch, enable_fallback=False)
    builder = GraphBuilder()
    builder.dispatch(add, X, AMOUNT)
    builder.dispatch(*TURN)
    builder.repeat_while(sequence(builder, (triple, X)), FLAG, COUNT)
    graph, x, points = builder.compile(), ints([0, 1]), ti.ndarray(vec2, 3)
    good = {"x": x, "amount": 1, "points": points, "matrix": ti.Matrix([[0, 1], [1, 0]]), "scale": 1.0, "shift": 4}
    good |= {"flag": ints([0]), "count": 1}
    read_only = np.zeros((3, 2), np.float32)
    read_only.flags.writeable = False
    where = r"dispatch 1, kernel turn"
    refusals = [
        ("points", ti.ndarray(ti.types.vector(2, ti.f64), 3), rf"points with dtype=f32 but got .* dtype=f64 \({where}"),
        ("points", ti.ndarray(vec2, (3, 1)), rf"points with field_dim=1 but got .* field_dim=2 \({where}"),
        ("points", ti.ndarray(ti.types.vector(3, ti.f32), 3), r"Mismatched shape .* points.*\(2,\) but got .*\(3,\)"),
        ("points", ti.ndarray(ti.f32, (3, 2)), r"Mismatched shape information for argument points"),
        ("points", np.zeros((3, 2)), r"points with dtype=f32 but got .* dtype=f64"),
        ("points", 1.0, rf"points \({where}\).*float.*ndarray"),
        ("points", None, rf"points \({where}\).*NoneType"),
        ("points", read_only, r"points is read-only"),
        ("points", stale, r"points .* has since ended"),
        ("matrix", ti.Vector([1.0, 2.0]), rf"matrix \({where}\)"),
        ("matrix", points, rf"matrix \({where}\)"),
        ("scale", points, rf"scale \({where}\).*Ndarray.*f32"),
        ("scale", "1.5", rf"scale \({where}\).*str.*f32"),
        ("scale", 1e300, r"scale .* out of range for f32"),
        ("shift", 2.5, rf"shift \({where}\).*float.*i8"),
        ("shift", 128, r"shift .* is 128, which is out of range for i8"),
        ("count", -1, r"count \(the loop at dispatch 2\) is a count, so it cannot be -1"),
        ("flag", np.zeros(0, np.int32), r"flag .* cannot be empty"),
    ]
    graph.run(good)
    for name, value, message in refusals:
        with pytest.raises((ti.TaichiRuntimeError, ti.TaichiRuntimeTypeError), match=message):
            graph.run(good | {name: value})
    for name in good:
        with pytest.raises(ti.TaichiRuntimeError, match=rf"Missing runtime value for {name} \(.*dispatch \d"):
            graph.run({other: value for other, value in good.items() if other != name})
    with pytest.raises(ti.TaichiRuntimeTypeError, match="takes a dict"):
        graph.run(list(good.values()))
    assert (listed(x), listed(points)) == ([1, 2], [[4, 4]] * 3)
    graph.run(good)
    assert (listed(x), listed(points)) == ([2, 3], [[8, 8]] * 3)


def test_an_unknown_key_draws_a_warning_and_a_misspelt_one_a_hint(cpu):
    graph, x = graph_of((add, X, AMOUNT)), ints([0])
    with pytest.warns(UserWarning, match="'viscosty'") as warned:
        graph.run({"x": x, "amount": 1, "viscosty": 5})
    assert warned[0].filename == __file__
    with pytest.raises(ti.TaichiRuntimeError, match="Is amuont a misspelling"):
        graph.run({"x": x, "amuont": 1})
    assert listed(x) == [1]


def test_numpy_scalars_matrices_and_arrays_are_taken(arch):
    points, matrix = np.arange(6, dtype=np.float32).reshape(3, 2), np.array([[1, 2], [3, 4]], np.float32)
    expected = 0.25 * points @ matrix.T + 2
    graph_of(TURN).run({"points": points, "matrix": matrix, "scale": np.float32(0.25), "shift": np.int64(2)})
    assert np.array_equal(points, expected)


def test_each_run_takes_new_scalars_and_arrays_without_compiling_again(arch, monkeypatch):
    graph, a, b = graph_of((add, X, AMOUNT), (rotate, X, Y)), ints([0, 10]), ints([0, 0])
    args = {"x": a, "y": b, "amount": 1}
    graph.run(args)
    monkeypatch.delattr(Launcher, "compile")
    graph.run(args)
    args["amount"] = 1000
    graph.run(args)
    assert (listed(a), listed(b)) == ([1002, 1012], [1013, 1003])
    graph.run({"y": a, "x": b, "amount": 1000})  # the same objects in the same order, under other names
    assert (listed(a), listed(b)) == ([2004, 2014], [2013, 2003])
    for start in range(100):  # a dropped array's address and identity come back
        graph.run({"x": ints([start, 0]), "y": b, "amount": 1})
        assert listed(b) == [2, start + 2]


def test_ever_new_shapes_give_right_results_and_stop_compiling(arch, monkeypatch):
    graph = graph_of((rotate, X, Y), (triple, Y))
    for size in range(MOST_SPECIALISATIONS + 20):
        if size == MOST_SPECIALISATIONS + 1:
            monkeypatch.delattr(Launcher, "compile")
        graph.run({"x": np.arange(size, dtype=np.int32), "y": (y := np.zeros(size, np.int32))})
        assert np.array_equal(y, 3 * (np.roll(range(size), -1) + 1))


def test_a_plan_for_separate_arrays_is_not_used_for_ones_that_overlap(arch):
    @ti.kernel
    def mark(x: Ints):
        for i in x:
            x[i] = i

    @ti.kernel
    def copy(y: Ints, out: Ints):
        for i in y:
            out[i] = y[i]

    graph, size = graph_of((mark, X), (copy, Y, array_arg("out"))), 5000
    for shift in (size, 0, 1, size - 1, size):
        memory, out = np.full(2 * size, -1, np.int32), np.zeros(size, np.int32)
        graph.run({"x": memory[:size], "y": memory[shift : shift + size], "out": out})
        assert out.tolist() == [*range(shift, size), *[-1] * shift]


def test_a_graph_of_an_ended_program_is_refused(cpu):
    graph, args = graph_of((triple, X)), {"x": ints([1])}
    graph.run(args)
    ti.init(arch=cpu)
    with pytest.raises(ti.TaichiRuntimeError, match=re.escape("ti.init() or ti.reset() has since ended")):
        graph.run(args)


def test_calls_and_runs_in_any_order_never_use_stale_arguments(arch):
    """Both remember which arrays passed the checks, and write only the numbers that changed."""

    @ti.kernel
    def mix(x: Ints, y: Ints, amount: ti.i32, shift: ti.i8):
        for i in x:
            x[i] = 3 * x[i] + y[i] + amount + shift

    builder, rng = GraphBuilder(), random.Random(0)
    builder.repeat(sequence(builder, (mix, X, Y, AMOUNT, scalar_arg("shift", ti.i8))), COUNT)
    graph, arrays, expected = builder.compile(), [ints([k]) for k in range(3)], np.arange(3, dtype=np.int32)[:, None]
    for _ in range(1500):
        x, y = rng.randrange(3), rng.randrange(3)
        amount, shift = rng.choice([0, 1, 1000, True, np.int64(7), 1.0]), rng.choice([0, 1, 1, -128, 128])
        args = {"x": arrays[x], "y": arrays[y], "amount": amount, "shift": shift}
        count = rng.choice([None, None, 0, 1, 2, -1])
        refused = isinstance(amount, float) or shift == 128 or count == -1
        with pytest.raises(ti.TaichiRuntimeTypeError) if refused else contextlib.nullcontext():
            mix(*args.values()) if count is None else graph.run(args | {"count": count})
            for _ in range(1 if count is None else count):
                expected[x] = 3 * expected[x] + expected[y] + int(amount) + shift
        if rng.random() < 0.03:
            arrays[x] = ints(expected[y])
            expected[x] = expected[y]
    assert [listed(array) for array in arrays] == expected.tolist()
