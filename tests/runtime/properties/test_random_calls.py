"""Random programs of ordinary calls give the same bits recorded as they do one by one and unoptimised.

A program is a few frames that come again and again, with loops in them, and with all kinds of things between the calls.
"""

import random
import threading

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.properties.seeds import seeds
from tests.runtime.recording.helpers import AT_ONCE, QUICK_TO_LEARN, record
from ti_runtime import tooling

SHAPE = 6, 9
Grid = ti.types.ndarray(ti.f32, ndim=2)


@ti.kernel
def blur(source: Grid, target: Grid, weight: ti.f32):
    for i, j in target:
        target[i, j] = weight * (source[(i + 1) % SHAPE[0], j] - source[i, ti.max(j - 1, 0)]) + 0.25


@ti.kernel
def mix(x: Grid, y: Grid, weight: ti.f32):  # These two may be one array.
    for i, j in x:
        x[i, j] = x[i, j] * weight + y[i, j] / 3


@ti.kernel
def shake(u: ti.template(), rows: ti.i32, as_bound: ti.template()):
    for i, j in ti.ndrange(rows if ti.static(as_bound) else SHAPE[0], SHAPE[1]):
        if i < rows:
            u[i, j] = u[i, j] / 2 + ti.random()


@ti.kernel
def exchange(u: ti.template(), x: Grid, shift: ti.types.vector(2, ti.f32)):
    for i, j in u:
        x[i, j] = u[SHAPE[0] - 1 - i, j] + shift.x
    for i, j in u:
        u[i, j] = x[i, j] * shift.y


@ti.kernel
def peak(x: Grid) -> ti.f32:
    found = -1e30
    for i, j in x:
        ti.atomic_max(found, x[i, j])
    return found


class Program:
    def __init__(self, seed):
        self.rng, self.seen, self.shared, self.clock = random.Random(seed), [], [], 0
        self.arrays, self.fields = (
            [ti.ndarray(ti.f32, SHAPE) for _ in range(3)],
            [ti.field(ti.f32, SHAPE) for _ in "uv"],
        )
        for field, array in zip(self.fields, self.arrays, strict=False):
            shake(field, SHAPE[0], False)
            exchange(field, array, [0, 1])

    def scalar(self):
        constant, rng = self.rng.choice([0.5, -0.25, 0.0]), self.rng
        ways = [lambda: self.frame % 7 / 8, lambda: self.clock % 101 / 128, lambda: rng.choice([0.0, -0.0])]
        return rng.choice([lambda: constant] * 4 + ways)

    def call(self):
        rng, x, u, number = self.rng, self.arrays, self.fields, self.scalar()
        (a, b), c, (f, g) = rng.sample(range(3), 2), rng.randrange(3), rng.sample(range(2), 2)
        as_bound = c == 0 and "emulated" not in tooling.device_name()  # which is slow with a range that it cannot know
        calls = [
            lambda: blur(x[a], x[b], number()),
            lambda: (blur(x[a], x[b], weight := number()), blur(x[b], x[a], weight)),
            lambda: mix(x[a], x[c], number()),
            lambda: mix(x[a], x[c], weight=np.float32(number())),
            lambda: shake(u[f], 3 + int(4 * number()), as_bound),
            lambda: exchange(u[f], x[a], ti.Vector([number(), 0.5])),
            lambda: (u[f] if c else x[a]).fill(number()),
            lambda: x[a].copy_from(x[c]),
            lambda: u[f].copy_from(u[g]),
            lambda: x.append(x.pop(0)),
        ]
        return rng.choice(calls)

    def loop(self, depth=0):
        rng = self.rng
        body = [self.loop(1) if not depth and rng.random() < 0.2 else self.call() for _ in range(rng.randint(1, 3))]
        counts = rng.choice([[1], [3], [5]] if depth else [[1], [4], [12], [40], [9, 14, 23]])

        def run():
            for _ in range(counts[self.frame % len(counts)]):
                self.clock += 1
                for each in body:
                    each()

        return run

    def other(self):
        rng, x, u, seen = self.rng, self.arrays, self.fields, self.seen
        a, f, at = rng.randrange(3), rng.randrange(2), (rng.randrange(SHAPE[0]), rng.randrange(SHAPE[1]))

        def replace():
            new = ti.ndarray(ti.f32, SHAPE)
            mix(new, x[a], 0.0)
            x[a] = new

        def refused():
            with pytest.raises(ti.TaichiRuntimeTypeError):
                blur(x[a], x[a - 1], "much")

        def borrow():
            mix(given := np.ones(SHAPE, np.float32), x[a], 0.5)
            seen.append(given.tobytes())

        def export():
            if x[a]._view.on_host and not self.shared:
                self.shared.append(np.from_dlpack(x[a]))

        others = [
            lambda: seen.append(np.float32(x[a][at]).tobytes()),
            lambda: seen.append(u[f].to_numpy().tobytes()),
            lambda: seen.append(np.float32(peak(x[a])).tobytes()),
            lambda: seen.append(np.float32(peak(x[a])).tobytes()),
            lambda: u[f].__setitem__(at, 0.75),
            lambda: seen.append(tooling.random_state()),
            *(replace, refused, borrow, export, ti.sync),
        ]
        return rng.choice(others)

    def run(self, frames):
        rng = self.rng
        kinds = [[rng.choice([self.loop, self.loop, self.other])() for _ in range(3)] + [self.loop()] for _ in "ab"]
        kinds[0].append(self.other())
        for self.frame in range(frames):
            for action in kinds[rng.random() < 0.2]:
                if rng.random() < 0.1:
                    (thread := threading.Thread(target=action)).start()
                    thread.join()
                else:
                    action()
                self.seen += [each.tobytes() for each in self.shared]
            if rng.random() < 0.15:
                self.other()()
        return self.seen + [each.to_numpy().tobytes() for each in (*self.arrays, *self.fields)]


