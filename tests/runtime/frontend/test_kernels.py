"""Calling kernels: arguments, results, templates, captured values and threads."""

from __future__ import annotations

import concurrent.futures
import pickle
import sys
import threading
import warnings

import numpy as np
import pytest

import ti_runtime as ti

DRAG = 2


def test_scalars_of_every_type_survive_the_round_trip(arch):
    kinds = [ti.u1, ti.i8, ti.u64, ti.f16, ti.i16, ti.f64, ti.u8, ti.i64, ti.u16, ti.f32, ti.u32, ti.i32]
    values = [True, -128, 2**64 - 1, 0.25, -(2**15), 0.1, 255, -(2**63), 2**16 - 1, 1.5, 2**32 - 1, -(2**31)]
    All = ti.types.struct(**{kind.name: kind for kind in kinds})

    @ti.kernel
    def echo(given: All) -> tuple(kinds):
        return [*given]

    result = echo(All(*values))
    assert result == values and result == tuple(values) and list(map(type, result)) == list(map(type, values))


def test_matrices_come_as_matrices_lists_or_arrays_and_results_are_cast(arch):
    Wide = ti.types.matrix(2, 3, ti.f64)

    @ti.kernel
    def product(m: Wide, v: ti.math.ivec3, shift: float) -> tuple[ti.math.vec2, int]:
        return m @ v + shift, m[1, 2] + shift

    rows = [[1, 2, 3], [4, 5, 6]]
    for m in (rows, np.array(rows), ti.Matrix(rows)):
        vector, whole = product(m, shift=0.5, v=(np.int8(1), 0, 1))
        assert (vector.to_list(), vector.to_numpy().dtype, whole) == ([4.5, 10.5], np.float32, 6)


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "text"),
    [
        ((2**32 + 7, [0, 0]), {}, ti.TaichiRuntimeTypeError, "cell_count .* out of range for i32"),
        ((1.5, [0, 0]), {}, ti.TaichiRuntimeTypeError, "cannot be converted into required type i32"),
        ((1, [1e39, 0]), {}, ti.TaichiRuntimeTypeError, "out of range for f32"),
        ((1, [0, 0, 0]), {}, ti.TaichiRuntimeTypeError, r"shape \(3,\)"),
        ((1, 0), {}, ti.TaichiRuntimeTypeError, "expected VectorType"),
        ((1,), {}, ti.TaichiSyntaxError, "Parameter `origin .*` missing"),
        ((1, 2, 3), {}, ti.TaichiSyntaxError, "Too many arguments"),
        ((1, 2), {"origin": 2}, ti.TaichiSyntaxError, "Multiple values for argument 'origin'"),
        ((1, 2), {"size": 2}, ti.TaichiSyntaxError, "Unexpected argument 'size'"),
    ],
)
def test_a_bad_argument_is_refused(cpu, args, kwargs, error, text):
    @ti.kernel
    def run(cell_count: ti.i32, origin: ti.math.vec2):
        pass

    with pytest.raises(error, match=text):
        run(*args, **kwargs)


def test_keywords_reach_their_parameters_in_any_order_and_are_checked_each_time(cpu):
    @ti.kernel
    def digits(a: ti.i32, b: ti.i32, c: ti.i32) -> ti.i32:
        return 100 * a + 10 * b + c

    for _ in range(2):
        assert [digits(1, c=3, b=2), digits(4, b=5, c=6), digits(c=9, a=7, b=8)] == [123, 456, 789]
        with pytest.raises(ti.TaichiRuntimeTypeError, match="Argument c"):
            digits(1, c=0.5, b=2)
        with pytest.raises(ti.TaichiSyntaxError, match="Multiple values for argument 'b'"):
            digits(1, 2, c=3, b=2)


def test_a_kernel_is_compiled_once_for_each_template_value(cpu):
    compiled = []

    @ti.data_oriented
    class Holder:
        @ti.func
        def get(self):
            return 1

    @ti.kernel
    def run(value: ti.template()):
        compiled.append(0)

    holder = Holder()
    for _ in range(2):
        for value in (1, 1.0, True, "1", None, (1, 2), ti.Vector([1, 2]), ti.f32, ti.math.vec2, holder, holder.get):
            run(value)
    assert len(compiled) == ti.lang.impl.get_runtime().get_num_compiled_functions() == 11


def test_a_captured_number_that_changes_is_reported_once(cpu, monkeypatch):
    @ti.kernel
    def drag(speed: ti.i32) -> ti.i32:
        return speed * DRAG

    assert drag(10) == 20
    monkeypatch.setitem(globals(), "DRAG", 5)
    with pytest.warns(UserWarning, match="DRAG is now 5, but kernel drag captured 2"):
        assert drag(10) == 20
    with warnings.catch_warnings(action="error"):
        drag(10)
    ti.init(arch=cpu)
    assert drag(10) == 50


def test_threads_may_share_a_kernel_from_its_first_call(arch):
    @ti.kernel
    def count_up(out: ti.types.ndarray(dtype=ti.i32, ndim=1), step: ti.i32):
        for i in out:
            for k in ti.static(range(40)):
                out[i] += step + k

    gate = threading.Barrier(4)

    def job(step):
        out = ti.ndarray(ti.i32, shape=64)
        gate.wait(timeout=60)
        for _ in range(20):
            count_up(out, step)
        return out.to_numpy().tolist()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            results = list(pool.map(job, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert results == [[20 * sum(step + k for k in range(40))] * 64 for step in range(4)]


@ti.kernel
def doubled(n: int) -> int:
    return ti.lang.ops.add(n, n)


def test_a_kernel_is_pickled_by_name(cpu):
    assert doubled(2) == 4 and pickle.loads(pickle.dumps(doubled)) is doubled


def test_repeated_calls_take_new_numbers_and_still_check_them(arch):
    @ti.kernel
    def add(x: ti.types.ndarray(), n: ti.i8, scale: ti.template()):
        x[0] += n * scale

    x = ti.ndarray(int, 1)
    for n in range(5):
        add(x, n, 1)
        add(x, n, 100)
    with pytest.raises(ti.TaichiRuntimeTypeError, match="out of range"):
        add(x, 128, 1)
    assert x[0] == 1010
