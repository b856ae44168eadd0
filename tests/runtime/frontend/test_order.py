"""The order in which a kernel evaluates things, and which effects take place. Python is the model."""

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.calling import in_kernel, plain
from ti_runtime.math import ivec2, ivec3

Pair = ti.types.struct(first=int, second=ivec2)


@ti.func
def take(a: ti.template()):
    a = 100  # noqa: F841
    return 3


@ti.func
def digits(tens, ones):
    return 10 * tens + ones


def test_an_augmented_assignment_reads_a_variable_before_its_operand_changes_it(arch):
    def update(start):
        a, b, c, d, e = start, start, start, start, start
        a += take(a)
        b -= take(b)
        c *= take(c)
        d ^= take(d)
        e += (e := 7)
        v, w, pair = ivec2(start), ivec2(start), Pair(start, ivec2(start))
        v += take(v)
        w[start - 5] *= take(w)
        pair.first += take(pair.first)
        pair.second.y <<= take(pair.second)
        return a, b, c, d, e, v, w, pair.first, pair.second

    assert plain(in_kernel(update, 6)) == [9, 3, 18, 5, 13, [9, 9], [100, 18], 9, [100, 48]]


def test_an_element_is_read_first_unless_the_update_is_atomic(arch):
    @ti.kernel
    def update(x: ti.types.ndarray(ti.i32, 1), same: ti.types.ndarray(ti.i32, 1)) -> int:
        x[0] *= take(x[0])
        x[1] *= take(same[1])
        total = 0
        for _ in range(1000):
            x[2] += ti.atomic_add(x[2], 1) * 0 + 1
            total += ti.atomic_add(total, 1) * 0 + 1
        return total

    x = ti.ndarray(ti.i32, 3)
    x.fill(2)
    assert (update(x, x), x.to_numpy().tolist()) == (2000, [6, 6, 2002])


def test_items_and_arguments_are_read_from_left_to_right(arch):
    @ti.func
    def set_after(target: ti.template(), value):
        target = value  # noqa: F841

    def gather(start):
        a, b, c, d, e, f, g = start, start, start, start, start, start, start
        first, _ = a, take(a)
        vector = ti.Vector([b, take(b), b])
        listed = ivec3([take(c) if ti.static(k == 1) else c for k in range(3)])
        set_after(f, take(f))
        ti.atomic_add(g, take(g))
        return first, vector, listed, digits(d, take(d)), digits(ones=e, tens=take(e)), f, g

    assert plain(in_kernel(gather, 2)) == [2, [2, 3, 100], [2, 3, 100], 23, 32, 3, 103]


@pytest.mark.parametrize("debug", [False, True])
def test_an_assert_has_its_effects_with_and_without_debug(arch, debug, capsys):
    ti.init(arch=arch, debug=debug)
    taken = ti.field(int, 2)

    @ti.func
    def announced():
        print("checked")
        return True

    @ti.kernel
    def queue() -> ivec2:
        for _ in range(10):
            assert ti.atomic_add(taken[0], 1) < 100, f"{ti.atomic_add(taken[1], 1)}"
        a = 0
        assert take(a) == 3
        assert (b := a + 1) > 0  # noqa: RUF018
        assert announced()
        return ivec2(a, b)

    assert (queue().to_list(), taken.to_numpy().tolist()) == ([100, 101], [10, 0])
    assert capsys.readouterr().out == "checked\n"


def test_debug_changes_no_random_number(arch):
    @ti.kernel
    def draw(x: ti.types.ndarray()):
        for i in x:
            assert x[i] == 0, f"{ti.random()}"
        for i in x:
            assert ti.random() < 2
            x[i] = ti.random()

    def drawn(debug):
        ti.init(arch=arch, debug=debug)
        draw(x := np.zeros(5, np.float32))
        return x.tolist()

    assert drawn(True) == drawn(False)


def test_a_loop_within_a_print_or_an_assert_leaves_loop_config_to_the_next_loop(arch):
    @ti.func
    def triangle(n):
        total = 0
        for k in range(n):
            total += k
        return total

    @ti.kernel
    def first_above(limit: int) -> int:
        found = 0
        ti.loop_config(serialize=True)
        assert triangle(limit) > 0
        print(triangle(limit))
        for i in range(100):
            if i * i > limit:
                found = i
                break
        return found

    assert first_above(50) == 8


def test_only_the_chosen_side_of_a_choice_is_checked_or_prints(arch, capsys):
    ti.init(arch=arch, debug=True)

    @ti.func
    def loud():
        print("chosen")
        return 1

    @ti.kernel
    def pick(n: int, grows: bool) -> int:
        m = n
        return (m + 1 if grows else loud()) if n > 0 else 0

    assert (pick(2**31 - 1, False), pick(0, False), capsys.readouterr().out) == (1, 0, "chosen\n")
    assert pick(2**31 - 1, True) == -(2**31) and "overflow" in capsys.readouterr().out
