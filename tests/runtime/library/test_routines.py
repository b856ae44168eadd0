"""Sorts, prefix sums and transforms, against NumPy: called, in graphs and from modules."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.fft

import ti_runtime as ti
from ti_runtime.algorithms import fft, ifft, irfft, parallel_sort, prefix_sum, rfft
from ti_runtime.graph import Arg, ArgKind, GraphBuilder

RNG = np.random.default_rng(0)
VEC2 = ti.types.vector(2, ti.f64)
MAKERS = {
    "ndarray": ti.ndarray,
    "field": ti.field,
    "field in another order": lambda element, shape: ti.field(
        element, shape, "ijkl"[: len(shape)][::-1], layout=ti.Layout.SOA
    ),
}


def filled(make, values):
    is_complex = values.dtype.kind == "c"
    dtype = {"float32": ti.f32, "float64": ti.f64, "int32": ti.i32}[values.real.dtype.name]
    array = make(ti.types.vector(2, dtype) if is_complex else dtype, values.shape)
    array.from_numpy(np.stack([values.real, values.imag], -1) if is_complex else values)
    return array


def complex_of(array):
    return array.to_numpy() @ [1, 1j]


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        ((12,), None, "f8"),
        ((5, 6, 7), None, "f4"),
        ((4, 6, 9), (2, 0), "f8"),
        ((4, 6, 3), (0, 1), "f8"),
        ((2, 3, 4, 5), None, "f8"),
        ((1, 4, 1), None, "f8"),
        ((3, 8, 2), (1,), "f4"),
    ],
)
def test_transforms_agree_with_numpy_and_leave_their_source(arch, make, shape, axes, dtype):
    forward, back, halve, unhalve = (each.along(*axes) if axes else each for each in (fft, ifft, rfft, irfft))
    real, close = RNG.normal(size=shape).astype(dtype), {"atol": 1e-4 if dtype == "f4" else 1e-12}
    values, half = real + 1j * np.flip(real), np.fft.rfftn(real, axes=axes or range(len(shape)))
    source, target = filled(make, values), filled(ti.ndarray, 0 * values)
    forward(source, target)
    np.testing.assert_allclose(complex_of(target), np.fft.fftn(values, axes=axes), **close)
    np.testing.assert_array_equal(complex_of(source), values)
    forward(source, source), back(source, source), back(target=(other := filled(make, values * 0)), source=target)
    np.testing.assert_allclose([complex_of(source), complex_of(other)], [values] * 2, **close)
    spectrum, again = filled(make, 0 * half), filled(make, 0 * real)
    halve(filled(make, real), spectrum), unhalve(spectrum, again)
    np.testing.assert_allclose(complex_of(spectrum), half, **close)
    np.testing.assert_allclose(again.to_numpy(), real, **close)


def test_a_transform_has_the_same_bits_on_any_number_of_threads():
    values, found = RNG.normal(size=(301, 250)) * (1 + 2j), set()
    for threads in (1, 3, 7):
        ti.init(arch=ti.cpu, cpu_max_num_threads=threads)
        fft(array := filled(ti.ndarray, values), array)
        found.add(array.to_numpy().tobytes())
    assert len(found) == 1


def test_equal_keys_keep_their_order_and_structs_and_strided_fields_move_with_them(arch):
    numbers, order = RNG.integers(0, 9, 500).astype(np.int32), np.arange(500, dtype=np.int32)
    keys, beside = ti.field(ti.i32), ti.field(ti.f32)
    ti.root.dense(ti.i, 500).place(beside, keys)
    things = ti.Struct.field({"at": ti.i32, "place": ti.math.vec2}, shape=500)
    keys.from_numpy(numbers), beside.fill(7), things.at.from_numpy(order), things.place.from_numpy(np.c_[order, -order])
    parallel_sort(keys, things)
    moved = np.argsort(numbers, kind="stable")
    np.testing.assert_array_equal([things.at.to_numpy(), -things.place.to_numpy()[:, 1]], [moved] * 2)
    keys.from_numpy(numbers), parallel_sort(keys, None), prefix_sum(keys)
    np.testing.assert_array_equal(keys.to_numpy(), np.sort(numbers).cumsum())
    assert (beside.to_numpy() == 7).all()
    parallel_sort(foreign := numbers.copy(), values=None)
    np.testing.assert_array_equal(foreign, np.sort(numbers))


def test_a_long_sum_of_f32_keeps_growing(arch):
    prefix_sum(numbers := filled(ti.ndarray, np.array([2**24, 1, 1, 1, 1], "f4")))
    assert numbers[4] == 2**24 + 4


@ti.kernel
def shift(spectrum: ti.types.ndarray(VEC2, 1), left: ti.types.ndarray(ti.i32, 1), n: ti.i32):
    for k in spectrum:
        angle = -2 * ti.f64(np.pi) * k / n
        spectrum[k] = ti.math.cmul(spectrum[k], VEC2(ti.cos(angle), ti.sin(angle)))
    left[0] -= 1


def rolling(signal):
    """Rolls the field by one place for each turn, and then sorts `order` by it."""
    spectrum, left = Arg(ArgKind.NDARRAY, "spectrum", VEC2, ndim=1), Arg(ArgKind.NDARRAY, "left", ti.i32, ndim=1)
    builder = GraphBuilder()
    body = builder.create_sequential()
    body.dispatch(rfft, signal, spectrum)
    body.dispatch(shift, spectrum, left, Arg(ArgKind.SCALAR, "n", ti.i32))
    body.dispatch(irfft, spectrum, signal)
    builder.repeat_while(body, left, Arg(ArgKind.SCALAR, "most", ti.i32))
    builder.dispatch(parallel_sort, signal, Arg(ArgKind.NDARRAY, "order", ti.i32, ndim=1))
    return builder.compile()


def rolling_args(turns, most, modes=5):
    order, left = (filled(ti.ndarray, np.array(each, np.int32)) for each in (range(9), [turns]))
    return {"spectrum": ti.ndarray(VEC2, modes), "left": left, "n": 9, "most": most, "order": order}


@pytest.mark.parametrize("profiled", [False, True])
def test_routines_run_between_kernels_in_a_graphs_loops(arch, profiled):
    ti.init(arch=arch, default_fp=ti.f64, kernel_profiler=profiled, enable_fallback=False)
    signal = ti.field(ti.f64, 9)
    graph = rolling(signal)
    for turns, most in (2, 5), (7, 3), (0, 3):
        signal.from_numpy(np.arange(9.0))
        graph.run(args := rolling_args(turns, most))
        np.testing.assert_allclose(signal.to_numpy(), np.arange(9), atol=1e-12)
        np.testing.assert_array_equal(args["order"].to_numpy(), np.roll(np.arange(9), -min(turns, most)))
    assert graph.capped_loops() == {"left": 1} and "irfft" in graph.explain()
    assert not profiled or ti.profiler.query_kernel_profiler_info("irfft").counter == 5


def test_a_graph_whose_last_routine_cannot_run_changes_nothing(arch):
    signal = filled(ti.field, np.arange(9.0))
    args = rolling_args(2, 5) | {"order": ti.ndarray(ti.i32, 8)}
    with pytest.raises(
        ti.TaichiRuntimeTypeError, match=r"parallel_sort needs .* one for each key, .*values is int32\[8\]"
    ):
        rolling(signal).run(args)
    assert (args["left"][0], signal.to_numpy().tolist()) == (2, list(range(9)))


def test_a_module_holds_routines_for_either_arch(arch, tmp_path):
    graph = rolling(signal := ti.field(ti.f64, 9))
    graph.run(rolling_args(1, 1))
    for target in (ti.cuda, arch):
        module = ti.aot.Module(target)
        module.add_field("signal", signal), module.add_graph("roll", graph), module.save(tmp_path / target.name)
    ti.init(arch=arch, enable_fallback=False)
    loaded = ti.aot.load(tmp_path / arch.name)
    loaded.fields["signal"].from_numpy(np.arange(9.0))
    loaded.graphs["roll"].run(args := rolling_args(4, 9))
    np.testing.assert_array_equal(args["order"].to_numpy(), np.roll(np.arange(9), -4))


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (
            lambda: fft(ti.ndarray(ti.f32, 4), ti.ndarray(VEC2, 4)),
            r"fft needs complex numbers.* source is float32\[4\]",
        ),
        (lambda: fft(ti.ndarray(VEC2, 4), ti.field(VEC2, 5)), "needs one shape and one type"),
        (lambda: rfft(ti.ndarray(ti.f64, (4, 6)), ti.ndarray(VEC2, (4, 6))), r"a spectrum of float64\[4, 4\]"),
        (lambda: irfft(ti.ndarray(VEC2, 3), ti.ndarray(ti.i32, 4)), "needs real numbers"),
        (lambda: fft.along(0, -1)(*[ti.ndarray(VEC2, 4)] * 2), r"the axes \(0, -1\), each once"),
        (lambda: fft.along(1)(*[ti.ndarray(VEC2, 4)] * 2), r"the axes \(1,\)"),
        (lambda: fft(*[ti.ndarray(VEC2, ())] * 2), "at least one axis"),
        (lambda: prefix_sum.along(0), "a transform's axes"),
        (lambda: prefix_sum(ti.Struct.field({"a": ti.i32, "b": ti.i32}, shape=4)), "not one of structs"),
        (lambda: parallel_sort([3, 1]), "cannot be converted into required type ndarray"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(arch, call, said):
    with pytest.raises(ti.TaichiRuntimeError, match=said):
        call()


def test_a_routine_travels_by_pickle():
    assert pickle.loads(pickle.dumps(rfft.along(1))) is rfft.along(1)


def test_the_manuals_example_holds():
    [code] = re.findall(r"(?s)```python\n(.*?)```", (Path(__file__).parents[3] / "docs/algorithms.md").read_text())
    exec(code, names := {})
    assert abs(complex_of(names["spectrum"])).argmax() == 4


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2), (2, 1), (1,), (1, 0)], ids=str)
def test_a_large_real_transform_has_the_bits_of_scipys(cpu, monkeypatch, axes):
    monkeypatch.setattr("ti_runtime.backends.cpu.library._SLAB_BYTES", 4000)
    ti.init(arch=cpu, cpu_max_num_threads=2)
    real = RNG.random((37, 22, 15), np.float32)
    expected = scipy.fft.rfftn(real, axes=axes)
    for make in MAKERS.values():
        rfft.along(*axes)(filled(make, real), target := filled(make, 0 * expected))
        np.testing.assert_array_equal(complex_of(target), expected)
