"""What a builder accepts, what it refuses, and what `compile` makes of it."""

import tracemalloc

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import (
    AMOUNT,
    FLAG,
    X,
    Y,
    add,
    array_arg,
    graph_of,
    ints,
    listed,
    rotate,
    scalar_arg,
    sequence,
    triple,
)
from ti_runtime.graph import Arg, ArgKind, GraphBuilder

vec2, vec3 = ti.types.vector(2, ti.f32), ti.types.vector(3, ti.f32)


@ti.kernel
def push(points: ti.types.ndarray(vec2, ndim=1), wind: vec2):
    for i in points:
        points[i] += wind


def test_sequentials_nest_and_are_appended_by_reference_until_compile(arch):
    builder = GraphBuilder()
    inner, outer = sequence(builder, (add, X, AMOUNT)), builder.create_sequential()
    outer.append(inner)
    outer.append(inner)
    builder.seq().append(outer)
    builder.dispatch(add, X, AMOUNT)
    inner.dispatch(triple, X)
    graph = builder.compile()
    inner.dispatch(triple, X)
    graph.run({"x": (x := ints([0, 1])), "amount": 2})
    assert listed(x) == [((start + 2) * 3 + 2) * 3 + 2 for start in (0, 1)]
    assert [dispatch.kernel_name for dispatch in graph.dispatches] == ["add", "triple", "add", "triple", "add"]
    assert graph.dispatches[0].symbolic_args == (X, AMOUNT)
    assert dict(graph.args) == {"x": X, "amount": AMOUNT}


def test_a_compiled_graph_can_be_part_of_another(cpu):
    step, builder = graph_of((add, X, AMOUNT), (triple, X)), GraphBuilder()
    builder.append(step)
    builder.repeat(step, 2)
    builder.compile().run({"x": (x := ints([0])), "amount": 1})
    assert listed(x) == [3 + 9 + 27]
    other = GraphBuilder()
    other.dispatch(push, array_arg("x", vec2), Arg(ArgKind.MATRIX, "wind", vec2))
    with pytest.raises(ti.TaichiRuntimeError, match="An arg with name x already exists"):
        other.append(step)


def test_an_empty_graph_runs(arch):
    builder = GraphBuilder()
    builder.repeat(builder.create_sequential(), 5)
    graph = builder.compile()
    graph.run({})
    assert (graph.dispatches, graph.source()) == ((), "")


@pytest.mark.parametrize(
    ("dispatch", "message"),
    [
        ((add, X), r"add\(x, amount\) takes 2 argument\(s\), but got 1"),
        ((triple, X, AMOUNT), r"takes 1 argument\(s\), but got 2"),
        ((add, AMOUNT, AMOUNT), "x of kernel add is an ndarray, but got Arg.SCALAR"),
        ((add, X, Y), "amount of kernel add is a scalar of type i32, but got Arg.NDARRAY"),
        ((add, X, scalar_arg("s", ti.f32)), "amount of kernel add(?=.*i32)(?=.*f32)"),
        ((add, X, 3), "amount of kernel add needs a ti.graph.Arg"),
        ((triple, array_arg("z", ti.i64)), "x of kernel triple.*dtype i64 .* dtype=i32"),
        ((triple, array_arg("z", ndim=2)), "x of kernel triple.*ndim=2 .* ndim=1"),
        ((push, array_arg("z", vec3), Arg(ArgKind.MATRIX, "w", vec2)), r"points .*\[3, f32\].*\[2, f32\]"),
        ((push, array_arg("z", vec2), Arg(ArgKind.MATRIX, "w", vec3)), r"wind .* expected \(2, 1\) .*\(3, 1\)"),
        ((print, X), "Only a @ti.kernel can be dispatched"),
    ],
)
def test_a_dispatch_is_checked_against_the_signature_when_it_is_added(cpu, dispatch, message):
    builder = GraphBuilder()
    with pytest.raises(ti.TaichiCompilationError, match=message):
        builder.dispatch(*dispatch)
    assert builder.compile().dispatches == ()


