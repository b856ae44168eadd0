"""Seeing what a graph does: `explain`, `source` and the profiler."""

import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import AMOUNT, COUNT, X, Y, add, graph_of, ints, listed, rotate, sequence, triple
from ti_runtime.graph import GraphBuilder


def arguments():
    return {"x": ints(range(100)), "y": ints([0] * 100), "amount": 1}


def test_explain_says_what_fused_and_why_the_rest_did_not(arch):
    graph, args = graph_of((add, X, AMOUNT), (triple, X), (rotate, X, Y)), arguments()
    assert graph.explain(args).splitlines() == [
        "add + triple: a loop over 100",
        "rotate: a loop over 100",
        "rotate does not fuse with add + triple: different iterations may touch the same element of `x`.",
        *["One launch of one block runs small tasks of add + triple + rotate."] * (arch == ti.cuda),
    ]
    entry, count = ('extern "C" __global__', 1) if arch == ti.cuda else ("TI_ENTRY(k", 2)
    assert graph.source(args).count(entry) == count
    assert listed(args["x"]) == list(range(100))


def test_explain_without_arguments_is_of_the_last_run(cpu):
    graph, args = graph_of((add, X, AMOUNT), (triple, Y)), arguments()
    assert "a run-time range" in graph.explain()
    graph.run(args)
    assert graph.explain() == "add + triple: a loop over 100"
    assert "their loops cover different ranges" in graph.explain(args | {"y": ints([0] * 10)})
    graph.run(args)
    assert graph.explain() == "add + triple: a loop over 100"


def test_one_switch_turns_the_optimisations_off(cpu):
    ti.init(arch=cpu, advanced_optimization=False)
    lines = graph_of((add, X, AMOUNT), (triple, X)).explain().splitlines()
    assert [line.split(":")[0] for line in lines] == ["add", "triple", "Optimisation is off."]


def test_the_profiler_counts_and_times_each_kernel(arch, capsys):
    ti.init(arch=arch, enable_fallback=False, kernel_profiler=True)
    builder, args = GraphBuilder(), arguments()
    builder.repeat(sequence(builder, (rotate, X, Y), (rotate, Y, X)), COUNT)
    builder.dispatch(add, X, AMOUNT)
    builder.compile().run(args | {"count": 5})
    triple(args["x"])
    assert listed(args["x"])[0] == 3 * (10 + 10 + 1)
    times = {name: ti.profiler.query_kernel_profiler_info(name) for name in ("rotate", "add", "triple", "absent")}
    assert [time.counter for time in times.values()] == [10, 1, 1, 0]
    assert 0 < times["rotate"].min <= times["rotate"].avg * (1 + 1e-9) and times["rotate"].avg <= times[
        "rotate"
    ].max * (1 + 1e-9)
    total = sum(time.avg * time.counter for time in times.values()) / 1000
    assert ti.profiler.get_kernel_profiler_total_time() == pytest.approx(total)
    ti.profiler.print_kernel_profiler_info()
    assert {line.split()[-1] for line in capsys.readouterr().out.splitlines()[1:]} == {"rotate", "add", "triple"}
    ti.profiler.clear_kernel_profiler_info()
    assert ti.profiler.get_kernel_profiler_total_time() == 0


def test_the_profiler_says_how_to_turn_it_on(cpu):
    with pytest.warns(UserWarning, match="kernel_profiler=True"):
        ti.profiler.print_kernel_profiler_info()
