import copy
import gc
import weakref

import numpy as np
import pytest

import ti_runtime as ti


def test_each_kind_of_element(arch):
    scalars, vectors = ti.ndarray(int, (2, 3)), ti.Vector.ndarray(3, ti.f32, 2)
    matrices = ti.ndarray(ti.types.matrix(2, 3, ti.i8), [2])
    assert [type(each) for each in (scalars, vectors, matrices)] == [
        ti.ScalarNdarray,
        ti.VectorNdarray,
        ti.MatrixNdarray,
    ]
    assert (scalars.dtype, vectors.n, matrices.m, matrices.element_shape) == (ti.i32, 3, 3, (2, 3))
    assert (vectors.element_type, matrices.element_type.shape()) == (ti.math.vec3, [2, 3])
    scalars[1, 2] = 5
    vectors.fill(ti.Vector([1, 2, 3]))
    vectors[1].zx = [7, 8]
    matrices.fill(2)
    twin = copy.deepcopy(matrices)
    matrices[0][1, 2] = -3
    assert scalars.to_numpy().tolist() == [[0, 0, 0], [0, 0, 5]]
    assert vectors.to_numpy().tolist() == [[1, 2, 3], [8, 2, 7]]
    assert (matrices.to_numpy().sum(), twin.to_numpy().sum(), twin.n) == (19, 24, 2)


def test_a_dropped_ndarray_is_freed_at_once(arch):
    @ti.kernel
    def touch(x: ti.types.ndarray()):
        x[0] = 1

    gc.disable()
    try:
        array = ti.Vector.ndarray(4, ti.f32, 1000)
        array.fill(1.0)
        touch(array)
        assert array[0].x == 1
        memory = weakref.ref(array._view.base)
        del array
        assert memory() is None
    finally:
        gc.enable()


def test_clamped_indices(arch):
    @ti.kernel
    def edges(x: ti.types.ndarray(boundary="clamp"), far: int) -> ti.math.ivec4:
        return ti.math.ivec4(x[-far, 1][far], x[far, far][-far], x[1, -3][5], x[0, 0][1])

    array = ti.Vector.ndarray(2, ti.i32, (2, 3))
    array.from_numpy(np.arange(12).reshape(2, 3, 2))
    assert edges(array, 100).to_list() == [3, 10, 7, 1]


def test_a_negative_constant_index_is_refused(cpu):
    @ti.kernel
    def last(x: ti.types.ndarray()) -> int:
        return x[-1]

    with pytest.raises(ti.TaichiSyntaxError, match="Negative indices"):
        last(np.zeros(4, np.int32)[1:])


def test_an_annotation_may_leave_the_element_open(cpu):
    @ti.kernel
    def size(x: ti.types.ndarray(element_dim=1)) -> int:
        return 10 * len(x.shape) + x.element_shape()[0]

    assert [size(np.zeros((2, 3))), size(ti.Vector.ndarray(4, ti.i8, (1, 1)))] == [13, 24]


@pytest.mark.parametrize(
    ("element", "make", "error", "text"),
    [
        (ti.f32, lambda: ti.ndarray(ti.i32, 2), TypeError, "Expect element type f32 for argument x, but get i32"),
        (
            ti.f32,
            lambda: ti.ndarray(ti.f32, (2, 2)),
            ValueError,
            r"required ndim=1, but 2d ndarray with shape \(2, 2\)",
        ),
        (ti.f32, lambda: np.zeros(2), ValueError, "required array has dtype=f32, array with dtype=f64"),
        (ti.f32, lambda: ti.field(ti.f32, 2), ti.TaichiRuntimeTypeError, "Invalid type for argument x"),
        (ti.math.vec3, lambda: ti.ndarray(ti.f32, 2), ValueError, r"required element type: VectorType\[3, f32\]"),
        (ti.math.vec3, lambda: np.zeros((2, 2), "f"), ValueError, r"element_shape=\(3,\), array with element shape of"),
        (ti.math.vec3, lambda: np.zeros(3, "f"), ValueError, "ndim=1 element_dim=1, array with 1 dimensions"),
    ],
)
def test_an_argument_must_fit_its_annotation(cpu, element, make, error, text):
    @ti.kernel
    def take(x: ti.types.ndarray(element, ndim=1)):
        pass

    with pytest.raises(error, match=text):
        take(make())


def test_a_func_checks_its_annotation_too(cpu):
    @ti.func
    def inner(y: ti.types.ndarray(ti.i32)):
        pass

    @ti.kernel
    def outer(x: ti.types.ndarray()):
        inner(x)

    with pytest.raises(ti.TaichiCompilationError, match="Expect element type i32 for argument y, but get f64"):
        outer(np.zeros(2))


def test_bad_ndarrays_are_refused(cpu):
    for shape in [0, -1, 2.5, (2, (1, 1))]:
        with pytest.raises(ti.TaichiRuntimeError, match="is not a valid shape for ndarray"):
            ti.ndarray(ti.f32, shape)
    with pytest.raises(ti.TaichiRuntimeError, match="not supported as ndarray element type"):
        ti.ndarray(ti.types.struct(a=ti.f32), 2)
    array = ti.ndarray(ti.f32, (2, 3))
    with pytest.raises(ti.TaichiIndexError, match="2d ndarray indexed with 1d indices"):
        array[0]
    with pytest.raises(ValueError, match=r"Mismatch shape: \(2, 3\) expected, but \(3,\) provided"):
        array.from_numpy(np.zeros(3))
