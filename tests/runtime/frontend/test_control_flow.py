"""Loops, branches, scopes and the rest of Python's syntax."""

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.calling import in_kernel, plain


def test_serial_control_flow_agrees_with_python(arch):
    @ti.pyfunc
    def walk(n):
        total, steps = 0, 0
        while True:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            if (steps := steps + 1) > 50 or n == 1:
                break
            elif 10 < n <= 20:
                continue
            for i in range(n, 0, -7):
                if i % 5 == 0:
                    continue
                for j, k in ti.ndrange(3, (-1, 2)):
                    if j * k > 1:
                        break
                    total += i * k + j
        return total + steps

    @ti.kernel
    def run(out: ti.types.ndarray()):
        for i in out:
            out[i] = walk(i)

    run(out := np.zeros(40, np.int32))
    assert out.tolist() == [walk(i) for i in range(40)]


@pytest.mark.parametrize(("start", "stop"), [(3, 9), (2**31 - 3, 2**31 + 3), (2**33, 2**33 + 6), (5, -5)])
def test_ranges_take_64_bit_bounds(arch, start, stop):
    @ti.kernel
    def total(start: ti.i64, stop: ti.i64) -> ti.i64:
        result = ti.cast(0, ti.i64)
        for n in range(start, stop):
            result += n
        return result

    assert total(start, stop) == sum(range(start, stop))


def test_boxes_are_covered_once_however_they_are_written(arch):
    @ti.kernel
    def cover(out: ti.types.ndarray(), n: int):
        for i, j in ti.ndrange((1, n), 3):
            out[i, j] += 1
        for index in ti.grouped(ti.ndrange(n - 1, [0, 3])):
            index.x += 1
            out[index] += 10
        for index in ti.static(ti.grouped(ti.ndrange((1, 4), 3))):
            out[index] += 100
        for index in ti.grouped(out):
            if index.x == 0:
                continue
            out[index] += 1000 * (ti.global_thread_idx() == 3 * index.x + index.y)
        for i, j in ti.ndrange((n, 0), (3, 0)):
            out[i, j] = -1
        for _ in ti.grouped(ti.ndrange()):
            out[0, 0] += 1

    cover(out := np.zeros((4, 3), np.int32), 4)
    assert out.tolist() == [[1, 0, 0]] + [[1111] * 3] * 3


def test_a_serialised_loop_runs_in_order_and_may_break(arch):
    @ti.kernel
    def run(out: ti.types.ndarray()):
        ti.loop_config(serialize=True)
        for i in range(1, out.shape[0]):
            if i == 90_000:
                break
            out[i] = out[i - 1] + 1
        ti.loop_config(block_dim=64)
        for i in out:
            out[i] *= 2

    run(out := np.zeros(100_000, np.int32))
    np.testing.assert_array_equal(out, np.where(np.arange(100_000) < 90_000, 2 * np.arange(100_000), 0))


def test_a_field_s_order_steers_serial_loops_but_not_random_numbers(arch):
    @ti.kernel
    def run(noise: ti.template(), visits: ti.template()):
        for i, j in noise:
            noise[i, j] = ti.random()
        count = 0
        ti.loop_config(serialize=True)
        for i, j in visits:
            visits[i, j] = ti.atomic_add(count, 1)

    def results(order):
        ti.init(arch=arch)
        run(noise := ti.field(float, (2, 3), order=order), visits := ti.field(int, (2, 3), order=order))
        return noise.to_numpy().tolist(), visits.to_numpy().tolist()

    (noise, by_rows), (same_noise, by_columns) = results("ij"), results("ji")
    assert noise == same_noise and (by_rows, by_columns) == ([[0, 1, 2], [3, 4, 5]], [[0, 2, 4], [1, 3, 5]])


def test_static_loops_unroll_break_and_continue(arch):
    weights = {"a": 1, "b": 10, "skip": 100, "c": 1000, "stop": 0, "d": 10_000}

    def body(x):
        total, parts = 0, [x, x]
        for name, weight in ti.static(weights.items()):
            if ti.static(name in ("skip",)):
                continue
            if ti.static(name == "stop" and not isinstance(weight, str)):
                break
            total += weight * x
        for part in ti.static(parts):
            part += 1
        return total, *parts

    assert plain(in_kernel(body, 2)) == [2022, 3, 3]


