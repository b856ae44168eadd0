"""What programs written for Taichi count on, beyond results."""

from fractions import Fraction

import numpy as np
import pytest

import ti_runtime as ti


@ti.kernel
def nothing():
    pass


@pytest.mark.parametrize("kind", ["grad", "dual"])
def test_a_companion_that_was_asked_for_needs_a_place(cpu, kind):
    x = ti.Vector.field(2, ti.f32, **{f"needs_{kind}": True})
    ti.root.dense(ti.i, 3).place(x)
    with pytest.raises(RuntimeError, match=rf"`needs_{kind}=True`, however their {kind} field\(s\) are not placed"):
        nothing()
    getattr(ti.root, f"lazy_{kind}")()
    ti.lang.impl.get_runtime().materialize()
    assert (getattr(x, kind).shape, getattr(x, kind).grad) == ((3,), None)


def test_what_cannot_be_declared_is_refused_with_taichis_errors(cpu):
    with pytest.raises(RuntimeError, match="i32 is not supported for field with `needs_grad=True`"):
        ti.Struct.field({"a": ti.f32, "b": ti.math.ivec2}, shape=1, needs_grad=True)
    with pytest.raises(ti.TaichiRuntimeError, match=r"Cannot allocate .* is not a valid shape for ndarray"):
        ti.ndarray(ti.f32, (2**31, 2**31))


def test_no_kernel_compiles_while_a_builder_is_open(cpu):
    builder, x = ti.FieldsBuilder(), ti.field(ti.f32)
    builder.dense(ti.i, 2).place(x)
    with pytest.raises(ti.TaichiRuntimeError, match=r"is not finalized\. Please call finalize\(\) on it"):
        nothing()
    builder.finalize()
    with pytest.raises(ti.TaichiRuntimeError, match="FieldsBuilder finalized"):
        builder.lazy_grad()


def test_destroying_a_tree_renews_a_kernel_that_knew_only_a_shape(cpu):
    fields, counts = {}, ti.field(ti.i32, ())

    @ti.kernel
    def count():
        for _ in fields["x"]:
            counts[None] += 1

    for size in (3, 5):
        builder, fields["x"] = ti.FieldsBuilder(), ti.field(ti.f32)
        builder.dense(ti.i, size).place(fields["x"])
        tree = builder.finalize()
        count()
        tree.destroy()
    assert counts[None] == 3 + 5


def test_python_stores_any_number_but_loses_no_fraction_of_a_float(cpu):
    x, v = ti.field(ti.i32, 4), ti.Vector.ndarray(2, ti.i32, 2)
    x[0], x[1], x[2], x[3] = 2.0, np.array(3), np.float32(4.5), Fraction(11, 2)
    v.fill(7.5)
    v[0] = range(2)
    for array, value, cause in [
        (x, 1.5, "lose its fraction"),
        (x, float("nan"), "out of range"),
        (v, [1, 2.5], "lose its fraction"),
        (v, 5, "cannot assign 5"),
    ]:
        with pytest.raises(TypeError, match=cause):
            array[0] = value
    assert (x.to_numpy().tolist(), v.to_numpy().tolist()) == ([2, 3, 4, 5], [[0, 1], [7, 7]])


def test_assigning_a_field_to_a_member_replaces_it(cpu):
    structs, other = ti.Struct.field({"a": ti.f32}, shape=2), ti.field(ti.f32, 2)
    structs.a = other
    other[1] = 4
    with pytest.raises(TypeError, match="is a field"):
        structs.a = 3
    assert structs[1].a == 4


def test_a_numpy_array_decides_the_type_of_its_vectors_but_an_ndarray_does_not(cpu):
    @ti.kernel
    def third(x: ti.types.ndarray(ti.math.vec2, 1), rows: ti.types.ndarray(ndim=1)):
        x[0] /= rows[0, 1]

    x, rows = np.ones((1, 2)), np.array([[0.0, 3.0]])
    third(x, rows)
    assert x[0] == pytest.approx(1 / 3, rel=1e-15)
    with pytest.raises(ValueError, match="required element type: VectorType"):
        third(ti.Vector.ndarray(2, ti.f64, 1), rows)


def test_clamping_counts_the_cells_of_a_matrix_row_by_row(cpu):
    @ti.kernel
    def cell(x: ti.types.ndarray(ti.math.mat2, boundary="clamp"), i: int, j: int) -> float:
        return x[9][i, j]

    x = np.arange(4, dtype=np.float32).reshape(1, 2, 2)
    assert [cell(x, *index) for index in [(-1, 0), (1, -1), (0, 2), (2, 0)]] == [0, 1, 2, 3]


def test_options_without_effect_have_defaults_and_variables(monkeypatch):
    monkeypatch.setenv("TI_FLATTEN_IF", "1")
    monkeypatch.setenv("TI_DEVICE_MEMORY_FRACTION", "0.5")
    ti.init(ti.cpu, verbose=False)
    assert (ti.cfg.flatten_if, ti.cfg.device_memory_fraction, ti.cfg.verbose, ti.cfg.opt_level) == (True, 0.5, False, 1)
    assert ti.init(_test_mode=True, log_level="warn").log_level == "warn" != ti.cfg.log_level
    with pytest.raises(TypeError, match="debug must be True or False"):
        ti.init(debug="no")
    monkeypatch.setenv("TI_DEFAULT_FP", "16")
    with pytest.raises(ValueError, match="Invalid TI_DEFAULT_FP=16, should be 32 or 64"):
        ti.init()
    ti.reset()


def test_a_new_program_forgets_the_logging_level(cpu):
    ti.set_logging_level(ti.CRITICAL)
    ti.init(cpu)
    assert ti.is_logging_effective(ti.INFO)


def test_the_memory_report_counts_a_shared_buffer_once(cpu, capsys):
    a, b, array = ti.field(ti.f32), ti.field(ti.f32), ti.ndarray(ti.f64, 1000)
    ti.root.dense(ti.i, 100).place(a, b)
    a[0] = array[0]
    ti.profiler.print_memory_profiler_info()
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["8,000", "800", "8,800"]


def test_wide_pixels_survive_a_file_in_taichis_steps(tmp_path):
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16, 1)
    ti.tools.imwrite(levels * 255, tmp_path / "grey.png")
    assert np.array_equal(ti.tools.imread(tmp_path / "grey.png"), levels)


@pytest.mark.parametrize("form", [(3,), (3, 1), (1, 3)])
def test_from_numpy_takes_a_vector_as_a_row_or_a_column(arch, form):
    values = np.arange(6).reshape(2, 3)
    for array in (ti.Vector.field(3, int, 2), ti.Vector.ndarray(3, int, 2), ti.Matrix.field(1, 3, int, 2)):
        array.from_numpy(values.reshape(2, *form))
        assert np.array_equal(array.to_numpy().reshape(2, 3), values)
    (single := ti.Vector.field(3, int, ())).from_numpy(values[1].reshape(form))
    assert single[None].to_list() == [3, 4, 5]
    with pytest.raises(ValueError, match="does not match"):
        ti.Matrix.field(2, 3, int, ()).from_numpy(values.reshape(6, 1))
