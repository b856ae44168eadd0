"""`ti.ad` as Taichi's programs use it."""

import pickle

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.ad.helpers import gradient, slope, squares, varying


@ti.kernel
def sines(source: ti.types.ndarray(), target: ti.types.ndarray()):
    for i in source:
        target[i] = ti.sin(source[i])


@ti.kernel
def product(a: ti.types.ndarray(), b: ti.types.ndarray(needs_grad=False), loss: ti.types.ndarray()):
    for i in a:
        loss[0] += a[i] * b[i]


def test_grad_moves_gradients_from_what_a_kernel_writes_to_what_it_reads(arch):
    x = ti.field(ti.f32, (2, 4), needs_grad=True)

    @ti.kernel
    def chain(factor: ti.f32):
        for row in range(2):
            for i in range(3):
                x[row, i + 1] = factor * x[row, i] ** 2

    x[0, 0], x[1, 0], x.grad[0, 3], x.grad[1, 3] = 1, 2, 1, 1
    chain(0.5)
    chain.grad(factor=0.5)
    assert x.grad.to_numpy().tolist() == [[8 / 128, 0, 0, 0], [8, 0, 0, 0]]


def test_a_tape_clears_the_loss_and_the_gradients_unless_told_not_to(wide):
    x, loss = varying([1, 2]), varying(7)
    for options, expected in ({}, [2, 4]), ({"clear_gradients": False}, [4, 8]), ({}, [2, 4]):
        assert gradient(loss, x, lambda: squares(x, loss), **options).tolist() == expected
        assert (loss[None], loss.grad[None]) == (5, 1)
    ti.ad.clear_all_gradients()
    assert not x.grad.to_numpy().any()


def test_fields_of_structs_lazy_gradients_and_methods(cpu):
    @ti.data_oriented
    class Body:
        def __init__(self):
            self.parts = ti.Struct.field({"mass": ti.f32, "speed": ti.math.vec2, "kind": ti.i32})
            self.energy = ti.field(ti.f32)
            ti.root.dense(ti.i, 2).place(self.parts)
            ti.root.place(self.energy)
            ti.root.lazy_grad()

        @ti.kernel
        def measure(self, half: ti.f32):
            for i in self.parts:
                self.energy[None] += half * self.parts[i].mass * self.parts[i].speed.norm_sqr()

    body, other = Body(), Body()
    body.parts[1] = {"mass": 2, "speed": [3, 4], "kind": 1}
    body.energy.grad[None] = 1
    measure, _ = body.measure, other.measure
    measure.grad(0.5)
    assert (body.parts.grad.mass[1], body.parts.speed.grad[1].to_list()) == (12.5, [6, 8])
    assert measure == body.measure != other.measure and measure.__name__ == "measure"


@ti.data_oriented
class Picklable:
    @ti.kernel
    def seven(self) -> int:
        return 7


def test_a_bound_kernel_is_still_a_method(cpu):
    assert pickle.loads(pickle.dumps(Picklable().seven))() == 7


def test_ndarrays_have_gradients_even_when_one_is_passed_twice(wide_arch):
    a, b, loss = (ti.ndarray(ti.f64, n, needs_grad=True) for n in (2, 2, 1))
    a.from_numpy(np.array([0.3, 0.8]))
    b.fill(2)
    weights = np.array([1.0, 10.0])
    with ti.ad.Tape(loss):
        sines(a, a)
        product(a, b, loss)
        product(a, weights, loss)
        weights *= 100  # which the Tape cannot see
    assert a.grad.to_numpy() == pytest.approx(np.cos([0.3, 0.8]) * [3, 12]) and not b.grad.to_numpy().any()


def test_a_kernel_may_use_the_gradient_of_an_ndarray_but_not_on_a_tape(wide):
    @ti.kernel
    def descend(x: ti.types.ndarray(), rate: float):
        for i in x:
            x[i] -= rate * x.grad[i]

    x = ti.ndarray(ti.f64, 2, needs_grad=True)
    x.grad.fill(4)
    descend(x, 0.5)
    assert x.to_numpy().tolist() == [-2, -2]
    with pytest.raises(RuntimeError, match="Cannot automatically differentiate through a grad tensor"):
        descend.grad(x, 0.5)
    with pytest.raises(RuntimeError, match=r"uses x.grad, and this x has none"):
        descend(ti.ndarray(ti.f64, 2), 0.5)
    array, rate = (
        ti.graph.Arg(ti.graph.ArgKind.NDARRAY, "x", ti.f64, ndim=1),
        ti.graph.Arg(ti.graph.ArgKind.SCALAR, "r", ti.f64),
    )
    (builder := ti.graph.GraphBuilder()).dispatch(descend, array, rate)
    with pytest.raises(ti.TaichiCompilationError, match="which a graph or a module cannot pass"):
        builder.compile()


def test_tensors_have_gradients(wide_arch):
    torch = pytest.importorskip("torch")
    for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        a, b, loss = (torch.full((n,), 0.5, dtype=torch.float64, device=device, requires_grad=True) for n in (2, 2, 1))
        with ti.ad.Tape(loss):
            sines(a, b)
            sines(b, a)
            product(a, np.array([1.0, 2.0]), loss)
        assert a.grad.tolist() == pytest.approx(np.cos(np.sin(0.5)) * np.cos(0.5) * np.array([1, 2]))
        assert loss.item() == pytest.approx(3 * np.sin(np.sin(0.5)))


