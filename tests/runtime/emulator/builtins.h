// CUDA's keywords and built-in functions, for the host. The real prelude follows this, as compiler.py translates it.
#define __CUDACC__
#define __device__
#define __global__ __attribute__((noinline))
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __restrict__  // the host's compiler would move accesses across a barrier
#define __shared__ static __attribute__((section("shared_memory")))
#define __isGlobal(pointer) true
#define memcpy __builtin_memcpy

using emulator::blockDim, emulator::blockIdx, emulator::gridDim, emulator::threadIdx;

struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

// The compiler checks the alignment of every access but the copy of a struct. So compiler.py puts a cast to this inside
// each cast to a pointer to a vector.
template <class T> struct emulated_aligned {
  T* place;
  emulated_aligned(const void* address) : place((T*)address) {
    if (emulator::Word(address) % sizeof(T)) __builtin_trap();
  }
  operator T*() const { return place; }
};

template <class T> static T __ldg(const T* place) { return *emulated_aligned<T>(place); }

// Barriers, shuffles and votes.
namespace emulator {

static unsigned lane() { return threadIdx.x % WARP; }

// A lane whose source lies outside the warp keeps its own value.
template <class T> static auto shuffle(unsigned mask, T own, unsigned source, int line) {
  auto value = +own;  // CUDA shuffles nothing narrower than an int
  Word offer = 0;
  memcpy(&offer, &value, sizeof value);
  const Word* offers = meet_warp(mask, offer, line);
  if (source < WARP) memcpy(&value, &offers[source], sizeof value);
  return value;
}

static unsigned ballot(unsigned mask, bool vote, int line) {
  const Word* votes = meet_warp(mask, vote, line);
  unsigned bits = 0;
  for (int lane = 0; lane < WARP; lane++) bits |= votes[lane] << lane;
  return bits;
}

static unsigned match(unsigned mask, unsigned own, int line) {
  const Word* offers = meet_warp(mask, own, line);
  unsigned bits = 0;
  for (int lane = 0; lane < WARP; lane++) bits |= unsigned(offers[lane] == own) << lane;
  return bits;
}

static unsigned mask_or_all(unsigned mask = ~0u) { return mask; }

}  // namespace emulator

#define __syncthreads() void(emulator::meet_block(false, __LINE__))
#define __syncthreads_or(vote) int(emulator::meet_block(vote, __LINE__) != 0)
#define __syncthreads_and(vote) int(emulator::meet_block(!(vote), __LINE__) == 0)
#define __syncthreads_count(vote) int(emulator::meet_block(vote, __LINE__))
#define __syncwarp(...) void(emulator::meet_warp(emulator::mask_or_all(__VA_ARGS__), 0, __LINE__))
#define __activemask() __ballot_sync(~0u, true)
#define __match_any_sync(mask, own) emulator::match(mask, own, __LINE__)
#define __match_all_sync(mask, own, agree) ((*(agree) = __match_any_sync(mask, own) == ~0u) ? ~0u : 0u)
#define __uni_sync(mask, vote) int(__ballot_sync(mask, vote) + 1 <= 1u)
#define __shfl_sync(mask, own, source) emulator::shuffle(mask, own, unsigned(source) % emulator::WARP, __LINE__)
#define __shfl_up_sync(mask, own, distance) emulator::shuffle(mask, own, emulator::lane() - (distance), __LINE__)
#define __shfl_down_sync(mask, own, distance) emulator::shuffle(mask, own, emulator::lane() + (distance), __LINE__)
#define __shfl_xor_sync(mask, own, flips) emulator::shuffle(mask, own, emulator::lane() ^ (flips), __LINE__)
#define __ballot_sync(mask, vote) emulator::ballot(mask, vote, __LINE__)
#define __any_sync(mask, vote) int(__ballot_sync(mask, vote) != 0)
#define __all_sync(mask, vote) int(__ballot_sync(mask, vote) == ~0u)
static void __threadfence() {}
static void __threadfence_block() {}

// Atomics. At any other store, the scheduler may let other blocks run first.
#define EMULATED_INDIVISIBLE __attribute__((noinline, no_sanitize("coverage"))) static
#define EMULATED_ATOMIC(name, after)                                  \
  template <class T> EMULATED_INDIVISIBLE T name(T* place, T value) { \
    const T before = *emulated_aligned<T>(place);                     \
    *place = after;                                                   \
    return before;                                                    \
  }
static float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
static float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
EMULATED_ATOMIC(atomicAdd, before + value)
EMULATED_ATOMIC(atomicExch, value)
EMULATED_ATOMIC(atomicAnd, before & value)
EMULATED_ATOMIC(atomicOr, before | value)
EMULATED_ATOMIC(atomicXor, before ^ value)
EMULATED_ATOMIC(atomicMin, value < before ? value : before)
EMULATED_ATOMIC(atomicMax, value > before ? value : before)
EMULATED_INDIVISIBLE unsigned atomicInc(unsigned* ticket, unsigned last) {
  const unsigned before = *ticket;
  *ticket = before >= last ? 0 : before + 1;
  emulator::after_ticket();
  return before;
}
template <class T> EMULATED_INDIVISIBLE T atomicCAS(T* place, T expected, T value) {
  const T before = *place;
  if (before == expected) *place = value;
  return before;
}

