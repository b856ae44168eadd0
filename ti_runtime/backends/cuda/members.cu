// Takes each member of an ensemble through a loop at its own pace. A thread has one member.
//
// A member runs the tasks only while its `idle` is 0. That counts the loops around the task that the member sits out.
// The fields from `count` on are those of abi.Loop. An offset that is absent is negative.
enum { ENTER, TURN, LEAVE };

struct Steering {
  int* idle;
  long long* left;
  unsigned long long* capped;
  long long* last_ticket;  // of the last call after which some member was still in its loop
  const char* args;
  long long stride, members, moment, ticket, count, count_offset, flag_offset, flag_size, divisor, is_remainder;
};

extern "C" __global__ void __launch_bounds__(256) steer(const Steering loop) {
  const long long member = blockIdx.x * 256 + threadIdx.x;
  if (member >= loop.members) return;
  if (loop.idle[member]) {
    loop.idle[member] += (loop.moment == ENTER) - (loop.moment == LEAVE);
    return;
  }
  const char* args = loop.args + member * loop.stride;
  long long left = loop.left[member];
  if (loop.moment == ENTER) left = loop.count_offset < 0 ? loop.count : *(const int*)(args + loop.count_offset);
  if (loop.moment == ENTER && loop.divisor) {
    const long long quotient = left ? (left - 1) / loop.divisor : 0;
    left = loop.is_remainder ? left - quotient * loop.divisor : quotient;
  }
  bool set = loop.flag_offset < 0;
  for (int byte = 0; byte < loop.flag_size; byte++) set |= (*(const char* const*)(args + loop.flag_offset))[byte] != 0;
  if (set && left) {
    loop.left[member] = left - 1;
    *loop.last_ticket = loop.ticket;
    return;
  }
  loop.idle[member] = 1;
  if (set && loop.flag_offset >= 0 && loop.moment == TURN) atomicAdd(loop.capped, 1ull);
}
