// A queue's first number counts the others. It must have room for a whole vector more.
TI_INLINE void ti_enqueue(i32* queue, i32 value, u1 is_wanted) {
  const i32 length = queue[0];
  queue[1 + length] = value;
  queue[0] = length + is_wanted;
}

// Vectors with a lane for each of several neighbouring points; see emit/lockstep.py.
// Where TI_LANES stays undefined, the points run one after the other, and give the same bits.
#if defined(__clang__) && defined(__AVX2__) && defined(__FMA__)
#if __has_builtin(__builtin_masked_load)
#ifdef __AVX512F__
#define TI_LANES 16
#else
#define TI_LANES 8
#endif
#endif
#endif

#ifdef TI_LANES
template <class T, int Count = TI_LANES> using ti_lanes = T __attribute__((ext_vector_type(Count)));
typedef ti_lanes<i32> ti_mask;  // also stands for u1: a lane is 0 or -1
#define TI_WRITTEN_OUT _Pragma("unroll")
#define TI_CONVERT(T, ...) __builtin_convertvector(__VA_ARGS__, ti_lanes<T>)

template <class T, T... K> struct ti_sequence {
  TI_INLINE ti_lanes<T, sizeof...(K)> numbers() { return ti_lanes<T, sizeof...(K)>{K...}; }
  template <int First, int Step, class V> TI_INLINE auto pick(V a, V b) {
    return __builtin_shufflevector(a, b, (First + Step * K)...);
  }
  // Piece number `Piece` of the vector that has the first lane of `Width` vectors, then their second, and so on.
  template <int Piece, int Width, class V> TI_INLINE auto woven(V a, V b) {
    constexpr int count = sizeof...(K);
    return __builtin_shufflevector(a, b, ((Piece * count + K) % Width * count + (Piece * count + K) / Width)...);
  }
  // Piece number `Piece` of the vector that has each lane of `a` so many `Times`.
  template <int Piece, int Times, class V> TI_INLINE V stretched(V a) {
    return __builtin_shufflevector(a, a, ((Piece * sizeof...(K) + K) / Times % sizeof...(K))...);
  }
};
template <int Count, class T = int> using ti_upto = __make_integer_seq<ti_sequence, T, Count>;

template <class V> TI_INLINE auto ti_join(V lower, V upper) {
  return ti_upto<2 * sizeof lower / sizeof lower[0]>::template pick<0, 1>(lower, upper);
}
// Output k gets number k of each `Stride`.
template <int Stride, int First = 0, class V, class Out, class... More>
TI_INLINE void ti_deal(V lower, V upper, Out& out, More&... more) {
  out = ti_upto<TI_LANES>::pick<First, Stride>(lower, upper);
  if constexpr (sizeof...(More) > 0) ti_deal<Stride, First + 1>(lower, upper, more...);
}

template <class T> TI_INLINE ti_lanes<T> ti_all(T x) { return x; }
TI_INLINE ti_mask ti_all(u1 x) { return -i32(x); }
template <class T> TI_INLINE ti_lanes<T> ti_ramp(T first, i32 step) {
  typedef typename ti_word<sizeof(T)>::type Word;
  return TI_CONVERT(T, Word(first) + Word(step) * ti_upto<TI_LANES, Word>::numbers());
}

TI_INLINE ti_lanes<bool> ti_truths(ti_mask mask) { return TI_CONVERT(bool, mask < 0); }
TI_INLINE u32 ti_set_lanes(ti_mask mask) { return __builtin_bit_cast(ti_word<TI_LANES / 8>::type, ti_truths(mask)); }
TI_INLINE ti_mask ti_first_lanes(u64 count) { return ti_ramp(0, 1) < i32(count < TI_LANES ? count : TI_LANES); }
template <class V> TI_INLINE V ti_blend(ti_mask mask, V yes, V no) { return ti_truths(mask) ? yes : no; }

// A vector in memory, whose lanes can be taken one by one.
template <class T> struct alignas(ti_lanes<T>) ti_apart {
  T at[TI_LANES];
  ti_apart() = default;
  TI_MEMBER ti_apart(ti_lanes<T> vector) { __builtin_memcpy(at, &vector, sizeof at); }
  TI_MEMBER ti_lanes<T> joined() const { return *(const ti_lanes<T>*)at; }
};
#define TI_FOR_SET_LANES(mask) \
  for (u32 left = ti_set_lanes(mask), lane; left && (lane = __builtin_ctz(left), true); left &= left - 1)

