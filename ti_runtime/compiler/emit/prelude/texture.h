// Textures: the hardware on CUDA, and on the CPU software that does what the hardware does.
// Every access has three extents and three coordinates, of which the last D count.
enum { TI_PLAIN, TI_NORMALISED, TI_SRGB };
enum { TI_U8, TI_U16, TI_U32, TI_I8, TI_I16, TI_I32, TI_F16, TI_F32 };

struct ti_texture {
#ifdef __CUDACC__
  u64 filtered, nearest, surface;
#else
  u64 texels, unused[2];
#endif
  i32 type, channels, slots, meaning;
};

template <class T, int Slots> struct ti_texel { T at[Slots]; };

template <class T, class V> TI_INLINE V ti_texel_decode(T stored, int meaning, int channel) {
  if constexpr (ti_is_float<V>::value && !ti_is_float<T>::value) {
    if (meaning != TI_PLAIN) {
      const f32 x = ti_ieee_div(f32(stored), f32(T(-1)));
      if (meaning != TI_SRGB || channel == 3) return x;
      return x <= 0.04045f ? x / 12.92f : ti_pow((x + 0.055f) / 1.055f, 2.4f);
    }
  }
  return V(stored);
}

template <class T, int Meaning, class V> TI_INLINE T ti_texel_encode(V x, int channel) {
  if constexpr (Meaning == TI_PLAIN) {
    return T(x);
  } else {
    x = x > 0.0f ? (x < 1.0f ? x : 1.0f) : 0.0f;
    if (Meaning == TI_SRGB && channel != 3) x = x <= 0.0031308f ? x * 12.92f : 1.055f * ti_pow(x, 1.0f / 2.4f) - 0.055f;
    return T(x * f32(T(-1)) + 0.5f);
  }
}

// What a channel that the format lacks reads as.
#define TI_ABSENT(channel) ((channel) == 3)

#ifdef __CUDACC__
template <int D> TI_INLINE void ti_tex(u64 object, f32 z, f32 y, f32 x, f32* v) {
  if constexpr (D == 3)
    asm volatile("tex.3d.v4.f32.f32 {%0,%1,%2,%3}, [%4, {%5,%6,%7,%7}];"
                 : "=f"(v[0]), "=f"(v[1]), "=f"(v[2]), "=f"(v[3]) : "l"(object), "f"(x), "f"(y), "f"(z));
  else
    asm volatile("tex.2d.v4.f32.f32 {%0,%1,%2,%3}, [%4, {%5,%6}];"
                 : "=f"(v[0]), "=f"(v[1]), "=f"(v[2]), "=f"(v[3]) : "l"(object), "f"(x), "f"(D == 1 ? 0.5f : y));
}

template <int D> TI_INLINE void ti_texel_read(const ti_texture& t, i32, i32, i32 z, i32 y, i32 x, f32* v) {
  ti_tex<D>(t.nearest, z + 0.5f, y + 0.5f, x + 0.5f, v);
  if (t.meaning == TI_PLAIN && t.type < TI_F16)  // the registers hold integers
    for (int k = 0; k < 4; ++k) v[k] = t.type < TI_I8 ? f32(ti_bit_cast<u32>(v[k])) : f32(ti_bit_cast<i32>(v[k]));
}

template <int D> TI_INLINE void ti_texel_filter(const ti_texture& t, i32, i32, i32, f32 z, f32 y, f32 x, f32* v) {
  ti_tex<D>(t.filtered, z, y, x, v);
}

// One surface instruction for each size of a texel, in two and in three dimensions. x counts bytes.
#define TI_SURFACE(bytes, Word, suffix, registers, constraint)                                                        \
  template <int D> TI_INLINE void ti_surface(ti_texel<u8, bytes>*, bool store, u64 s, i32 z, i32 y, i32 x, void* p) { \
    Word w[4] = {};                                                                                                   \
    if (store) memcpy(w, p, bytes);                                                                                   \
    if (store && D == 3) TI_SURFACE_STORE("sust.b.3d." suffix ".zero [%4, {%5,%6,%7,%7}], " registers, constraint);   \
    else if (store) TI_SURFACE_STORE("sust.b.2d." suffix ".zero [%4, {%5,%6}], " registers, constraint);              \
    else if (D == 3) TI_SURFACE_LOAD("suld.b.3d." suffix ".zero " registers ", [%4, {%5,%6,%7,%7}]", constraint);     \
    else TI_SURFACE_LOAD("suld.b.2d." suffix ".zero " registers ", [%4, {%5,%6}]", constraint);                       \
    if (!store) memcpy(p, w, bytes);                                                                                  \
  }
