// Walks a table of tasks on a pool of threads, so that a whole graph is one call from Python.
//
// A task is first called with part = BEGIN. If it is small it does all its work at once and returns 0. Otherwise it
// returns a number of parts; it is then called once for each, from any thread, and last with part = FINISH.
//
// Saved modules carry this code, so `ti_run`, its table and that protocol are part of their format.
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <time.h>

typedef long long i64;
typedef int (*Task)(const char* args, int part, int parts);
enum { BEGIN = -1, FINISH = -2, MOST_THREADS = 256, SPINS = 1 << 13 };

// A launch if `task` is set, else a loop over the next `length` rows. Offsets that are absent are negative.
// A loop has no frame. Its `frame_offset` is 0, or the address of a count of the times that it ended with its flag set.
struct Row {
  Task task;
  i64 frame_offset, length, count, count_offset, flag_offset, flag_size;
};

struct Timing {
  double runs, seconds;
};

struct alignas(128) Counter {
  unsigned value;
};

// Where a thread resumes if a task touches memory that is not there.
struct alignas(128) Guard {
  sigjmp_buf landing;
  volatile pthread_t thread;  // zero while it is not in use
};

// Each thread starts on a lane of neighbouring parts, the same from task to task so that its cache stays useful, and
// then takes from the others. A lane holds end << 16 | next. Whoever claims a part may read the job, which cannot end
// before that part does; so a thread that wakes late delays nobody.
static struct Pool {
  Counter lanes[MOST_THREADS], unfinished, epoch, sleepers;
  Task task;
  const char* args;
  int parts, threads;
  bool stopping;
  volatile bool faulted;
  pthread_t workers[MOST_THREADS];
} pool;
static Guard guards[MOST_THREADS + 1];  // one for each worker, and last the outer one of the calling thread
static pthread_mutex_t running = PTHREAD_MUTEX_INITIALIZER, resting = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER;

static unsigned load(const Counter& counter) { return __atomic_load_n(&counter.value, __ATOMIC_SEQ_CST); }
static void add(Counter& counter, int amount) { __atomic_fetch_add(&counter.value, amount, __ATOMIC_SEQ_CST); }

