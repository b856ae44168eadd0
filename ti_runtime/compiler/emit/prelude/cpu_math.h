
// The compiler is told not to know the C library's functions: on a constant operand it would round otherwise.
#define TI_PURE extern "C" __attribute__((const, nothrow))
#define TI_DECLARE1(name) TI_PURE f32 name##f(f32); TI_PURE f64 name(f64);
#define TI_DECLARE2(name) TI_PURE f32 name##f(f32, f32); TI_PURE f64 name(f64, f64);
TI_DECLARE1(sin) TI_DECLARE1(cos) TI_DECLARE1(tan) TI_DECLARE1(asin) TI_DECLARE1(acos) TI_DECLARE1(tanh)
TI_DECLARE1(exp) TI_DECLARE1(log) TI_DECLARE2(pow) TI_DECLARE2(atan2)

#if !defined(TI_FAST_MATH) || !defined(TI_HAS_FMA)
#define TI_LIBM1(name) TI_MATH1(name, name##f, name)
TI_LIBM1(sin) TI_LIBM1(cos) TI_LIBM1(tan) TI_LIBM1(asin) TI_LIBM1(acos) TI_LIBM1(tanh) TI_LIBM1(exp) TI_LIBM1(log)
TI_MATH2(pow, powf, pow) TI_MATH2(atan2, atan2f, atan2)
template <bool Cosine, class V> TI_INLINE V ti_sinusoids(V x) {
  for (u32 lane = 0; lane < sizeof x / sizeof(f64); lane++) x[lane] = Cosine ? cos(x[lane]) : sin(x[lane]);
  return x;
}
#else
// The transcendental functions under fast_math. They are plain arithmetic without branches, so a loop that uses them
// vectorises, and gives the same bits in its vectors as in its leftovers. A vector library's functions do not.
// Each reduces its argument to a small range, and sums enough of the Taylor series there.
template <class T> struct ti_format;
template <> struct ti_format<f32> {
  typedef i32 Bits;
  static constexpr int fraction = 23, bias = 127, exp_terms = 6, log_terms = 4, atan_terms = 8;
  static constexpr f32 exp_limit = 105, ln2_rest = -0x1.05c610p-29f;
};
template <> struct ti_format<f64> {
  typedef i64 Bits;
  static constexpr int fraction = 52, bias = 1023, exp_terms = 12, log_terms = 10, atan_terms = 20;
  static constexpr f64 exp_limit = 747, ln2_rest = 0x1.abc9e3b39803fp-56;
};
constexpr f64 TI_PI = 0x1.921fb54442d18p+1, TI_LN2 = 0x1.62e42fefa39efp-1, TI_SQRT2 = 0x1.6a09e667f3bcdp+0;

#define TI_GENERIC template <class T, class Format = ti_format<T>, class Bits = typename Format::Bits> TI_INLINE
TI_GENERIC Bits ti_bits(T x) { return ti_bit_cast<Bits>(x); }
TI_GENERIC T ti_two_to(typename Format::Bits k) { return ti_bit_cast<T>(Bits(u64(k + Format::bias) << Format::fraction)); }
// Added to a number, it rounds that to an integer, which the last bits of the sum then hold.
TI_GENERIC T ti_rounder() { return T(3ll << (Format::fraction - 1)); }
TI_MATH2(copysign, __builtin_copysignf, __builtin_copysign)

constexpr f64 ti_factorial(int n) { return n < 2 ? 1 : n * ti_factorial(n - 1); }
constexpr f64 ti_exp_term(int k) { return 1 / ti_factorial(k + 2); }
constexpr f64 ti_sin_term(int k) { return 1 / ti_factorial(2 * k + 3); }
constexpr f64 ti_cos_term(int k) { return 1 / ti_factorial(2 * k + 2); }
constexpr f64 ti_odd_term(int k) { return 1.0 / (2 * k + 3); }

template <f64 Term(int), int Count, int K = 0, class T> TI_INLINE T ti_series(T x) {
  constexpr T term = T(Term(K));
  if constexpr (K + 1 == Count) return term;
  else return ti_fma(ti_series<Term, Count, K + 1>(x), x, term);
}

// Sets k, and gives the q for which e^x = 2^k (1 + q).
TI_GENERIC T ti_split_exp(T x, Bits& k) {
  const T rounded = ti_fma(x, T(1 / TI_LN2), ti_rounder<T>()), whole = rounded - ti_rounder<T>();
  const T r = ti_fma(whole, -Format::ln2_rest, ti_fma(whole, T(-TI_LN2), x));
  k = Bits(u64(ti_bits(rounded)) - ti_bits(ti_rounder<T>()));
  return ti_fma(r * r, ti_series<ti_exp_term, Format::exp_terms>(r), r);
}

