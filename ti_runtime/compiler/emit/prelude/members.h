
// Each row of the grid is a member of an ensemble, with an args buffer of its own. See backends/cuda/members.py.
struct ti_members {
  const char* first_frame;
  const int* idle;
  i64 stride;
};

#define TI_AS_MEMBER(Frame)                         \
  if (ti_global<4>(members.idle)[blockIdx.y]) return; \
  const Frame* __restrict__ const args = (const Frame*)ti_global<8>(members.first_frame + blockIdx.y * members.stride);