def test_only_the_chosen_side_is_evaluated(arch):
    @ti.func
    def counted(calls: ti.template(), value):
        calls += 1
        return value

    def body(zero, two):
        calls = 0
        values = zero and counted(calls, 5), two or counted(calls, 5), zero or counted(calls, 7), not two
        picked = counted(calls, 1) if zero else 2.5
        chained = two < zero < counted(calls, 9), zero < counted(calls, 1) < two
        if two and (late := counted(calls, 4)) > 3:
            picked += late
        return *values, picked, *chained, calls

    assert plain(in_kernel(body, 0, 2)) == [0, 2, 7, False, 6.5, False, True, 3]


def test_a_constant_condition_does_not_narrow_the_type(arch):
    off, absent = False, None

    def body(x):
        total = x if off else 0
        total += 0.25
        return total, absent.size if off else x

    assert plain(in_kernel(body, 1.5)) == [0.25, 1.5]


def test_names_are_scoped_by_block_and_keep_their_first_type(arch):
    def body(x):
        if x:
            a = 1
            x += a
        if ti.static(True):
            a = 2
        a = 2.5
        whole: ti.i8 = a
        whole = whole * 100
        wide: ti.math.vec2 = 3
        return a, whole, wide, x

    assert plain(in_kernel(body, 1)) == [2.5, -56, [3, 3], 2]


def test_tuples_comprehensions_and_containers(arch):
    table = np.arange(6).reshape(2, 3)

    def body(a, b):
        a, b = b, a + b
        (c, d), *rest = (a, b), 1, 2
        e = f = c + d
        f += 1
        named = {key: a * k for k, key in enumerate("xy")}
        named["x"] += 5
        grid = ti.Matrix([[a * i + j for j in range(3) if j != 1] for i in range(2)])
        folds = sum([a * k for k in range(4)]), max([a, b, 4]), any([v > 2 for v in (a, b)]), len(rest), table[1, 2]
        return e, f, named["x"], named["y"], grid, *folds

    assert plain(in_kernel(body, 1, 2)) == [5, 6, 5, 2, [[0, 2], [2, 4]], 12, 4, True, 2, 5]


def test_a_list_is_copied_by_assignment_and_shared_with_python_code(cpu):
    template, seen = [], []

    @ti.kernel
    def run():
        own = template
        own.append(1)
        list.append(seen, len(own))

    run()
    assert (template, seen) == ([], [1])


def test_a_long_static_loop_warns_only_if_asked(cpu):
    ti.init(arch=cpu, unrolling_limit=4)

    @ti.kernel
    def run():
        for _ in ti.static(range(5)):
            pass

    with pytest.warns(SyntaxWarning, match="unrolling more than 4"):
        run()


def test_a_side_that_never_runs_may_index_out_of_range(arch):
    field = ti.field(int, 3)

    def body(v):
        rises = ti.Vector([0, 0, 0])
        for k in ti.static(range(3)):
            if k < 2:
                rises[k] = v[k + 1] - v[k]
            if k > 0:
                field[k - 1] = k
        return [rises]

    assert plain(in_kernel(body, [1, 4, 9])) == [[3, 5, 0]] and field.to_numpy().tolist() == [1, 2, 0]


def test_a_static_loop_may_hide_a_name_and_an_underscore_takes_anything(arch):
    def body(n):
        total = 0
        for n in ti.static(range(3)):
            total += n
        _, _, last = 1, ti.Vector([2, 3]), 4
        return total, n, last

    assert plain(in_kernel(body, 9)) == [3, 9, 4]


def test_loop_configs_add_up(cpu):
    @ti.kernel
    def first_above(limit: int) -> int:
        found = 0
        ti.loop_config(serialize=True)
        ti.loop_config(block_dim=64)
        for i in range(100):
            found = i
            if i * i > limit:
                break
        return found

    assert first_above(50) == 8


def test_without_short_circuits_and_and_or_are_bitwise_and_evaluate_both_sides(cpu):
    ti.init(ti.cpu, short_circuit_operators=False)

    def body(a, b):
        calls = 0
        _ = (a < 0 and ti.atomic_add(calls, 1), a > 0 or ti.atomic_add(calls, 1))
        return a and b, a or b, calls

    assert plain(in_kernel(body, 5, 6)) == [5 & 6, 5 | 6, 2]