#define TI_SURFACE_STORE(text, c) \
  asm volatile(text ";" ::c(w[0]), c(w[1]), c(w[2]), c(w[3]), "l"(s), "r"(x), "r"(y), "r"(z) : "memory")
#define TI_SURFACE_LOAD(text, c)                                                  \
  asm volatile(text ";" : "=" c(w[0]), "=" c(w[1]), "=" c(w[2]), "=" c(w[3]) \
               : "l"(s), "r"(x), "r"(y), "r"(z) : "memory")
TI_SURFACE(1, u16, "b8", "{%0}", "h")
TI_SURFACE(2, u16, "b16", "{%0}", "h")
TI_SURFACE(4, u32, "b32", "{%0}", "r")
TI_SURFACE(8, u32, "v2.b32", "{%0,%1}", "r")
TI_SURFACE(16, u32, "v4.b32", "{%0,%1,%2,%3}", "r")

template <int D, class Texel>
TI_INLINE void ti_texel_move(const ti_texture& t, bool store, i32, i32, i32 z, i32 y, i32 x, Texel& texel) {
  ti_surface<D>((ti_texel<u8, sizeof(Texel)>*)0, store, t.surface, z, y, x * i32(sizeof(Texel)), &texel);
}
#else
template <int D, class Texel>
TI_INLINE void ti_texel_move(const ti_texture& t, bool store, i32 ny, i32 nx, i32 z, i32 y, i32 x, Texel& texel) {
  void* place = (Texel*)t.texels + (i64(z) * ny + y) * nx + x;
  __builtin_memcpy(store ? place : &texel, store ? &texel : place, sizeof(Texel));
}

template <class T> TI_INLINE void ti_texel_read_as(const ti_texture& t, i64 position, f32* v) {
  for (int k = 0; k < t.channels; ++k) {
    T stored;
    __builtin_memcpy(&stored, (const T*)t.texels + position * t.slots + k, sizeof(T));
    v[k] = ti_texel_decode<T, f32>(stored, t.meaning, k);
  }
}

template <int D> static void ti_texel_read(const ti_texture& t, i32 ny, i32 nx, i32 z, i32 y, i32 x, f32* v) {
  const i64 position = (i64(z) * ny + y) * nx + x;
  switch (t.type) {
    case TI_U8: return ti_texel_read_as<u8>(t, position, v);
    case TI_U16: return ti_texel_read_as<u16>(t, position, v);
    case TI_U32: return ti_texel_read_as<u32>(t, position, v);
    case TI_I8: return ti_texel_read_as<i8>(t, position, v);
    case TI_I16: return ti_texel_read_as<i16>(t, position, v);
    case TI_I32: return ti_texel_read_as<i32>(t, position, v);
    case TI_F16: return ti_texel_read_as<f16>(t, position, v);
    default: return ti_texel_read_as<f32>(t, position, v);
  }
}

// The two texels around a coordinate, and their weights. As in the hardware, those count 256ths.
struct ti_taps {
  i32 at[2], weight[2];
  ti_taps(f32 u, i32 n) {
    const f32 wrapped = u - ti_floor(u);
    const i64 fixed = i64((wrapped > 0.0f ? f64(wrapped) : 0.0) * n * 256 + 128.5);
    const i32 next = i32(fixed >> 8);
    at[0] = next ? next - 1 : n - 1, at[1] = next < n ? next : 0;
    weight[1] = fixed & 255, weight[0] = 256 - weight[1];
  }
};

