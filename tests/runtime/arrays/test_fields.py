import copy
import gc
import threading
import weakref

import numpy as np
import pytest

import ti_runtime as ti
from ti_runtime import tooling
from ti_runtime.graph import Arg, ArgKind


@ti.kernel
def add_coordinates(x: ti.template()):
    for i, j in x:
        x[i, j] += 10 * i + j


def test_kernels_and_python_see_the_same_numbers_in_every_layout(arch):
    blocked, beside, apart = ti.Vector.field(2, ti.i32), ti.Vector.field(2, ti.i32), ti.Vector.field(2, ti.i32)
    narrow = ti.field(ti.i8)
    ti.root.dense(ti.ij, (2, 3)).dense(ti.ij, 2).place(blocked)
    ti.root.dense(ti.j, 6).dense(ti.i, 4).place(narrow, beside)
    ti.root.dense(ti.ij, (4, 6)).place(apart.get_scalar_field(1))
    ti.root.dense(ti.ij, (4, 6)).place(apart.get_scalar_field(0))
    fields = [blocked, beside, apart]
    fields += [ti.Vector.field(2, ti.i32, (4, 6), **how) for how in ({}, {"order": "ji", "layout": ti.Layout.SOA})]

    @ti.kernel
    def update():
        for x in ti.static(fields):
            for i, j in x:
                x[i, j] += ti.Vector([i, j]) * 100
        for index in ti.grouped(narrow):
            narrow[index] += 1

    start = np.arange(48).reshape(4, 6, 2)
    narrow.fill(7)
    for x in fields:
        x.from_numpy(start)
    update()
    expected = start + 100 * np.indices((4, 6)).transpose(1, 2, 0)
    for x in fields:
        assert (x.shape, x.n, x.m, x.dtype) == ((4, 6), 2, 1, ti.i32)
        assert x[3, 4].to_list() == expected[3, 4].tolist()
        np.testing.assert_array_equal(x.to_numpy(), expected)
    np.testing.assert_array_equal(narrow.to_numpy(), np.full((4, 6), 8))


def test_a_declared_layout_is_the_real_one(arch):
    x, y, z = ti.field(ti.i32), ti.field(ti.i64), ti.field(ti.i8)
    cell = ti.root.dense(ti.i, 3).dense(ti.i, 2).place(x, y, z)
    column_major = ti.field(ti.f32, (3, 5), order="ji")
    planes = ti.Vector.field(2, ti.f32, (3, 5), layout=ti.Layout.SOA)
    offsets = ti.types.vector(6, ti.u64)

    @ti.kernel
    def distances() -> offsets:
        first, corner = ti.get_addr(x, 0), ti.get_addr(column_major, [0, 0])
        return offsets(
            ti.get_addr(y, 0) - first,
            ti.get_addr(z, 0) - first,
            ti.get_addr(x.snode, 5) - first,
            ti.get_addr(column_major, [1, 0]) - corner,
            ti.get_addr(column_major, [0, 1]) - corner,
            ti.get_addr(planes.get_scalar_field(1), [0, 1]) - ti.get_addr(planes, [0, 0]),
        )

    assert distances().to_list() == [8, 16, 5 * 24, 4, 12, 15 * 4 + 4]
    assert (cell._cell_size_bytes, z.snode._offset_bytes_in_parent_cell) == (24, 16)


def test_offsets_shift_every_index(arch):
    x = ti.field(ti.i32, (2, 3), offset=(-1, 5))
    add_coordinates(x)
    assert x.to_numpy().tolist() == [[-5, -4, -3], [5, 6, 7]]
    x[-1, 7] = 9
    assert (x[-1, 7], x.to_numpy()[0, 2]) == (9, 9)
    with pytest.raises(IndexError, match=r"\(0, 0\) is out of range for shape \(2, 3\) at offset \(-1, 5\)"):
        x[0, 0]


