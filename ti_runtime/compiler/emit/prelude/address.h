TI_INLINE void ti_address(const void* first, u64& address) { address = u64(first); }
