// What emulated kernels (builtins.h) ask of the scheduler (grid.cpp).
namespace emulator {

typedef unsigned long long Word;
enum { WARP = 32 };

struct Dim {
  unsigned x, y, z;
};
extern Dim threadIdx, blockIdx, blockDim, gridDim;

// One `__global__` function of a compiled source.
struct Kernel {
  void (*run)(const void* parameter);
  unsigned most_threads;
  char *shared_begin, *shared_end;
};

// `line` is that of the call in the CUDA source. All threads that meet must come from the same one.
unsigned meet_block(bool vote, int line);                     // returns how many threads voted yes
const Word* meet_warp(unsigned mask, Word offer, int line);  // returns the offer of each lane
void await_predecessor();
void after_ticket();

}  // namespace emulator
