"""Random graphs give the same bits optimised, unoptimised and in NumPy."""

import contextlib
import itertools
import random

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.properties.graph_cases import generate
from tests.runtime.properties.graph_model import InexactError, run_case
from tests.runtime.properties.seeds import load, seeds
from ti_runtime.graph import Arg, ArgKind, GraphBuilder


def element_type(array):
    dtype = getattr(ti, array.dtype)
    return ti.types.vector(array.components, dtype) if array.components else dtype


def build(case, kernels, fields):
    builder = GraphBuilder()
    args = {a.name: Arg(ArgKind.NDARRAY, a.name, element_type(a), ndim=len(a.shape)) for a in case.arrays}
    args |= {name: Arg(ArgKind.SCALAR, name, ti.i32) for name in case.runs[0]} | fields

    def fill(sequential, nodes):
        for node in nodes:
            if len(node) == 2:
                sequential.dispatch(kernels[node[0]], *(args[name] for name in case.names(node[1])))
                continue
            kind, count, body = node[0], args.get(node[1], node[1]), fill(builder.create_sequential(), node[2])
            if kind == "append":
                for _ in range(count):
                    sequential.append(body)
            elif kind == "repeat":
                sequential.repeat(body, count)
            else:
                sequential.repeat_while(body, args["flag"], count)
        return sequential

    fill(builder.seq(), case.nodes)
    return builder.compile()


def place_fields(arrays, rng):
    """A field for each array, in a random layout. Some share their cells with others of their shape."""
    fields, blocks = {}, {}
    for array in arrays:
        axes = "ijk"[: len(array.shape)]
        if axes and rng.random() < 0.5:
            if array.shape not in blocks:
                blocks[array.shape] = ti.root.dense(getattr(ti, axes), array.shape)
            fields[array.name] = ti.field(element_type(array))
            blocks[array.shape].place(fields[array.name])
        else:
            order, layout = "".join(rng.sample(axes, len(axes))) or None, rng.choice([ti.Layout.AOS, ti.Layout.SOA])
            fields[array.name] = ti.field(element_type(array), array.shape, order, layout=layout)
    return fields


def run_graph(case, with_fields, path):
    """Arguments that overlap are views of one NumPy array; the others are ndarrays or fields."""
    memories, owners = case.memories(), [array for array in case.separate() if array.name == array.memory]
    fields = place_fields(owners[:-1], random.Random(case.seed)) if with_fields else {}  # the flag cannot be one
    on_device = {a.name: ti.ndarray(element_type(a), a.shape) for a in owners if a.name not in fields} | fields
    for name, array in on_device.items():
        array.from_numpy(memories[name])
    values = case.views(memories) | {array.name: on_device[array.memory] for array in case.separate()}
    templates = {array.name: fields[array.memory] for array in case.arrays if array.memory in fields}
    graph = build(case, load(case.source(templates), path), templates)
    for scalars in case.runs:
        graph.run({name: (values | scalars)[name] for name in graph.args})
    return memories | {name: array.to_numpy() for name, array in on_device.items()}, graph.explain()


def run_one_by_one(case, kernels):
    """With no graph: Python makes each call."""
    memories = case.memories()
    views = case.views(memories)
    for scalars in case.runs:
        for name, swapped in case.walk(case.nodes, scalars, lambda: views["flag"][0]):
            kernels[name](*((views | scalars)[argument] for argument in case.names(swapped)))
    return memories


def exact_case(seed):
    """A case, and NumPy's result unless it draws random numbers."""
    for attempt in itertools.count():
        with contextlib.suppress(InexactError):
            case = generate(seed, attempt)
            return case, None if case.draws else run_case(case)


@pytest.mark.parametrize("seed", seeds(quick=[4, 5, 6, 20, 23, 219, 28]))
def test_a_random_graph_gives_the_same_bits_however_it_runs(arch, seed, tmp_path, monkeypatch):
    monkeypatch.setenv("TI_SKIP_PASSES", "persist" * (seed % 2))
    case, expected = exact_case(seed)
    if case.draws:
        ti.init(arch=ti.cpu, advanced_optimization=False, cpu_max_num_threads=1, random_seed=seed)
        expected = run_one_by_one(case, load(case.source(), tmp_path / "calls.py"))
    for optimize in [True] if case.draws else [True, False]:
        threads = [0, 1, 3, 5][seed // 4 % 4]
        options = {"advanced_optimization": optimize, "cpu_max_num_threads": threads, "random_seed": seed}
        ti.init(arch=arch, enable_fallback=False, check_out_of_bound=seed % 11 == 10, **options)
        actual, explanation = run_graph(case, seed % 7 in (2, 5), tmp_path / "graph.py")
        wrong = {name: int(np.sum(actual[name] != expected[name])) for name in expected}
        story = [options, *case.arrays, case.source(), case.nodes, case.runs, explanation]
        assert not any(wrong.values()), "\n".join(map(str, [f"Wrong numbers: {wrong}", *story]))