template <int D> static void ti_texel_filter(const ti_texture& t, i32 nz, i32 ny, i32 nx, f32 z, f32 y, f32 x, f32* v) {
  const ti_taps taps[] = {{x, nx}, {y, ny}, {z, nz}};
  for (int corner = 0; corner < 1 << D; ++corner) {
    // The hardware rounds each product back to 256ths, and breaks ties so that the weights add up to one.
    const int a = corner & 1, b = corner >> 1 & 1, c = corner >> 2;
    i32 weight = D == 3 ? (taps[2].weight[c] * taps[0].weight[a] + 127 + a) >> 8 : taps[0].weight[a];
    if (D > 1) weight = (weight * taps[1].weight[b] + 127 + (a == b)) >> 8;
    if (weight == 0) continue;
    f32 texel[4] = {};
    ti_texel_read<D>(t, ny, nx, taps[2].at[c], taps[1].at[b], taps[0].at[a], texel);
    for (int k = 0; k < 4; ++k) v[k] += weight / 256.0f * texel[k];
  }
}
#endif

TI_INLINE void ti_texel_give(const ti_texture& t, const f32* v, f32& r, f32& g, f32& b, f32& a) {
  r = v[0], g = t.channels > 1 ? v[1] : TI_ABSENT(1), b = t.channels > 2 ? v[2] : TI_ABSENT(2);
  a = t.channels > 3 ? v[3] : TI_ABSENT(3);
}

TI_INLINE i32 ti_texel_clamp(i32 k, i32 n) { return k < 0 ? 0 : k < n ? k : n - 1; }

TI_INLINE i32 ti_texel_nearest(f32 u, i32 n) {
  const f32 wrapped = u - ti_floor(u);
  return wrapped > 0.0f ? ti_texel_clamp(i32(wrapped * n), n) : 0;
}

template <int D>
TI_INLINE void ti_texture_fetch(u64 handle, i32 nz, i32 ny, i32 nx, i32 z, i32 y, i32 x, f32& r, f32& g, f32& b, f32& a) {
  const ti_texture& t = *(const ti_texture*)handle;
  f32 v[4] = {};
  ti_texel_read<D>(t, ny, nx, ti_texel_clamp(z, nz), ti_texel_clamp(y, ny), ti_texel_clamp(x, nx), v);
  ti_texel_give(t, v, r, g, b, a);
}

template <int D>
TI_INLINE void ti_texture_sample(u64 handle, i32 nz, i32 ny, i32 nx, f32 z, f32 y, f32 x, f32& r, f32& g, f32& b, f32& a) {
  const ti_texture& t = *(const ti_texture*)handle;
  f32 v[4] = {};
  if (t.meaning == TI_PLAIN && t.type < TI_F16)  // no hardware filters integers
    ti_texel_read<D>(t, ny, nx, ti_texel_nearest(z, nz), ti_texel_nearest(y, ny), ti_texel_nearest(x, nx), v);
  else
    ti_texel_filter<D>(t, nz, ny, nx, z, y, x, v);
  ti_texel_give(t, v, r, g, b, a);
}

template <int D, class T, int Channels, int Slots, int Meaning, class V>
TI_INLINE void ti_texture_load(u64 handle, i32 nz, i32 ny, i32 nx, i32 z, i32 y, i32 x, V& r, V& g, V& b, V& a) {
  ti_texel<T, Slots> texel = {};
  if (u32(z) < u32(nz) && u32(y) < u32(ny) && u32(x) < u32(nx))
    ti_texel_move<D>(*(const ti_texture*)handle, false, ny, nx, z, y, x, texel);
  V v[4] = {TI_ABSENT(0), TI_ABSENT(1), TI_ABSENT(2), TI_ABSENT(3)};
  for (int k = 0; k < Channels; ++k) v[k] = ti_texel_decode<T, V>(texel.at[k], Meaning, k);
  r = v[0], g = v[1], b = v[2], a = v[3];
}

template <int D, class T, int Channels, int Slots, int Meaning, class V>
TI_INLINE void ti_texture_store(u64 handle, i32 nz, i32 ny, i32 nx, i32 z, i32 y, i32 x, V r, V g, V b, V a) {
  const V v[4] = {r, g, b, a};
  ti_texel<T, Slots> texel = {};
  for (int k = 0; k < Channels; ++k) texel.at[k] = ti_texel_encode<T, Meaning>(v[k], k);
  if (u32(z) < u32(nz) && u32(y) < u32(ny) && u32(x) < u32(nx))
    ti_texel_move<D>(*(const ti_texture*)handle, true, ny, nx, z, y, x, texel);
}