def beside_another_thread(work):
    """That thread's calls land anywhere among those of the work, on an array of its own."""
    own, done, count = ti.ndarray(ti.f32, SHAPE), threading.Event(), 0

    def add_ones():
        nonlocal count
        while not done.wait(0.002):
            mix(own, threes, 1.0)
            count += 1

    (threes := ti.ndarray(ti.f32, SHAPE)).fill(3)
    (thread := threading.Thread(target=add_ones)).start()
    try:
        found = work()
    finally:
        done.set()
        thread.join()
    np.testing.assert_allclose(own.to_numpy(), count, rtol=1e-5)
    return found


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("seed", seeds([9, 14]))
def test_recorded_calls_give_the_bits_of_calls_one_by_one(arch, monkeypatch, seed):
    frames = 24 if seed % 2 else 3
    ti.init(arch=arch, record_calls=False, advanced_optimization=False)
    expected = Program(seed).run(frames)

    rules = QUICK_TO_LEARN | {"fewest_turns": 8, "in_background": seed % 4 == 3} if seed % 2 else AT_ONCE
    if seed % 8 in (1, 3):  # Frames then go in two legs.
        rules |= {"least_overlap": 0}
        monkeypatch.setattr("ti_runtime.runtime.recording.relay._TRIALS", 1)
        monkeypatch.setattr("ti_runtime.runtime.recording.relay._LONGEST_WORK", 1e9)
    record(monkeypatch, arch, tick=0.002 if seed % 4 == 3 else 1000, **rules, most_calls=[1024, 50, 200][seed % 3])
    if seed % 4 in (1, 2):  # Scalars that change then come from tables.
        monkeypatch.setattr("ti_runtime.runtime.recording.pieces._LARGE_GRID", 0)
    work = Program(seed)
    found = beside_another_thread(lambda: work.run(frames)) if seed % 8 == 7 else work.run(frames)
    assert [k for k, (mine, right) in enumerate(zip(found, expected, strict=True)) if mine != right] == []
    assert rules["in_background"] or "Recorded" in ti.graph.explain_recorded()
