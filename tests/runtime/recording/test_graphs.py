"""What the calls of a program become, once it has run for long enough."""

import logging
import math
import threading
import time

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import Ints, add, ints, listed, rotate
from tests.runtime.recording.helpers import AT_ONCE, QUICK_TO_LEARN, calls_wait, graphs, record, watch_launches
from ti_runtime.backends.cpu.compiler import HostCompiler
from ti_runtime.runtime import program
from ti_runtime.runtime.launcher import Launcher
from ti_runtime.runtime.recording.graphs import RecordedGraph
from ti_runtime.runtime.recording.relay import Relay

Floats = ti.types.ndarray(ti.f32, ndim=1)
PAIR = ["  rotate: a loop over 4"] * 2


@pytest.fixture
def learning(cpu, monkeypatch):
    record(monkeypatch, **QUICK_TO_LEARN, most_calls=64)
    return watch_launches(monkeypatch)


def swap(x, y, turns):
    for _ in range(turns):
        rotate(x, y)
        rotate(y, x)


def test_a_frame_becomes_one_graph_which_starts_as_soon_as_the_frame_is_complete(learning):
    x, y = ints([0] * 4), ints([0] * 4)
    for frame in range(1, 61):
        learning.clear()
        swap(x, y, 10)
        add(x, frame)
        before_the_read = learning[:]
        assert listed(x) == [20 * frame + frame * (frame + 1) // 2] * 4
    assert learning == before_the_read == ["the calls of rotate, add"]
    assert graphs() == [["repeat 10 times:", *PAIR, "add: a loop over 4"]]


def test_the_first_leg_of_a_frame_starts_while_its_other_calls_come(arch, monkeypatch):
    record(monkeypatch, arch, **QUICK_TO_LEARN, least_overlap=0)
    monkeypatch.setattr(Relay, "share", lambda *_: 0.25)
    x, y, total, launched = ints([0] * 4), ints([0] * 4), 0, watch_launches(monkeypatch)

    def frame(number, turns=12, amounts=1):
        """Gives how many launches there were after the fourth turn, and after the last call."""
        nonlocal total
        launched.clear()
        swap(x, y, 4)
        early = len(launched)
        swap(x, y, turns - 4)
        for _ in range(amounts):
            add(x, number)
        counts, total = (early, len(launched)), total + 2 * turns + amounts * number
        assert listed(x) == [total] * 4
        return counts

    assert [frame(number) for number in range(60)][-1] == (1, 2)
    assert "the first as soon as its 6 have come" in ti.graph.explain_recorded()
    for turns, amounts in (12, 0), (12, 2), (5, 1), (4, 0), (20, 1):
        frame(7, turns, amounts)
        assert [frame(number) for number in range(3)][-1] == (1, 2)


def test_a_frame_whose_work_is_slight_or_long_stays_one_graph():
    assert [Relay(0, host=1e-4, device=seconds).share(35e-6) for seconds in (2e-5, 1e-4, 5e-4, math.inf)] == [
        0,
        0.5,
        0.25,
        0,
    ]


def test_a_loop_that_nothing_interrupts_is_launched_in_whole_turns(learning):
    x, y = ints([0] * 4), ints([0] * 4)
    add(x, 1)  # so that the queue first fills in the middle of a turn
    swap(x, y, 100)
    learning.clear()
    swap(x, y, 320)
    assert learning == ["the calls of rotate"] * 10
    assert listed(x) == [841] * 4
    assert graphs() == [["repeat n times:", *PAIR]]


def test_frames_of_any_length_share_the_graph_of_their_loop(cpu, monkeypatch):
    record(monkeypatch, **QUICK_TO_LEARN)
    x, y, launches = ints([0] * 4), ints([0] * 4), watch_launches(monkeypatch)
    for turns in range(5, 60):
        launches.clear()
        swap(x, y, turns)
        ti.sync()
    assert launches == ["the calls of rotate"]
    assert listed(x) == [2 * sum(range(5, 60))] * 4
    assert graphs() == [["repeat n times:", *PAIR]]


def test_a_scalar_that_changes_at_every_call_needs_no_further_graph(learning):
    x, y = ints([0] * 4), ints([0] * 4)
    for step in range(640):
        add(x, step)
        rotate(x, y)
        x, y = y, x
        if step == 319:
            compiled = graphs()
            learning.clear()
    assert learning == ["the calls of add, rotate"] * 20
    assert listed(x) == [640 + sum(range(640))] * 4
    assert graphs() == compiled


def test_a_loop_over_a_large_grid_takes_its_changing_scalars_from_a_table_and_is_tiled(arch, monkeypatch):
    Grid = ti.types.ndarray(ti.f32, ndim=2)

    @ti.kernel
    def slope(h: Grid, e: Grid, rate: ti.f32):
        for i, j in ti.ndrange(h.shape[0] - 1, h.shape[1] - 1):
            h[i, j] += rate * (e[i + 1, j] + e[i, j + 1] - 2 * e[i, j])

    @ti.kernel
    def drive(e: Grid, h: Grid, sign: ti.i8, time: ti.f64):
        for i, j in ti.ndrange((1, e.shape[0]), (1, e.shape[1])):
            e[i, j] += 0.3 * (2 * h[i, j] - h[i - 1, j] - h[i, j - 1]) + 1e-3 * sign * ti.sin(ti.f32(time) * i)

    @ti.kernel
    def mark(e: Grid, row: ti.i32):
        e[row, 5] += 1

    def waves():
        e, h, found = ti.ndarray(ti.f32, (1024, 1024)), ti.ndarray(ti.f32, (1024, 1024)), []
        slope(h, e, 0.0), drive(e, h, 0, 0.0), mark(e, 0), ti.sync()
        for turns, rate, marks in [(13, 0.3, False), (6, 0.2, False), (4, 0.2, True)]:
            for step in range(turns):
                slope(h, e, rate)
                drive(e, h, step % 5 - 2, step / 10)
                if marks:
                    mark(e, step)
            found.append(e.to_numpy().tobytes())
        return found

    ti.init(arch=arch, record_calls=False)
    apart = waves()
    monkeypatch.setenv("TI_NUM_THREADS", "2")  # so that the grid is more than the threads' caches hold
    record(monkeypatch, arch, **AT_ONCE)
    assert waves() == apart
    *_, repeated, written_out = ti.graph.explain_recorded().split("Recorded ")
    assert repeated.startswith("slope, drive: 2 launch(es) for 38 calls.") and "repeat n" in repeated
    assert arch == ti.cuda or "turns at once" in repeated
    assert written_out.startswith("slope, drive, mark: 1 launch") and "repeat" not in written_out


def test_scalars_that_come_round_make_a_repeat_and_zero_keeps_its_sign(cpu, monkeypatch):
    @ti.kernel
    def push(x: Ints, value: ti.f32):
        for i in x:
            x[i] = 2 * x[i] + (ti.bit_cast(value, ti.i32) < 0)

    record(monkeypatch, **AT_ONCE)
    x = ints([0])
    for values, bits in [([1.0, -1.0] * 3, 0b010101), ([0.0, -0.0] * 3, 0b010101), ([0.0] * 5 + [-0.0], 0b000001)]:
        x[0] = 0
        for value in values:
            push(x, value)
        assert x[0] == bits
    assert len(graphs()) == 2
    assert "Recorded push: 2 launch(es) for 12 calls." in ti.graph.explain_recorded()


def test_fills_and_copies_of_fields_join_the_graph_and_a_result_ends_it(arch, monkeypatch):
    record(monkeypatch, arch, **AT_ONCE)
    u, v = ti.Vector.field(2, ti.i32, 5), ti.Vector.field(2, ti.i32, 5)

    @ti.kernel
    def spread():
        for i in u:
            u[i] += v[(i + 1) % 5] * (i + 1)

    @ti.kernel
    def total() -> tuple[ti.types.vector(2, ti.i32), ti.f64]:
        found = ti.Vector([0, 0])
        for i in v:
            found += v[i]
        return found, found.x / 4

    def frame(amount):
        v.fill([amount, 1])
        u.fill(0)
        spread()
        v.copy_from(u)
        spread()
        v.copy_from(u)
        sums, quarter = total()
        return sums.to_list(), quarter

    frame(1)  # which compiles the kernels
    frame(1)
    launches = watch_launches(monkeypatch)
    assert [frame(2), frame(3)] == [([120, 60], 30.0), ([180, 60], 45.0)]
    assert launches == ["the calls of fill, spread, copy_from, total"] * 2


def test_float_sums_and_random_numbers_keep_their_bits(arch, monkeypatch):
    @ti.kernel
    def shake(x: Floats, scale: ti.f32):
        for i in x:
            x[i] = x[i] * scale + ti.random() / scale

    @ti.kernel
    def total(x: Floats) -> ti.f32:
        found = 0.0
        for i in x:
            found += x[i] * x[i]
        return found

    def sums():
        x, found = ti.ndarray(ti.f32, 100_003), []
        total(x)
        for frame in range(3):
            for _ in range(4):
                shake(x, 0.7 + frame / 10)
            shake(x, 0.3)
            found.append(total(x))
        return found, x.to_numpy().tobytes(), program.current().launch_number

    ti.init(arch=arch, record_calls=False)
    apart = sums()
    record(monkeypatch, arch, **AT_ONCE)
    assert sums() == apart
    assert "shake + total" in ti.graph.explain_recorded()


def test_a_short_program_and_one_that_never_repeats_compile_nothing_and_never_wait(cpu, monkeypatch):
    x, y = ints([0] * 4), ints([0] * 4)
    swap(x, y, 1000)
    assert not calls_wait()
    assert ti.graph.explain_recorded().startswith("Nothing is recorded yet. rotate has run for")

    record(monkeypatch, **QUICK_TO_LEARN | {"fewest_calls": 16})
    arrays, rng = [ints([0] * 4) for _ in range(8)], np.random.default_rng(0)
    for _ in range(100):
        for first, second in rng.permuted(np.tile(np.arange(8), (20, 1)), axis=1)[:, :2]:
            rotate(arrays[first], arrays[second])
            assert not calls_wait()
        ti.sync()
    assert graphs() == []


def test_a_few_calls_become_a_graph_if_they_are_always_slow_and_not_if_they_were_once_held_up(cpu, monkeypatch):
    record(monkeypatch, **QUICK_TO_LEARN | {"fewest_turns": 4, "fewest_calls": 16})
    monkeypatch.setattr("ti_runtime.runtime.recording.candidates._SLOW_SECONDS", 0.03)
    x, y, submit, delays = ints([0] * 4), ints([0] * 4), Launcher.submit, []
    monkeypatch.setattr(Launcher, "submit", lambda *args: time.sleep(delays.pop() if delays else 0) or submit(*args))
    for slow_frames, made in (1, 0), (1, 0), (5, 1):
        delays += [0.04, 0] * slow_frames
        for _ in range(40):
            swap(x, y, 1)
            ti.sync()
        assert len(graphs()) == made


def test_a_graph_that_is_slower_than_its_calls_is_put_aside_and_later_tried_again(cpu, monkeypatch):
    record(monkeypatch, **QUICK_TO_LEARN, most_calls=64)
    x, y, launch, launches = ints([0] * 4), ints([0] * 4), Launcher.launch, watch_launches(monkeypatch)

    def slow_if_recorded(launcher, *args):
        if launcher.name == "the calls of rotate":
            time.sleep(0.05)
        return launch(launcher, *args)

    with monkeypatch.context() as patch:
        patch.setattr(Launcher, "launch", slow_if_recorded)
        while launches.count("the calls of rotate") < 6:
            swap(x, y, 1)
    assert ti.graph.explain_recorded().startswith("Recorded rotate, and put it aside")
    swap(x, y, 200)
    assert graphs() == [["repeat n times:", *PAIR]]


def test_calls_go_on_while_their_graph_is_compiled(cpu, monkeypatch):
    record(monkeypatch, **QUICK_TO_LEARN | {"in_background": True}, most_calls=64)
    may_compile, assemble = threading.Event(), RecordedGraph.assemble
    monkeypatch.setattr(RecordedGraph, "assemble", lambda self: may_compile.wait(60) and assemble(self))
    x, y = ints([0] * 4), ints([0] * 4)
    swap(x, y, 200)
    assert (listed(x), ti.graph.explain_recorded()) == ([400] * 4, "Compiling rotate.")
    may_compile.set()
    program.current().queue.planner.settle()
    swap(x, y, 200)
    assert (listed(x), graphs()) == ([800] * 4, [["repeat n times:", *PAIR]])


def test_calls_whose_graph_cannot_be_compiled_go_on_one_by_one(learning, monkeypatch, caplog):
    x, y = ints([0] * 4), ints([0] * 4)
    swap(x, y, 1)

    def fail(*args):
        raise OSError("No space left on device")

    monkeypatch.setattr(HostCompiler, "compile", fail)
    with caplog.at_level(logging.WARNING, "ti_runtime"):
        swap(x, y, 500)
    assert listed(x) == [1002] * 4
    assert [each.getMessage().endswith("No space left on device") for each in caplog.records] == [True]
    assert ti.graph.explain_recorded() == "Gave up rotate: OSError: No space left on device"


def test_a_call_stops_waiting_when_its_graph_no_longer_follows(learning):
    x, y = ints([0] * 4), ints([0] * 4)
    swap(x, y, 100)
    waited = []
    ti.sync()
    for _ in range(12):
        rotate(x, y)
        waited.append(calls_wait())
        ti.sync()
    assert waited[:6] == [True] * 6 and not any(waited[8:])


def test_a_graph_gives_up_its_temporaries_for_an_array_that_would_not_fit(cpu, monkeypatch):
    record(monkeypatch, **AT_ONCE)
    monkeypatch.setattr("ti_runtime.runtime.recording.graphs._SMALL_BYTES", -1)
    x, y, backend = ints([0] * 4), ints([0] * 4), program.current().backend
    swap(x, y, 10)
    refusals, allocate = [MemoryError()], backend.allocate

    def when_there_is_room(size):
        if refusals:
            raise refusals.pop()
        return allocate(size)

    monkeypatch.setattr(backend, "allocate", when_there_is_room)
    assert listed(ti.ndarray(ti.i32, 2)) == [0, 0]
    refusals.append(MemoryError("none is left"))
    with pytest.raises(MemoryError, match="none is left"):
        ti.ndarray(ti.i32, 2)
    swap(x, y, 9)
    assert listed(x) == [38] * 4


@pytest.mark.parametrize("option", ["record_calls=False", "debug=True", "kernel_profiler=True", "TI_RECORD_CALLS=0"])
def test_what_turns_it_off(cpu, monkeypatch, option):
    name, value = option.split("=")
    monkeypatch.setenv("TI_RECORD_AT_ONCE", "1")
    if name.isupper():
        monkeypatch.setenv(name, value)
    ti.init(**{} if name.isupper() else {name: value == "True"})
    (x := ints([0])).fill(1)
    assert not calls_wait()
    add(x, 1)
    assert not calls_wait()
    reason = "record_calls is False" if name.isupper() else f"{name} is {value}"
    assert ti.graph.explain_recorded() == f"Calls are not recorded, because {reason}."