template <class T> TI_INLINE ti_lanes<T> ti_load_lanes(ti_mask mask, const T* first) {
  return __builtin_masked_load(ti_truths(mask), first, ti_lanes<T>{});
}
template <class T> TI_INLINE void ti_store_lanes(ti_mask mask, T* first, ti_lanes<T> value) {
  __builtin_masked_store(ti_truths(mask), value, first);
}

template <int Piece, int Stride, int Width, class T> TI_INLINE ti_lanes<T> ti_load_piece(ti_mask mask, const T* first) {
  if constexpr (Piece >= Stride) return ti_lanes<T>{};
  const ti_mask is_needed = ti_ramp(Piece * TI_LANES, 1) % Stride < Width;
  return ti_load_lanes(ti_upto<TI_LANES>::stretched<Piece, Stride>(mask) & is_needed, first + Piece * TI_LANES);
}

// The first numbers of elements that lie `Stride` apart, which is at most 4.
template <int Stride, class T, class... Out> TI_INLINE void ti_load_spaced(ti_mask mask, const T* first, Out&... out) {
  constexpr int width = sizeof...(Out);
  ti_deal<Stride>(ti_join(ti_load_piece<0, Stride, width>(mask, first), ti_load_piece<1, Stride, width>(mask, first)),
                  ti_join(ti_load_piece<2, Stride, width>(mask, first), ti_load_piece<3, Stride, width>(mask, first)),
                  out...);
}

template <int Width, int Piece = 0, class T, class V> TI_INLINE void ti_store_pieces(ti_mask mask, T* first, V a, V b) {
  ti_store_lanes(ti_upto<TI_LANES>::stretched<Piece, Width>(mask), first + Piece * TI_LANES,
                 ti_upto<TI_LANES>::woven<Piece, Width>(a, b));
  if constexpr (Piece + 1 < Width) ti_store_pieces<Width, Piece + 1>(mask, first, a, b);
}

// Whole elements of 2 to 4 numbers, which lie one after the other.
template <class T, class... V> TI_INLINE void ti_store_elements(ti_mask mask, T* first, V... numbers) {
  const ti_lanes<T> all[4] = {numbers...};
  ti_store_pieces<sizeof...(V)>(mask, first, ti_join(all[0], all[1]), ti_join(all[2], all[3]));
}

constexpr int ti_room(int width) { return width > 4 ? 8 : width > 2 ? 4 : width; }

// `Width` numbers from each of `Count` places, side by side. They take the room of a power of two.
template <int Width, int Count, class T, class Offset> TI_INLINE auto ti_rows(const T* base, const Offset* offsets) {
  if constexpr (Count > 1) {
    return ti_join(ti_rows<Width, Count / 2>(base, offsets), ti_rows<Width, Count / 2>(base, offsets + Count / 2));
  } else if constexpr (Width != ti_room(Width)) {
    const auto is_wanted = ti_upto<ti_room(Width)>::numbers() < Width;
    return __builtin_masked_load(__builtin_convertvector(is_wanted, ti_lanes<bool, ti_room(Width)>), base + *offsets);
  } else {
    ti_lanes<T, Width> row;
    __builtin_memcpy(&row, base + *offsets, sizeof row);
    return row;
  }
}

// Plain loads, as the gather instructions are slower than these on many processors. Some lane must be set, and those
// that are not read what it does.
template <class Offset, class T, class... Out>
TI_INLINE void ti_gather(ti_mask mask, const T* base, ti_lanes<Offset> offsets, Out&... out) {
  constexpr int width = sizeof...(Out), half = TI_LANES / 2;
  offsets = ti_blend(mask, offsets, ti_all(Offset(offsets[__builtin_ctz(ti_set_lanes(mask))])));
  // The offsets go through memory, which is quicker than shuffling each out. A load from the upper half of a store of
  // 64 bytes would have to wait for it.
  ti_apart<Offset> safe;
  volatile auto* halves = (volatile ti_lanes<Offset, half>*)safe.at;
  halves[0] = ti_upto<half>::pick<0, 1>(offsets, offsets), halves[1] = ti_upto<half>::pick<half, 1>(offsets, offsets);
  asm("" : "+m"(safe));
  if constexpr (width == 1) {
    ti_lanes<T> found;
    _Pragma("clang loop unroll(full)") for (int lane = 0; lane < TI_LANES; lane++) found[lane] = base[safe.at[lane]];
    ((out = found), ...);
  } else {
    const auto lower = ti_rows<width, half>(base, safe.at), upper = ti_rows<width, half>(base, safe.at + half);
    ti_deal<ti_room(width)>(lower, upper, out...);
  }
}

