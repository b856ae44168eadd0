"""`ti.simt`, against NumPy, on a GPU and in the emulator."""

import re
from pathlib import Path

import numpy as np
import pytest

import ti_runtime as ti
from tests.runtime.conftest import needs_gpu
from tests.runtime.graph.helpers import array_arg
from ti_runtime import tooling
from ti_runtime.graph import GraphBuilder
from ti_runtime.simt import block, grid, warp

ALL = 0xFFFFFFFF
Array = ti.types.ndarray(ti.i32, 1)
NUMBERS = np.random.default_rng(0).integers(0, 4, 192).astype(np.int32)
NUMBERS[32:64], NUMBERS[64:128] = 0, 2
WARPS, LANES, BLOCKS = NUMBERS.reshape(-1, 32), np.arange(32), NUMBERS.reshape(-1, 64)


def bits(flags):
    return (flags.astype(np.int64) << LANES).sum(-1)


EXPECTED = {
    "sync": WARPS[:, [5]],
    "up": WARPS[:, np.where(LANES < 3, LANES, LANES - 3)],
    "down": WARPS[:, np.where(LANES > 29, LANES, LANES + 2)],
    "xor": WARPS[:, LANES ^ 9],
    "float": WARPS[:, np.where(LANES > 30, LANES, LANES + 1)] * 2 + 1,
    "all": WARPS.all(1, keepdims=True),
    "any": WARPS.any(1, keepdims=True),
    "unique": (WARPS.all(1) | ~WARPS.any(1))[:, None],
    "ballot": bits(WARPS > 1)[:, None],
    "match any": bits(WARPS[:, :, None] == WARPS[:, None, :]),
    "match all": ALL * (np.ptp(WARPS, axis=1) == 0)[:, None],
    "active": np.full((6, 1), ALL),
    "thread": np.tile(np.arange(64), 3).reshape(-1, 32),
    "block all": BLOCKS.all(1).repeat(2)[:, None],
    "block any": (BLOCKS > 2).any(1).repeat(2)[:, None],
    "count": np.count_nonzero(BLOCKS, axis=1).repeat(2)[:, None],
}


@ti.kernel
def ask(numbers: Array, out: ti.types.ndarray(ti.i64, 2)):
    ti.loop_config(block_dim=64)
    for i in numbers:
        x = numbers[i]
        warp.sync(ALL), block.mem_sync(), grid.memfence()
        out[0, i], out[1, i] = warp.shfl_sync_i32(ALL, x, 5), warp.shfl_up_i32(ti.u32(ALL), x, 3)
        out[2, i], out[3, i] = warp.shfl_down_i32(-1, x, 2), warp.shfl_xor_i32(ALL, x, 9)
        out[4, i] = ti.i64(2 * warp.shfl_down_f32(ALL, x + 0.5, 1))
        out[5, i], out[6, i], out[7, i] = warp.all_nonzero(ALL, x), warp.any_nonzero(ALL, x / 8), warp.unique(ALL, x)
        out[8, i], out[9, i], out[10, i] = warp.ballot(x > 1), warp.match_any(ALL, x), warp.match_all(ALL, x)
        out[11, i], out[12, i] = warp.active_mask(), block.thread_idx()
        out[13, i], out[14, i] = block.sync_all_nonzero(x), block.sync_any_nonzero(x > 2)
        out[15, i] = block.sync_count_nonzero(x)


def test_each_call_gives_what_numpy_does(cuda):
    ask(NUMBERS, out := np.zeros((len(EXPECTED), 192), np.int64))
    for (name, expected), found in zip(EXPECTED.items(), out, strict=True):
        np.testing.assert_array_equal(found.reshape(-1, 32), np.broadcast_to(expected, (6, 32)), name)


@ti.kernel
def pass_round(x: Array, first: ti.i32) -> ti.i32:
    """Each thread reads again what it has just written, but after a barrier, when that is another's."""
    total = 0
    ti.loop_config(block_dim=96)
    for i in range(first, x.shape[0]):
        pad, other, k = block.SharedArray(96, ti.math.ivec2), block.SharedArray((96, 1), ti.i32), block.thread_idx()
        pad[k], other[k, 0] = [x[i], -1], 1000
        block.sync()
        own = pad[k].x
        block.sync()
        pad[95 - k].x = own
        total += pad[k].y + (block.sync_any_nonzero(1) - 1) + other[95 - k, 0]
        x[i] = pad[k].x
    return total