def test_a_component_is_its_parent_to_the_optimiser(arch):
    v = ti.Vector.field(2, ti.i32, 5000)
    second = v.get_scalar_field(1)

    @ti.kernel
    def step():
        for i in v:
            v[i] = [1, i]
            second[i] += 1
            v[i].x += v[i].y
        for i in v:
            v[i].x += second[4999 - i]

    step()
    np.testing.assert_array_equal(v.to_numpy(), np.stack([np.full(5000, 5002), np.arange(5000) + 1], 1))
    second.fill(-1)
    assert v[7].to_list() == [5002, -1]


def test_elements_keep_all_their_bits(arch):
    cases = {ti.u64: 2**64 - 1, ti.i64: -(2**63) + 1, ti.f64: 0.1, ti.f16: 0.5, ti.i8: -128, ti.u1: True}
    for dtype, number in cases.items():
        for x in (ti.field(dtype, ()), ti.ndarray(dtype, ())):
            x[None] = number
            assert x[None] == x[()] == x.to_numpy() == number
    pair = ti.Vector.field(2, ti.u64, 1)
    pair[0] = [2**64 - 1, 2.0]
    assert pair[np.int16(0)].to_list() == [2**64 - 1, 2]


def test_an_element_of_a_matrix_field_is_a_live_view(arch):
    x = ti.Matrix.field(2, 2, ti.f32, 3)
    element = x[1]
    element[0, 1] = 5
    x[1][1, 0] += 2
    x[2] = x[1] @ x[1]
    assert element.to_list() == [[0, 5], [2, 0]]
    assert x.to_numpy()[2].tolist() == [[10, 0], [0, 10]]


def test_a_bad_index_from_python_changes_nothing(cpu):
    grid = ti.field(ti.i32, (4, 16))
    with pytest.raises(IndexError, match="23"):
        grid[0, 23] = 7
    with pytest.raises(ti.TaichiAssertionError, match="-1"):
        grid[-1, 0] = 7
    with pytest.raises(AssertionError, match="Slicing is not supported"):
        grid[0] = 7
    with pytest.raises(TypeError, match="illegal element of type: <class 'slice'>"):
        grid[:, 0] = 7
    with pytest.raises(NotImplementedError, match="only available in Taichi scope"):
        list(grid)
    with pytest.raises(TypeError, match="copy_from"):
        copy.deepcopy(grid)
    assert not grid.to_numpy().any()


def test_a_serial_loop_follows_the_order_in_memory(cpu):
    x = ti.field(ti.i32, (2, 3), order="ji")

    @ti.kernel
    def number():
        count = 0
        ti.loop_config(serialize=True)
        for i, j in x:
            x[i, j] = count
            count += 1  # noqa: SIM113

    number()
    assert x.to_numpy().tolist() == [[0, 2, 4], [1, 3, 5]]


def test_whole_field_transfers(arch):
    column = ti.Matrix.field(3, 1, ti.f32, 2)
    column.from_numpy(np.arange(6).reshape(2, 3))
    assert (column.to_numpy().shape, column.to_numpy(keep_dims=True).shape) == ((2, 3), (2, 3, 1))
    (whole := ti.Matrix.field(3, 1, ti.i16, 2, offset=4)).copy_from(column)
    assert whole[5].to_list() == [[3], [4], [5]]
    with pytest.raises(ValueError, match=r"shape \(2, 3, 1\) does not match the numpy array shape \(3, 2\)"):
        column.from_numpy(np.zeros((3, 2)))
    with pytest.raises(TypeError, match="non-field"):
        column.copy_from(np.zeros((2, 3)))

    large, data = ti.Matrix.field(3, 3, ti.f32, (400, 300)), np.random.default_rng(0).random((400, 300, 3, 3), "f")
    large.from_numpy(data)
    assert large[399, 7][2, 1] == data[399, 7, 2, 1]
    np.testing.assert_array_equal(large.to_numpy(), data)


