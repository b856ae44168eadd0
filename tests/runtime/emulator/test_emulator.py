"""The emulator gives what CUDA's manual says, and fails where a GPU may."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.emulator.backend import EmulatedFault
from ti_runtime.compiler import abi
from ti_runtime.compiler.passes import cuda as cuda_passes
from ti_runtime.compiler.passes.common import Pass
from ti_runtime.ir import nodes as ir
from ti_runtime.ir.schedule import with_tasks_replaced
from ti_runtime.runtime import program

BLOCKS, THREADS = 5, 96
POINT = np.arange(BLOCKS * THREADS).reshape(BLOCKS, THREADS)
BODIES = {
    "down": "x[i] = __shfl_down_sync(~0u, i, 3);",
    "up": "x[i] = __shfl_up_sync(~0u, i, 3);",
    "across": "x[i] = __shfl_xor_sync(~0u, i, 5);",
    "broadcast": "x[i] = int(__shfl_sync(~0u, i + 0.5, 39) * 2);",
    "ballot": "x[i] = __ballot_sync(~0u, i % 3 == 0);",
    "block_vote": "x[i] = __syncthreads_or(i == 100);",
    "with_barrier": "__shared__ int s[96]; s[t] = i; __syncthreads(); x[i] = s[95 - t];",
    "no_barrier": "__shared__ int s[96]; s[t] = i; x[i] = s[95 - t];",
    "no_warp_barrier": "__shared__ int s[96]; s[t] = i; x[i] = s[t ^ 1];",
    "unset": "__shared__ int s[96]; x[i] = s[t]; s[t] = 0;",
    "arrival": "x[1 + i] = ti_atomic(ti_op_add(), x, 1);",
    "ticket": "x[1 + i] = 1; if (ti_is_last_block((u32*)x)) for (int k = 1; k <= 480; k++) x[481 + t] += x[k];",
    "early_ticket": "if (!t) x[500 + blockIdx.x] = atomicInc((u32*)x, 4); __syncthreads(); x[1 + i] = x[0];",
    "plain_sum": "x[0] += 1;",
    "atomic_sums": "ti_atomic(ti_op_add(), x, 1); ti_atomic(ti_op_add(), (i16*)x + 2, i16(1));",
    "some_leave": "if (t < 40) __syncthreads();",
    "two_barriers": "if (t < 64) __syncthreads();\nelse __syncthreads();",
    "lanes_leave": "if (t % 2) x[i] = __shfl_sync(~0u, i, 0);",
    "misaligned_store": "*(ti_vector<i32, 4>*)(x + 4 * t + 2) = {{1, 2, 3, 4}};",
    "misaligned_load": "const ti_vector<i32, 2> v = *(const ti_vector<i32, 2>*)&x[1]; x[i] = v.at[0];",
    "misaligned_number": "x[i] = *(i64*)(x + 1);",
    "misaligned_atomic": "ti_atomic_add_vector((f32*)x + 1, 1, 2);",
    "misaligned_array": "ti_global<16>(x + 2)[i] = 1;",
    "beyond": "x[1024] = 1;",
}
ENTRY = """extern "C" __global__ void __launch_bounds__(96) {name}(int* const x) {{
  const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  {body}
}}
"""


@pytest.fixture
def launch(emulator):
    """Runs one of the bodies on 1024 zeros, and returns those."""
    gpu = program.current().backend
    entries = [ENTRY.format(name=name, body=body) for name, body in BODIES.items()]
    library = gpu.load_source("".join([gpu.compiler.dialect.prelude(()), *entries]))

    def launch(name, threads=THREADS, **attributes):
        memory = gpu.allocate(4096)
        pointer = ctypes.c_void_p(memory.pointer)
        task = abi.TaskAttributes(name, "range_for", (), BLOCKS, threads, **attributes)
        gpu.launch(library, task, ctypes.addressof(pointer))
        return np.frombuffer(gpu.read(memory.pointer, memory.size), np.int32)

    return launch


def by_thread(numbers):
    return numbers[: POINT.size].reshape(POINT.shape)


def test_shuffles_and_votes_reach_the_right_lanes(launch):
    lane = POINT % 32
    ballots = np.packbits(POINT % 3 == 0, bitorder="little").view(np.int32)
    expected = {
        "down": np.where(lane < 29, POINT + 3, POINT),
        "up": np.where(lane >= 3, POINT - 3, POINT),
        "across": POINT ^ 5,
        "broadcast": 2 * (POINT - lane + 7) + 1,
        "ballot": ballots[POINT // 32],
        "block_vote": POINT // THREADS == 1,
    }
    for name, numbers in expected.items():
        assert np.array_equal(by_thread(launch(name)), numbers), name


def test_threads_see_what_others_wrote_only_after_a_barrier(launch):
    assert np.array_equal(by_thread(launch("with_barrier")), POINT[:, ::-1])
    assert np.mean(by_thread(launch("no_barrier")) == POINT[:, ::-1]) == 0.5
    assert np.mean(by_thread(launch("no_warp_barrier")) == POINT ^ 1) == 0.5


def test_shared_memory_starts_as_garbage_in_every_block(launch):
    assert by_thread(launch("unset")).min() > 10**9


def test_blocks_warps_and_lanes_run_once_in_an_order_that_changes(launch):
    arrivals = np.array([by_thread(launch("arrival")[1:]) for _ in range(8)])
    assert all(sorted(each.ravel()) == list(range(POINT.size)) for each in arrivals)
    for neighbour in arrivals[:, 1, 0], arrivals[:, 0, 32], arrivals[:, 0, 1]:
        assert set(neighbour > arrivals[:, 0, 0]) == {False, True}


def test_one_block_is_last_sees_the_work_of_all_and_leaves_the_ticket_at_zero(launch):
    numbers = launch("ticket")
    assert numbers[0] == 0
    assert numbers[481 : 481 + THREADS].tolist() == [POINT.size] * THREADS


def test_the_first_block_to_take_a_ticket_goes_on_only_after_the_last(launch):
    numbers = launch("early_ticket")
    tickets, count_seen = numbers[500 : 500 + BLOCKS], by_thread(numbers[1:])[:, 0]
    assert count_seen[tickets == 0] == 0  # the last ticket wraps the count to zero
    assert count_seen[tickets == 2] == 3


def test_updates_that_are_not_atomic_get_lost(launch):
    assert 0 < launch("plain_sum")[0] < POINT.size
    assert launch("atomic_sums")[:2].tolist() == [POINT.size] * 2


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("some_leave", {}, "diverges at a barrier"),
        ("two_barriers", {}, r"diverges at a barrier: it is at line \d+, and another thread at line \d+"),
        ("lanes_leave", {}, "diverges at a barrier"),
        ("down", {"threads": 40}, "lanes that its warp does not have"),
        ("down", {"threads": 128}, "size of a block"),
        ("down", {"starts_early": True}, "never waits for the task before"),
        *[(name, {}, "misaligned address") for name in BODIES if name.startswith("misaligned")],
        ("beyond", {}, "illegal address"),
    ],
)
def test_what_is_wrong_on_a_gpu_fails_and_harms_no_later_launch(launch, name, options, message):
    with pytest.raises(EmulatedFault, match=f"In {name}, .*{message}"):
        launch(name, **options)
    assert np.array_equal(by_thread(launch("with_barrier")), POINT[:, ::-1])


def without_last_columns(schedule, options):
    def shortened(task):
        if len(task.axes) != 2:
            return task
        rows, columns = task.axes
        return replace(task, axes=(rows, replace(columns, end=ir.const(columns.end.attr - 1))))

    return with_tasks_replaced(schedule, ir.LoopTask, shortened)


def test_a_fault_in_the_gpu_mapping_alone_shows_in_the_result(emulator, monkeypatch):
    fault = Pass("without_last_columns", without_last_columns, is_optimisation=False)
    monkeypatch.setattr(cuda_passes, "MAPPING", (fault, *cuda_passes.MAPPING))

    @ti.kernel
    def mark(x: ti.types.ndarray(ti.i32, ndim=2)):
        for i, j in x:
            x[i, j] = 1

    for arch, last_column in (emulator, 0), (ti.cpu, 1):
        ti.init(arch=arch, enable_fallback=False)
        mark(x := np.zeros((3, 7), np.int32))
        assert x.tolist() == [[1] * 6 + [last_column]] * 3