TI_INLINE void ti_enqueue(i32* queue, ti_lanes<i32> values, ti_mask wanted) {
  const u32 chosen = ti_set_lanes(wanted);
  i32 length = queue[0];
#if TI_LANES == 16
  values = __builtin_ia32_compresssi512_mask(values, values, chosen);
  __builtin_memcpy(queue + 1 + length, &values, sizeof values);
  length += __builtin_popcount(chosen);
#else
  for (int lane = 0; lane < TI_LANES; lane++) queue[1 + length] = values[lane], length += chosen >> lane & 1;
#endif
  queue[0] = length;
}

// As ti_fold, for each lane.
template <class Op, int Count, class V> TI_INLINE void ti_fold_lanes(const V* slots, V& total) {
  V half[Count / 2];
  for (int k = 0; k < Count / 2; k++)
    half[k] = __is_same(Op, ti_op_add) ? slots[k] + slots[k + Count / 2] : slots[k] * slots[k + Count / 2];
  if constexpr (Count == 2) total = half[0];
  else ti_fold_lanes<Op, Count / 2>(half, total);
}
#endif

struct alignas(8) k0_smooth_args { f32* b0; f32* b1; char unused16[80]; };
TI_INLINE void k0_smooth_main(f32* __restrict__ b0, f32* __restrict__ b1, i32 part, i32 parts) {
  for (i64 it0 = i64(0ull); it0 < i64(40ull); it0 += 1) {
    const i32 v1 = i32(it0);
#ifdef TI_LANES
    TI_WRITTEN_OUT
    for (i64 first = i64(1); first < i64(99); first += TI_LANES) {
    const i32 it2 = first;
    { ti_mask mask0 = ti_first_lanes(i64(99) - first);
      const i32 v3 = i32(it2 + (-1));
      const auto v4 = ti_load_lanes(mask0, &(b0 + (i64(v1) * 100 + i64(it2)))[-1]);
      const i32 v5 = i32(it2 + 1);
      const auto v6 = ti_load_lanes(mask0, &(b0 + (i64(v1) * 100 + i64(it2)))[1]);
      const ti_lanes<f32> v7 = v4 + v6;
      const ti_lanes<f32> v8 = v7 * ti_all(f32(f32(0.5)));
      ti_store_lanes(mask0, &(b1 + (i64(v1) * 100 + i64(it2)))[0], v8);
    } mask0_end:;
    }
#else
    for (i32 it2 = 1; it2 < 99; it2 += 1) {
      const i32 v3 = i32(it2 + (-1));
      const f32 v4 = (b0 + (i64(v1) * 100 + i64(it2)))[-1];
      const i32 v5 = i32(it2 + 1);
      const f32 v6 = (b0 + (i64(v1) * 100 + i64(it2)))[1];
      const f32 v7 = f32(v4 + v6);
      const f32 v8 = f32(v7 * f32(0.5));
      (b1 + (i64(v1) * 100 + i64(it2)))[0] = v8;
    }
#endif
    TI_SCALAR
    for (i32 it9 = 0; it9 < 2; it9 += 1) {
      const u1 v10 = u1(it9 < 1);
      const i32 v11 = i32(it9 + 98);
      const i32 v12 = i32(v10 ? it9 : v11);
      const i32 v13 = i32(v12 + (-1));
      const u1 v14 = u1(v13 < 0);
      const i32 v15 = i32(v12 + 99);
      const i32 v16 = i32(v14 ? v15 : v13);
      const i32 v17 = i32(v16);
      const f32 v18 = (b0 + (i64(v1) * 100 + i64(v17)))[0];
      const i32 v19 = i32(v12 + 1);
      const i32 v20 = i32(u32(v19) % u32(100));
      const f32 v21 = (b0 + (i64(v1) * 100 + i64(v20)))[0];
      const f32 v22 = f32(v18 + v21);
      const f32 v23 = f32(v22 * f32(0.5));
      (b1 + (i64(v1) * 100 + i64(v12)))[0] = v23;
    }
  }
}
TI_INLINE void k0_smooth_finish(f32* __restrict__ b0, f32* __restrict__ b1, i32 part, i32 parts) {

}
TI_INLINE i32 k0_smooth_parts(f32* b0, f32* b1, i32 part, i32 parts) {
  return 1;
}
TI_INLINE i32 k0_smooth_run(const k0_smooth_args* args, i32 part, i32 parts) {
  const bool first = part == TI_BEGIN;
  if (first) {
    parts = k0_smooth_parts(args->b0, args->b1, part, parts);
    if (parts > 1) return parts;
    part = 0;
  }
  if (part >= 0) k0_smooth_main(args->b0, args->b1, part, parts);
  if (first || part == TI_FINISH) k0_smooth_finish(args->b0, args->b1, part, parts);
  return 0;
}
TI_ENTRY(k0_smooth)
