
// The pools of sparse nodes. compiler/trees/layout.py says what the numbers of a pool are.
enum { TI_USED = 0, TI_FREE = 1, TI_EXHAUSTED = 2, TI_IS_LISTED = 3, TI_HEADER = 16, TI_BUSY = -1 };

#ifdef __CUDACC__
#define TI_OUTLINED static __device__ __attribute__((noinline))
TI_INLINE i32 ti_pool_add(i32* place, i32 term) { return atomicAdd(place, term); }
TI_INLINE void ti_pool_set(i32* place, i32 value) { atomicExch(place, value); }
// Always an atomic, so that a later plain load of this thread cannot find an older number in its cache.
TI_INLINE i32 ti_pool_claim(i32* entry) { return atomicCAS(entry, 0, i32(TI_BUSY)); }
#else
#define TI_OUTLINED static __attribute__((noinline, cold))
TI_INLINE i32 ti_pool_add(i32* place, i32 term) { return __atomic_fetch_add(place, term, __ATOMIC_RELAXED); }
TI_INLINE void ti_pool_set(i32* place, i32 value) { __atomic_store_n(place, value, __ATOMIC_RELAXED); }
TI_INLINE i32 ti_pool_claim(i32* entry) {
  i32 seen = __atomic_load_n(entry, __ATOMIC_RELAXED);
  if (!seen) __atomic_compare_exchange_n(entry, &seen, TI_BUSY, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return seen;
}
#endif

// Gives 0 if there is none. No block becomes free while a task runs, so a count that has run out stays so.
TI_INLINE i32 ti_take_block(i32* pool, i32 capacity) {
  const i32 free = ti_pool_add(pool + TI_FREE, -1);
  if (free > 0) return pool[TI_HEADER + free - 1];
  ti_pool_add(pool + TI_FREE, 1);
  const i32 used = ti_pool_add(pool + TI_USED, 1);
  if (used < capacity) return used + 1;
  ti_pool_add(pool + TI_USED, -1);
  ti_pool_set(pool + TI_EXHAUSTED, 1);
  return 0;
}

// One thread finds the entry a block, and the others wait. That thread publishes it within its turn of the loop, and
// learns of it in the next turn as they do, so no lane of a warp waits for one that has left the loop. The block was
// zeroed by an earlier launch, so there is nothing to fence.
TI_OUTLINED i32 ti_block_of(i32* pool, i64 entry, i32 capacity) {
  for (;;) {
    const i32 seen = ti_pool_claim(pool + entry);
    if (seen == 0) {
      ti_pool_set(pool + TI_IS_LISTED, 0);
      ti_pool_set(pool + entry, ti_take_block(pool, capacity));
    }
    if (seen > 0) return seen;
    if (seen == 0 && ti_pool_add(pool + TI_EXHAUSTED, 0)) return ti_max(ti_pool_add(pool + entry, 0), 0);
  }
}

TI_INLINE void ti_activate_block(i32* pool, i64 entry, i32 capacity, i32& block) {
  block = ti_block_of(pool, entry, capacity);
}
