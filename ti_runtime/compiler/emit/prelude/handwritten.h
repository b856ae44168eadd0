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

// What both kinds of texture have. `texture.h` takes three axes, of which the last `Rank` count.
template <int Rank> struct texels {
  u64 handle;
  i32 shape[Rank];

  TI_MEMBER i32 extent(int axis) const { return axis < 3 - Rank ? 1 : shape[axis - (3 - Rank)]; }

  template <class T, class... Given> TI_MEMBER static vector<T, 3> position(Given... given) {
    static_assert(sizeof...(Given) == Rank, "wrong number of coordinates for this texture");
    const T all[] = {0, 0, T(given)...};
    return {{all[Rank - 1], all[Rank], all[Rank + 1]}};
  }
};
#define TI_TEXEL_AT(p) this->handle, this->extent(0), this->extent(1), this->extent(2), p[0], p[1], p[2]
#define TI_CHANNELS(v) v.at[0], v.at[1], v.at[2], v.at[3]

template <int Rank> struct texture : texels<Rank> {
  template <class... Coordinate> TI_MEMBER vector<f32, 4> sample(Coordinate... coordinate) const {
    const auto p = texels<Rank>::template position<f32>(coordinate...);
    vector<f32, 4> texel;
    ti_texture_sample<Rank>(TI_TEXEL_AT(p), TI_CHANNELS(texel));
    return texel;
  }

  template <class... Index> TI_MEMBER vector<f32, 4> fetch(Index... index) const {
    const auto p = texels<Rank>::template position<i32>(index...);
    vector<f32, 4> texel;
    ti_texture_fetch<Rank>(TI_TEXEL_AT(p), TI_CHANNELS(texel));
    return texel;
  }
};

// Each format of a kernel's signature is one of these, under its own name in `ti::format`.
template <class Stored, int Channels, int Slots, int Meaning, class Value> struct texel_format {};

template <int Rank, class Format> struct rw_texture;
template <int Rank, class Stored, int Channels, int Slots, int Meaning, class Value>
struct rw_texture<Rank, texel_format<Stored, Channels, Slots, Meaning, Value>> : texels<Rank> {
  template <class... Index> TI_MEMBER vector<Value, 4> load(Index... index) const {
    const auto p = texels<Rank>::template position<i32>(index...);
    vector<Value, 4> texel;
    ti_texture_load<Rank, Stored, Channels, Slots, Meaning>(TI_TEXEL_AT(p), TI_CHANNELS(texel));
    return texel;
  }

  template <class... Index> TI_MEMBER void store(vector<Value, 4> texel, Index... index) const {
    const auto p = texels<Rank>::template position<i32>(index...);
    ti_texture_store<Rank, Stored, Channels, Slots, Meaning>(TI_TEXEL_AT(p), TI_CHANNELS(texel));
  }
};
#undef TI_TEXEL_AT
#undef TI_CHANNELS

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

template <class Texture, int Rank> TI_INLINE Texture texture_argument(const char* args, int offset, int shape_offset) {
  Texture made;
  made.handle = argument<u64>(args, offset);
  for (int axis = 0; axis < Rank; axis++) made.shape[axis] = i32(argument<i64>(args, shape_offset + 8 * axis));
  return made;
}

}  // namespace ti
