// Runs a CUDA grid on one host thread.
//
// Blocks run one after the other. The threads of a block are fibers, each of which runs until it reaches a barrier, a
// shuffle or its end. A warp goes on until it needs the rest of its block. The orders of blocks, warps and lanes are
// scrambled, so code that lacks a barrier reads what is not there yet.
//
// Two blocks are held up until all later ones have ended. The first is held right after it takes a ticket, which shows
// whether its work was done by then. The second is held right before its first plain store to global memory, which then
// wipes out the others' updates if it should have been an atomic.
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

namespace emulator {

Dim threadIdx, blockIdx, blockDim, gridDim;

enum { MOST_THREADS = 1024, MOST_BLOCKS_AT_ONCE = 3, STACK_BYTES = 256 << 10 };
enum { GARBAGE = 0x7e };  // of any type: a huge number, or for f16 a NaN

// Where a thread has stopped.
struct Stop {
  enum Kind { END, WARP_BARRIER, BLOCK_BARRIER } kind;
  int line;
};

// `swapcontext` makes a system call, so contexts only set the fibers up. The compiler's own jumps are quicker than the
// library's, but clang has them for few processors.
#ifdef __x86_64__
#define _setjmp(buffer) __builtin_setjmp((void**)buffer)
#define _longjmp(buffer, value) __builtin_longjmp((void**)(buffer), value)
#endif

static struct Fiber {
  jmp_buf resume;
  char* stack;
  bool has_awaited;
} fibers[MOST_THREADS * MOST_BLOCKS_AT_ONCE];
static unsigned ready_fibers;  // these wait to begin a thread

static struct Launch {
  const Kernel* kernel;
  const void* parameter;
  bool starts_early;
  Word random;
  unsigned warps, warp;
  unsigned block_turn, warp_turn, lane_turn;  // how many have had their turn
  unsigned block_stride, first_warp, warp_stride, lane_flips;
  Stop warp_stop, block_stop;  // of the first thread to stop
  unsigned votes, counted_votes;
  Word offers[WARP], published_offers[WARP];
  unsigned held_blocks;
  jmp_buf* last_held;
} launch;

static sigjmp_buf host;
static char failure[256];

[[noreturn]] static void fail(const char* what) {
  snprintf(failure, sizeof failure, "thread %u of block %u %s", threadIdx.x, blockIdx.x, what);
  ready_fibers = 0;  // some are in the middle of a thread
  siglongjmp(host, 1);
}

static unsigned random_below(unsigned limit) {
  launch.random = launch.random * 6364136223846793005ull + 1442695040888963407ull;
  return (launch.random >> 32) * limit >> 32;
}

// A step that visits each of `count` places once.
static unsigned random_stride(unsigned count) {
  for (;;) {
    const unsigned stride = 1 + random_below(count);
    unsigned divisor = count;
    for (unsigned rest = stride, next; rest; divisor = rest, rest = next) next = divisor % rest;
    if (divisor == 1) return stride;
  }
}

static void begin_lanes() {
  launch.lane_turn = 0;
  launch.lane_flips = (launch.warp + 1) * WARP <= blockDim.x ? random_below(WARP) : 0;
}

static void begin_warp() {
  launch.warp = (launch.first_warp + launch.warp_turn * launch.warp_stride) % launch.warps;
  begin_lanes();
}

static void begin_warps() {
  launch.warp_turn = launch.votes = 0;
  launch.first_warp = random_below(launch.warps), launch.warp_stride = random_stride(launch.warps);
  begin_warp();
}

static void begin_block() {
  blockIdx.x = (Word(blockIdx.x) + launch.block_stride) % gridDim.x;
  memset(launch.kernel->shared_begin, GARBAGE, launch.kernel->shared_end - launch.kernel->shared_begin);
  begin_warps();
}

static Fiber& own_fiber() { return fibers[threadIdx.x * MOST_BLOCKS_AT_ONCE + launch.held_blocks]; }

static Fiber& fiber_whose_turn_it_is() {
  threadIdx.x = launch.warp * WARP + (launch.lane_turn ^ launch.lane_flips);
  return own_fiber();
}

static void require_together(Stop& first, Stop own, bool is_first) {
  if (is_first) first = own;
  if (first.kind == own.kind && first.line == own.line) return;
  char places[2][40] = {"its end", "its end"}, what[160];
  if (own.kind != Stop::END) snprintf(places[0], sizeof places[0], "line %d", own.line);
  if (first.kind != Stop::END) snprintf(places[1], sizeof places[1], "line %d", first.line);
  snprintf(what, sizeof what, "diverges at a barrier: it is at %s, and another thread at %s", places[0], places[1]);
  fail(what);
}

// The running thread has stopped. Gives the next its turn, or returns false if the grid is done.
static bool advance(Stop stop) {
  require_together(launch.warp_stop, stop, launch.lane_turn == 0);
  if (++launch.lane_turn < WARP && launch.warp * WARP + launch.lane_turn < blockDim.x) return true;
  if (stop.kind == Stop::WARP_BARRIER) {
    if (launch.lane_turn < WARP) fail("waits for lanes that its warp does not have");
    memcpy(launch.published_offers, launch.offers, sizeof launch.offers);
    begin_lanes();
    return true;
  }
  require_together(launch.block_stop, stop, launch.warp_turn == 0);
  if (++launch.warp_turn < launch.warps) {
    begin_warp();
  } else if (stop.kind == Stop::BLOCK_BARRIER) {
    launch.counted_votes = launch.votes;
    begin_warps();
  } else if (++launch.block_turn < gridDim.x) {
    begin_block();
  }
  return launch.block_turn < gridDim.x;
}

// Returns when it is this thread's turn again.
static void wait_at(Stop stop) {
  if (_setjmp(own_fiber().resume)) return;
  if (advance(stop)) _longjmp(fiber_whose_turn_it_is().resume, 1);
  if (launch.held_blocks) _longjmp(*launch.last_held, 1);
  siglongjmp(host, 1);
}

unsigned meet_block(bool vote, int line) {
  launch.votes += vote;
  wait_at({Stop::BLOCK_BARRIER, line});
  return launch.counted_votes;
}

const Word* meet_warp(unsigned mask, Word offer, int line) {
  if (~mask) fail("names only some lanes of its warp, which is not emulated");
  launch.offers[threadIdx.x % WARP] = offer;
  wait_at({Stop::WARP_BARRIER, line});
  return launch.published_offers;
}

void await_predecessor() { own_fiber().has_awaited = true; }

static void let_later_blocks_overtake() {
  if (launch.block_turn + 1 == gridDim.x) return;
  const Launch held = launch;
  const Dim thread = threadIdx, block = blockIdx;
  const size_t size = launch.kernel->shared_end - launch.kernel->shared_begin;
  void* const shared = memcpy(malloc(size), launch.kernel->shared_begin, size);
  jmp_buf here;
  if (!_setjmp(here)) {
    launch.held_blocks++, launch.last_held = &here, launch.block_turn++;
    begin_block();
    _longjmp(fiber_whose_turn_it_is().resume, 1);
  }
  launch = held, launch.block_turn = gridDim.x - 1;
  threadIdx = thread, blockIdx = block;
  memcpy(launch.kernel->shared_begin, shared, size);
  free(shared);
}

void after_ticket() {
  if (launch.block_turn == 0) let_later_blocks_overtake();
}

static void before_store(const char* place) {
  if (launch.block_turn != 1) return;
  const bool is_local = place >= own_fiber().stack && place < own_fiber().stack + STACK_BYTES;
  const bool is_shared = place >= launch.kernel->shared_begin && place < launch.kernel->shared_end;
  if (!is_local && !is_shared) let_later_blocks_overtake();
}

// With -fsanitize-coverage-trace-stores, the compiler makes kernels call these.
#define STORE_HOOK(bytes) extern "C" void __sanitizer_cov_store##bytes(const char* place) { before_store(place); }
STORE_HOOK(1) STORE_HOOK(2) STORE_HOOK(4) STORE_HOOK(8) STORE_HOOK(16)

static void fiber_main() {
  if (!_setjmp(fibers[ready_fibers].resume)) siglongjmp(host, 1);
  for (;;) {
    own_fiber().has_awaited = false;
    launch.kernel->run(launch.parameter);
    if (launch.starts_early && !own_fiber().has_awaited) fail("starts early, and never waits for the task before");
    wait_at({Stop::END, 0});
  }
}

static void prepare_fiber(unsigned number) {
  char*& stack = fibers[number].stack;
  if (!stack) stack = (char*)mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(stack, getpagesize(), PROT_NONE);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  context.uc_stack.ss_size = STACK_BYTES - number * 320 % 16384;  // so that the tops lie in different cache sets
  makecontext(&context, fiber_main, 0);
  if (!sigsetjmp(host, 0)) setcontext(&context);
}

// The compiler's check of alignment ends in a trap, whose signal depends on the processor.
static const int SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP};
static void on_signal(int number) {
  fail(number == SIGSEGV || number == SIGBUS ? "uses an illegal address" : "uses a misaligned address");
}

