"""`ti.func`, `ti.pyfunc`, `ti.real_func` and classes."""

import functools
import math

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.calling import in_kernel, plain
from ti_runtime.math import vec2


def test_arguments_go_by_value_and_templates_by_reference(arch):
    @ti.func
    def change(copied, shared: ti.template(), step: int = 1) -> int:
        copied += step
        shared += step
        return copied.sum() + 0.9

    @ti.func
    def factorial(n: ti.template()):
        return n * factorial(n - 1) if ti.static(n > 1) else 1

    def body(a, b):
        return change(a, b), change(shared=b.y, copied=a, step=2.5), a, b, factorial(5)

    assert plain(in_kernel(body, [1, 2], [10, 20])) == [5, 7, [1, 2], [11, 23], 120]


def test_a_func_may_return_early_and_its_returns_share_a_type(arch):
    @ti.func
    def first_above(v, limit):
        if limit < 0:
            return -1
        for k in range(v.n):
            if v[k] > limit:
                return v[k]
        return 0

    def body(v):
        return [first_above(v, limit) for limit in (-1, 1, 9)]

    assert plain(in_kernel(body, [0.5, 2.5, 3.5])) == [-1, 2.5, 0]


def test_a_loop_in_a_top_level_func_is_parallel_and_in_a_real_func_serial(cpu):
    def search(x: ti.types.ndarray()) -> int:
        found = -1
        for i in x:
            if x[i]:
                found = i
                break
        return found

    @ti.kernel
    def run(function: ti.template(), x: ti.types.ndarray()) -> int:
        return function(x)

    assert run(ti.real_func(search), np.array([0, 0, 1, 1])) == 2
    with pytest.raises(ti.TaichiSyntaxError, match="Cannot break in the outermost loop"):
        run(ti.func(search), np.zeros(4, int))


def test_real_funcs_recurse_in_parallel_loops(arch):
    @ti.real_func
    def fibonacci(n: int) -> ti.i64:
        if n < 2:
            return n
        return fibonacci(n - 1) + fibonacci(n - 2)

    @ti.real_func
    def is_even(n: int) -> bool:
        return n == 0 or is_odd(n - 1)

    @ti.real_func
    def is_odd(n: int) -> bool:
        return n != 0 and is_even(n - 1)

    @ti.kernel
    def run(out: ti.types.ndarray()) -> int:
        for i in out:
            out[i] = fibonacci(i % 13) * (1 if is_even(i % 13) else -1)
        return fibonacci(12)

    assert run(out := np.zeros(1300, np.int32)) == 144
    assert out.tolist() == [0, -1, 1, -2, 3, -5, 8, -13, 21, -34, 55, -89, 144] * 100


def test_recursion_takes_every_kind_of_argument_and_result(arch):
    Span = ti.types.struct(begin=int, end=int)
    visits = ti.field(int, ())

    @ti.real_func
    def moments(
        x: ti.types.ndarray(), span: Span, scale: vec2, power: ti.template(), leaves: ti.ref(int)
    ) -> tuple[vec2, int]:
        visits[None] += 1
        if span.end - span.begin == 1:
            leaves += 1
            return scale * x[span.begin] ** power, 0
        middle, own = (span.begin + span.end) // 2, 0
        left, a = moments(x, Span(span.begin, middle), scale, power, own)
        right, b = moments(x, Span(middle, span.end), scale, power, leaves)
        leaves += own
        return left + right, max(a, b) + 1

    @ti.kernel
    def run(x: ti.types.ndarray()) -> tuple[vec2, int, int]:
        leaves = 100
        total, depth = moments(x, Span(0, x.shape[0]), vec2(1, -1), 2, leaves)
        return total, depth, leaves

    total, depth, leaves = run(np.arange(11, dtype=np.float32))
    assert (total.to_list(), depth, leaves, visits[None]) == ([385, -385], 4, 111, 21)