// Arithmetic. The functions of the math library are the host's.
#define EMULATED_LIBM1(name) extern "C" float name##f(float); extern "C" double name(double);
#define EMULATED_LIBM2(name) extern "C" float name##f(float, float); extern "C" double name(double, double);
EMULATED_LIBM1(sqrt) EMULATED_LIBM1(sin) EMULATED_LIBM1(cos) EMULATED_LIBM1(tan) EMULATED_LIBM1(asin)
EMULATED_LIBM1(acos) EMULATED_LIBM1(tanh) EMULATED_LIBM1(exp) EMULATED_LIBM1(log) EMULATED_LIBM1(floor)
EMULATED_LIBM1(ceil) EMULATED_LIBM1(round) EMULATED_LIBM1(fabs)
EMULATED_LIBM2(pow) EMULATED_LIBM2(atan2) EMULATED_LIBM2(fmod) EMULATED_LIBM2(fmin) EMULATED_LIBM2(fmax)
static float rsqrtf(float x) { return 1 / sqrtf(x); }
static double rsqrt(double x) { return 1 / sqrt(x); }

// An operation that names its rounding never fuses with another.
template <class T> static T emulated_rounded(T x) {
  const volatile T stored = x;
  return stored;
}
#define EMULATED_ROUNDED(T, name, op) \
  static T name(T a, T b) { return emulated_rounded(emulated_rounded(a) op emulated_rounded(b)); }
EMULATED_ROUNDED(float, __fadd_rn, +) EMULATED_ROUNDED(double, __dadd_rn, +)
EMULATED_ROUNDED(float, __fsub_rn, -) EMULATED_ROUNDED(double, __dsub_rn, -)
EMULATED_ROUNDED(float, __fmul_rn, *) EMULATED_ROUNDED(double, __dmul_rn, *)
EMULATED_ROUNDED(float, __fdiv_rn, /) EMULATED_ROUNDED(double, __ddiv_rn, /)
static float __fmaf_rn(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
static double __fma_rn(double a, double b, double c) { return __builtin_fma(a, b, c); }
static int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
static int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

static unsigned long __cvta_generic_to_shared(const void* pointer) { return (unsigned long)pointer; }
static unsigned long __cvta_generic_to_global(const void* pointer) { return (unsigned long)pointer; }

// compiler.py turns each line of PTX into a call of the function of its name, on its outputs and then its inputs.
namespace ptx {
static void cvt_rn_f16_f32(unsigned short& bits, float x) { bits = __builtin_bit_cast(unsigned short, _Float16(x)); }
static void cvt_f32_f16(float& x, unsigned short bits) { x = __builtin_bit_cast(_Float16, bits); }
static void sqrt_approx_ftz_f32(float& x) { x = sqrtf(fabsf(x) < 0x1p-126f ? x * 0 : x); }
static void rsqrt_approx_ftz_f32(float& x) { x = rsqrtf(fabsf(x) < 0x1p-126f ? x * 0 : x); }
static void mov_u32_smid(unsigned& processor) { processor = 0; }
static void griddepcontrol_wait() { emulator::await_predecessor(); }
static void griddepcontrol_launch_dependents() {}
// A row is added at once, so there is nothing to wait for.
static void fence_proxy_async_shared_cta() {}
static void cp_async_bulk_commit_group() {}
static void cp_async_bulk_wait_group() {}
static void cp_async_bulk_wait_group_read() {}
static void cp_reduce_async_bulk_global_shared_cta_bulk_group_add_f32(unsigned long to, unsigned long from, int bytes) {
  if ((to | from | bytes) % 16) __builtin_trap();
  for (int k = 0; k < bytes / 4; k++) atomicAdd((float*)to + k, ((const float*)from)[k]);
}
}  // namespace ptx

// The linker marks the ends of the section. The one byte makes sure that there is such a section.
__shared__ __attribute__((used, retain)) char emulated_shared_byte;
extern "C" __attribute__((visibility("hidden"))) char __start_shared_memory[], __stop_shared_memory[];

template <class Parameter> static void emulated_call(void (*kernel)(Parameter), const void* parameter) {
  kernel(*(const Parameter*)parameter);
}
#define EMULATED_KERNEL(name, most_threads)                                        \
  extern "C" const emulator::Kernel emulated_##name = {                            \
      [](const void* parameter) { emulated_call(name, parameter); }, most_threads, \
      __start_shared_memory, __stop_shared_memory};
