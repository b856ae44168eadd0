"""Members that run in the same launches each get the bits of a run of their own."""

import random

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import AMOUNT, COUNT, array_arg
from tests.runtime.properties.seeds import load, seeds
from tests.runtime.properties.stencil_chains import RandomChain
from tests.runtime.properties.test_random_chains import arrays_of, element_of, tile_at_random
from tests.runtime.properties.test_random_graphs import build, element_type, exact_case, place_fields
from ti_runtime import tooling
from ti_runtime.backends.cuda.members import STEERING_SOURCE
from ti_runtime.base.options import Options
from ti_runtime.compiler.emit.dialects import Cuda
from ti_runtime.graph import GraphBuilder
from ti_runtime.runtime.aliasing import facts_of


def compare(graph, arrays, args, starts, scalars):
    """Member k begins with `starts[k]`, takes `scalars[k]` and has the seed k. Gives the batched graph."""
    expected = []
    for seed, (start, own) in enumerate(zip(starts, scalars, strict=True)):
        for name, array in arrays.items():
            array.from_numpy(start[name])
        tooling.set_random_seed(seed), tooling.set_random_state(3)
        graph.run({name: (args | own)[name] for name in graph.args})
        expected.append({name: array.to_numpy() for name, array in arrays.items()})

    batched = tooling.BatchedGraph(graph, {name: (args | scalars[0])[name] for name in graph.args})
    members = tooling.members_of([batched], map(tooling.view_of, arrays.values()))
    members.begin(len(starts))
    batched.bind(members)
    members.write(members.random_state, [[seed, 3] for seed in range(len(starts))])
    for name, array in arrays.items():
        members.write(tooling.view_of(array), np.stack([start[name] for start in starts]))
    for name in scalars[0].keys() & graph.args:
        batched.give(name, [own[name] for own in scalars], np.arange(len(starts)))
    batched.run()
    for name, array in arrays.items():
        for member, values in enumerate(members.read(tooling.view_of(array))):
            assert values.tobytes() == expected[member][name].tobytes(), (name, member, scalars[member])
    assert +batched.capped_loops() == graph.capped_loops()
    return batched


@pytest.mark.parametrize("seed", seeds(quick=[23, 30, 47]))
def test_members_of_a_random_graph_take_their_own_turns(arch, seed, tmp_path, monkeypatch):
    monkeypatch.setenv("TI_SKIP_PASSES", "persist" * (seed % 3 > 0))
    (case, _), rng = exact_case(seed), random.Random(seed)
    ti.init(arch=arch, enable_fallback=False, cpu_max_num_threads=rng.choice([2, 3, 8]))
    owners = [array for array in case.arrays if array.name == array.memory]
    fields = place_fields(owners[:-1], rng) if seed % 2 else {}
    arrays = {a.name: ti.ndarray(element_type(a), a.shape) for a in owners if a.name not in fields} | fields
    templates = {array.name: fields[array.memory] for array in case.arrays if array.memory in fields}
    graph = build(case, load(case.source(templates), tmp_path / "graph.py"), templates)
    first = case.views(case.memories())
    starts = [{name: np.asarray(first[name]) for name in arrays} | {"flag": (first["flag"] + k) % 4} for k in range(5)]
    scalars = [rng.choice(case.runs) | {"count": rng.randrange(case.runs[0]["count"] + 1)} for _ in starts]
    compare(graph, arrays, {array.name: arrays[array.memory] for array in case.arrays}, starts, scalars)


@pytest.mark.parametrize("seed", seeds(quick=[6]))
def test_members_of_a_tiled_chain_take_their_own_counts(arch, seed, tmp_path, monkeypatch):
    chain = RandomChain(seed)
    kernels = load(chain.source, tmp_path / "chain.py")
    tile_at_random(monkeypatch, chain.rng)
    ti.init(arch=arch, enable_fallback=False, cpu_max_num_threads=2)
    arrays, builder = arrays_of(chain), GraphBuilder()
    args = [array_arg(name, element_of(chain, name), len(shape)) for name, shape in chain.shapes.items()]
    body = builder.create_sequential()
    for name in chain.kernels:
        body.dispatch(kernels[name], *args, AMOUNT)
    builder.repeat(body, COUNT)
    scalars = [{COUNT.name: count, AMOUNT.name: count} for count in (9, 0, 4, 1)]
    compare(builder.compile(), arrays, arrays, [chain.arrays()] * 4, scalars)


@ti.kernel
def halve(x: ti.types.ndarray(ti.f32, 1), is_large: ti.types.ndarray(ti.i32, 1)):
    is_large[0] = 0
    for i in x:
        x[i] = x[i] / 2 + ti.random() / 8
        ti.atomic_max(is_large[0], x[i] > 1)


def halving():
    builder, flag = GraphBuilder(), array_arg("is_large", ti.i32, 1)
    inner, outer = builder.create_sequential(), builder.create_sequential()
    inner.dispatch(halve, array_arg("x", ti.f32, 1), flag)
    outer.repeat_while(inner, flag, 6)
    builder.repeat(outer, COUNT)
    return builder.compile(), {"x": ti.ndarray(ti.f32, 700), "is_large": ti.ndarray(ti.i32, 1)}


def test_each_member_leaves_a_loop_for_itself_and_caps_are_counted(arch):
    graph, arrays = halving()
    starts = [{"x": np.full(700, 2.0**power, "f4"), "is_large": np.ones(1, "i4")} for power in (1, 9, 30, 9, 30)]
    batched = compare(graph, arrays, arrays, starts, [{COUNT.name: count} for count in (3, 3, 3, 1, 0)])
    assert batched.capped_loops() == {"is_large": 0 + 1 + 3 + 1 + 0}
    with pytest.raises(ti.TaichiRuntimeError, match="is a count, so it cannot be -1"):
        batched.give(COUNT.name, [1, -1], np.zeros(5, int))


def test_nvrtc_compiles_the_code_for_members(cuda_compiler):
    ti.init(arch=ti.cpu)
    graph, arrays = halving()
    launcher, values = graph._checked(arrays | {COUNT.name: 1})
    facts = facts_of({k: each for k, each in enumerate(values) if isinstance(each, tooling.View)}, set())
    dialect = Cuda(Options(compute_capability=90, for_members=True))
    source = launcher.assemble(tuple(map(facts.get, range(len(values)))), dialect).build.source
    assert b"%ctaid.y" in cuda_compiler.compile(source) and b".entry steer" in cuda_compiler.compile(STEERING_SOURCE)