def test_a_function_may_bring_its_own_gradient_or_none(wide):
    x, loss = varying([1, 2]), varying(0)

    class Model:
        @ti.ad.grad_replaced
        def twice(self, field, times=1):
            squares(field, loss), squares(field, loss)

        @ti.ad.grad_for(twice)
        def once(self, field, times=1):
            for _ in range(times):
                squares.grad(field, loss)

    @ti.ad.no_grad
    def aside():
        squares(x, loss)
        x.fill(0)

    assert gradient(loss, x, lambda: Model().twice(x, times=3)).tolist() == [6, 12]
    Model().twice.grad(x)
    assert x.grad.to_numpy().tolist() == [8, 16]
    assert gradient(loss, x, lambda: (squares(x, loss), aside())).tolist() == [2, 4] and loss[None] == 10
    for primal, text in (squares, "must be a ..python.. function"), (print, "`print` must be decorated"):
        with pytest.raises(RuntimeError, match=text):
            ti.ad.grad_for(primal)(print)
    with pytest.raises(RuntimeError, match=r"no ti\.ad\.grad_for gives its rule"):
        gradient(loss, x, ti.ad.grad_replaced(aside))


def test_validation_finds_the_write_that_breaks_taichis_rule(arch):
    with pytest.warns(UserWarning, match="Debug mode is disabled"):
        ti.ad.Tape(validation=True)
    ti.init(arch=arch, debug=True, enable_fallback=False)
    x, loss = varying([1, 2]), varying(0)

    @ti.kernel
    def bump(i: int):
        x[i] += 1

    assert gradient(loss, x, lambda: (bump(0), squares(x, loss)), validation=True).tolist() == [4, 4]
    with ti.ad.Tape(loss, validation=True):
        assert bump.autodiff_mode is ti.lang.enums.AutodiffMode.VALIDATION
    assert bump.autodiff_mode is ti.lang.enums.AutodiffMode.NONE
    with pytest.raises(ti.TaichiAssertionError, match=r"(?s)x\[i\] \+= 1.*Breaks the global data access rule"):
        gradient(loss, x, lambda: (squares(x, loss), bump(1)), validation=True)


def test_grad_check_passes_a_true_gradient_and_fails_a_false_one(wide):
    x, loss = varying([1, 2]), varying(0)
    assert gradient(loss, x, lambda: squares(x, loss), grad_check=[x]).tolist() == [2, 4] and loss[None] == 5
    with pytest.raises(AssertionError, match="Grad check failed for field 0"):
        gradient(loss, x, ti.ad.no_grad(lambda: squares(x, loss)), grad_check=[x])


def test_forward_mode_takes_a_seed_and_clears_it(wide):
    x, loss = varying([1, 2]), varying(0)
    assert [slope(loss, x, lambda: squares(x, loss), seed) for seed in ([1, 0], [0, 1])] == [2, 4]
    assert not x.dual.to_numpy().any()
    for seed, error, text in (None, RuntimeError, "`seed` is not set"), ([1], AssertionError, "has 1 numbers"):
        with pytest.raises(error, match=text):
            slope(loss, x, print, seed)


def test_a_tape_that_cannot_work_says_why_and_leaves_none_open(cpu):
    x, loss = varying([1, 2]), varying(0)
    for bad, text in [
        (x, "must be a 0-D field"),
        (ti.field(ti.f32, ()), r"please use ti.field\(..., needs_grad=True\)"),
        (ti.ndarray(ti.f32, 2, needs_grad=True), "an ndarray with only one element"),
        (ti.ndarray(ti.f32, 1), "please set needs_grad=True for all ndarrays"),
        (None, "must be a field, an ndarray or a tensor"),
    ]:
        with pytest.raises(RuntimeError, match=text):
            gradient(bad, x, print)
    (builder := ti.graph.GraphBuilder()).dispatch(squares, x, loss)
    of_graph = builder.compile().gradient(loss, x)
    for run in lambda: of_graph.run({}), lambda: gradient(loss, x, print):
        with pytest.raises(RuntimeError, match="within a Tape"):
            gradient(loss, x, run)
    with ti.ad.Tape(loss) as tape:
        squares(x, loss)
    assert tape.calls == [(squares, (x, loss))] and x.grad[1] == 4
    with pytest.raises(AssertionError, match="only once"):
        tape.grad()


def test_a_kernel_and_its_grad_make_a_function_of_pytorch(wide):
    torch = pytest.importorskip("torch")

    class Sines(torch.autograd.Function):
        @staticmethod
        def forward(context, source):
            sines(source, target := torch.zeros(3, dtype=torch.float64, requires_grad=True))
            context.save_for_backward(source, target)
            return target

        @staticmethod
        def backward(context, change):
            source, target = context.saved_tensors
            source.grad.fill_(0)
            target.grad = change
            sines.grad(source, target)
            return source.grad.clone()

    assert torch.autograd.gradcheck(Sines.apply, torch.arange(3, dtype=torch.float64).requires_grad_())
