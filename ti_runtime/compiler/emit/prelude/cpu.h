
#define TI_ENTRY extern "C" __attribute__((visibility("default")))
#define TI_STEPS
enum { TI_BEGIN = -1, TI_FINISH = -2 };

// Makes the compiler store what it has computed, and load it anew.
TI_INLINE void ti_fence(void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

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

TI_BUILTIN1(sin) TI_BUILTIN1(cos) TI_BUILTIN1(tan) TI_BUILTIN1(asin) TI_BUILTIN1(acos) TI_BUILTIN1(tanh)
TI_BUILTIN1(exp) TI_BUILTIN1(log) TI_BUILTIN2(pow) TI_BUILTIN2(atan2)
TI_MATH1(abs, __builtin_fabsf, __builtin_fabs)
TI_MATH1(rsqrt, 1.0f / __builtin_sqrtf, 1.0 / __builtin_sqrt)

// As fmin and fmax, which ignore a NaN, but without a call that would stop vectorisation.
#define TI_LESSER(a, b) ((a < b) | (b != b) ? a : b)
#define TI_GREATER(a, b) ((a > b) | (b != b) ? a : b)
#define TI_QUOTIENT(a, b) (a / b)
TI_MATH2(min, TI_LESSER, TI_LESSER)
TI_MATH2(max, TI_GREATER, TI_GREATER)
TI_MATH2(ieee_div, TI_QUOTIENT, TI_QUOTIENT)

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