TI_GENERIC T ti_own_exp(T x) {
  x = x > Format::exp_limit ? Format::exp_limit : x;
  x = x < -Format::exp_limit ? -Format::exp_limit : x;
  Bits k;
  const T q = ti_split_exp(x, k);
  const T root = ti_two_to<T>(k >> 1);
  return ti_fma(q, root, root) * ti_two_to<T>(k - (k >> 1));  // 2^k itself may be out of range
}

TI_GENERIC T ti_own_tanh(T x) {
  Bits k;
  const T q = ti_split_exp(ti_abs(x) > 20 ? T(40) : 2 * ti_abs(x), k), scale = ti_two_to<T>(k);
  const T less_one = ti_fma(scale, q, scale - 1);
  return ti_copysign(less_one / (less_one + 2), x);
}

// With x = 2^k (1 + f) and s = f / (2 + f), log(1 + f) is 2 atanh(s).
TI_GENERIC T ti_own_log(T x) {
  const bool subnormal = x < ti_two_to<T>(1 - Format::bias);
  const Bits bits = ti_bits(ti_abs(x * (subnormal ? T(0x1p60) : T(1))));
  const Bits k = (bits - ti_bits(T(TI_SQRT2 / 2))) >> Format::fraction;
  const T f = ti_bit_cast<T>(Bits(bits - (u64(k) << Format::fraction))) - 1, s = f / (2 + f);
  const T whole = ti_bit_cast<T>(ti_bits(ti_rounder<T>()) + k) - ti_rounder<T>() - (subnormal ? T(60) : T(0));
  const T near_one = ti_fma(s, ti_fma(2 * s * s, ti_series<ti_odd_term, Format::log_terms>(s * s), -f), f);
  const T usual = ti_fma(whole, T(TI_LN2), ti_fma(whole, Format::ln2_rest, near_one));
  return (x > 0) & (x < ti_inf()) ? usual : x == 0 ? T(-ti_inf()) : x < 0 ? T(ti_nan()) : x;
}

TI_GENERIC T ti_own_atan2(T y, T x) {
  const bool steep = ti_abs(y) > ti_abs(x);
  const T shorter = steep ? ti_abs(x) : ti_abs(y), longer = steep ? ti_abs(y) : ti_abs(x);
  const T slope = shorter == longer ? T(longer == 0 ? 0 : 1) : shorter / longer;
  const bool far = slope > T(TI_SQRT2 - 1);  // then measure from the diagonal
  const T t = (far ? slope - 1 : slope) / (far ? slope + 1 : T(1)), square = -t * t;
  T angle = ti_fma(t * square, ti_series<ti_odd_term, Format::atan_terms>(square), t) + T(far ? TI_PI / 4 : 0);
  angle = steep ? T(TI_PI / 2) - angle : angle;
  return ti_copysign(ti_bits(x) < 0 ? T(TI_PI) - angle : angle, y);
}

TI_GENERIC T ti_own_asin(T x) { return ti_own_atan2(x, ti_sqrt(ti_fma(-x, x, T(1)))); }
TI_GENERIC T ti_own_acos(T x) { return ti_own_atan2(ti_sqrt(ti_fma(-x, x, T(1))), x); }

// For x >= 0. A large x is a multiple of a large power of two, so the first bits of 1 / pi would
// only add whole periods. Leaving them out makes two f64 enough for any f32.
template <bool Cosine> TI_INLINE f32 ti_sinusoid(f32 x) {
  const f64 high = x < 0x1p50f ? 0x1.45f306dc9c883p-2 : x < 0x1p76f ? 0x1.b9391054a7f0ap-27
                 : x < 0x1p102f ? 0x1.529fc2757d1f5p-53 : 0x1.d5f47d4d37703p-79;
  const f64 low = x < 0x1p50f ? -0x1.6b01ec5417056p-56 : x < 0x1p76f ? -0x1.505c1596447e5p-82
                : x < 0x1p102f ? 0x1.a6ee06db14acdp-108 : 0x1.b6295993c4390p-133;
  const f64 rounder = ti_rounder<f64>(), wide = x;
  const f64 rounded = Cosine ? ti_fma(wide, high, 0.5) + rounder : ti_fma(wide, high, rounder);
  const f64 nearest_root = Cosine ? rounded - rounder - 0.5 : rounded - rounder;  // in units of pi
  const f32 r = f32(ti_fma(wide, low, ti_fma(wide, high, -nearest_root)) * TI_PI), square = -r * r;
  const f32 sine = ti_fma(r * square, ti_series<ti_sin_term, 6>(square), r);
  return ti_bit_cast<f32>(ti_bit_cast<u32>(sine) ^ u32(ti_bits(rounded)) << 31);
}

