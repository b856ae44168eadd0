"""A sparse matrix times a vector. CuPy's own, by cuSPARSE, sums a row in another order at each call."""

from typing import Any

import cupy

_BLOCK, _WARP = 256, 32
# A few neighbouring threads share a row. Each sums its own entries, and they then add their sums pairwise.
_SOURCE = """
template <typename Real, typename Index>
__global__ void product(const Index* starts, const Index* columns, const Real* values, const Real* x, Real* out,
                        long long rows, int lanes) {
  const long long row = (blockIdx.x * (long long)blockDim.x + threadIdx.x) / lanes;
  const int lane = threadIdx.x % lanes;
  Real sum = 0;
  if (row < rows)
    for (long long k = (long long)starts[row] + lane; k < starts[row + 1]; k += lanes) sum += values[k] * x[columns[k]];
  for (int apart = lanes / 2; apart; apart /= 2) sum += __shfl_down_sync(0xffffffff, sum, apart, lanes);
  if (row < rows && !lane) out[row] = sum;
}
"""
_TYPES = {"float32": "float", "float64": "double", "int32": "int", "int64": "long long"}


@cupy.memoize(for_each_device=True)  # type: ignore[untyped-decorator]
def _kernel(real: Any, index: Any) -> Any:
    name = f"product<{_TYPES[real.name]}, {_TYPES[index.name]}>"
    return cupy.RawModule(code=_SOURCE, name_expressions=[name]).get_function(name)


def product(matrix: Any, vector: Any) -> Any:
    rows, index = matrix.shape[0], matrix.indices.dtype
    out = cupy.empty(rows, matrix.dtype)
    if rows:
        lanes = min(_WARP, 1 << max(0, (matrix.data.size // rows).bit_length() - 1))
        given = zip(
            (matrix.indptr, matrix.indices, matrix.data, vector), (index, index, out.dtype, out.dtype), strict=True
        )
        arrays = [cupy.ascontiguousarray(array, dtype) for array, dtype in given]
        blocks = -(-rows * lanes // _BLOCK)
        _kernel(out.dtype, index)((blocks,), (_BLOCK,), (*arrays, out, cupy.int64(rows), cupy.int32(lanes)))
    return out
