"""`repeat` and `repeat_while`, and the random numbers that their turns draw."""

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
    ints,
    listed,
    rotate,
    scalar_arg,
    sequence,
)
from ti_runtime.graph import GraphBuilder


@pytest.fixture(autouse=True)
def a_launch_for_each_task(monkeypatch):
    """Or a GPU would take all these small loops within one kernel, and never steer them from outside."""
    monkeypatch.setenv("TI_SKIP_PASSES", "persist")


def test_a_count_may_change_from_run_to_run(arch):
    builder = GraphBuilder()
    builder.repeat(sequence(builder, (rotate, X, Y), (rotate, Y, X)), COUNT)
    builder.repeat(sequence(builder, (add, X, AMOUNT)), COUNT)
    graph = builder.compile()
    for count in (0, 1, 2, 7, 8, 9, 63, 64, 65, 1001, 0, 3):  # CUDA takes turns 64, 8 and 1 at a time
        graph.run({"x": (x := ints(range(11))), "y": ints([0] * 11), "count": count, "amount": 10})
        assert listed(x) == list(np.roll(range(11), -2 * count) + 12 * count)


def test_loops_nest_with_constant_and_run_time_counts(arch):
    builder = GraphBuilder()
    step = sequence(builder, (rotate, X, Y), (rotate, Y, X))
    middle, outer = builder.create_sequential(), builder.create_sequential()
    middle.repeat(step, COUNT)
    middle.repeat(step, 0)
    middle.repeat(step, 1)
    outer.repeat(middle, 3)
    outer.repeat(step, 1500)  # too long for CUDA to unroll
    builder.repeat(outer, scalar_arg("rounds"))
    builder.compile().run({"x": (x := ints([0])), "y": ints([0]), "count": 4, "rounds": 5})
    assert listed(x) == [2 * 5 * (3 * (4 + 1) + 1500)]


def test_repeat_while_tests_the_flag_before_each_turn(arch):
    @ti.kernel
    def count_down(x: Ints, flag: ti.types.ndarray(ti.i64, ndim=1)):
        x[0] += 1
        flag[0] -= ti.i64(1 << 40)

    builder, flag = GraphBuilder(), array_arg("flag", ti.i64)
    builder.repeat_while(sequence(builder, (count_down, X, flag)), flag, COUNT)
    graph = builder.compile()
    for left, most, turns in [(0, 9, 0), (1, 9, 1), (5, 9, 5), (5, 3, 3), (5, 0, 0), (-1, 200, 200)]:
        graph.run({"x": (x := ints([0])), "flag": np.array([left << 40, 1]), "count": most})
        assert listed(x) == [turns]


def test_a_solver_stops_at_the_turn_where_numpy_does(arch):
    Reals = ti.types.ndarray(ti.f64, ndim=1)

    @ti.kernel
    def relax(u: Reals, v: Reals, flag: Ints):
        change = ti.f64(0.0)
        for i in range(1, u.shape[0] - 1):
            v[i] = 0.5 * (u[i - 1] + u[i + 1])
            ti.atomic_max(change, abs(v[i] - u[i]))
        flag[0] = change > 2.0**-12
        flag[1] += 1

    builder, (u, v) = GraphBuilder(), (array_arg(name, ti.f64) for name in "uv")
    builder.repeat_while(sequence(builder, (relax, u, v, FLAG), (relax, v, u, FLAG)), FLAG, 10_000)
    expected, sweeps, change = np.eye(30)[0], 0, 1
    args = {"u": expected.copy(), "v": expected.copy(), "flag": ints([1, 0])}
    builder.compile().run(args)
    while change > 2.0**-12 or sweeps % 2:
        inner = 0.5 * (expected[:-2] + expected[2:])
        change, expected[1:-1], sweeps = abs(inner - expected[1:-1]).max(), inner, sweeps + 1
    assert listed(args["flag"]) == [0, sweeps]
    assert np.array_equal(args["u"], expected)


@ti.kernel
def shake(x: Ints):
    offset = ti.random(ti.i32)
    for i in x:
        x[i] = x[i] * 3 + ti.random(ti.i32) + offset


@pytest.fixture
def shaken(own_cache):
    """Twenty calls from Python, on one thread and unoptimised. It comes before `arch`, as it starts a program."""
    ti.init(arch=ti.cpu, random_seed=7, cpu_max_num_threads=1, advanced_optimization=False)
    x = ti.ndarray(ti.i32, 50_000)
    for _ in range(20):
        shake(x)
    return x.to_numpy()


def test_random_numbers_do_not_depend_on_the_device_the_threads_or_the_chunks(shaken, arch):
    assert len(set(shaken)) > 49_990
    for threads, written_out, counts in [(3, 0, [20]), (0, 0, [1, 0, 12, 7]), (5, 2, [3, 13])]:
        ti.init(arch=arch, enable_fallback=False, random_seed=7, cpu_max_num_threads=threads)
        builder, x = GraphBuilder(), ti.ndarray(ti.i32, 50_000)
        builder.append(sequence(builder, *[(shake, X)] * written_out))
        builder.repeat(sequence(builder, (shake, X)), COUNT)
        graph = builder.compile()
        for count in counts:
            graph.run({"x": x, "count": count})
        assert np.array_equal(x.to_numpy(), shaken)


@ti.kernel
def tick(x: Ints, flag: Ints):
    x[0] += 1
    flag[0] -= 1


@ti.kernel
def rewind(flag: Ints, amount: ti.i32):
    flag[0] = amount


@pytest.mark.parametrize("saved", [False, True])
def test_a_loop_that_ends_at_its_cap_with_the_flag_set_is_counted(arch, saved, tmp_path):
    builder = GraphBuilder()
    solve = sequence(builder, (rewind, FLAG, AMOUNT))
    solve.repeat_while(sequence(builder, (tick, X, FLAG)), FLAG, COUNT)
    builder.repeat(solve, scalar_arg("solves"))
    graph, capped = builder.compile(), 0
    if saved:
        module = ti.aot.Module()
        module.add_graph("solve", graph)
        module.save(tmp_path)
        graph = ti.aot.load(tmp_path).graphs["solve"]
    for needed, most, solves in [(3, 9, 2), (9, 9, 2), (10, 9, 1), (0, 0, 4), (1, 0, 3), (200, 130, 70), (2, 5, 1)]:
        graph.run({"x": (x := ints([0])), "flag": ints([0]), "amount": needed, "count": most, "solves": solves})
        capped += solves * (needed > most > 0)  # A cap of 0 switches the loop off.
        assert listed(x) == [solves * min(needed, most)]
        assert graph.capped_loops().get("flag", 0) == capped