def test_fill_and_loops_over_nodes_in_a_kernel(arch):
    fine, coarse, count = ti.Vector.field(2, ti.i32), ti.field(ti.i32), ti.field(ti.i32, ())
    block = ti.root.dense(ti.i, 3).place(coarse)
    block.dense(ti.i, 4).place(fine)

    @ti.kernel
    def run(k: int):
        fine.fill([k, 2])
        for i in fine:
            coarse[ti.rescale_index(fine, coarse, [i])] += fine[i].x * i
        for _ in block:
            count[None] += 1
        for index in ti.grouped(count):
            count[index] *= 10

    run(2)
    assert (coarse.to_numpy().tolist(), count[None]) == ([12, 44, 76], 30)
    assert ti.rescale_index(block, fine, ti.Vector([2])).to_list() == [8]


def test_the_tree_can_be_inspected(cpu):
    x = ti.field(ti.f32, name="x")
    outer = ti.root.dense(ti.k, 3)
    inner = outer.dense(ti.ik, (5, 2)).place(x)
    assert (x.shape, outer.shape, x._name) == ((5, 6), (3,), "x")
    assert [x.parent(n) for n in range(5)] == [x.snode, inner, outer, ti.root, None]
    assert ti.root._get_children() == [outer]
    assert str(x.snode) == "ti.root => dense [3] => dense [5, 6] => place [5, 6]"
    x[4, 5] = 1
    inner.place(late := ti.field(ti.f32))
    late.fill(2)
    assert (x.to_numpy().sum(), late.to_numpy().sum()) == (1, 60)


def test_grad_is_a_second_field(cpu):
    x, y, z = ti.field(ti.f32, 3, offset=1, needs_grad=True), ti.Vector.field(2, ti.f32), ti.field(ti.f32)
    ti.root.dense(ti.i, 4).place(y, z, z.grad)
    ti.root.lazy_grad()

    @ti.kernel
    def run():
        for i in x:
            x.grad[i] = y.grad[i].y = z.grad[i] = i

    run()
    assert (x.grad.to_numpy().tolist(), y.grad[3].y, z.grad[2], x.to_numpy().any()) == ([1, 2, 3], 3, 2, False)
    assert ti.field(ti.i32, 1).grad is None


@pytest.mark.parametrize(
    ("declare", "error", "text"),
    [
        (lambda: ti.field(ti.f32, offset=1), ti.TaichiSyntaxError, "shape cannot be None when offset is set"),
        (lambda: ti.field(ti.f32, (2, 3), offset=1), ti.TaichiSyntaxError, r"must be the same \(2 != 1\)"),
        (lambda: ti.field(ti.f32, (2, 3), order="ii"), ti.TaichiSyntaxError, "must be different"),
        (lambda: ti.field(ti.f32, (2, 3), order="ik"), ti.TaichiSyntaxError, "Invalid axis k"),
        (lambda: ti.field(ti.f32, (2, 0)), ti.TaichiRuntimeError, "should be positive"),
        (lambda: ti.field(ti.f32, 2.5), TypeError, "integer"),
        (lambda: ti.field("f32", 2), ValueError, "Invalid data type"),
        (lambda: ti.field(ti.f32, (1 << 30, 1 << 25)), MemoryError, "Cannot allocate"),
        (lambda: ti.Vector.field(2, [ti.i32, ti.f32], 2), ti.TaichiRuntimeError, "same compute type"),
        (lambda: ti.root.place(ti.field(ti.f32, 2)), RuntimeError, "has been placed"),
        (lambda: ti.root.place(3), ValueError, "cannot be placed"),
        (lambda: ti.root.dense(ti.ij, (1, 2, 3)), ti.TaichiRuntimeError, "same size"),
        (lambda: ti.field(ti.f32)[None], RuntimeError, "not placed"),
    ],
)
def test_bad_declarations_are_refused(cpu, declare, error, text):
    with pytest.raises(error, match=text):
        declare()


def test_a_kernel_needs_every_field_of_its_thread_placed(cpu):
    @ti.kernel
    def idle():
        pass

    @ti.kernel
    def other():
        pass

    x = ti.Vector.field(2, ti.f32, name="forgotten")
    with pytest.raises(RuntimeError, match=r"not placed: forgotten \(f32\[2\]\)"):
        idle()
    ran = []
    thread = threading.Thread(target=lambda: ran.append(other()))
    thread.start()
    thread.join()
    assert ran == [None]
    ti.root.dense(ti.i, 2).place(x.get_scalar_field(0))
    ti.root.dense(ti.i, 3).place(x.get_scalar_field(1))
    with pytest.raises(RuntimeError, match="different shapes"):
        idle()


