
#define TI_ROLLED _Pragma("unroll 1")
#define TI_UNROLLED _Pragma("unroll 16")

TI_INLINE u16 ti_narrow(f32 x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

TI_INLINE f32 ti_widen(u16 bits) {
  f32 x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

// One instruction, where rsqrtf spends three more on operands too small to be normal.
TI_INLINE f32 ti_fast_rsqrt(f32 x) {
#ifdef TI_FAST_MATH
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return rsqrtf(x);
#endif
}

TI_INLINE f32 ti_quick_sqrt(f32 x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

#define TI_LIBRARY1(name) TI_MATH1(name, name##f, name)
#define TI_LIBRARY2(name) TI_MATH2(name, name##f, name)
TI_LIBRARY1(sqrt) TI_LIBRARY1(sin) TI_LIBRARY1(cos) TI_LIBRARY1(tan) TI_LIBRARY1(asin) TI_LIBRARY1(acos)
TI_LIBRARY1(tanh) TI_LIBRARY1(exp) TI_LIBRARY1(log) TI_LIBRARY1(floor) TI_LIBRARY1(ceil) TI_LIBRARY1(round)
TI_LIBRARY2(pow) TI_LIBRARY2(atan2) TI_LIBRARY2(fmod)
TI_MATH1(abs, fabsf, fabs)
TI_MATH1(rsqrt, ti_fast_rsqrt, rsqrt)
TI_MATH2(min, fminf, fmin)
TI_MATH2(max, fmaxf, fmax)
TI_MATH2(ieee_div, __fdiv_rn, __ddiv_rn)
TI_INLINE f32 ti_fma(f32 a, f32 b, f32 c) { return __fmaf_rn(a, b, c); }
TI_INLINE f64 ti_fma(f64 a, f64 b, f64 c) { return __fma_rn(a, b, c); }

// Every grid has one layer, which the compiler does not know.
template <class T> TI_INLINE T ti_opaque(T x) {
  typedef typename ti_word<sizeof(T)>::type Bits;
  return ti_bit_cast<T>(Bits(ti_bit_cast<Bits>(x) + (gridDim.z - 1)));
}

// The assembler's 16-bit neg and abs do not wrap at the least value. This keeps 32-bit arithmetic from being narrowed.
TI_INLINE i32 ti_keep_wide(i32 x) {
  asm("" : "+r"(x));
  return x;
}

// A bound that the optimiser cannot see (clamps.py says why). The assembler makes an immediate of it again.
TI_INLINE f32 ti_unseen(f32 bound) {
  asm("" : "+f"(bound));
  return bound;
}

TI_INLINE f64 ti_unseen(f64 bound) {
  asm("" : "+d"(bound));
  return bound;
}

// Ends a basic block, by a loop of one turn that the compiler cannot see through.
TI_INLINE void ti_cut() {
  u32 processor;
  do asm volatile("mov.u32 %0, %%smid;" : "=r"(processor) : : "memory");
  while (processor == ~0u);
}

TI_INLINE i32 ti_count_ones(u64 x) { return __popcll(x); }
TI_INLINE i32 ti_leading_zeros(u64 x) { return __clzll(x); }

// Compare-and-swap on the word that holds the place; allocations are padded to whole words.
template <class Op, class T> TI_INLINE T ti_atomic(Op op, T* place, T value) {
  typedef typename ti_word<sizeof(T)>::type Bits;
  typedef typename ti_word<(sizeof(T) > 4 ? 8 : 4)>::type Word;
  const u32 byte = u64(place) % sizeof(Word), shift = 8 * byte;
  Word* const word = (Word*)((char*)place - byte);
  for (Word seen = *(volatile Word*)word;;) {
    const T before = ti_bit_cast<T>(Bits(seen >> shift));
    const Word after = (seen & ~(Word(Bits(-1)) << shift)) | Word(ti_bit_cast<Bits>(op(before, value))) << shift;
    const Word found = after == seen ? seen : atomicCAS(word, seen, after);
    if (found == seen) return before;
    seen = found;
  }
}

#define TI_NATIVE(op, function, T, As) \
  TI_INLINE T ti_atomic(ti_op_##op, T* place, T value) { return T(function((As*)place, As(value))); }
#define TI_NATIVE_INTEGER(T, Unsigned)                                         \
  TI_NATIVE(add, atomicAdd, T, Unsigned) TI_NATIVE(and, atomicAnd, T, Unsigned) \
  TI_NATIVE(or, atomicOr, T, Unsigned) TI_NATIVE(xor, atomicXor, T, Unsigned)   \
  TI_NATIVE(min, atomicMin, T, T) TI_NATIVE(max, atomicMax, T, T)
TI_NATIVE_INTEGER(i32, u32) TI_NATIVE_INTEGER(u32, u32) TI_NATIVE_INTEGER(i64, u64) TI_NATIVE_INTEGER(u64, u64)
TI_NATIVE(add, atomicAdd, f32, f32) TI_NATIVE(add, atomicAdd, f64, f64)

template <class T, int N> struct alignas(sizeof(T) * N) ti_vector { T at[N]; };

// Through the read-only path, which lets the assembler move the load ahead of stores.
template <class T> TI_INLINE T ti_read_only(const T& place) {
  if constexpr (sizeof(T) == 16) return ti_bit_cast<T>(__ldg((const uint4*)&place));
  else return ti_bit_cast<T>(__ldg((const typename ti_word<sizeof(T)>::type*)&place));
}

TI_INLINE void ti_atomic_add_vector(f32* place, f32 a, f32 b) {
#if __CUDA_ARCH__ >= 900
  atomicAdd((float2*)place, float2{a, b});
#else
  atomicAdd(place, a), atomicAdd(place + 1, b);
#endif
}

TI_INLINE void ti_atomic_add_vector(f32* place, f32 a, f32 b, f32 c, f32 d) {
#if __CUDA_ARCH__ >= 900
  atomicAdd((float4*)place, float4{a, b, c, d});
#else
  ti_atomic_add_vector(place, a, b), ti_atomic_add_vector(place + 2, c, d);
#endif
}

template <class Op, class T> TI_INLINE T ti_warp_reduce(T own) {
  for (int distance = 16; distance; distance /= 2) own = Op()(own, T(__shfl_down_sync(~0u, own, distance)));
  return own;
}

// Combines partial results in the order in which a warp does.
template <class Op, int Count, class T> TI_INLINE void ti_fold(const T* slots, T& total) {
  T half[Count / 2];
  for (int k = 0; k < Count / 2; k++) half[k] = Op()(slots[k], slots[k + Count / 2]);
  if constexpr (Count == 2) total = half[0];
  else ti_fold<Op, Count / 2>(half, total);
}

template <class Op, class T> TI_INLINE void ti_warp_all_reduce(T own, T& total) {
  total = __shfl_sync(~0u, ti_warp_reduce<Op>(own), 0);
}

// Every thread of the block calls this; thread 0 gets the result.
template <class Op, int Threads, class T> TI_INLINE void ti_block_reduce(T own, T neutral, T& total) {
  __shared__ T of_warp[Threads / 32];
  own = ti_warp_reduce<Op>(own);
  __syncthreads();  // an earlier call may still be reading
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = own;
  __syncthreads();
  total = neutral;
  if (threadIdx.x == 0)
    for (int warp = 0; warp < Threads / 32; warp++) total = Op()(total, of_warp[warp]);
}

// True in the block that gets here last, which then sees what all others wrote. The ticket wraps back to zero.
TI_INLINE bool ti_is_last_block(u32* ticket) {
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicInc(ticket, gridDim.x - 1) == gridDim.x - 1;
    if (last) __threadfence();
  }
  return __syncthreads_or(last);
}

// Waits until all that the task before wrote is visible, then lets the next one be launched early in its turn.
TI_INLINE void ti_await_predecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A pointer read from memory would otherwise be generic, and slower to use.
template <int Alignment = 1, class T> TI_INLINE T* ti_global(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return (T*)__builtin_assume_aligned(pointer, Alignment);
}
