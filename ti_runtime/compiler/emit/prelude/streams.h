
// What the lane that is `Distance` further on offers. A lane that has no such neighbour keeps its own.
template <int Distance, class T> TI_INLINE void ti_from_lane(T own, T& other) {
  typedef typename ti_word<sizeof(T)>::type Bits;
  const typename ti_word<(sizeof(T) > 4 ? 8 : 4)>::type word = ti_bit_cast<Bits>(own);
  if constexpr (Distance > 0) other = ti_bit_cast<T>(Bits(__shfl_down_sync(~0u, word, Distance)));
  else other = ti_bit_cast<T>(Bits(__shfl_up_sync(~0u, word, -Distance)));
}

// A statement that needs a value here, so that the emitter does not move it into the loop that uses it.
template <class T> TI_INLINE void ti_pin(T value, T& result) { result = value; }