def test_shared_arrays_are_apart_and_nothing_is_forwarded_past_a_barrier(cuda):
    x = np.arange(5 + 96 * 3, dtype=np.int32)
    assert pass_round(x, 5) == 999 * 288
    np.testing.assert_array_equal(x, [*range(5), *np.arange(5, 293).reshape(3, 96)[:, ::-1].flat])


@ti.kernel
def double(x: Array):
    for i in x:
        x[i] *= 2


def mirroring(block_dim):
    @ti.kernel
    def mirror(x: Array):
        ti.loop_config(block_dim=block_dim)
        for i in x:
            own, k = x[i], block.thread_idx()
            block.sync()
            x[i - 2 * k + 31 + k // 32 * 64] = own

    builder, x = GraphBuilder(), array_arg("x", ti.i32, 1)
    for kernel in (double, mirror, double):
        builder.dispatch(kernel, x)
    return builder


def test_it_runs_between_other_kernels_and_its_block_is_part_of_its_fingerprint(cuda):
    mirroring(32).compile().run({"x": (x := np.arange(32 * 2100, dtype=np.int32))})
    np.testing.assert_array_equal(x, 4 * np.arange(len(x)).reshape(-1, 32)[:, ::-1].ravel())
    assert len({tooling.fingerprint(mirroring(size)).digest(str) for size in (32, 32, 64)}) == 2


def test_the_cpu_refuses_it_but_can_save_it_for_cuda(cuda_compiler, tmp_path):
    ti.init(arch=ti.cpu)
    with pytest.raises(ti.TaichiCompilationError, match=r"pass_round uses ti\.simt, so it cannot run on the CPU"):
        pass_round(np.zeros(96, np.int32), 0)
    module = ti.aot.Module(ti.cuda)
    module.add_kernel(ask), module.add_kernel(pass_round), module.add_graph("mirror", mirroring(32))
    module.save(tmp_path)
    assert "pass_round" in (tmp_path / "metadata.json").read_text()


@needs_gpu
def test_part_of_a_warp_and_a_last_block_that_is_not_full():
    @ti.kernel
    def swap(x: Array):
        for i in x:
            block.sync()
            if i < 16:
                x[i] = warp.shfl_xor_i32(0xFFFF, x[i], 1)

    ti.init(arch=ti.cuda, enable_fallback=False)
    swap(x := np.arange(150, dtype=np.int32))
    np.testing.assert_array_equal(x, [k ^ (k < 16) for k in range(150)])


def test_misuse_gets_a_located_error(emulator):
    @ti.kernel
    def outside():
        block.sync()

    @ti.kernel
    def sized(n: ti.i32, shape: ti.template(), block_dim: ti.template()):
        ti.loop_config(block_dim=block_dim)
        for i in range(n):
            pad = block.SharedArray(shape or (n,), ti.f64)
            pad[i] = warp.ballot([1, 2] if ti.static(block_dim == 7) else i)

    for call, said in (
        (outside, r"(?s)block\.sync\(\).*outside any"),
        (lambda: sized(4, (), 32), r"(?s)SharedArray\(.*must be positive constants"),
        (lambda: sized(4, (7000,), 32), "56,000 bytes of SharedArrays, and the limit is 49,152"),
        (lambda: sized(4, (4,), 2048), "a block may have 1024 threads"),
        (lambda: sized(4, (4,), 7), r"ti\.simt takes numbers"),
    ):
        with pytest.raises(ti.TaichiCompilationError, match=said):
            call()


def test_the_manuals_example_holds(cuda, tmp_path):
    [code] = re.findall(r"(?s)```python\n(.*?)```", (Path(__file__).parents[3] / "docs/simt.md").read_text())
    (path := tmp_path / "example.py").write_text(code)
    exec(compile(code, path, "exec"), names := {})
    assert names["sums"][3] == 192
