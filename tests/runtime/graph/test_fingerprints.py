"""A fingerprint has all that changes a graph's values, and nothing else."""

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import AMOUNT, COUNT, FLAG, X, Y, add, digest_of, rotate, sequence, triple
from tests.runtime.properties.kernel_programs import Program
from tests.runtime.properties.seeds import load, seeds
from ti_runtime.graph import Arg, ArgKind, GraphBuilder

SOURCE = """
SCALE = 2

@ti.func
def wrapped(i, n):
    return (i + 1) % n

@ti.kernel
def kernel(x: ti.types.ndarray(), y: ti.types.ndarray(), amount: ti.i32):
    for i in x:
        near = x[wrapped(i, x.shape[0])]
        if near > 3 and amount < 9:
            y[i] += near * SCALE - amount + ti.random(ti.i32)
"""


@pytest.fixture
def digest(cpu, tmp_path):
    def of(source, args=(X, Y, AMOUNT)):
        builder, name = GraphBuilder(), f"kernel_{len(list(tmp_path.iterdir()))}.py"
        builder.dispatch(load(source, tmp_path / name)["kernel"], *args)
        return digest_of(builder)

    return of


def edited(old, new):
    assert old in SOURCE
    return SOURCE.replace(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE = 2", "# A comment.\n\nSCALE = 1 + 1"),
        ("SCALE = 2", "ti.init(ti.cpu, debug=True)\nSCALE = 2"),
        ("wrapped", "next_along"),
        ("near", "neighbour"),
        ("        if near", "        print('at', i, y[i] * 0.5)\n        if near"),
        ("        if near", "        if y[i] < 0:\n            print('negative')\n        if near"),
        ("    for i", "    print(x[0])\n    for i"),
        ("    for i", "    ti.loop_config(block_dim=64)\n    for i"),
        ("        if near", "        assert near >= 0, 'negative'\n        if near"),
    ],
)
def test_what_changes_no_value_is_left_out(digest, old, new):
    assert digest(SOURCE) == digest(edited(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE = 2", "SCALE = 3"),
        ("SCALE = 2", "SCALE = 2.0"),
        ("i + 1", "i - 1"),
        ("> 3", ">= 3"),
        (" and ", " or "),
        ("+=", "-="),
        ("y[i]", "x[i]"),
        ("near * SCALE - amount", "amount - near * SCALE"),
        ("for i in x", "for i in y"),
        ("        if near", "        print(ti.random())\n        if near"),
        ("        if near", "        if i == 2:\n            continue\n        if near"),
    ],
)
def test_what_may_change_a_value_is_in(digest, old, new):
    assert digest(SOURCE) != digest(edited(old, new))


def test_calls_count_by_their_order_and_arguments_and_not_by_their_grouping(cpu):
    def of(build):
        builder = GraphBuilder()
        build(builder, lambda *calls: sequence(builder, *calls))
        return digest_of(builder)

    pair = (add, X, AMOUNT), (triple, X)
    assert of(lambda b, calls: b.repeat(calls(*pair), 3)) == of(lambda b, calls: b.append(calls(*pair * 3)))
    different = [
        lambda b, calls: b.repeat(calls(*pair), 2),
        lambda b, calls: b.repeat(calls(*pair), 3),
        lambda b, calls: b.repeat(calls(*pair[::-1]), 3),
        lambda b, calls: b.repeat(calls(*pair), COUNT),
        lambda b, calls: b.repeat_while(calls(*pair), FLAG, 3),
        lambda b, calls: b.repeat_while(calls(*pair), FLAG, 4),
        lambda b, calls: b.repeat_while(calls(*pair), Y, 3),
        lambda b, calls: b.dispatch(rotate, X, Y),
        lambda b, calls: b.dispatch(rotate, Y, X),
    ]
    assert len(set(map(of, different))) == len(different)


@pytest.mark.parametrize("seed", seeds(quick=range(8)))
def test_debug_and_the_optimiser_move_no_random_kernels_fingerprint(digest, seed):
    program = Program(seed, floats=seed % 2 == 1)
    arrays = {"ints": "i64", "reals": "f64"} | {f"x_{dtype}": dtype for dtype in program.inputs}
    args = [Arg(ArgKind.NDARRAY, name, getattr(ti, dtype), ndim=2) for name, dtype in arrays.items()]
    args += [Arg(ArgKind.SCALAR, name, getattr(ti, dtype)) for name, dtype in program.scalars.items()]
    found = []
    for options in ({}, {"debug": True}, {"advanced_optimization": False}):
        ti.init(arch=ti.cpu, **options)
        found.append(digest(program.source, args))
    assert np.unique(found).size == 1