def test_a_destroyed_tree_frees_its_fields_and_kernels_move_on(arch):
    fields = {}

    @ti.kernel
    def count() -> int:
        total = 0
        for _ in fields["x"]:
            total += 1 + fields["x"][0]
        return total

    for size in (3, 5):
        builder, x = ti.FieldsBuilder(), ti.Vector.field(1, ti.i32)
        builder.dense(ti.i, size).place(x)
        fields["x"] = x.get_scalar_field(0)
        with pytest.raises(ti.TaichiRuntimeError, match="not finalized"):
            x[0]
        tree = builder.finalize()
        with pytest.raises(ti.TaichiRuntimeError, match="FieldsBuilder finalized"):
            builder.dense(ti.i, 1)
        assert count() == size
        element, memory = x[0], weakref.ref(x._view.base)
        tree.destroy()
        gc.collect()
        assert memory() is None
        for use in (x.to_numpy, lambda element=element: element[0], tree.destroy):
            with pytest.raises(ti.TaichiRuntimeError, match="has been destroyed"):
                use()


def test_a_dropped_field_is_freed_even_after_a_kernel_took_it(arch):
    @ti.data_oriented
    class Holder:
        def __init__(self):
            self.x = ti.field(ti.i32)
            ti.root.dense(ti.ij, 4).place(self.x)

        @ti.kernel
        def touch(self):
            self.x[0, 0] = 1

    x, holder = ti.field(ti.i32, (4, 4)), Holder()
    add_coordinates(x)
    holder.touch()
    memories = [weakref.ref(each._view.base) for each in (x, holder.x)]
    del x, holder
    gc.collect()
    assert [memory() for memory in memories] == [None, None]
    assert ti.root._get_children() == []


def test_graphs_use_fields_under_stable_names(arch):
    states = []
    for _ in range(2):
        ti.init(arch=arch, enable_fallback=False)
        gain, x = ti.field(ti.i32, (), name="gain"), ti.field(ti.i32, (2, 2))

        @ti.kernel
        def scale(target: ti.template(), factor: ti.template(), more: int):
            for index in ti.grouped(target):
                target[index] = target[index] * factor[None] + more

        builder = ti.graph.GraphBuilder()
        builder.dispatch(add_coordinates, x)
        builder.dispatch(scale, x, gain, Arg(ArgKind.SCALAR, "more", ti.i32))
        graph, gain[None] = builder.compile(), 2
        graph.run({"more": 1})
        assert x.to_numpy().tolist() == [[1, 3], [21, 23]]
        (view,) = tooling.written(graph)
        assert tooling.array_over(view).to_numpy().tolist() == [[1, 3], [21, 23]]
        states.append(list(tooling.field_labels(graph).values()))
    assert states == [["field-0", "field-gain-0"]] * 2  # Checkpoints of store format 1 hold these names.


def test_a_field_of_an_ended_program_is_refused(cpu):
    x = ti.field(ti.i32, (2, 2))
    element = ti.Vector.field(2, ti.i32, ())[None]
    ti.init(arch=cpu)
    for use in (lambda: x[0, 0], x.to_numpy, lambda: element[0], lambda: add_coordinates(x)):
        with pytest.raises((ti.TaichiRuntimeError, ti.TaichiCompilationError), match="has since ended"):
            use()


def test_a_kernel_cannot_read_an_array_while_it_is_compiled(cpu):
    x, array = ti.field(ti.f32, 3), ti.ndarray(ti.f32, 3)
    for sneak, text in [(x.to_numpy, "cannot be called in Taichi-scope"), (lambda: array[0], "cannot capture")]:

        @ti.kernel
        def run(read: ti.template()):
            ti.static(read())

        with pytest.raises(ti.TaichiCompilationError, match=text):
            run(sneak)
