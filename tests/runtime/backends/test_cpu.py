"""The pool of threads, and the choice of a C++ compiler."""

import os
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ti_runtime as ti
from ti_runtime.backends.cpu import compiler
from ti_runtime.backends.cpu.backend import usable_cores

Ints = ti.types.ndarray(ti.i32, ndim=1)


@ti.kernel
def meet(state: Ints, wanted: ti.i32):
    """Each iteration waits until `wanted` of them have begun, which takes as many threads. Else they give up."""
    for _ in range(256):
        ti.atomic_add(state[0], 1)
        for spin in range(2_000_000_000):
            if ti.atomic_or(state[0], 0) >= wanted:
                break
            if spin == 1_999_999_999:
                state[0] += wanted
                state[1] += 1


@pytest.mark.parametrize("threads", [0, 5])
def test_every_thread_takes_part(cpu, threads):
    ti.init(arch=cpu, cpu_max_num_threads=threads)
    meet(state := np.zeros(2, np.int32), threads or usable_cores())
    assert state.tolist() == [256, 0]


def test_python_runs_while_a_kernel_does(cpu):
    ti.init(arch=cpu, cpu_max_num_threads=2)
    state = np.zeros(2, np.int32)
    thread = threading.Thread(target=meet, args=(state, 3))
    thread.start()
    while thread.is_alive() and state[0] < 2:
        time.sleep(0.001)
    state[0] += 1  # Python is the third
    thread.join()
    assert state.tolist() == [257, 0]


def test_a_float_sum_has_the_same_bits_at_any_thread_count(cpu):
    @ti.kernel
    def total(x: ti.types.ndarray(ti.f32, ndim=1)) -> ti.f32:
        result = 0.0
        for i in x:
            result += x[i]
        return result

    x, sums = np.random.default_rng(0).random(1_000_003, np.float32), set()
    for threads in (1, 2, 7):
        ti.init(arch=cpu, cpu_max_num_threads=threads)
        sums |= {total(x), total(x)}
    assert list(sums) == [pytest.approx(x.sum(dtype=np.float64), rel=1e-6)]


def test_threads_share_a_kernel_and_a_graph_from_their_first_call(arch):
    @ti.kernel
    def add(x: Ints, amount: ti.i32):
        for i in x:
            x[i] += amount

    builder, kind = ti.graph.GraphBuilder(), ti.graph.ArgKind
    builder.dispatch(add, ti.graph.Arg(kind.NDARRAY, "x", ti.i32, ndim=1), ti.graph.Arg(kind.SCALAR, "amount", ti.i32))
    graph, gate = builder.compile(), threading.Barrier(4)

    def work(amount):
        x = ti.ndarray(ti.i32, 100_000)
        gate.wait(timeout=60)
        for _ in range(50):
            add(x, amount)
            graph.run({"x": x, "amount": 10 * amount})
        return set(x.to_numpy())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{550 * amount} for amount in range(4)]


def test_numbers_too_small_to_be_normal_survive_in_kernels_and_in_python(cpu):
    @ti.kernel
    def halve(x: ti.types.ndarray(ti.f32, ndim=1)):
        for i in x:
            x[i] *= 0.5

    bits = np.full(1_000_000, 8, np.uint32)
    halve(bits.view(np.float32))
    assert set(bits) == {4}
    assert (bits[:1].view(np.float32) * np.float32(0.5)).view(np.uint32) == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("size", [10, 1_000_000], ids=["before the pool starts", "after"])
def test_a_child_forked_during_a_launch_runs_kernels(start, output_of, size):
    source = f"""
        import os, signal, threading, time
        import numpy as np

        ti.init(arch=ti.cpu, cpu_max_num_threads=3)

        @ti.kernel
        def count(x: ti.types.ndarray(ti.i32, ndim=1)):
            for i in x:
                x[i] += 1

        @ti.kernel
        def linger(turns: ti.i64) -> ti.i64:
            number = ti.i64(1)
            ti.loop_config(serialize=True)
            for k in range(turns):
                number = number * number + k
            return number

        count(np.zeros({size}, np.int32))
        linger(1)
        threading.Thread(target=linger, args=(1 << 40,), daemon=True).start()
        time.sleep(0.2)
        if not os.fork():
            signal.alarm(30)
            count(x := np.zeros(1_000_000, np.int32))
            os._exit(int(x.sum() != x.size))
        print(os.wait()[1], flush=True)
        os._exit(0)
    """
    assert output_of(start(source)) == "0\n"


