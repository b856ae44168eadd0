"""On a GPU, routines are nodes of the CUDA graph. What they use must outlast whatever else CuPy is asked to do."""

import gc

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.library.test_routines import VEC2, complex_of, filled, rolling, rolling_args
from ti_runtime.algorithms import fft, ifft, parallel_sort, prefix_sum
from ti_runtime.graph import Arg, ArgKind, GraphBuilder
from ti_runtime.runtime import routines

CAPTURED = "The routines are captured in the CUDA graph."
RNG = np.random.default_rng(0)


@pytest.fixture
def cupy(cuda):
    return pytest.importorskip("cupy")


def before_each_sum(monkeypatch, action):
    def prepare(*operands):
        work = routines.prefix_sum(*operands)
        return lambda: (action(), work())

    monkeypatch.setitem(routines.BY_NAME, "prefix_sum", prepare)


def sums(turns):
    builder = GraphBuilder()
    (body := builder.create_sequential()).dispatch(prefix_sum, Arg(ArgKind.NDARRAY, "x", ti.i32, ndim=1))
    builder.repeat(body, turns)
    return builder.compile()


def test_the_cpu_says_that_the_host_calls_them(cpu):
    assert "The host calls the routines" in sums(3).explain({"x": ti.ndarray(ti.i32, 4)})


@pytest.mark.parametrize("turns", [3, 1000])
def test_the_host_calls_a_routine_once_for_all_turns_and_runs(cuda, monkeypatch, turns):
    calls = []
    before_each_sum(monkeypatch, lambda: calls.append(1))
    graph, x = sums(turns), filled(ti.ndarray, np.ones(3, np.int32))
    assert CAPTURED in graph.explain({"x": x}) and x.to_numpy().tolist() == [1, 1, 1]
    graph.run({"x": x}), graph.run({"x": x})
    n = 2 * turns
    assert (x.to_numpy().tolist(), len(calls)) == ([1, n + 1, (n + 1) * (n + 2) // 2], 1)


def test_each_set_of_arrays_gets_its_own_results_and_capped_loops_add_up(cuda):
    ti.init(arch=cuda, default_fp=ti.f64, enable_fallback=False)
    graph, kept = rolling(signal := ti.field(ti.f64, 9)), [rolling_args(0, 0) for _ in range(3)]
    for turn in range(80):
        args = kept[turn % 3] if turn < 9 else rolling_args(0, 0)
        kept.append(args)
        signal.from_numpy(np.arange(9.0)), args["order"].from_numpy(np.arange(9, dtype=np.int32)), args["left"].fill(99)
        graph.run(args | {"most": turn % 7 + 1})
        np.testing.assert_array_equal(args["order"].to_numpy(), np.roll(np.arange(9), -(turn % 7 + 1)))
    assert CAPTURED in graph.explain() and graph.capped_loops() == {"left": 80}


@pytest.mark.parametrize("size", [100, 300_007])
def test_a_graph_keeps_its_plans_and_memory_to_itself(cupy, size):
    builder, numbers = GraphBuilder(), RNG.integers(-99, 99, size).astype(np.float32)
    keys, values = (Arg(ArgKind.NDARRAY, name, ti.f32, ndim=1) for name in ("keys", "values"))
    waves = Arg(ArgKind.NDARRAY, "waves", VEC2, ndim=1)
    body = builder.create_sequential()
    body.dispatch(parallel_sort, keys, values), body.dispatch(parallel_sort, values), body.dispatch(prefix_sum, keys)
    body.dispatch(ifft, waves, waves)
    builder.repeat(body, Arg(ArgKind.SCALAR, "turns", ti.i32))
    graph = builder.compile()
    args = {name: filled(ti.ndarray, numbers) for name in ("keys", "values")}
    args |= {"waves": filled(ti.ndarray, numbers.astype(complex)), "turns": 1}
    assert CAPTURED in graph.explain(args)
    cupy.fft.config.get_plan_cache().clear(), cupy.get_default_memory_pool().free_all_blocks()
    others = [cupy.full(size * n, 7, np.int32) for n in (1, 1, 2, 2, 4)]
    graph.run(args)
    np.testing.assert_array_equal(args["values"].to_numpy(), np.sort(numbers))
    np.testing.assert_array_equal(args["keys"].to_numpy(), np.sort(numbers).cumsum(dtype=float).astype(np.float32))
    np.testing.assert_allclose(complex_of(args["waves"]), np.fft.ifft(numbers.astype(complex)), atol=1e-11)
    assert all((each.get() == 7).all() for each in others)


def test_arrays_and_plans_may_be_collected_during_a_capture(cuda, monkeypatch):
    doomed = [filled(ti.ndarray, np.ones(1009, complex))]
    (builder := GraphBuilder()).dispatch(fft, *[Arg(ArgKind.NDARRAY, "x", VEC2, ndim=1)] * 2)
    doomed.append(builder.compile())
    doomed[1].run({"x": doomed[0]})
    before_each_sum(monkeypatch, lambda: (doomed.clear(), gc.collect()))
    (graph := sums(2)).run({"x": (x := filled(ti.ndarray, np.ones(3, np.int32)))})
    assert CAPTURED in graph.explain() and x.to_numpy().tolist() == [1, 3, 6]


def test_the_host_steps_through_what_cannot_be_captured_and_says_why(cupy, monkeypatch):
    x = filled(ti.ndarray, np.ones(3, np.int32))
    with monkeypatch.context() as patch:
        before_each_sum(patch, cupy.cuda.runtime.deviceSynchronize)
        (graph := sums(2)).run({"x": x})
    assert "because CUDA could not capture prefix_sum" in graph.explain() and x.to_numpy().tolist() == [1, 3, 6]
    (graph := sums(1)).run({"x": x})
    assert CAPTURED in graph.explain() and x.to_numpy().tolist() == [1, 4, 10]


def test_a_call_has_the_same_bits_before_and_after_it_is_captured_on_any_stream(cupy):
    values = RNG.normal(size=(30, 50)) * (1 + 2j)
    source, target, found = filled(ti.ndarray, values), filled(ti.ndarray, values), set()
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(3):
            target.fill(0), ifft(source, target)
            found.add(target.to_numpy().tobytes())
    assert len(found) == 1
    np.testing.assert_allclose(complex_of(target), np.fft.ifftn(values), atol=1e-12)


def test_a_transform_takes_foreign_arrays_that_overlap_or_start_at_an_odd_number(cupy):
    def transform(routine, element, source, target):
        args = [Arg(ArgKind.NDARRAY, name, each, ndim=1) for name, each in (("a", element), ("b", VEC2))]
        (builder := GraphBuilder()).dispatch(routine, *args)
        builder.compile().run({"a": source, "b": target.reshape(-1, 2)})

    numbers = RNG.normal(size=40)
    memory = cupy.array(numbers)
    transform(ti.algorithms.rfft, ti.f64, memory[1:17], memory[10:28])
    np.testing.assert_allclose(memory[10:28].get().view(complex), np.fft.rfft(numbers[1:17]), atol=1e-12)
    memory.set(numbers)
    transform(fft, VEC2, memory[:32].reshape(16, 2), memory[8:])
    np.testing.assert_allclose(memory[8:].get().view(complex), np.fft.fft(numbers[:32].view(complex)), atol=1e-12)
