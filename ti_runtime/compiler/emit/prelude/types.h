// The prelude includes no standard header: those would double the time of a compilation.
typedef bool u1;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#ifdef __CUDACC__
#define TI_MEMBER __device__ __forceinline__
#else
#define TI_MEMBER inline __attribute__((always_inline))  // a call would stop vectorisation
#endif
#define TI_INLINE static TI_MEMBER

template <class To, class From> TI_INLINE To ti_bit_cast(From from) {
  To to;
#ifdef __CUDACC__
  memcpy(&to, &from, sizeof to);
#else
  __builtin_memcpy(&to, &from, sizeof to);
#endif
  return to;
}
// Any byte but 0 is true, as in NumPy. C++ takes it for granted that a bool in memory is 0 or 1.
template <> TI_MEMBER u1 ti_bit_cast<u1, u8>(u8 from) { return from != 0; }

TI_INLINE f32 ti_inf() { return ti_bit_cast<f32>(0x7f800000u); }
TI_INLINE f32 ti_nan() { return ti_bit_cast<f32>(0x7fc00000u); }

// Arithmetic on f16 is done in f32 and rounded after each operation.
TI_INLINE u16 ti_narrow(f32 x);
TI_INLINE f32 ti_widen(u16 bits);
struct f16 {
  u16 bits;
  f16() = default;
  template <class T> TI_MEMBER explicit f16(T x) : bits(ti_narrow(f32(x))) {}
  TI_MEMBER explicit f16(f64 x) {  // towards zero, with a last bit that says "inexact", so as not to round twice
    const f32 near = f32(x);
    const u32 short_of = ti_bit_cast<u32>(near) - (x < 0 ? near < x : near > x);
    bits = ti_narrow(near == x || x != x ? near : ti_bit_cast<f32>(short_of | 1));
  }
  TI_MEMBER operator f32() const { return ti_widen(bits); }
};

// Defines one function of the math library for each float type.
#define TI_MATH1(name, single, twice)                  \
  TI_INLINE f32 ti_##name(f32 x) { return single(x); } \
  TI_INLINE f64 ti_##name(f64 x) { return twice(x); }  \
  TI_INLINE f32 ti_##name(f16 x) { return single(f32(x)); }
#define TI_MATH2(name, single, twice)                            \
  TI_INLINE f32 ti_##name(f32 x, f32 y) { return single(x, y); } \
  TI_INLINE f64 ti_##name(f64 x, f64 y) { return twice(x, y); }  \
  TI_INLINE f32 ti_##name(f16 x, f16 y) { return single(f32(x), f32(y)); }

// The operations of atomics and reductions. common.h defines them.
#define TI_COMBINER(name) \
  struct ti_op_##name { template <class T> TI_MEMBER T operator()(T a, T b) const; };
TI_COMBINER(add) TI_COMBINER(mul) TI_COMBINER(min) TI_COMBINER(max) TI_COMBINER(and) TI_COMBINER(or) TI_COMBINER(xor)

template <int Bytes> struct ti_word;
template <> struct ti_word<1> { typedef u8 type; };
template <> struct ti_word<2> { typedef u16 type; };
template <> struct ti_word<4> { typedef u32 type; };
template <> struct ti_word<8> { typedef u64 type; };