def doubled(number):
    @ti.kernel
    def double(x: ti.f32) -> ti.f32:
        return 2 * x

    return double(number)


@pytest.mark.parametrize(
    "environment",
    [
        {"TI_CXX": "ziglang"},
        {"TI_CXX": "", "PATH": "", "XDG_CACHE_HOME": os.devnull},
        pytest.param({"TI_CXX": "g++"}, marks=pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")),
    ],
    ids=["ziglang", "ziglang on a bare machine", "g++"],
)
def test_each_compiler_builds_the_driver_and_the_kernels(start, output_of, environment):
    source = """
        import numpy as np

        ti.init(arch=ti.cpu, cpu_max_num_threads=2, offline_cache=False)

        @ti.kernel
        def sines(x: ti.types.ndarray(ti.f64, ndim=1)) -> ti.f64:
            total = ti.f64(0.0)
            for i in x:
                total += ti.sin(x[i])
            return total

        print(sines(np.arange(100_000.0)))
    """
    assert float(output_of(start(source, **environment))) == pytest.approx(np.sin(np.arange(100_000.0)).sum())


def test_the_tasks_of_one_kernel_are_compiled_by_several_processes(cpu, monkeypatch):
    monkeypatch.setattr(compiler, "allowed_cores", lambda: 6)
    monkeypatch.delenv("TI_CXX", raising=False)
    commands, run = [], compiler._run
    monkeypatch.setattr(compiler, "_run", lambda folder, *more: (commands.extend(more), run(folder, *more)))
    ti.init(arch=cpu, offline_cache=False)

    @ti.kernel
    def turn(x: ti.types.ndarray(ti.f64, ndim=1)):
        for stage in ti.static(range(5)):
            for i in range(stage, 100, 5):
                for k in ti.static(range(40)):
                    x[i] = ti.sin(x[i] + k * stage)

    turn(x := np.zeros(100))
    expected = np.zeros(100)
    for k in range(40):
        expected = np.sin(expected + k * (np.arange(100) % 5))
    assert x == pytest.approx(expected)
    assert sum("-c" in command for command in commands) == 3


def test_a_new_machine_builds_none_of_zigs_own_libraries(cpu, tmp_path, monkeypatch):
    """Each would take many seconds."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("TI_CXX", raising=False)
    ti.init(arch=ti.cpu, offline_cache=False)
    builder, Arg, ArgKind = ti.graph.GraphBuilder(), ti.graph.Arg, ti.graph.ArgKind
    builder.dispatch(meet, Arg(ArgKind.NDARRAY, "state", ti.i32, ndim=1), Arg(ArgKind.SCALAR, "wanted", ti.i32))
    builder.compile()
    assert doubled(2) == 4
    built = {path.name for path in tmp_path.rglob("lib*.a")}
    assert (tmp_path / "ti_runtime/zig").is_dir() and not built & {"libubsan_rt.a", "libcompiler_rt.a"}


@pytest.mark.parametrize(("name", "message"), [("false", "The C.. compiler failed"), ("absent", "is not installed")])
def test_compiling_a_graph_shows_that_the_compiler_does_not_work(cpu, monkeypatch, name, message):
    builder, Arg, ArgKind = ti.graph.GraphBuilder(), ti.graph.Arg, ti.graph.ArgKind
    builder.dispatch(meet, Arg(ArgKind.NDARRAY, "state", ti.i32, ndim=1), Arg(ArgKind.SCALAR, "wanted", ti.i32))
    builder.compile()
    monkeypatch.setenv("TI_CXX", name)
    for _ in range(2):
        with pytest.raises(ti.TaichiCompilationError, match=message):
            builder.compile()


def test_a_missing_compiler_is_named_with_the_remedies(cpu, monkeypatch):
    monkeypatch.setenv("TI_CXX", "no-such-compiler")
    with pytest.raises(ti.TaichiCompilationError, match=r"TI_CXX names .*'no-such-compiler', which is not installed"):
        doubled(1)
    with monkeypatch.context() as bare:
        bare.delenv("TI_CXX")
        bare.setitem(sys.modules, "ziglang", None)
        with pytest.raises(ti.TaichiCompilationError, match=r"not installed.*pip install ziglang.*TI_CXX"):
            doubled(1)
