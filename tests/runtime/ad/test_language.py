"""Each part of the language has its derivative, or is refused where it stands."""

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.ad.helpers import differences, gradient, slope, varying
from ti_runtime.ir.derivatives import RULES
from ti_runtime.ir.ops import OPS


def test_every_operation_that_gives_a_float_has_a_rule():
    of_integers = {"assume", "not", "invert", "popcnt", "clz", "and", "or", "xor", "shl", "shr", "lt", "le", "eq", "ne"}
    made_later = {"product", "opaque", "pair", "quick_sqrt"}
    assert OPS.keys() - RULES.keys() == of_integers | made_later | {"min", "max"}
    assert all(len(rules) == OPS[op].arity for op, rules in RULES.items())


def test_kinks_have_taichis_slopes_and_what_is_not_chosen_adds_nothing(wide):
    x, y, loss = varying([2, 0]), varying(np.zeros(8)), varying(0)

    @ti.kernel
    def kinks():
        a, zero = x[0], x[1]
        y[0], y[1], y[2], y[3], y[4] = ti.max(a, 2.0), ti.min(a, 2.0), ti.max(2.0, a), ti.min(2.0, a), abs(a - 2)
        y[5] = a * (a / zero) if zero > 0 else 3 * a
        y[6] = ti.select(zero > 0, ti.log(zero) * a, ti.floor(a) + a // 0.3)
        y[7] = ti.sqrt(zero) + ti.cast(ti.cast(a, ti.f32) * 5, ti.f64)

    @ti.kernel
    def pick(k: int):
        loss[None] = y[k]

    expected = [0, 0, 1, 1, 0, 3, 0, 5]
    assert [gradient(loss, x, lambda k=k: (kinks(), pick(k)))[0] for k in range(8)] == expected
    slope(loss, x, kinks, [1, 0])
    assert y.dual.to_numpy().tolist() == expected


def test_a_loop_of_any_length_runs_backwards(wide_arch):
    counts = [0, 1, 2, 31, 32, 33, 34, 65, 1000, 20_000]
    x, turns, loss = varying(np.linspace(0.5, 1.4, 10)), ti.field(ti.i32, 10), varying(0)
    turns.from_numpy(np.array(counts))

    @ti.kernel
    def iterate():
        for i in x:
            value, k = x[i], 0
            while True:
                if k == turns[i]:
                    break
                value = ti.sin(value)
                k += 1
            loss[None] += value

    def exact(value, count):
        product = 1.0
        for _ in range(count):
            value, product = np.sin(value), product * np.cos(value)
        return product

    assert gradient(loss, x, iterate) == pytest.approx([*map(exact, x.to_numpy(), counts)], rel=1e-9)


def test_variables_of_the_kernel_pass_gradients_between_its_loops(wide_arch):
    point = np.array([0.3, 2.0, -1.0, 2.0, 0.7])
    x, loss, least = varying(point), varying(0), varying(0)

    @ti.kernel
    def spread():
        total, most, scale = 0.0, -1e9, x[0] * 2
        least[None] = 1e9
        for i in x:
            total += x[i] * scale
            ti.atomic_max(most, x[i])
            ti.atomic_min(least[None], x[i] * 3)
        for i in x:
            loss[None] += (x[i] - total) ** 2
        loss[None] += 10 * most + 100 * least[None]

    found = gradient(loss, x, spread) - differences(lambda p: ((p - 2 * p[0] * p.sum()) ** 2).sum(), point)
    assert found[[0, 2, 4]] == pytest.approx([0, 300, 0], abs=1e-6)
    assert sorted(found[[1, 3]]) == pytest.approx([0, 10], abs=1e-6)  # one of a tie stands for both
    loss[None], direction = 0, np.array([1.0, 2, 3, 2, 5])
    assert slope(loss, x, spread, direction) == pytest.approx(x.grad.to_numpy() @ direction)


def test_places_that_an_atomic_hands_out_are_those_of_the_forward_run(wide_arch):
    x, packed, count, loss = varying([0.5, -1, 2, 3, -4]), varying(np.zeros(5)), ti.field(ti.i32, ()), varying(0)

    @ti.kernel
    def pack():
        for i in x:
            if x[i] > 0:
                packed[ti.atomic_add(count[None], 1)] = x[i] ** 2
        for k in range(count[None]):
            loss[None] += packed[k] ** 2

    assert gradient(loss, x, pack) == pytest.approx([0.5, 0, 32, 108, 0])
    with pytest.raises(RuntimeError, match=r"(?s)packed\[ti.atomic_add.*only a Tape keeps"):
        pack.grad()


def test_random_numbers_are_those_of_the_forward_run_and_of_a_plain_call(wide_arch):
    x, noise, loss = varying(np.ones(6)), ti.field(ti.f64, (2, 6)), varying(0)

    @ti.kernel
    def shake(row: int):
        common = ti.random()
        for i in x:
            noise[row, i] = drawn = common + ti.randn()
            loss[None] += drawn * x[i]

    found, taped = gradient(loss, x, lambda: (shake(0), shake(1))), noise.to_numpy()
    assert found == pytest.approx(taped.sum(axis=0)) and len(set(taped.flat)) == 12
    ti.lang.impl.program.current().launch_number = 0
    shake(0), shake(1)
    assert noise.to_numpy() == pytest.approx(taped, rel=1e-12)
    with pytest.raises(RuntimeError, match=r"(?s)common = ti.random.*only a Tape keeps"):
        shake.grad(0)


def _polar(a):
    u, s, vt = np.linalg.svd(a)
    return u @ vt, vt.T * s @ vt


@pytest.mark.parametrize("n", [2, 3])
def test_the_factorisations_have_derivatives_even_at_the_identity(wide, n):
    rng = np.random.default_rng(n)
    weights, general = rng.normal(size=(n, n)), np.eye(n) + 0.3 * rng.normal(size=(n, n))
    a, loss, w = varying(general, 2), varying(0), ti.Matrix(weights)

    @ti.kernel
    def energy(of_vectors: ti.f64):
        u, s, v = ti.svd(a[None])
        r, stretch = ti.polar_decompose(a[None])
        values, vectors = ti.sym_eig(a[None] + a[None].transpose())
        loss[None] = ((u @ v.transpose() + 2 * r + stretch) * w).sum() + ti.log(s.determinant()) + (values**3).sum()
        loss[None] += ti.solve(a[None], w[0, :]).sum()
        loss[None] += of_vectors * ((u * u + v**4) * w).sum() + of_vectors * (vectors.transpose() @ w[0, :]).norm_sqr()
        loss[None] += of_vectors * ((vectors @ ti.Matrix.cols([vectors[k, :] * values for k in range(n)])) * w).sum()

    def exact(m, of_vectors):
        (u, s, vt), (r, stretch) = np.linalg.svd(m), _polar(m)
        smooth = ((3 * r + stretch) * weights).sum() + np.log(s).sum() + (np.linalg.eigvalsh(m + m.T) ** 3).sum()
        vectors = ((u * u + vt.T**4) * weights).sum() + ((m + m.T) * weights).sum()
        return smooth + np.linalg.solve(m, weights[0]).sum() + of_vectors * vectors

    for point, of_vectors in (general, 1), (np.eye(n), 0):
        a.from_numpy(point)
        expected = differences(lambda m, of_vectors=of_vectors: exact(m, of_vectors), point)
        assert gradient(loss, a, lambda s=of_vectors: energy(s)) == pytest.approx(expected, rel=1e-6, abs=1e-6)
        assert slope(loss, a, lambda s=of_vectors: energy(s), weights) == pytest.approx((expected * weights).sum())


def test_stop_grad_holds_for_its_own_loop(wide):
    x, loss = varying([1, 2]), varying(0)

    @ti.kernel
    def twice():
        for i in x:
            loss[None] += 100 * x[i] ** 2
            ti.stop_grad(x)
        for i in x:
            loss[None] += x[i] ** 2

    assert gradient(loss, x, twice).tolist() == [2, 4] and loss[None] == 505
    assert slope(loss, x, twice, [1, 1]) == 6


def test_a_field_without_a_gradient_is_constant_even_just_after_a_store(wide):
    x, plain, loss = varying(3), ti.field(ti.f64, ()), varying(0)

    @ti.kernel
    def through():
        plain[None] = 2 * x[None]
        loss[None] = plain[None] * x[None]

    assert gradient(loss, x, through) == 6 == slope(loss, x, through)  # as in Taichi 1.7.4


def test_a_sparse_loop_is_reversed_over_the_cells_that_it_visited(wide_arch):
    x, y, weight, loss = *(ti.field(ti.f64, needs_grad=True) for _ in "xy"), varying(3), varying(0)
    block = ti.root.pointer(ti.i, 8)
    block.bitmasked(ti.i, 4).place(x, y)
    ti.root.lazy_grad()
    x[5], x[18] = 1, 2

    @ti.kernel
    def spread():
        for i in x:
            loss[None] += weight[None] * (x[i] ** 2 + 1)

    @ti.kernel
    def grow():
        x[30] = x[5]
        x[5] = 7

    assert gradient(loss, x, lambda: (spread(), grow(), spread()))[[5, 18, 30]].tolist() == [12, 24, 0]
    assert (weight.grad[None], x[5], x[30]) == (2 + 5 + 50 + 5 + 2, 7, 1)
    with pytest.raises(RuntimeError, match="deactivate_all deactivates cells"):
        gradient(loss, x, lambda: (spread(), block.deactivate_all()))
    assert x[5] == 7


def test_what_has_no_derivative_is_refused_at_its_line(wide):
    x, loss, turns = varying([1, 2]), varying(0), ti.field(ti.i32, ())
    turns[None] = 3

    @ti.real_func
    def power(base: ti.f64, n: int) -> ti.f64:
        if n == 0:
            return 1.0
        return base * power(base, n - 1)

    @ti.kernel
    def faulty(case: ti.template()):
        for i in x:
            if ti.static(case == "recursive"):
                loss[None] += power(x[i], 2)
            if ti.static(case == "drawn"):
                ti.atomic_max(loss[None], x[i] * ti.random())
            if ti.static(case == "bits"):
                loss[None] += ti.frexp(x[i])[0]
            if ti.static(case == "depends on their order"):
                x[i] = ti.atomic_add(loss[None], x[i])
            if ti.static(case == "atomic_mul on"):
                ti.atomic_mul(loss[None], x[i])
            if ti.static(case == "overwrites it and reads it again"):
                for _ in range(turns[None]):
                    x[i] = ti.sin(x[i])

    for case in "recursive", "bits", "depends on their order", "atomic_mul on", "overwrites it and reads it again":
        with pytest.raises(RuntimeError, match=rf'(?s)test_language.py", line \d+, in faulty.*{case}'):
            gradient(loss, x, lambda case=case: faulty(case))
    with pytest.raises(RuntimeError, match=r"(?s)ti.atomic_max.*this line prevents that"):
        slope(loss, x, lambda: faulty("drawn"), [1, 1])
    with pytest.raises(RuntimeError, match="Kernel parallel_sort cannot be differentiated"):
        gradient(loss, x, lambda: ti.algorithms.parallel_sort(x))


def test_lists_messages_and_checks_are_run_once(cpu, capsys):
    ti.init(arch=cpu, debug=True)
    x, loss, count, listed = varying([0, 1, 2]), varying(0), ti.field(ti.f64, ()), ti.field(ti.f64)
    ti.root.dynamic(ti.i, 16, 4).place(listed, listed.grad, listed.dual)

    @ti.kernel
    def gather():
        print("gathering")
        for i in x:
            assert x[i] >= 0
            if ti.atomic_add(count[None], x[i]) >= 0 and x[i] > 0:
                listed.append(x[i] ** 2)
        for k in listed:
            loss[None] += listed[k] * listed.length()

    assert gradient(loss, x, gather).tolist() == [0, 4, 8]
    ti.deactivate_all_snodes()
    assert slope(loss, x, gather, [1, 1, 1]) == 12 and capsys.readouterr().out == "gathering\n" * 2
