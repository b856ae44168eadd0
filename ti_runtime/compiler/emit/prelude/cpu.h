
#ifdef __clang__
#define TI_ROLLED _Pragma("clang loop unroll(disable)")
#define TI_UNROLLED _Pragma("clang loop interleave_count(2)")
#define TI_SCALAR _Pragma("clang loop unroll(disable) vectorize(disable)")
#else
#define TI_ROLLED
#define TI_UNROLLED
#define TI_SCALAR
#endif
enum { TI_BEGIN = -1, TI_FINISH = -2 };

#define TI_EXPORT extern "C" __attribute__((visibility("default")))
#define TI_SIGNATURE(name, task) i32 name(const task##_args* args, i32 part, i32 parts)
#ifdef TI_FMA_AT_RUN_TIME
// Code for any x86-64 has each task twice. The form for a processor without FMA gets the same bits from the C library.
static const bool ti_has_fma = [] {
  u32 leaf = 1, unused, features, more;
  asm("cpuid" : "+a"(leaf), "=b"(unused), "=c"(features), "=d"(more));
  const u32 needed = 1 << 12 | 1 << 27 | 1 << 28;  // FMA, XGETBV and AVX
  if ((features & needed) != needed) return false;
  u32 saved;
  asm volatile("xgetbv" : "=a"(saved), "=d"(more) : "c"(0));
  return (saved & 6) == 6;  // the system saves the wide registers
}();
#define TI_ENTRY(task)                                                                                        \
  __attribute__((target("fma"))) static TI_SIGNATURE(task##_fma, task) { return task##_run(args, part, parts); } \
  TI_EXPORT TI_SIGNATURE(task, task) { return ti_has_fma ? task##_fma(args, part, parts) : task##_run(args, part, parts); }
#else
#define TI_ENTRY(task) TI_EXPORT TI_SIGNATURE(task, task) { return task##_run(args, part, parts); }
#endif

#if defined(__x86_64__) && !defined(__FMA__) && !defined(TI_FMA_AT_RUN_TIME)
template <class T> TI_INLINE T ti_fma(T a, T b, T c) { return a * b + c; }  // the C library's takes far longer
#else
#define TI_HAS_FMA
TI_INLINE f32 ti_fma(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
TI_INLINE f64 ti_fma(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }
#endif

// Rounds to nearest even. Adding 0.5 makes the processor do that for results too small to be normal.
TI_INLINE u16 ti_narrow(f32 x) {
  const u32 bits = ti_bit_cast<u32>(x), sign = bits >> 16 & 0x8000, size = bits & 0x7fffffff;
  if (size > 0x7f800000) return sign | 0x7e00;
  if (size >= 0x47800000) return sign | 0x7c00;
  if (size < 0x38800000) return sign | (ti_bit_cast<u32>(ti_bit_cast<f32>(size) + 0.5f) - 0x3f000000);
  return sign | (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
}

TI_INLINE f32 ti_widen(u16 bits) {
  const u32 sign = u32(bits & 0x8000) << 16, size = bits & 0x7fff;
  if (size < 0x400) return ti_bit_cast<f32>(sign | ti_bit_cast<u32>(f32(size) * 0x1p-24f));
  return ti_bit_cast<f32>(sign | ((size << 13) + (size >= 0x7c00 ? 0x70000000 : 0x38000000)));
}

#define TI_BUILTIN1(name) TI_MATH1(name, __builtin_##name##f, __builtin_##name)
#define TI_BUILTIN2(name) TI_MATH2(name, __builtin_##name##f, __builtin_##name)
TI_BUILTIN1(sqrt) TI_BUILTIN1(floor) TI_BUILTIN1(ceil) TI_BUILTIN1(round) TI_BUILTIN2(fmod)

TI_MATH1(abs, __builtin_fabsf, __builtin_fabs)
TI_MATH1(rsqrt, 1.0f / __builtin_sqrtf, 1.0 / __builtin_sqrt)

// A bound that the optimiser cannot see (clamps.py says why). Unlike an asm, a weak constant lets loops be vectorised.
extern const f32 ti_weak_zero __attribute__((weak, visibility("hidden"))) = 0;
template <class T> TI_INLINE T ti_unseen(T bound) { return T(bound + ti_weak_zero); }

// As fmin and fmax, which ignore a NaN, but without a call that would stop vectorisation.
#define TI_LESSER(a, b) ((a < b) | (b != b) ? a : b)
#define TI_GREATER(a, b) ((a > b) | (b != b) ? a : b)
#define TI_QUOTIENT(a, b) (a / b)
TI_MATH2(min, TI_LESSER, TI_LESSER)
TI_MATH2(max, TI_GREATER, TI_GREATER)
TI_MATH2(ieee_div, TI_QUOTIENT, TI_QUOTIENT)

// Combines partial sums or products by folding the upper half onto the lower, until one is left.
template <class Op, int Count, class T> TI_INLINE void ti_fold(const T* slots, T& total) {
  typedef T Half __attribute__((vector_size(Count / 2 * sizeof(T))));
  Half lower, upper;
  __builtin_memcpy(&lower, slots, sizeof lower);
  __builtin_memcpy(&upper, slots + Count / 2, sizeof upper);
  lower = __is_same(Op, ti_op_add) ? lower + upper : lower * upper;
  if constexpr (Count == 2) total = lower[0];
  else ti_fold<Op, Count / 2>((const T*)&lower, total);
}

TI_INLINE i32 ti_count_ones(u64 x) { return __builtin_popcountll(x); }
TI_INLINE i32 ti_leading_zeros(u64 x) { return x ? __builtin_clzll(x) : 64; }

template <class Op, class T> TI_INLINE T ti_atomic(Op op, T* place, T value) {
  typedef typename ti_word<sizeof(T)>::type __attribute__((may_alias)) Word;
  Word seen = __atomic_load_n((Word*)place, __ATOMIC_RELAXED);
  for (;;) {
    const T before = ti_bit_cast<T>(seen);
    const Word after = ti_bit_cast<typename ti_word<sizeof(T)>::type>(op(before, value));
    if (after == seen || __atomic_compare_exchange_n((Word*)place, &seen, after, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
      return before;
  }
}

#define TI_FETCH_ADD(T) \
  TI_INLINE T ti_atomic(ti_op_add, T* place, T value) { return __atomic_fetch_add(place, value, __ATOMIC_RELAXED); }
TI_FETCH_ADD(i32) TI_FETCH_ADD(u32) TI_FETCH_ADD(i64) TI_FETCH_ADD(u64)