TI_INLINE f32 ti_own_sin(f32 x) { return ti_copysign(1.0f, x) * ti_sinusoid<false>(ti_abs(x)); }
TI_INLINE f32 ti_own_cos(f32 x) { return ti_sinusoid<true>(ti_abs(x)); }
TI_INLINE f32 ti_own_tan(f32 x) { return ti_own_sin(x) / ti_own_cos(x); }

TI_INLINE f32 ti_own_pow(f32 x, f32 y) {
  const f32 usual = f32(ti_own_exp(y * ti_own_log(f64(ti_abs(x)))));
  const f32 size = (y == 0) | (x == 1) | ((x == -1) & (y == y)) ? 1 : usual;
  const bool whole = ti_floor(y) == y, odd = whole & (2 * ti_floor(y / 2) != y);
  return odd ? ti_copysign(size, x) : !whole & (x < 0) & (x > -ti_inf()) ? ti_nan() : size;
}

// Three f64 hold enough of pi / 2 for an x that is not far. Others go to the C library. That takes a branch, so only
// a loop in lockstep has these in vectors: see `ti_sinusoids`.
TI_INLINE bool ti_is_far(f64 x) { return !(ti_abs(x) < 0x1p40); }
template <bool Cosine> TI_INLINE f64 ti_near_sinusoid(f64 x) {
  const f64 rounded = ti_fma(ti_abs(x), 2 / TI_PI, ti_rounder<f64>()), whole = rounded - ti_rounder<f64>();
  const f64 coarse = ti_fma(whole, -TI_PI / 2, ti_abs(x));
  const f64 r = ti_fma(whole, 0x1.f1976b7ed8fbcp-110, ti_fma(whole, -0x1.1a62633145c07p-54, coarse)), square = -r * r;
  const f64 sine = ti_fma(r * square, ti_series<ti_sin_term, 8>(square), r);
  const f64 cosine = ti_fma(square, ti_series<ti_cos_term, 8>(square), 1.0);
  const u64 quadrant = u64(ti_bits(rounded)) + Cosine, sign = Cosine ? 0 : ti_bit_cast<u64>(x) >> 63;
  return ti_bit_cast<f64>(ti_bit_cast<u64>(quadrant & 1 ? cosine : sine) ^ (quadrant >> 1 ^ sign) << 63);
}
TI_INLINE f64 ti_own_sin(f64 x) { return ti_is_far(x) ? sin(x) : ti_near_sinusoid<false>(x); }
TI_INLINE f64 ti_own_cos(f64 x) { return ti_is_far(x) ? cos(x) : ti_near_sinusoid<true>(x); }

template <bool Cosine, class V> TI_INLINE V ti_sinusoids(V x) {
  constexpr int count = sizeof x / sizeof(f64);
  alignas(V) f64 given[count], found[count];
  __builtin_memcpy(given, &x, sizeof x);
  i64 has_far = 0;
  TI_ROLLED for (int lane = 0; lane < count; lane++)
    found[lane] = ti_near_sinusoid<Cosine>(given[lane]), has_far |= ti_is_far(given[lane]);
  if (has_far) {
    TI_SCALAR for (int lane = 0; lane < count; lane++) found[lane] = Cosine ? ti_own_cos(given[lane]) : ti_own_sin(given[lane]);
  }
  __builtin_memcpy(&x, found, sizeof x);
  return x;
}

// In f64 these two stay with the C library.
TI_MATH1(tan, ti_own_tan, tan) TI_MATH2(pow, ti_own_pow, pow)
#define TI_OWN(name) TI_MATH1(name, ti_own_##name, ti_own_##name)
TI_OWN(sin) TI_OWN(cos) TI_OWN(exp) TI_OWN(log) TI_OWN(tanh) TI_OWN(asin) TI_OWN(acos)
TI_MATH2(atan2, ti_own_atan2, ti_own_atan2)
#endif
