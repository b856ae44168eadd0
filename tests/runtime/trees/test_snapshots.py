"""The bytes in which checkpoints and modules hold a tree."""

import numpy as np
import pytest

import ti_runtime as ti
from ti_runtime.runtime.trees import snapshots


def field_and_tree(cells=2):
    ti.root.pointer(ti.i, 1 << 10).bitmasked(ti.i, cells).place(x := ti.field(ti.u8))
    return x, x._view.tree


def test_the_format_holds_the_active_blocks_in_the_order_of_the_tree(arch):
    x, tree = field_and_tree()
    x[19], x[2], x[3] = 7, 5, 0
    table = [0b0100_0000, 0b0100_0000, *[0] * 126]  # blocks 1 and 9
    masks = [0b1100_0000, 0b11, 0, 0, 0, 0b10, 0, 0, 0]
    values = [0b1001_0000, 5, 7]
    assert snapshots.pack(tree).tolist() == [*bytes.fromhex("1d33efd996a5a2ef"), *table, *masks, *values]


def test_bytes_that_do_not_fit_are_refused_and_change_nothing(cpu):
    x, tree = field_and_tree()
    x.copy_from(ti.field(ti.u8, x.shape))
    full = snapshots.pack(tree)
    ti.init(arch=cpu, sparse_memory_GB=1e-6)
    x, tree = field_and_tree()
    x[5] = 1
    own = snapshots.pack(tree)
    with pytest.raises(ti.TaichiRuntimeError, match=r"pointer \[1024\] has run out of memory.*saved state has 1,024"):
        snapshots.unpack(tree, full)
    with pytest.raises(ValueError, match="cut short"):
        snapshots.unpack(tree, own[:-1])
    with pytest.raises(ValueError, match="not that of the SNodes"):
        snapshots.unpack(field_and_tree(cells=3)[1], own)
    np.testing.assert_array_equal(snapshots.pack(tree), own)
