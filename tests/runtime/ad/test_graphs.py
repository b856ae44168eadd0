"""The gradient of a graph that overwrites its state."""

import re
from math import comb

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.ad.helpers import differences, gradient, slope, squares, varying
from tests.runtime.graph.helpers import COUNT, array_arg, graph_of, scalar_arg, sequence
from ti_runtime.graph import Arg, ArgKind, GraphBuilder
from ti_runtime.graph.gradients.binomial import actions, advances

Array = ti.types.ndarray()
U, OLD, SPEED = (array_arg(name, ti.f64, 2) for name in ("u", "old", "speed"))
MISFIT, DAMPING = array_arg("misfit", ti.f64, 0), scalar_arg("damping", ti.f64)
START, SPEEDS = np.random.default_rng(0).uniform(0.2, 0.5, (2, 6, 5))


@ti.kernel
def step(u: Array, old: Array, speed: Array, damping: ti.f64, misfit: Array):
    for i, j in ti.ndrange((1, u.shape[0] - 1), (1, u.shape[1] - 1)):
        around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]
        old[i, j] = 2 * u[i, j] - damping * old[i, j] + speed[i, j] ** 2 * around
    misfit[None] += old[2, 2] ** 2


def exact(u, speed, damping, count):
    u, old, misfit = u.copy(), np.zeros_like(u), 0
    for _ in range(2 * count):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
        old[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - damping * old[1:-1, 1:-1] + speed[1:-1, 1:-1] ** 2 * around
        u, old, misfit = old, u, misfit + old[2, 2] ** 2
    return misfit


def wave():
    builder = GraphBuilder()
    both = (step, U, OLD, SPEED, DAMPING, MISFIT), (step, OLD, U, SPEED, DAMPING, MISFIT)
    builder.repeat(sequence(builder, *both), COUNT)
    return builder.compile()


def arguments(count=20):
    arrays = {"u": START.copy(), "old": np.zeros_like(START), "speed": SPEEDS, "misfit": np.zeros(())}
    return arrays | {"damping": 0.9, "count": count}


def least_memory(graph, args):
    with pytest.raises(ti.TaichiRuntimeError, match="memory=1 is too little") as refused:
        graph.gradient("misfit", ["speed", "u", "damping"], memory=1).run(args)
    return int(re.search(r"The least that would do is (\d+) bytes", str(refused.value))[1])


@pytest.mark.parametrize(
    ("steps", "slots"), [(1, 1), (2, 1), (9, 1), (10, 3), (11, 3), (7, 20), (500, 6), (10_001, 56)]
)
def test_the_binomial_order_takes_the_fewest_steps_that_there_can_be(steps, slots):
    at, saved, undone, advanced = 0, {}, [], 0
    for kind, position, other in actions(steps, slots):
        assert position == (saved[other] if kind == "restore" else at)
        at = {"advance": other, "undo": None}.get(kind, position)
        saved |= {other: at} if kind == "save" else {}
        undone += [position] * (kind == "undo")
        advanced += (other - position) * (kind == "advance")
    repeats = next(r for r in range(steps + 1) if comb(slots + r, r) >= steps)
    assert undone == [*reversed(range(steps))] and max(saved) < slots
    assert advanced == repeats * steps - comb(slots + repeats, slots + 1)  # Griewank and Walther, 2000
    assert advances(steps, slots) == advanced


def test_a_wave_has_its_gradient_within_a_budget(wide_arch):
    graph, args, plain = wave(), arguments(), arguments()
    memory = least_memory(graph, args) + 3 * 2 * START.nbytes
    assert (args["u"] == START).all()
    gradient = graph.gradient(of="misfit", wrt=["speed", "u", "damping"], memory=memory)
    found = gradient.run(args)
    assert found["speed"].to_numpy() == pytest.approx(
        differences(lambda c: exact(START, c, 0.9, 20), SPEEDS), 1e-7, 1e-5
    )
    assert found["u"].to_numpy() == pytest.approx(differences(lambda u: exact(u, SPEEDS, 0.9, 20), START), 1e-7, 1e-5)
    assert found["damping"] == pytest.approx(differences(lambda d: exact(START, SPEEDS, d, 20), 0.9))
    graph.run(plain)
    assert all(np.array_equal(args[name], plain[name]) for name in args)
    text = gradient.explain()
    assert f"20 steps, in {memory} of {memory} bytes" in text and "3 checkpoints of 480 bytes: old, u." in text
    assert "20 blocks of at most 1" in text and f"step: 20 steps, and {3 * 20 - comb(7, 5)} computed again" in text
    assert gradient.run(arguments(0))["damping"] == 0 and found["speed"].to_numpy().any()


def test_more_memory_never_computes_more_again_and_the_gradient_stays(wide):
    graph, expected = wave(), differences(lambda d: exact(START, SPEEDS, d, 37), 0.9)
    gradient, least, again = graph.gradient("misfit", ["speed", "u", "damping"]), least_memory(graph, arguments(37)), []
    for gradient._memory in (least + more for more in (0, 500, 3000, 9000, 20_000, 70_000)):
        assert gradient.run(arguments(37))["damping"] == pytest.approx(expected, rel=1e-5)
        text = gradient.explain()
        assert int(re.search(r"in (\d+) of", text)[1]) <= gradient._memory
        held = sum(view.size for each in gradient._workspaces.values() for view in each._views.values())
        assert held + 2 * START.nbytes + 8 <= gradient._memory
        again.append(int(re.search(r"and (\d+) computed again", text)[1]))
    assert again == sorted(again, reverse=True) and (again[0], again[-1]) == (37 * 36 // 2, 0)


def test_only_what_is_needed_and_overwritten_is_stored(wide_arch):
    @ti.kernel
    def begin(u: Array, speed: Array):
        for i, j in u:
            speed[i, j] = u[i, j] ** 2

    @ti.kernel
    def scale(u: Array, speed: Array):
        for i, j in u:
            speed[i, j] += 0.5 * u[i, j]

    @ti.kernel
    def probe(speed: Array, u: Array, row: ti.i32, misfit: Array):
        if row < speed.shape[0]:
            for j in range(speed.shape[1]):
                misfit[None] += speed[row, j] ** 2 * u[0, j]

    builder = GraphBuilder()
    builder.dispatch(begin, U, SPEED)
    builder.repeat(sequence(builder, (scale, U, SPEED), (probe, SPEED, U, scalar_arg("row"), MISFIT)), 3)
    gradient = builder.compile().gradient("misfit", "u")

    def misfit(u, row):
        return sum(((u**2 + 0.5 * t * u)[row : row + 1] ** 2 * u[0]).sum() for t in (1, 2, 3))

    for row in 4, 1 << 30:
        found = gradient.run({"u": START, "speed": np.zeros_like(START), "row": row, "misfit": np.zeros(())})
        assert found["u"].to_numpy() == pytest.approx(differences(lambda u, row=row: misfit(u, row), START), abs=1e-8)
    assert re.findall(r"of a block, in (\d+) bytes: (\w+)", gradient.explain()) == [("0", "nothing"), ("40", "speed")]


def test_sums_round_as_they_do_without_a_gradient(arch):
    """What is kept for the reverse makes the loop longer, and the order of a sum goes by a loop's length."""
    size, rng = 50_000, np.random.default_rng(0)
    x = ti.Vector.field(8, ti.f32, size, needs_grad=True)
    total, start = ti.field(ti.f32, (), needs_grad=True), rng.uniform(0, 1, (size, 8)).astype(np.float32)

    @ti.kernel
    def square():
        for i in x:
            new = x[i] * x[i] * (x[i] + 0.3) * (x[i] - 0.7) * (x[i] + 0.1) * (x[i] - 0.2)
            x[i] = new
            total[None] += new.sum()

    def on_a_tape():
        with ti.ad.Tape(total):
            square()

    totals = []
    for run in square, on_a_tape, lambda: graph_of((square,)).gradient(total, x).run({}):
        x.from_numpy(start), total.fill(0), run()
        totals.append(total[None])
    assert totals == totals[:1] * 3


@pytest.mark.parametrize("shape", [(4, 6), (3, 5)])
def test_a_gradient_passes_through_fourier_transforms(wide_arch, shape):
    rng = np.random.default_rng(0)
    point, weights = rng.normal(size=(2, *shape))
    half = Arg(ArgKind.NDARRAY, "half", ti.types.vector(2, ti.f64), ndim=2)
    turn, algorithms = Arg(ArgKind.MATRIX, "turn", ti.types.vector(2, ti.f64)), ti.algorithms

    @ti.kernel
    def twist(z: Array, by: ti.types.vector(2, ti.f64)):
        for i, j in z:
            z[i, j] = ti.math.cmul(z[i, j], by + ti.Vector([i, j])) * (0 < 2 * j < shape[1]) + z[i, j]

    @ti.kernel
    def measure(u: Array, w: Array, z: Array, misfit: Array):
        for i, j in u:
            misfit[None] += (u[i, j] * w[i, j]) ** 2 + z[i, j // 2].x * z[i, j // 2].y

    def reference(u, by):
        z, (i, j) = np.fft.rfft2(u), np.indices((shape[0], shape[1] // 2 + 1))
        factor = 1 + (by[0] + i + 1j * (by[1] + j)) * ((j > 0) & (2 * j < shape[1]))
        u = np.fft.irfft2(z * factor, shape)
        z = np.fft.ifft2(np.fft.fft(z * factor, axis=0) * factor)[:, np.arange(shape[1]) // 2]
        return ((u * weights) ** 2 + z.real * z.imag).sum()

    graph = graph_of(
        (algorithms.rfft, U, half),
        (twist, half, turn),
        (algorithms.irfft, half, U),
        (algorithms.fft.along(0), half, half),
        (twist, half, turn),
        (algorithms.ifft, half, half),
        (measure, U, SPEED, half, MISFIT),
    )
    args = {"u": point.copy(), "speed": weights, "misfit": np.zeros(()), "turn": [0.3, -0.2]}
    found = graph.gradient("misfit", ["u", "turn"]).run(args | {"half": np.zeros((shape[0], shape[1] // 2 + 1, 2))})
    assert args["misfit"] == pytest.approx(reference(point, [0.3, -0.2]))
    assert found["u"].to_numpy() == pytest.approx(differences(lambda u: reference(u, [0.3, -0.2]), point), abs=1e-4)
    assert found["turn"] == pytest.approx(differences(lambda by: reference(point, by), [0.3, -0.2]))


def test_a_tape_and_forward_mode_follow_a_graph(wide_arch):
    x, loss, flag = varying([0.5, 0.7]), varying(0), array_arg("flag")

    @ti.kernel
    def square(by: ti.types.matrix(2, 2, ti.f64), flag: Array):
        for i in x:
            x[i] = by[0, 1] * x[i] ** 2
        flag[0] -= 1

    builder, by = GraphBuilder(), Arg(ArgKind.MATRIX, "by", ti.types.matrix(2, 2, ti.f64))
    builder.repeat_while(sequence(builder, (square, by, flag)), flag, COUNT)
    builder.dispatch(squares, x, loss)
    graph = builder.compile()

    def run():
        graph.run({"by": ti.Vector([0, 3.0, 0, 0]), "flag": np.array([2], np.int32), "count": 9})

    assert gradient(loss, x, run) == pytest.approx(8 * 3**6 * np.array([0.5, 0.7]) ** 7)
    x.from_numpy(np.array([0.5, 0.7]))
    assert slope(loss, x, run, [1, 0]) == pytest.approx(8 * 3**6 * 0.5**7)
    with pytest.raises(ti.TaichiRuntimeError, match="Missing runtime value for count"):
        gradient(loss, x, lambda: graph.run({}))


def test_two_names_may_be_one_array(wide):
    @ti.kernel
    def square(u: Array, old: Array, misfit: Array):
        for i, j in u:
            old[i, j] = u[i, j] ** 2
            misfit[None] += u[i, j]

    gradient = graph_of(*[(square, U, OLD, MISFIT)] * 2).gradient("misfit", "u")
    u = START.copy()
    assert gradient.run({"u": u, "old": u, "misfit": np.zeros(())})["u"].to_numpy() == pytest.approx(
        2 * START + 4 * START**3
    )
    with pytest.raises(ti.TaichiRuntimeError, match="shares memory with another argument"):
        gradient.run({"u": u[1:], "old": u[:-1], "misfit": np.zeros(())})


def test_what_a_gradient_cannot_do_is_refused_by_name(wide):
    graph = wave()
    for of, wrt, memory, text in [
        ("misfit", "sped", None, "`wrt` names 'sped', which is no argument of the graph. Did you mean speed"),
        ("damping", "u", None, "`of` cannot name damping"),
        ("misfit", "count", None, "count, which is of i32"),
        ("misfit", ti.field(ti.f64, 2), None, "no dense field of the graph"),
        ("misfit", "u", "1 GB", "memory is a whole number of bytes"),
        ("u", "speed", None, "`of` must hold one number, and u holds 30"),
    ]:
        with pytest.raises(ti.TaichiRuntimeError, match=text):
            graph.gradient(of, wrt, memory).run(arguments())
    with pytest.raises(ti.TaichiCompilationError, match="Kernel prefix_sum cannot be differentiated"):
        graph_of((ti.algorithms.prefix_sum, array_arg("x", ti.f64))).gradient("x", "x")


def test_a_graph_is_a_function_of_pytorch(wide_arch):
    torch = pytest.importorskip("torch")
    gradient = wave().gradient("misfit", ["speed", "u", "damping"])
    for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:

        def misfit(logarithm, speed, damping):
            return 3 * gradient.torch(arguments(3) | {"u": logarithm.exp(), "speed": speed, "damping": damping})

        inputs = [
            torch.tensor(each, dtype=torch.float64, device=device, requires_grad=True)
            for each in (np.log(START), SPEEDS, 0.9)
        ]
        assert misfit(*inputs).item() == pytest.approx(3 * exact(START, SPEEDS, 0.9, 3))
        assert torch.autograd.gradcheck(misfit, inputs, nondet_tol=1e-12)
    with pytest.raises(ti.TaichiRuntimeError, match="The tensor old requires a gradient"):
        gradient.torch(arguments() | {"old": inputs[0]})
