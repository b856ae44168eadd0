// What a hand-written kernel gets its arguments as.
namespace ti {

// A vector or a matrix, by value. A matrix lies row by row.
template <class T, int N> struct vector {
  T at[N];
  TI_MEMBER T operator[](int i) const { return at[i]; }
};
template <class T, int Rows, int Columns> struct matrix {
  T at[Rows * Columns];
  TI_MEMBER T operator()(int row, int column) const { return at[row * Columns + column]; }
};

// An ndarray. Strides count numbers. They are needed: wide elements are stored component by component, and a CuPy or
// NumPy argument may be any view.
template <class T, int Rank> struct array {
  T* data;
  i64 shape[Rank ? Rank : 1], strides[Rank ? Rank : 1], component_stride;

  TI_MEMBER i64 size() const {
    i64 elements = 1;
    for (int axis = 0; axis < Rank; axis++) elements *= shape[axis];
    return elements;
  }

  // One index for each axis, and then the component, if the elements are vectors or matrices.
  template <class... Index> TI_MEMBER T& operator()(Index... index) const {
    static_assert(sizeof...(Index) == Rank || sizeof...(Index) == Rank + 1, "wrong number of indices for this array");
    const i64 indices[] = {i64(index)..., 0};
    i64 offset = indices[Rank] * component_stride;
    for (int axis = 0; axis < Rank; axis++) offset += indices[axis] * strides[axis];
    return data[offset];
  }
};

// `for (i64 i : ti::grid_stride(n))` shares the numbers from 0 to n - 1 among all threads.
struct grid_stride {
  struct iterator {
    i64 i;
    TI_MEMBER i64 operator*() const { return i; }
    TI_MEMBER void operator++() { i += i64(gridDim.x) * blockDim.x; }
    TI_MEMBER bool operator!=(iterator end) const { return i < end.i; }
  };
  i64 count;
  TI_MEMBER explicit grid_stride(i64 count) : count(count) {}
  TI_MEMBER iterator begin() const { return {i64(blockIdx.x) * blockDim.x + threadIdx.x}; }
  TI_MEMBER iterator end() const { return {count}; }
};

template <class T> TI_INLINE T argument(const char* args, int offset) { return *(const T*)(args + offset); }

template <class T, int Rank> TI_INLINE array<T, Rank> array_argument(const char* args, int offset, int shape_offset) {
  const i64* const numbers = (const i64*)(args + shape_offset);
  array<T, Rank> made = {argument<T*>(args, offset), {}, {}, numbers[2 * Rank]};
  __builtin_assume(__isGlobal(made.data));
  for (int axis = 0; axis < Rank; axis++) made.shape[axis] = numbers[axis], made.strides[axis] = numbers[Rank + axis];
  return made;
}

}  // namespace ti