def test_one_name_is_one_arg_and_a_refused_dispatch_declares_none(cpu):
    builder = GraphBuilder()
    builder.dispatch(triple, X)
    builder.dispatch(triple, array_arg("x"))
    with pytest.raises(ti.TaichiRuntimeError, match=r"An arg with name x already exists: .*NDARRAY.* differs .*SCALAR"):
        builder.dispatch(add, array_arg("amount"), scalar_arg("x"))
    builder.dispatch(add, X, AMOUNT)
    builder.compile().run({"x": (x := ints([1])), "amount": 1})
    assert listed(x) == [10]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("x", ArgKind.SCALAR, ti.i32), "ArgKind and then a name"),
        ((ArgKind.SCALAR, "x"), "needs dtype"),
        ((ArgKind.NDARRAY, "x", ti.i32), "needs ndim"),
        ((ArgKind.SCALAR, "x", vec2), "must specify a scalar type"),
        ((ArgKind.MATRIX, "x", ti.f32), "must specify matrix type"),
    ],
)
def test_an_arg_that_makes_no_sense_is_refused(cpu, arguments, message):
    with pytest.raises(ti.TaichiRuntimeError, match=message):
        Arg(*arguments)


def test_nodes_that_cannot_run_are_refused(cpu):
    builder = GraphBuilder()
    body = sequence(builder, (triple, X))
    for count in (-1, 2**31, 1.5, scalar_arg("turns", ti.f32), X):
        with pytest.raises(ti.TaichiRuntimeError, match="A count must be"):
            builder.repeat(body, count)
    for flag in (AMOUNT, array_arg("error", ti.f32), True):
        with pytest.raises(ti.TaichiRuntimeError, match="flag of repeat_while must be"):
            builder.repeat_while(body, flag, 3)
    with pytest.raises(ti.TaichiRuntimeError, match="Expected a Sequential"):
        builder.append(triple)
    with pytest.raises(ti.TaichiRuntimeError, match="another GraphBuilder"):
        GraphBuilder().append(body)
    body.repeat_while(body, FLAG, 2)
    builder.append(body)
    with pytest.raises(ti.TaichiRuntimeError, match="contains itself"):
        builder.compile()


def test_an_error_in_a_kernel_appears_at_compile_with_its_line(cpu):
    @ti.kernel
    def broken(x: ti.types.ndarray()):
        x[0] = no_such_name  # noqa: F821

    builder = GraphBuilder()
    builder.dispatch(broken, X)
    with pytest.raises(ti.TaichiNameError, match=r"(?s)test_building\.py.*x\[0\] = no_such_name.*\n +\^{12}\n"):
        builder.compile()


def test_compile_runs_the_native_compiler(cpu, monkeypatch):
    monkeypatch.setenv("TI_CXX", "false")
    with pytest.raises(ti.TaichiCompilationError, match=r"C\+\+ compiler failed"):
        graph_of((triple, X))


def appended(times):
    builder = GraphBuilder()
    step = sequence(builder, (rotate, X, Y), (rotate, Y, X))
    for _ in range(times):
        builder.append(step)
    return builder.compile()


def test_a_sequential_appended_ten_thousand_times_is_compiled_once(arch):
    few = appended(10)
    tracemalloc.start()
    many = appended(10_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert many.source() == few.source()
    assert peak < 10_000 * 500
    many.run({"x": (x := ints(range(7))), "y": ints([0] * 7)})
    assert listed(x) == list(np.roll(range(7), -20_000) + 20_000)
    assert len(many.dispatches) == 20_000


def test_sequentials_that_double_thirty_times_are_not_written_out(cpu):
    builder = GraphBuilder()
    node = sequence(builder, (triple, X))
    for _ in range(30):
        node, half = builder.create_sequential(), node
        node.append(half)
        node.append(half)
    builder.append(node)
    assert builder.compile().source().count("TI_ENTRY(k") == 1


def test_a_long_graph_without_a_period_keeps_its_order(arch):
    picks = np.random.default_rng(0).integers(0, 3, 100)
    graph = graph_of(*([(rotate, X, Y), (rotate, Y, X), (triple, X)][pick] for pick in picks))
    graph.run({"x": (x := ints(range(5))), "y": (y := ints([0] * 5))})
    a, b = np.arange(5, dtype=np.int32), np.zeros(5, np.int32)
    for pick in picks:
        a, b = [(a, np.roll(a, -1) + 1), (np.roll(b, -1) + 1, b), (a * 3, b)][pick]
    assert (listed(x), listed(y)) == (list(a), list(b))
