
// Operations that are written once for both back ends. None of them traps or is undefined.
template <class T> struct ti_is_float { static constexpr bool value = false; };
template <> struct ti_is_float<f16> { static constexpr bool value = true; };
template <> struct ti_is_float<f32> { static constexpr bool value = true; };
template <> struct ti_is_float<f64> { static constexpr bool value = true; };

template <class T> TI_INLINE typename ti_word<(sizeof(T) > 4 ? 8 : 4)>::type ti_unsigned(T x) { return x; }
template <class T> TI_INLINE u32 ti_shift_count(T count) { return u32(count) & (sizeof(T) > 4 ? 63 : 31); }

template <class T> TI_INLINE T ti_abs(T x) { return x < 0 ? T(-ti_unsigned(x)) : x; }
template <class T> TI_INLINE T ti_min(T a, T b) { return a < b ? a : b; }
template <class T> TI_INLINE T ti_max(T a, T b) { return a > b ? a : b; }
template <class T> TI_INLINE T ti_shl(T a, T b) { return T(ti_unsigned(a) << ti_shift_count(b)); }
template <class T> TI_INLINE T ti_shr(T a, T b) { return T(a >> ti_shift_count(b)); }
template <class T> TI_INLINE T ti_popcnt(T x) { return T(ti_count_ones(typename ti_word<sizeof(T)>::type(x))); }
template <class T> TI_INLINE T ti_clz(T x) {
  return T(ti_leading_zeros(typename ti_word<sizeof(T)>::type(x)) - (64 - 8 * sizeof(T)));
}

template <class T> TI_INLINE T ti_quot(T a, T b) {
  if (T(-1) < T(0) && b == T(-1)) return T(-ti_unsigned(a));
  return b == 0 ? T(0) : T(a / b);
}

template <class T> TI_INLINE T ti_rem(T a, T b) {
  if constexpr (ti_is_float<T>::value) return T(ti_fmod(a, b));
  else return T(ti_unsigned(a) - ti_unsigned(ti_quot(a, b)) * ti_unsigned(b));
}

template <class T> TI_INLINE T ti_floordiv(T a, T b) {
  if constexpr (ti_is_float<T>::value) {
    return T(ti_floor(ti_ieee_div(a, b)));
  } else {
    const T left = ti_rem(a, b);
    return T(ti_quot(a, b) - (b != 0 && left != 0 && (left < 0) != (b < 0)));
  }
}

template <class T> TI_INLINE T ti_mod(T a, T b) {
  if constexpr (ti_is_float<T>::value) {
    const T left = T(a - b * ti_floordiv(a, b));  // a quotient that was rounded up leaves a little of the wrong sign
    const auto zero = ti_unseen(decltype(+left)(0));
    return (left < zero && b > 0) || (left > zero && b < 0) ? T(0) : left;
  } else {
    const T left = ti_rem(a, b);
    return left != 0 && (left < 0) != (b < 0) ? T(left + b) : left;
  }
}

template <class T> TI_INLINE T ti_pow(T base, T exponent) {
  if (exponent < 0) return base == T(1) || base == T(-1) ? (exponent & 1 ? base : T(1)) : T(0);
  auto result = ti_unsigned(T(1)), factor = ti_unsigned(base);
  for (auto left = ti_unsigned(exponent); left; left >>= 1, factor *= factor)
    if (left & 1) result *= factor;
  return T(result);
}

#define TI_COMBINE(name, code) \
  template <class T> TI_MEMBER T ti_op_##name::operator()(T a, T b) const { code }
#define TI_WRAPPING(op) \
  if constexpr (ti_is_float<T>::value) return T(a op b); else return T(ti_unsigned(a) op ti_unsigned(b));
TI_COMBINE(add, TI_WRAPPING(+))
TI_COMBINE(mul, TI_WRAPPING(*))
TI_COMBINE(min, return T(ti_min(a, b));)
TI_COMBINE(max, return T(ti_max(a, b));)
TI_COMBINE(and, return T(a & b);)
TI_COMBINE(or, return T(a | b);)
TI_COMBINE(xor, return T(a ^ b);)

template <class T> struct ti_op_fma {
  T factor;
  TI_MEMBER T operator()(T before, T other) const { return ti_fma(factor, other, before); }
};

template <class Op, class T> TI_INLINE T ti_update(Op op, T* place, T value) {
  const T before = *place;
  *place = op(before, value);
  return before;
}

