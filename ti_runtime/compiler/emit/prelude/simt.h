
// The functions of ti.simt. Results go by reference.
TI_INLINE void ti_grid_memfence() { __threadfence(); }

TI_INLINE void ti_block_sync() { __syncthreads(); }
TI_INLINE void ti_block_sync_all_nonzero(i32 vote, i32& all) { all = __syncthreads_and(vote) != 0; }
TI_INLINE void ti_block_sync_any_nonzero(i32 vote, i32& any) { any = __syncthreads_or(vote) != 0; }
TI_INLINE void ti_block_sync_count_nonzero(i32 vote, i32& count) { count = __syncthreads_count(vote); }
TI_INLINE void ti_block_mem_sync() { __threadfence_block(); }
TI_INLINE void ti_block_thread_idx(i32& index) { index = threadIdx.x; }

TI_INLINE void ti_warp_all_nonzero(u32 mask, i32 vote, i32& all) { all = __all_sync(mask, vote) != 0; }
TI_INLINE void ti_warp_any_nonzero(u32 mask, i32 vote, i32& any) { any = __any_sync(mask, vote) != 0; }
TI_INLINE void ti_warp_unique(u32 mask, i32 vote, i32& agree) { agree = __uni_sync(mask, vote) != 0; }
TI_INLINE void ti_warp_ballot(i32 vote, u32& votes) { votes = __ballot_sync(~0u, vote); }
TI_INLINE void ti_warp_active_mask(u32& mask) { mask = __activemask(); }
TI_INLINE void ti_warp_sync(u32 mask) { __syncwarp(mask); }

#define TI_SHUFFLE(way, function) \
  template <class T> TI_INLINE void ti_warp_shfl_##way(u32 mask, T own, i32 by, T& got) { got = function(mask, own, by); }
TI_SHUFFLE(sync, __shfl_sync) TI_SHUFFLE(up, __shfl_up_sync) TI_SHUFFLE(down, __shfl_down_sync) TI_SHUFFLE(xor, __shfl_xor_sync)

#if __CUDA_ARCH__ >= 700
TI_INLINE void ti_warp_match_any(u32 mask, i32 own, u32& same) { same = __match_any_sync(mask, own); }
TI_INLINE void ti_warp_match_all(u32 mask, i32 own, u32& same) {
  int agree;
  same = __match_all_sync(mask, own, &agree);
}
#endif
