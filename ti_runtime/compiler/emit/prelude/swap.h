
// Compare-and-swap, as an operation for ti_atomic. It compares bits, so that a loop on a NaN ends.
template <class T> struct ti_op_cas {
  T expected;
  TI_MEMBER T operator()(T before, T desired) const {
    typedef typename ti_word<sizeof(T)>::type Bits;
    return ti_bit_cast<Bits>(before) == ti_bit_cast<Bits>(expected) ? desired : before;
  }
};
