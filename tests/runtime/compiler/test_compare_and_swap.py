"""`ti.atomic_cas`, contended and not, through the passes that rewrite atomics."""

import numpy as np
import pytest

import ti_runtime as ti


@pytest.mark.parametrize("dtype", [ti.u8, ti.i32, ti.u64, ti.f16, ti.f64])
def test_exactly_one_iteration_wins_each_place(arch, dtype):
    owners, wins = ti.ndarray(dtype, 7), ti.ndarray(ti.i32, 7)

    @ti.kernel
    def claim(owners: ti.types.ndarray(), wins: ti.types.ndarray()):
        for i in range(700):
            if ti.atomic_cas(owners[i % 7], 0, i // 7 + 1) == 0:
                wins[i % 7] += i // 7 + 1

    claim(owners, wins)
    assert owners.to_numpy().all() and owners.to_numpy().tolist() == wins.to_numpy().tolist()


def test_a_loop_of_swaps_loses_no_update(arch):
    state, turns = ti.field(ti.u32, 2), 40_000

    @ti.kernel
    def advance():
        for i in range(turns):
            seen = state[i % 2]
            while True:
                found = ti.atomic_cas(state[i % 2], seen, seen * ti.u32(3) + ti.u32(1))
                if found == seen:
                    break
                seen = found

    advance()
    assert state.to_numpy().tolist() == [(pow(3, turns // 2, 1 << 33) - 1) // 2] * 2


def test_a_swap_whose_result_is_unused_is_no_reduction(arch):
    first = ti.field(ti.i32, ())

    @ti.kernel
    def claim():
        for i in range(5000):
            for _ in range(3):
                ti.atomic_cas(first[None], 0, i + 1)

    claim()
    assert 1 <= (winner := first[None]) <= 5000
    claim()
    assert first[None] == winner


def test_floats_are_compared_by_their_bits_and_vectors_number_by_number(arch):
    x = ti.Vector.field(3, ti.f32, 2)
    x.from_numpy(np.array([[np.nan, -0.0, 2]] * 2, np.float32))

    @ti.kernel
    def swap(nan: ti.f32) -> ti.math.vec2:
        for i in range(2):
            ti.atomic_cas(x[i // 2], ti.Vector([nan, 0.0, 2.0]), 7)
        ti.atomic_cas(x[1], ti.Vector([nan, 0.0, 2.0]), 7)
        own = 1.0
        return ti.math.vec2(ti.atomic_cas(own, 1, 5), own)

    assert swap(np.nan).to_list() == [1, 5]
    assert x.to_numpy().tolist() == [[7, 0, 7]] * 2


def test_only_a_place_can_be_swapped(cpu):
    @ti.kernel
    def swap(a: int):
        ti.atomic_cas(a + 1, 0, 1)

    with pytest.raises(ti.TaichiSyntaxError, match="non-writable target as the first operand of 'atomic_cas'"):
        swap(1)
