import pytest

import ti_runtime as ti
from ti_runtime.graph import Arg, ArgKind


@pytest.mark.parametrize(
    ("kind", "keywords", "text"),
    [
        ("SCALAR", {}, "needs dtype"),
        ("SCALAR", {"dtype": ti.math.vec2}, "must specify a scalar type"),
        ("SCALAR", {"dtype": ti.f32, "ndim": 1}, "Invalid argument: ndim"),
        ("SCALAR", {"dtype": ti.f32, "element_shape": ()}, "element_shape argument for scalar is deprecated"),
        ("MATRIX", {"dtype": ti.f32}, "must specify matrix type"),
        ("NDARRAY", {"dtype": ti.f32}, "needs ndim"),
        ("NDARRAY", {"dtype": ti.f32, "ndim": -1}, "cannot have ndim=-1"),
        ("NDARRAY", {"dtype": ti.f32, "ndim": 1, "element_shape": (2,)}, "use vector or matrix data type"),
        ("TEXTURE", {"shape": (4, 4)}, "Please use ndim instead"),
        ("TEXTURE", {"ndim": 2, "num_channels": 1}, "no longer required for non-RW textures"),
        ("TEXTURE", {"ndim": 4}, "cannot have ndim=4"),
        ("RWTEXTURE", {"ndim": 2}, "needs fmt"),
        ("RWTEXTURE", {"ndim": 2, "channel_format": ti.f32}, "Please use fmt instead"),
    ],
)
def test_each_kind_takes_its_own_keywords(kind, keywords, text):
    with pytest.raises(ti.TaichiRuntimeError, match=text):
        Arg(ArgKind[kind], "a", **keywords)


def test_field_dim_still_works_with_a_warning():
    with pytest.warns(DeprecationWarning, match="use ndim instead"):
        old = Arg(tag=ArgKind.NDARRAY, name="a", dtype=ti.math.mat2, field_dim=1)
    assert old == Arg(ArgKind.NDARRAY, "a", ti.math.mat2, 1)
    assert (old.dtype, old.field_dim, old.element_shape) == (ti.f32, 1, (2, 2))


def test_a_matrix_may_be_given_row_by_row_as_a_vector(cpu):
    kind = ti.types.matrix(2, 3, ti.i32)

    @ti.kernel
    def keep(value: kind, out: ti.types.ndarray(kind, 0)):
        out[None] = value

    builder, out = ti.graph.GraphBuilder(), ti.ndarray(kind, ())
    where = Arg(ArgKind.NDARRAY, "out", kind, 0)
    with pytest.raises(RuntimeError, match=r"expected \(2, 3\) but dispatched shape \(6, 1\)"):
        builder.dispatch(keep, Arg(ArgKind.MATRIX, "value", ti.types.vector(6, ti.i32)), where)
    with pytest.raises(ti.TaichiCompilationError, match="doesn't match kernel's annotated dtype"):
        builder.dispatch(keep, Arg(ArgKind.MATRIX, "value", kind), Arg(ArgKind.NDARRAY, "out", ti.i32, 0))
    builder.dispatch(keep, Arg(ArgKind.MATRIX, "value", kind), where)
    builder.compile().run({"value": ti.Vector([1, 2, 3, 4, 5, 6]), "out": out})
    assert out[None].to_list() == [[1, 2, 3], [4, 5, 6]]
