"""A kernel that touches memory which is not there raises, and the process lives on."""

import signal

import pytest

STRAY = """
    import ctypes, threading
    import numpy as np

    ti.init(arch=ti.cpu, cpu_max_num_threads=3)
    Ints = ti.types.ndarray(ti.i32, ndim=1)

    @ti.kernel
    def stray(x: Ints, every: ti.i32):
        for i in x:
            x[i + ti.i64(1 << 50) * (i % every == 7)] += 1

    def attempt(function, *args):
        try:
            print(function(*args))
        except ti.TaichiRuntimeError as error:
            print(str(error).split(":")[0])
"""


def test_a_wild_index_names_its_kernel_on_whichever_thread_it_happens(start, output_of):
    source = """
    @ti.kernel
    def mark(x: Ints):
        for i in range(3):
            x[i] = 5

    small, large, kind = ti.ndarray(ti.i32, 10), ti.ndarray(ti.i32, 3_000_000), ti.graph.ArgKind
    for x, every in [(small, 9), *[(large, 9), (large, 2_999_990)] * 20]:
        attempt(stray, x, every)
    builder, array = ti.graph.GraphBuilder(), ti.graph.Arg(kind.NDARRAY, "x", ti.i32, ndim=1)
    builder.dispatch(mark, array)
    builder.dispatch(stray, array, ti.graph.Arg(kind.SCALAR, "every", ti.i32))
    attempt(builder.compile().run, {"x": large, "every": 9})
    attempt(ti.sync)
    ti.init(arch=ti.cpu, cpu_max_num_threads=3)
    stray(x := np.zeros(3_000_000, np.int32), 1)
    ti.sync()
    print(x.min(), x.max())
    """
    assert output_of(start(STRAY + source)).splitlines() == ["Illegal memory access in stray"] * 43 + ["1 1"]


def test_recursion_that_uses_up_a_threads_stack_raises(start, output_of):
    source = """
    @ti.real_func
    def dig(depth: ti.i32) -> ti.i32:
        room, below = ti.Vector.zero(ti.i32, 100), 0
        room[depth % 100] = 1
        if depth:
            below = dig(depth - 1)
        return below + room[below % 100]

    @ti.kernel
    def burrow(depth: ti.i32) -> ti.i32:
        return dig(depth)

    attempt(burrow, 8000)
    threading.stack_size(1 << 20)
    threading.Thread(target=attempt, args=(burrow, 8000)).start()
    """
    assert output_of(start(STRAY + source)).splitlines() == ["8001", "Illegal memory access in burrow"]


@pytest.mark.parametrize("reporter", ["", "1"], ids=["alone", "under faulthandler"])
def test_a_fault_outside_kernels_still_ends_the_process(start, reporter):
    source = """
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    attempt(stray, np.zeros(10, np.int32), 9)
    ctypes.string_at(8)
    """
    process = start(STRAY + source, PYTHONFAULTHANDLER=reporter, PYTHONUNBUFFERED="1")
    output, errors = process.communicate(timeout=240)
    assert (output, process.returncode) == ("Illegal memory access in stray\n", -signal.SIGSEGV)
    assert ("in string_at" in errors) == bool(reporter)
