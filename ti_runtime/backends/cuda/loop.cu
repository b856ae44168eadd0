// Steers a conditional graph node: another `stride` turns run if that many are left and the flag is still set.
// The fields from `count` on are those of abi.Loop. An offset that is absent is negative.
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long, unsigned);

struct Test {
  unsigned long long handle;
  long long* left;
  long long* capped;  // counts the times that the loop ended with its flag set; null if it has no flag
  const char* args;
  long long restart, stride, count, count_offset, flag_offset, flag_size, divisor, is_remainder;
};

extern "C" __global__ void test_loop(const Test test) {
  long long left = *test.left;
  if (test.restart) left = test.count_offset < 0 ? test.count : *(const int*)(test.args + test.count_offset);
  if (test.restart && test.divisor) {
    const long long quotient = left ? (left - 1) / test.divisor : 0;
    left = test.is_remainder ? left - quotient * test.divisor : quotient;
  }
  bool set = test.flag_offset < 0;
  for (int byte = 0; byte < test.flag_size; byte++) set |= (*(const char* const*)(test.args + test.flag_offset))[byte] != 0;
  const bool again = set && left >= test.stride;
  if (test.capped && set && !again && !test.restart) ++*test.capped;
  *test.left = again ? left - test.stride : left;
  cudaGraphSetConditional(test.handle, again);
}