def test_recursion_sorts_in_place_and_draws_random_numbers(arch):
    @ti.real_func
    def quicksort(x: ti.types.ndarray(), low: int, high: int):
        if high - low < 2:
            return
        pick = low + ti.random(int) % (high - low)
        x[low], x[pick] = x[pick], x[low]
        edge = low
        for i in range(low + 1, high):
            if x[i] < x[low]:
                edge += 1
                x[i], x[edge] = x[edge], x[i]
        x[low], x[edge] = x[edge], x[low]
        quicksort(x, low, edge)
        quicksort(x, edge + 1, high)

    @ti.kernel
    def sort_rows(x: ti.types.ndarray()):
        for row in range(x.shape[0] // 16):
            quicksort(x, 16 * row, 16 * row + 16)

    x = np.random.default_rng(0).normal(size=(300, 16))
    sort_rows(flat := x.flatten())
    np.testing.assert_array_equal(flat.reshape(x.shape), np.sort(x))


def test_a_failed_check_unwinds_a_recursion(arch):
    ti.init(arch=arch, debug=True)

    @ti.real_func
    def descend(x: ti.types.ndarray(), i: int):
        if x[i] == 0:
            descend(x, i + 1)
            x[i] = 5

    @ti.kernel
    def run(x: ti.types.ndarray()):
        descend(x, 0)
        x[0] = 9

    array = ti.ndarray(int, 4)
    with pytest.raises(ti.TaichiAssertionError, match=r"index \[4\] in shape \[4\]"):
        run(array)
    assert not array.to_numpy().any()


def test_endless_recursion_raises(cpu):
    @ti.real_func
    def forever(n: int) -> int:
        return forever(n + 1) * forever(n + 2)

    @ti.kernel
    def run() -> int:
        return forever(0)

    with pytest.raises(ti.TaichiAssertionError, match="forever is more than 8192 calls deep"):
        run()


def test_a_reference_to_an_array_element_stays_atomic(arch):
    @ti.real_func
    def count(total: ti.ref(ti.i32), n: int):
        if n:
            total += 1
            count(total, n - 1)

    @ti.kernel
    def run(out: ti.types.ndarray()):
        for _ in range(20_000):
            count(out[0], 3)

    run(out := np.zeros(1, np.int32))
    assert out[0] == 60_000


def test_each_instance_of_a_class_has_its_own_kernels(arch):
    @ti.data_oriented
    class Shape:
        def __init__(self, size):
            self.size = size

        @ti.func
        def area(self):
            return self.size**2

        @ti.kernel
        def scaled(self, factor: float) -> float:
            return self.area() * self.twice(factor)

        @staticmethod
        @ti.func
        def twice(x):
            return 2 * x

        @property
        @ti.kernel
        def side(self) -> int:
            return self.size

        @classmethod
        @ti.kernel
        def name_length(cls) -> int:
            return len(cls.__name__)

    class Circle(Shape):
        @ti.func
        def area(self):
            return math.pi * super().area()

    assert (Shape(2).scaled(1), Shape(3).scaled(factor=0.5), Shape(4).side, Circle.name_length()) == (8, 9, 4, 6)
    assert Circle(2).scaled(0.5) == pytest.approx(4 * math.pi)


def test_a_class_with_kernels_must_say_so(cpu):
    class Plain:
        @ti.kernel
        def run(self):
            pass

    with pytest.raises(ti.TaichiSyntaxError, match=r"decorate class Plain with @ti\.data_oriented"):
        Plain().run()


def test_a_func_that_returns_an_element_gives_the_element_itself(arch):
    cells = ti.Vector.field(2, int, 3)

    @ti.func
    def cell(i):
        return cells[i % 3]

    @ti.kernel
    def count() -> int:
        before = cell(0)
        for i in range(300):
            cell(i)[1] += 1
        return before[1]

    assert (count(), cells.to_numpy().tolist()) == (0, [[0, 100]] * 3)


def test_inlining_may_go_as_deep_as_python_s_stack(cpu):
    @ti.func
    def triangle(n: ti.template()):
        if ti.static(n == 0):
            return 0
        return triangle(n - 1) + n

    @ti.kernel
    def run() -> int:
        return triangle(36)

    assert run() == 36 * 37 // 2


def test_a_decorator_below_ours_is_looked_through(cpu):
    @ti.kernel
    @functools.cache
    def double(n: int) -> int:
        return 2 * n

    assert double(4) == 8
