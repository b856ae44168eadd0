// Adds numbers to a row of memory that is aligned to 16 bytes, through the copy engine of sm_90. See row_adds.py.
// It returns once the engine has read them or, if `Settles`, once this row and all before it have been added.
template <int Threads, int Count> TI_INLINE f32* ti_own_row() {
  alignas(16) __shared__ f32 rows[Threads * Count];
  return rows + threadIdx.x * Count;
}

template <int Threads, bool Settles, class Offset, class... Number>
TI_INLINE void ti_add_row(f32* array, Offset offset, Number... each) {
  constexpr int count = sizeof...(each), bytes = count * sizeof(f32);
  const f32 numbers[] = {each...};
  f32* const own = ti_own_row<Threads, count>();
  for (int k = 0; k < count; k += 4)
    *(ti_vector<f32, 4>*)(own + k) = {{numbers[k], numbers[k + 1], numbers[k + 2], numbers[k + 3]}};
  const u64 from = __cvta_generic_to_shared(own), to = __cvta_generic_to_global(array + offset);
  asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
  asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;"
               : : "l"(to), "l"(from), "n"(bytes) : "memory");
  asm volatile("cp.async.bulk.commit_group;" : : : "memory");
  if constexpr (Settles) asm volatile("cp.async.bulk.wait_group 0;" : : : "memory");
  else asm volatile("cp.async.bulk.wait_group.read 0;" : : : "memory");
}
