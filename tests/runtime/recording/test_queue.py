"""Nothing can tell that a call waited, and no call that waited is lost."""

import gc
import os
import signal
import threading
import time
import weakref

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.graph.helpers import AMOUNT, Ints, X, add, graph_of, ints, listed
from tests.runtime.recording.helpers import AT_ONCE, calls_wait, record, watch_launches
from ti_runtime import tooling
from ti_runtime.runtime.aside import Guest
from ti_runtime.runtime.launcher import Launcher
from ti_runtime.runtime.recording.recorder import Recorder


@pytest.fixture
def at_once(cpu, monkeypatch):
    record(monkeypatch, **AT_ONCE, guesses=False)


def test_whatever_touches_the_device_comes_after_the_calls_that_wait(arch, monkeypatch, tmp_path, capsys):
    record(monkeypatch, arch, **AT_ONCE, guesses=False)

    @ti.kernel
    def show(x: Ints):
        print(x[0])

    @ti.kernel
    def paint(texture: ti.types.rw_texture(1, fmt=ti.Format.r32f), x: Ints):
        texture.store(ti.Vector([0]), ti.Vector([x[0], 0.0, 0.0, 0.0]))

    def destroy_a_field():
        builder = ti.FieldsBuilder()
        builder.dense(ti.i, 1).place(ti.field(ti.i32))
        return builder.finalize().destroy

    module, graph = ti.aot.Module(), graph_of((add, X, AMOUNT))
    module.add_kernel(add)
    module.save(tmp_path)
    x, other, wider, loaded = ints([0]), ints([0]), ti.ndarray(ti.i64, 1), ti.aot.load(tmp_path)
    texture, vectors = ti.Texture(ti.Format.r32f, (1,)), ti.Vector.field(2, ti.i32, 1)
    component = vectors.get_scalar_field(0)
    repeatable = {
        "a print": lambda: show(x),
        "a graph": lambda: graph.run({"x": other, "amount": 1}),
        "a module's kernel": lambda: loaded.add(other, 1),
        "a kernel on a texture": lambda: paint(texture, x),
        "NumPy's array": lambda: add(np.zeros(1, np.int32), 1),
        "a copy that casts": lambda: wider.copy_from(x),
        "a fill of one component": lambda: component.fill(1),
        "a read": lambda: x[0],
        "a write": lambda: other.__setitem__(0, 1),
        "to_numpy": x.to_numpy,
        "from_numpy": lambda: other.from_numpy(np.zeros(1, np.int32)),
        "a texture's to_numpy": texture.to_numpy,
        "a download": lambda: tooling.start_download(x).release(),
        "a new array": lambda: ti.ndarray(ti.i32, 1),
        "sync": ti.sync,
        "a marker": tooling.marker,
        "the launch number": tooling.random_state,
        "a new launch number": lambda: tooling.set_random_state(0),
        "a new seed": lambda: tooling.set_random_seed(0),
        "the memory profile": ti.profiler.print_memory_profiler_info,
    }
    once = {"destroying a field": destroy_a_field(), "an export": other.__dlpack__}
    actions = [*repeatable.items(), *repeatable.items(), *once.items()]  # The second time finds a shortcut.
    for name, action in actions:
        ti.sync()
        add(x, 1)
        assert calls_wait(), name
        action()
        assert not calls_wait(), name
    assert listed(x) == [len(actions)]
    assert capsys.readouterr().out.split()[0] == "1"


def test_calls_on_an_array_that_was_exported_never_wait(at_once):
    x = ints([0])
    for _ in range(2):
        add(x, 1)
    shared = np.from_dlpack(x)
    assert shared[0] == 2
    for action, expected in [(lambda: add(x, 1), 3), (lambda: add(x, 1), 4), (lambda: x.fill(7), 7)]:
        action()
        assert shared[0] == expected


def test_errors_and_warnings_come_at_the_call_and_the_calls_before_them_still_run(at_once):
    settings = {"step": 1}

    @ti.kernel
    def bump(x: Ints, times: ti.i32):
        x[0] += settings["step"] * times

    x = ints([0])
    for _ in range(2):
        bump(x, 1)
    for bad in (1.5, 1 << 40):
        with pytest.raises(ti.TaichiRuntimeTypeError):
            bump(x, bad)
    settings["step"] = 5
    with pytest.warns(UserWarning, match="captured 1") as seen:
        bump(x, 1)
    assert calls_wait()
    assert (seen[0].filename, listed(x)) == (__file__, [3])