// Runs one row of a grid. Returns null, or what went wrong. `parameter` points to the kernel's one argument.
extern "C" const char* launch_grid(const Kernel* kernel, const void* parameter, unsigned blocks, unsigned threads,
                                   bool starts_early, Word seed, unsigned row, unsigned rows) {
  if (!blocks || blocks >> 31) return "the number of blocks is out of range";
  if (!threads || threads > MOST_THREADS || threads > kernel->most_threads) return "the size of a block is out of range";
  for (; ready_fibers < threads * MOST_BLOCKS_AT_ONCE; ready_fibers++) prepare_fiber(ready_fibers);
  launch = {kernel, parameter, starts_early, seed * 0x9e3779b97f4a7c15ull, (threads + WARP - 1) / WARP};
  gridDim = {blocks, rows, 1}, blockDim = {threads, 1, 1}, blockIdx.y = row;
  blockIdx.x = random_below(blocks), launch.block_stride = random_stride(blocks);
  failure[0] = 0;

  struct sigaction action = {}, earlier[4];
  action.sa_handler = on_signal;
  action.sa_flags = SA_ONSTACK | SA_NODEFER;
  for (int k = 0; k < 4; k++) sigaction(SIGNALS[k], &action, &earlier[k]);
  if (!sigsetjmp(host, 0)) {
    begin_block();
    _longjmp(fiber_whose_turn_it_is().resume, 1);
  }
  for (int k = 0; k < 4; k++) sigaction(SIGNALS[k], &earlier[k], nullptr);
  return failure[0] ? failure : nullptr;
}

}  // namespace emulator
