"""Sparse fields in kernels and from Python. `properties/test_random_trees.py` covers how nodes nest."""

import gc
import weakref

import numpy as np
import pytest

import ti_runtime as ti
from ti_runtime import tooling
from ti_runtime.compiler.cpu import paged_copies


def test_many_threads_that_write_to_one_block_get_the_same_one(arch):
    x = ti.field(ti.i32)
    top = ti.root.pointer(ti.ij, 1 << 7)
    blocks = top.pointer(ti.ij, 1 << 7)
    blocks.dense(ti.ij, 4).place(x, offset=(-(1 << 15), -(1 << 15)))

    @ti.kernel
    def scatter():
        for k in range(30_000):
            x[(k % 10 - 5) * 6001, k % 3] += 1

    @ti.kernel
    def survey() -> ti.types.vector(3, ti.i32):
        cells, total, least = 0, 0, 0
        for i, j in x:
            cells += 1
            total += x[i, j]
            ti.atomic_min(least, i)
        return [cells, total, least]

    for _ in range(3):
        top.deactivate_all()
        scatter()
    assert survey().to_list() == [10 * 16, 30_000, -30_008]
    assert (x[-30_005, 2], x[0, 0], x[1, 0], x[20_000, -7]) == (1000, 1000, 0, 0)
    assert (top._num_dynamically_allocated, blocks._num_dynamically_allocated) == (10, 10)


def test_threads_scatter_into_copies_of_a_pools_start_and_by_atomics_into_the_rest(cpu, monkeypatch):
    monkeypatch.setattr(paged_copies, "_MOST_BYTES", 3 * 8 * 1000)
    ti.init(arch=cpu, cpu_max_num_threads=3)
    x, dense, at = ti.Vector.field(2, ti.i32), ti.field(ti.i32, 5), ti.field(ti.i32, 100_000)
    ti.root.pointer(ti.i, 500).dense(ti.i, 10).place(x)
    at.from_numpy(points := np.random.default_rng(0).integers(0, 2000, 100_000, np.int32) * 2)

    @ti.kernel
    def scatter():
        for k in at:
            x[at[k]] += ti.Vector([1, k % 3])
            dense[at[k] % 5] += 1

    builder = ti.graph.GraphBuilder()
    builder.dispatch(scatter)
    (graph := builder.compile()).run({})
    graph.run({})
    expected = [2 * np.bincount(points, weights, 5000) for weights in (None, np.arange(100_000) % 3)]
    np.testing.assert_array_equal(x.to_numpy().T, expected)
    np.testing.assert_array_equal(dense.to_numpy(), 2 * np.bincount(points % 5))
    assert graph._plan({}).build.tmp_size > 3 * 8 * 1000


def test_appends_from_many_threads_lose_nothing(arch):
    pair = ti.types.struct(key=ti.u8, at=ti.math.vec2)
    pairs, slots = pair.field(), ti.field(ti.i32, 6000)
    ti.root.pointer(ti.i, 3).dynamic(ti.j, 1 << 24, chunk_size=32).place(pairs)

    @ti.kernel
    def gather() -> ti.math.ivec3:
        pairs[0].deactivate()
        for k in slots:
            slots[k] = pairs[k % 2].append(pair(k % 256, [k, -k]))
        for i, j in pairs:  # It visits only what was there when it began.
            if i == 0:
                ti.append(pairs.key.parent(), i, pairs[i, j])
        return [pairs[0].length(), pairs[1].length(), pairs[2].length()]

    @ti.kernel
    def count_misplaced() -> int:
        wrong = 0
        for k in slots:
            found = pairs[k % 2, slots[k]]
            wrong += found.key != k % 256 or found.at.x != k or found.at.y != -k
        return wrong

    assert gather().to_list() == [6000, 3000, 0]
    assert gather().to_list() == [6000, 6000, 0]
    assert count_misplaced() == 0


def test_a_sum_and_random_draws_do_not_depend_on_the_order_of_activation(arch):
    x, order = ti.field(ti.f32), ti.field(ti.i32, 300)
    blocks = ti.root.pointer(ti.i, 300)
    blocks.dense(ti.i, 8).place(x)

    @ti.kernel
    def draw_and_sum() -> ti.f32:
        ti.loop_config(serialize=True)
        for k in order:
            ti.activate(blocks, order[k])
        total = 0.0
        for i in x:
            x[i] = ti.random() * 10.0 ** (i % 7)
            total += x[i]
        return total

    results = []
    for seed in range(2):
        ti.deactivate_all_snodes()
        tooling.set_random_state(0)
        order.from_numpy(np.random.default_rng(seed).permutation(300).astype(np.int32))
        results.append((draw_and_sum(), x.to_numpy().tobytes()))
    assert results[0] == results[1]
    assert results[0][0] == pytest.approx(x.to_numpy().sum(dtype=float), rel=1e-5)


