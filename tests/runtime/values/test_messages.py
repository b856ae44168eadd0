"""`print`, `assert`, and the checks of `debug=True`."""

import itertools
import logging

import numpy as np
import pytest

import ti_runtime as ti


def test_print_formats(arch, capsys):
    @ti.kernel
    def show(n: int, x: float, big: ti.u64):
        v = ti.Vector([x, -x])
        print("n", n, x, big, ti.cast(x, ti.f64), n > 0, 2.5, sep="|", end="$\n")
        print(v, v.outer_product(v).cast(int), (n, [n]), ti.Struct(a=n, b=v))
        print(f"{n:4d}|{n:+}|{n:03}|{n:.3d}|{n:-3i}|{big:x}|{x:.2f}|{x:.1e}|{x:.3}|{x:>6.1f}|{v:.1f}|{2.5}|{{}}")
        print("{} {y:.1f} {}".format(n, "text", y=x), "{1}{0}".format(n, n + 1))  # noqa: UP030, UP032
        print("%d%% of %5.2f, %s" % (n, x, n), "a" + f"{n}" + "b")  # noqa: UP031

    show(7, 1.5, 2**64 - 1)
    assert capsys.readouterr().out.splitlines() == [
        "n|7|1.500000|18446744073709551615|1.500000000000|1|2.500000$",
        "[1.500000, -1.500000] [[2, -2], [-2, 2]] [7, [7]] {'a': 7, 'b': [1.500000, -1.500000]}",
        "   7|+7|007|007|7  |ffffffffffffffff|1.50|1.5e+00|1.500|   1.5|[1.5, -1.5]|2.5|{}",
        "7 1.5 text 87",
        "7% of  1.50, 7 a7b",
    ]


def test_each_iteration_prints_one_whole_line_and_static_print_prints_once(arch, capsys):
    @ti.kernel
    def show():
        ti.static_print("compiling")
        for i in range(3000):
            print("item", i)

    show()
    show()
    first, *lines = capsys.readouterr().out.splitlines()
    assert first == "compiling" and sorted(lines) == sorted([f"item {i}" for i in range(3000)] * 2)


def test_assert_needs_debug_and_names_its_values_and_line(arch):
    @ti.kernel
    def check(n: int) -> int:
        for i in range(n):
            assert i != 3, f"reached {i} of {n}"
        assert n != 2
        return n

    assert check(5) == 5
    ti.init(arch=arch, debug=True)
    with pytest.raises(ti.TaichiAssertionError, match=r"(?s)reached 3 of 5.*test_messages\.py.*assert i != 3"):
        check(5)
    with pytest.raises(AssertionError, match="n != 2"):
        check(2)
    assert check(1) == 1


def test_debug_stops_an_access_out_of_range_before_it_happens(arch):
    ti.init(arch=arch, debug=True)
    grid = ti.field(int, (2, 3), offset=(-1, 0), name="grid")

    @ti.kernel
    def poke(row: ti.types.ndarray(), i: int, j: int, k: int):
        row[i] = 1
        grid[j, 0] = 1
        m = ti.Matrix.zero(int, 2, 3)
        m[0, k] = 1

    memory = np.zeros(4, np.int32)
    with pytest.raises(ti.TaichiAssertionError, match=r"(?s)access to row: index \[2\] in shape \[2\].*row\[i\] = 1"):
        poke(memory[:2], 2, 0, 0)
    assert not memory.any()
    with pytest.raises(ti.TaichiAssertionError, match=r"grid: index \[1, 0\] in shape \[2, 3\] at offset \(-1, 0\)"):
        poke(memory, 0, 1, 0)
    with pytest.raises(ti.TaichiAssertionError, match=r"a \[2, 3\] matrix with index \[0, 3\]"):
        poke(memory, 0, -1, 3)


@pytest.mark.parametrize("dtype", [ti.i8, ti.i32, ti.u64])
def test_debug_reports_exactly_the_operations_that_overflow(arch, dtype, capsys):
    ti.init(arch=arch, debug=True)

    @ti.kernel
    def compute(a: dtype, b: dtype, count: dtype) -> ti.types.vector(4, dtype):
        return [a + b, a - b, a * b, a << count]

    low, high = dtype.limits
    edges = {low, low + 1, max(low, -1), 0, 1, 2, high // 2, high // 2 + 1, high}
    for a, b in itertools.product(edges, repeat=2):
        compute(a, b, count := b % 8)
        exact = {"Addition": a + b, "Subtraction": a - b, "Multiplication": a * b, "Shift left": a << count}
        out = capsys.readouterr().out
        reported = {name for name in exact if f"{name} overflow detected" in out}
        assert reported == {name for name, value in exact.items() if not low <= value <= high}, (a, b)


def test_debug_refuses_a_negative_integer_power(arch):
    ti.init(arch=arch, debug=True)

    @ti.kernel
    def power(n: int) -> int:
        return 2**n

    assert power(5) == 32
    with pytest.raises(ti.TaichiAssertionError, match="Negative exponent"):
        power(-1)


def test_a_float_stored_in_an_integer_is_logged_once(cpu, caplog):
    @ti.kernel
    def total(x: float) -> int:
        n = 0
        for _ in ti.static(range(3)):
            n += x
        return n

    with caplog.at_level(logging.WARNING, "ti_runtime"):
        assert total(1.5) == 3
    (record,) = caplog.records
    assert "n += x" in record.message and "may lose precision: i32 <- f32" in record.message


def test_a_format_without_a_precision_shows_twelve_digits_of_an_f64(cpu, capfd):
    @ti.kernel
    def show(wide: ti.f64, narrow: ti.f32):
        print(f"{wide:e} {wide:f} {wide:g} {narrow:f}")

    show(1 / 3, 1 / 3)
    ti.sync()
    assert capfd.readouterr().out == "3.333333333333e-01 0.333333333333 0.333333333333 0.333333\n"


def test_hexadecimal_floats_read_as_in_c(cpu, capsys):
    @ti.kernel
    def show(x: float):
        print(f"{x:a}|{-x:A}|{x:.3a}|{x * 0.75:.0a}|{x * 0:a}|{x:010a}|{x:-9a}|{0.5:+a}")

    show(2.5)
    assert capsys.readouterr().out == "0x1.4p+1|-0X1.4P+1|0x1.400p+1|0x2p+0|0x0p+0|0x001.4p+1|0x1.4p+1 |+0x1p-1\n"


def test_an_assertion_shows_floats_without_trailing_zeros(cpu):
    ti.init(ti.cpu, debug=True)

    @ti.kernel
    def check(x: float):
        assert x > 2, f"{x} and {x * 10} are small"

    with pytest.raises(ti.TaichiAssertionError, match=r"0\.1 and 1 are small"):
        check(0.1)