static void relax(int spin) {
  if (spin % 256 == 255) sched_yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

static const int FAULTS[] = {SIGSEGV, SIGBUS};
static struct sigaction earlier[2];

static void on_fault(int number, siginfo_t* info, void* context) {
  if (info->si_code != SI_USER)
    for (Guard& guard : guards)
      if (guard.thread == pthread_self()) pool.faulted = true, siglongjmp(guard.landing, 1);
  const struct sigaction& next = earlier[number == FAULTS[1]];
  if (next.sa_flags & SA_SIGINFO) return next.sa_sigaction(number, info, context);
  sigaction(number, &next, nullptr);
  raise(number);
}

// The handler needs a stack of its own, for when the fault is that the thread's is used up.
static void prepare_thread() {
  static thread_local char spare[1 << 16];
  static thread_local bool is_prepared;
  if (is_prepared) return;
  is_prepared = true;
  stack_t stack;
  if (sigaltstack(nullptr, &stack) || !(stack.ss_flags & SS_DISABLE)) return;
  stack.ss_sp = spare, stack.ss_size = sizeof spare, stack.ss_flags = 0;
  sigaltstack(&stack, nullptr);
}

static void drain(Counter& lane, volatile int& claimed) {
  for (unsigned seen = load(lane); (seen & 0xffff) < seen >> 16;) {
    if (!__atomic_compare_exchange_n(&lane.value, &seen, seen + 1, true, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) continue;
    claimed = claimed + 1;
    if (!pool.faulted) pool.task(pool.args, seen & 0xffff, pool.parts);
    seen++;
  }
}

static void work(int worker, int threads) {
  Guard& guard = guards[worker];
  volatile int claimed = 0;
  sigsetjmp(guard.landing, 0);  // after a fault, the parts that are left are claimed and skipped
  guard.thread = pthread_self();
  for (int turn = 0; turn < threads && load(pool.unfinished); turn++) {
    drain(pool.lanes[(worker + turn) % threads], claimed);
    if (claimed) add(pool.unfinished, -claimed), claimed = 0;
  }
  guard.thread = 0;
}

static void* serve(void* number) {
  prepare_thread();
  const int worker = int(i64(number));
  for (unsigned seen = 0;;) {
    for (int spin = 0; spin < SPINS && load(pool.epoch) == seen; spin++) relax(spin);
    if (load(pool.epoch) == seen) {
      pthread_mutex_lock(&resting);
      add(pool.sleepers, 1);
      while (load(pool.epoch) == seen) pthread_cond_wait(&wake, &resting);
      add(pool.sleepers, -1);
      pthread_mutex_unlock(&resting);
    }
    seen = load(pool.epoch);
    if (__atomic_load_n(&pool.stopping, __ATOMIC_SEQ_CST)) return nullptr;
    work(worker, __atomic_load_n(&pool.threads, __ATOMIC_SEQ_CST));
  }
}

static void announce() {
  add(pool.epoch, 1);
  if (!load(pool.sleepers)) return;
  pthread_mutex_lock(&resting);
  pthread_cond_broadcast(&wake);
  pthread_mutex_unlock(&resting);
}

static int wanted_threads;

// A forked child has none of the workers, and starts its own.
static void forget_workers() {
  pool = Pool();
  for (Guard& guard : guards) guard.thread = 0;
  wanted_threads = 0;
  pthread_mutex_init(&running, nullptr), pthread_mutex_init(&resting, nullptr), pthread_cond_init(&wake, nullptr);
}

__attribute__((constructor)) static void on_load() {
  pthread_atfork(nullptr, nullptr, forget_workers);
  struct sigaction action = {};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  for (int k = 0; k < 2; k++) sigaction(FAULTS[k], &action, &earlier[k]);
}

static void resize(int threads) {
  __atomic_store_n(&pool.stopping, true, __ATOMIC_SEQ_CST);
  announce();
  for (int worker = 1; worker < pool.threads; worker++) pthread_join(pool.workers[worker], nullptr);
  pool = Pool();
  wanted_threads = threads;

  sigset_t all, before;  // signals belong to Python's threads
  sigfillset(&all);
  for (const int number : FAULTS) sigdelset(&all, number);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 16 << 20);
  int started = 1;
  while (started < threads && started < MOST_THREADS &&
         !pthread_create(&pool.workers[started], &attributes, serve, (void*)i64(started)))
    started++;
  __atomic_store_n(&pool.threads, started, __ATOMIC_SEQ_CST);
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

static void launch(Task task, const char* args, int threads) {
  const int parts = task(args, BEGIN, 1);
  if (!parts) return;
  if (threads != wanted_threads) resize(threads);
  pool.task = task, pool.args = args, pool.parts = parts;
  add(pool.unfinished, parts);
  const int lanes = parts < pool.threads ? parts : pool.threads;
  for (int lane = 0; lane < lanes; lane++) {
    const unsigned next = parts * lane / lanes, end = parts * (lane + 1) / lanes;
    __atomic_store_n(&pool.lanes[lane].value, end << 16 | next, __ATOMIC_RELEASE);
  }
  announce();
  work(0, pool.threads);
  for (int spin = 0; load(pool.unfinished); spin = (spin + 1) % SPINS) relax(spin);
  if (pool.faulted) siglongjmp(guards[MOST_THREADS].landing, 1);
  task(args, FINISH, parts);
}

static double now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static bool may_go_on(const Row& loop, const char* args) {
  if (loop.flag_offset < 0) return true;
  const char* flag = *(const char* const*)(args + loop.flag_offset);
  for (i64 byte = 0; byte < loop.flag_size; byte++)
    if (flag[byte]) return true;
  return false;
}

alignas(128) static volatile i64 current_row;

static void walk(const Row* rows, i64 begin, i64 end, const char* args, int threads, Timing* timings) {
  for (i64 at = begin; at < end; at += 1 + rows[at].length) {
    const Row& row = rows[at];
    if (row.task) {
      current_row = at;
      const double start = timings ? now() : 0;
      launch(row.task, args + row.frame_offset, threads);
      if (timings) timings[at].runs++, timings[at].seconds += now() - start;
      continue;
    }
    const i64 count = row.count_offset < 0 ? row.count : *(const int*)(args + row.count_offset);
    for (i64 turn = 0; turn < count && may_go_on(row, args); turn++)
      walk(rows, at + 1, at + 1 + row.length, args, threads, timings);
    if (row.frame_offset && count && may_go_on(row, args)) ++*(i64*)row.frame_offset;
  }
}

// Returns 0, or one more than the number of the row that faulted. The rows after that one did not run.
extern "C" __attribute__((visibility("default"))) int ti_run(const Row* rows, i64 length, const char* args, int threads,
                                                             Timing* timings) {
  prepare_thread();
  pthread_mutex_lock(&running);
  Guard& guard = guards[MOST_THREADS];
  int outcome = 0;
  if (sigsetjmp(guard.landing, 0)) {
    outcome = int(current_row) + 1, pool.faulted = false;
  } else {
    guard.thread = pthread_self();
    walk(rows, 0, length, args, threads, timings);
  }
  guard.thread = 0;
  pthread_mutex_unlock(&running);
  return outcome;
}