def test_a_pool_that_runs_out_names_its_snode_and_serves_again(arch):
    ti.init(arch=arch, enable_fallback=False, sparse_memory_GB=1e-5)
    x = ti.field(ti.i32)
    blocks = ti.root.pointer(ti.i, 1000)
    blocks.dense(ti.i, 64).place(x)

    @ti.kernel
    def fill(n: int):
        for i in range(n):
            x[i] = i + 1

    with pytest.raises(ti.TaichiRuntimeError, match=r"SNode ti.root => pointer \[1000\] has run out.*sparse_memory_GB"):
        fill(6400)
    blocks.deactivate_all()
    fill(640)
    np.testing.assert_array_equal(x.to_numpy(), np.pad(np.arange(1, 641), (0, 64_000 - 640)))


def test_a_full_list_is_an_error(cpu):
    x = ti.field(ti.i32)
    ti.root.dynamic(ti.i, 5, 2).place(x)

    @ti.kernel
    def add(n: int) -> int:
        for _ in range(n):
            x.append(7)
        return x.length()

    with pytest.raises(ti.TaichiRuntimeError, match=r"ti.root => dynamic \[5\] is full"):
        add(9)
    assert (add(0), x.to_numpy().tolist()) == (5, [7] * 5)


def test_python_fills_and_loads_only_active_cells_but_copies_to_all(arch):
    v, dense = ti.Vector.field(2, ti.i32), ti.Vector.field(2, ti.i32, 6)
    ti.root.pointer(ti.i, 3).bitmasked(ti.i, 2).place(v, offset=-2)
    assert v[3].to_list() == [0, 0]
    v[-1], v[2].y = [1, 2], 5
    assert v.to_numpy().T.tolist() == [[0, 1, 0, 0, 0, 0], [0, 2, 0, 0, 5, 0]]
    v.get_scalar_field(0).fill(9)
    dense.copy_from(v)
    assert dense.to_numpy().T.tolist() == [[0, 9, 0, 0, 9, 0], [0, 2, 0, 0, 5, 0]]
    v.from_numpy(np.arange(12).reshape(6, 2))
    assert v.to_numpy().T.tolist() == [[0, 2, 0, 0, 8, 0], [0, 3, 0, 0, 9, 0]]
    assert ti.sparse.usage(v) == pytest.approx(1 / 3)
    v.copy_from(dense)
    assert ti.sparse.usage(v) == 1
    with pytest.raises(IndexError, match="out of range"):
        v[4]


def test_hints_fills_addresses_and_recursion_in_a_kernel(cpu):
    x, grid = ti.field(ti.i32), ti.sparse.grid({"mass": ti.f32, "at": ti.math.vec2}, (4, 5))
    blocks = ti.root.pointer(ti.i, 4)
    blocks.dense(ti.i, 2).place(x)

    @ti.real_func
    def clear_from(block: int):
        if block < 4:
            ti.deactivate(blocks, block)
            clear_from(block + 1)

    @ti.kernel
    def run() -> ti.u64:
        ti.no_activate(blocks)
        for k in ti.static([0, 2, 3]):
            ti.activate(blocks, ti.rescale_index(x, blocks, [2 * k]))
        x.fill(4)
        for i in range(8):
            x[i] += i
        grid[1, 2].at[x[7] - 10] = 3
        clear_from(3)
        grid[3, 0].mass = x[7] + 1
        return ti.get_addr(x, 5) - ti.get_addr(x, 4)

    assert (run(), x.to_numpy().tolist()) == (4, [4, 5, 0, 0, 8, 9, 0, 0])
    assert (grid[1, 2].at.to_list(), grid[3, 0].mass, ti.sparse.usage(grid)) == ([0, 3], 1, pytest.approx(0.1))


def test_a_gradient_is_active_with_its_field_and_a_dense_neighbour_stays_dense(cpu):
    x, count = ti.field(ti.f32, needs_grad=True), ti.field(ti.i32)
    rows = ti.root.dense(ti.i, 2)
    rows.place(count).pointer(ti.j, 1 << 12).dense(ti.j, 1 << 18).bitmasked(ti.k, 2).place(x)
    ti.root.lazy_grad()
    x.grad[1, 7, 1], count[1] = 2, 3
    assert (ti.sparse.usage(x), x.grad[1, 7, 1], x[1, 7, 1], count.to_numpy().tolist()) == (2**-32, 2, 0, [0, 3])


