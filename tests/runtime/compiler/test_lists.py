"""Loops over lists of particles, whose numbers `line_up` copies beforehand, and `read_ahead` loads early."""

from itertools import takewhile

import numpy as np
import pytest

import ti_runtime as ti
from ti_runtime.compiler.optimize import line_up

Array = ti.types.ndarray()
SIDE, CAPACITY, COUNT, REACH = 7, 30, 600, 0.9


@pytest.fixture
def particles(noise, monkeypatch):
    """What no list holds is far out of range, and so is the length of each list in a row that nobody visits."""
    monkeypatch.setattr(line_up, "_FEWEST_IN_ALL", 1)
    x = noise(COUNT, 2) * SIDE
    lengths = np.zeros((SIDE + 1, SIDE), np.int32)
    lists = np.full((SIDE + 1, SIDE, CAPACITY), -(2**30), np.int32)
    for p, cell in enumerate(map(tuple, x.astype(int))):
        lists[(*cell, lengths[cell])] = p
        lengths[cell] += 1
    lengths[SIDE] = 2**31 - 1
    return {"x": x, "lengths": lengths, "lists": lists, "found": np.zeros((COUNT, 2), np.float32)}


@ti.func
def look_in(x: ti.template(), lengths: ti.template(), lists: ti.template(), found: ti.template(), p, offset):
    cell = ti.Vector([int(x[p, 0]), int(x[p, 1])]) + offset
    if cell.min() >= 0 and cell.max() < SIDE:
        for slot in range(lengths[cell]):
            other = lists[cell[0], cell[1], slot]
            if other != p and ti.Vector([x[p, 0] - x[other, 0], x[p, 1] - x[other, 1]]).norm() < REACH:
                found[p, 0] += other
                found[p, 1] += slot


@ti.kernel
def in_loops(x: Array, lengths: Array, lists: Array, found: Array):
    for p in range(COUNT):
        for offset in ti.grouped(ti.ndrange((-1, 2), (-1, 2))):
            look_in(x, lengths, lists, found, p, offset)


@ti.kernel
def written_out(x: Array, lengths: Array, lists: Array, found: Array):
    for p in range(COUNT):
        for offset in ti.static(ti.grouped(ti.ndrange((-1, 2), (-1, 2)))):
            look_in(x, lengths, lists, found, p, offset)


@ti.kernel
def mirror(x: Array):
    """Within each cell, so that the lists stay right."""
    for p in range(COUNT):
        x[p, 0] = ti.floor(x[p, 0]) + 0.5 * (ti.floor(x[p, 0]) + 1 - x[p, 0])


def neighbours(x, lists):
    near = np.linalg.norm(x[:, None] - x, axis=2) < REACH
    np.fill_diagonal(near, False)
    slots = np.zeros(COUNT)
    slots[lists[lists >= 0]] = np.nonzero(lists >= 0)[2]
    return near @ np.stack([np.arange(COUNT), slots], 1)


@pytest.mark.parametrize("search", [in_loops, written_out], ids=["loops", "written out"])
def test_each_search_finds_the_particles_where_they_are_at_that_time(arch, scene, particles, search):
    made = scene([(search, "x lengths lists found"), (mirror, "x")], 2, **particles)
    found, x = made.run()["found"], particles["x"].copy()
    expected = neighbours(x, particles["lists"])
    x[:, 0] = np.floor(x[:, 0]) + 0.5 * (np.floor(x[:, 0]) + 1 - x[:, 0])
    np.testing.assert_array_equal(found, expected + neighbours(x, particles["lists"]))
    assert made.graph.explain().count(f"a loop over {SIDE + 1} x {SIDE}") == 1


def test_an_array_that_the_search_writes_is_not_copied(arch, scene, particles):
    @ti.kernel
    def count_up(lengths: Array, lists: Array, found: Array):
        for p in range(COUNT):
            for i, j in ti.ndrange(SIDE, SIDE):
                for slot in range(lengths[i, j]):
                    other = lists[i, j, slot]
                    before = found[other, 0]
                    if other == p:
                        found[p, 0] = before + 1

    made = scene([(count_up, "lengths lists found")], 3, **{k: v for k, v in particles.items() if k != "x"})
    assert (made.run()["found"] == [3, 0]).all()
    assert f"a loop over {SIDE + 1} x {SIDE}" not in made.graph.explain()


def test_loads_that_are_made_ahead_pass_no_end_of_a_list_and_no_break(cuda, scene, noise, monkeypatch):
    monkeypatch.setenv("TI_SKIP_PASSES", "persist")

    @ti.kernel
    def visit(x: Array, lengths: Array, lists: Array, found: Array):
        for p in found:
            for slot in range(p % 3, lengths[p]):
                other = lists[p, slot]
                if other < 0:
                    break
                if other % 5 == 0:
                    continue
                found[p] = 0.5 * found[p] + x[other]

    rng, x, expected = np.random.default_rng(0), noise(200), np.zeros(200)
    lengths, lists = rng.integers(12, size=200, dtype=np.int32), rng.integers(200, size=(200, 11), dtype=np.int32)
    lists[rng.random(lists.shape) < 0.1] = -(2**30)
    lists[np.arange(11) >= lengths[:, None]] = 2**30
    for p in range(200):
        for other in takewhile(lambda each: each >= 0, lists[p, p % 3 : lengths[p]]):
            expected[p] = 0.5 * expected[p] + x[other] if other % 5 else expected[p]
    made = scene([(visit, "x lengths lists found")], x=x, lengths=lengths, lists=lists, found=0 * x)
    np.testing.assert_allclose(made.run()["found"], expected, rtol=1e-6)
    assert "+= 4)" in made.graph.source()
