"""Runs a function inside a kernel, on values that the compiler cannot know."""

import numpy as np

import ti_runtime as ti


def _annotation(value):
    array = np.asarray(value)
    dtype = {"float64": ti.f32, "int64": ti.i32}[array.dtype.name] if type(value) in (int, float, list) else array.dtype
    if array.ndim == 0:
        return dtype
    return ti.types.vector(*array.shape, dtype) if array.ndim == 1 else ti.types.matrix(*array.shape, dtype)


def in_kernel(function, *args):
    """What `function` returns when it is a `ti.func`: a list of NumPy values that keep their types in the kernel.

    A Python number or list arrives as i32 or f32, and a NumPy one in its own type.
    """
    body = ti.func(function)
    Inputs = ti.types.struct(**{f"arg{k}": _annotation(arg) for k, arg in enumerate(args)})
    layout, words = [], np.zeros(1024, np.int64)

    @ti.kernel
    def run(inputs: Inputs, out: ti.types.ndarray()):
        results = body(*inputs)
        for position, word in ti.static(enumerate(_words(results, layout))):
            out[position] = word

    run(Inputs(*args), words)
    results = []
    for dtype, shape in layout:
        taken, words = np.split(words, [np.prod(shape, dtype=int)])
        results.append((taken.view(np.float64) if dtype.is_float else taken).astype(dtype.numpy).reshape(shape)[()])
    return results


def _words(results, layout):
    """Each number as 64 bits. The types and shapes go to `layout`."""
    for result in results:
        is_matrix = isinstance(result, ti.Matrix)
        cells = result.entries if is_matrix else [result]
        layout.append((cells[0].dtype, result.get_shape() if is_matrix else ()))
        for cell in cells:
            yield ti.bit_cast(ti.cast(cell, ti.f64), ti.i64) if cell.dtype.is_float else ti.cast(cell, ti.i64)


def assert_all_close(results, expected, tolerance=1e-5):
    assert len(results) == len(expected)
    for position, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        assert np.shape(got) == np.shape(wanted), f"result {position}"
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, err_msg=f"result {position}")


def plain(results):
    return [result.tolist() for result in results]