def test_debug_checks_the_indices_of_fields_and_nodes():
    ti.init(arch=ti.cpu, debug=True)
    x = ti.field(ti.i32)
    (blocks := ti.root.pointer(ti.i, 4)).place(x)

    @ti.kernel
    def touch(i: int, j: int):
        x[i] = 1
        ti.activate(blocks, j)

    for indices, text in [((4, 0), r"index \[4\] in shape \[4\]"), ((0, -1), r"SNode ti.root => pointer \[4\]")]:
        with pytest.raises(ti.TaichiAssertionError, match=text):
            touch(*indices)


def test_a_tree_goes_with_its_last_field_or_when_it_is_destroyed(cpu):
    x, y, builder = ti.field(ti.i32), ti.field(ti.i32), ti.FieldsBuilder()
    ti.root.pointer(ti.i, 4).place(x)
    (blocks := builder.pointer(ti.i, 4)).place(y)
    tree = builder.finalize()
    x[1] = y[1] = 1
    builder.deactivate_all()
    assert (x[1], y[1]) == (1, 0)
    memories = [weakref.ref(each._view.tree.base) for each in (x, y)]
    del x
    tree.destroy()
    gc.collect()
    assert [memory() for memory in memories] == [None, None]
    for use in (lambda: y[1], lambda: ti.sparse.usage(blocks)):
        with pytest.raises(ti.TaichiRuntimeError, match="destroyed"):
            use()


def test_a_graph_keeps_the_memory_of_a_destroyed_tree(cpu):
    x, fields, builder, total = ti.field(ti.i32), ti.FieldsBuilder(), ti.graph.GraphBuilder(), ti.field(ti.i32, ())
    fields.pointer(ti.i, 4).place(x)
    tree = fields.finalize()

    @ti.kernel
    def count():
        x[2] += 1
        total[None] = x[2]

    builder.dispatch(count)
    (graph := builder.compile()).run({})
    tree.destroy()
    gc.collect()
    graph.run({})
    assert total[None] == 2


def used_node():
    (node := ti.root.pointer(ti.i, 4)).place(x := ti.field(ti.i32))
    x[0] = 1
    return node


def touched(node):
    node.place(x := ti.field(ti.i32))
    x[(0,) * len(x.shape)] = 1


@pytest.mark.parametrize(
    ("declare", "error", "text"),
    [
        (lambda: ti.root.dense(ti.i, 4).dynamic(ti.i, 4), RuntimeError, "standalone"),
        (lambda: ti.root.dynamic(ti.ij, 4), RuntimeError, "one axis"),
        (lambda: ti.root.dynamic(ti.i, 4, 0), RuntimeError, "chunk_size"),
        (lambda: ti.root.pointer(ti.i, 0), RuntimeError, "positive"),
        (lambda: used_node().place(ti.field(ti.i32)), RuntimeError, "is in use"),
        (lambda: touched(ti.root.pointer(ti.i, 1 << 16).pointer(ti.i, 1 << 16)), RuntimeError, "fit in an i32"),
        (lambda: touched(ti.root.bitmasked(ti.ijk, 1 << 16)), MemoryError, r"ti.root => bitmasked \[65536"),
        (lambda: ti.sparse.grid({"a": ti.f32}, (4,)), RuntimeError, "2D and 3D"),
        (lambda: ti.activate(used_node(), 0), ti.TaichiSyntaxError, "Python-scope"),
    ],
)
def test_bad_declarations_are_refused(cpu, declare, error, text):
    with pytest.raises(error, match=text):
        declare()


@pytest.mark.parametrize(
    ("use", "text"),
    [
        (lambda x, node: ti.is_active(x.parent(), [0, 0]), "only works on pointer, hash or bitmasked nodes"),
        (lambda x, node: ti.length(node, 0), "only works on dynamic nodes"),
        (lambda x, node: ti.activate(node, [0, 0]), "has 1 indices. Indexed with 2"),
        (lambda x, node: ti.deactivate(node, 0.5), "indices must be integers"),
        (lambda x, node: x[0], "Field with dim 2 accessed with indices of dim 1"),
        (lambda x, node: ti.cast(1, ti.types.quant.int(4)), "Invalid data type qi4"),
        (lambda x, node: ti.append(x.parent(), 0, [1, 2]), "has 1 numbers, and ti.append was given 2"),
        (lambda x, node: x.length(), "all indices but that node's"),
        (lambda x, node: node.deactivate_all(), "cannot be called in Taichi-scope"),
    ],
)
def test_misuse_in_a_kernel_is_a_located_error(cpu, use, text):
    (node := ti.root.pointer(ti.i, 4)).dynamic(ti.j, 4).place(x := ti.field(ti.i32))

    @ti.kernel
    def run():
        ti.static(use(x, node))

    with pytest.raises(ti.TaichiCompilationError, match=f"(?s)test_sparse.py.*in run.*{text}"):
        run()