def test_the_queue_keeps_arrays_and_fields_alive_and_a_graph_does_not(at_once):
    @ti.kernel
    def gather(total: Ints, x: Ints, u: ti.template()):
        total[0] += x[0] + u[0]

    total, x, u = ints([0]), ints([3]), ti.field(ti.i32, 1)
    u.fill(4)
    for _ in range(3):
        gather(total, x, u)
    memories = [weakref.ref(array._view.base) for array in (x, u)]
    gc.collect()  # what tracing has left
    gc.disable()
    try:
        del x, u
        assert all(memory() for memory in memories)
        assert listed(total) == [21]
        assert not any(memory() for memory in memories)
    finally:
        gc.enable()


def test_the_queue_is_bounded_by_the_time_that_its_calls_take(cpu, monkeypatch):
    record(monkeypatch, **AT_ONCE, most_seconds=0.04)
    x, submit = ints([0]), Launcher.submit
    monkeypatch.setattr(Launcher, "submit", lambda *args: time.sleep(0.05) or submit(*args))
    for _ in range(4):  # Four calls are seen to take more than the bound.
        add(x, 1)
    ti.sync()
    launches = watch_launches(monkeypatch)
    for _ in range(4):
        add(x, 1)
    assert launches
    assert listed(x) == [8]


def test_calls_start_by_themselves_when_no_more_come(cpu, monkeypatch):
    record(monkeypatch, tick=0.01, **AT_ONCE)
    x, launched, submit = ints([0]), threading.Event(), Launcher.submit
    monkeypatch.setattr(Launcher, "submit", lambda *args: launched.set() or submit(*args))
    add(x, 1)
    assert launched.wait(60)
    assert listed(x) == [1]


@pytest.mark.parametrize("before", [True, False], ids=["before a launch", "after a launch"])
def test_an_interrupt_waits_until_the_queue_is_launched(at_once, monkeypatch, before):
    x, submit, seen = ints([0]), Launcher.submit, []

    def interrupted(*args):
        for _ in range(before):
            signal.raise_signal(signal.SIGINT)
        submit(*args)
        for _ in range(not before):
            signal.raise_signal(signal.SIGINT)

    def handler(*_):
        seen.append(x[0])
        raise KeyboardInterrupt

    add(x, 1)
    add(x, 1)
    monkeypatch.setattr(Launcher, "submit", interrupted)
    usual = signal.signal(signal.SIGINT, handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            ti.sync()
        assert signal.getsignal(signal.SIGINT) is handler
    finally:
        signal.signal(signal.SIGINT, usual)
    assert seen == listed(x) == [2]


@pytest.mark.parametrize("moment", [(Recorder, "plan"), (Launcher, "launch")], ids=["planning", "launching"])
def test_a_finalizer_may_use_the_device_while_the_queue_is_launched(at_once, monkeypatch, moment):
    @ti.kernel
    def first(x: Ints) -> ti.i32:
        return x[0]

    x, other, original, seen = ints([0]), ints([7]), getattr(*moment), []
    first(x), first(other), add(x, 1)

    def and_then_a_finalizer(*args):
        monkeypatch.setattr(*moment, original)
        outcome = original(*args)
        seen.extend([first(other), x[0]])
        return outcome

    monkeypatch.setattr(*moment, and_then_a_finalizer)
    add(x, 1)
    assert (first(x), seen, listed(x)) == (2, [7, 2], [2])


def test_the_end_of_a_program_and_a_visit_of_another_launch_what_waits(at_once, monkeypatch):
    def visit():
        with Guest().visiting():
            pass

    launches = watch_launches(monkeypatch)
    for ending in (visit, ti.init, ti.reset):
        launches.clear()
        add(ints([0]), 1)
        assert launches == []
        ending()
        assert launches == ["the calls of add"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_and_a_fault_and_the_exit(start):
    source = """
    import os, sys, time
    from ti_runtime.runtime import program

    ti.init(arch=ti.cpu)

    @ti.kernel
    def poke(x: ti.types.ndarray(), at: ti.i64):
        x[at] += 1

    def attempt(action):
        try:
            action()
        except ti.TaichiRuntimeError as error:
            print(str(error).split(":")[0])

    x = ti.ndarray(ti.i32, 1)
    poke(x, 0)
    if not os.fork():
        poke(x, 0)
        print("child", x[0], flush=True)
        os._exit(0)
    os.wait()
    print("parent", x[0])

    poke(x, 1 << 50)
    attempt(x.to_numpy)

    ti.init(arch=ti.cpu)
    poke(x := ti.ndarray(ti.i32, 1), 1 << 50)
    while program.current().queue.waiting:  # until another thread meets the fault
        time.sleep(0.01)
    attempt(x.to_numpy)

    ti.init(arch=ti.cpu)
    poke(ti.ndarray(ti.i32, 1), 1 << 50)
    """
    output, errors = start(source, TI_RECORD_AT_ONCE="1").communicate(timeout=240)
    assert output.splitlines() == ["child 2", "parent 1", *["Illegal memory access in poke"] * 2]
    assert "TaichiRuntimeError: Illegal memory access in poke" in errors
