// What the pool asks of the operating system: to sleep, to wake, and to move a thread. It precedes driver.cpp.
#include <pthread.h>
#include <sched.h>
#include <time.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

static double seconds_on(clockid_t clock) {
  timespec time = {};
  clock_gettime(clock, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static double now() { return seconds_on(CLOCK_MONOTONIC); }

static void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

#ifdef __linux__
enum { FUTEX_WAIT_PRIVATE = 128, FUTEX_WAKE_PRIVATE = 129 };
static void sleep_if(int& word, int value) { syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr); }
static void wake_all(int& word) { syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1 << 30); }
static int current_core() { return sched_getcpu(); }

// In sandboxes such as gVisor the clocks of threads move only now and then, and tell nothing.
static bool are_thread_clocks_exact() {
  const double before = seconds_on(CLOCK_THREAD_CPUTIME_ID);
  return seconds_on(CLOCK_THREAD_CPUTIME_ID) != before;
}

static bool is_without_core(pthread_t thread) {
  clockid_t clock;
  if (pthread_getcpuclockid(thread, &clock)) return false;
  const double before = seconds_on(clock);
  return seconds_on(clock) == before && seconds_on(clock) == before;
}

// To read a thread's clock, Linux brings its account up to date. If the thread's turn on a shared core is over, it then
// loses the core at once, and not at the timer's next tick. Unlike `sched_yield`, this gives up nothing that is due.
// Returns the seconds for which the thread has run.
static double offer_core() { return seconds_on(CLOCK_THREAD_CPUTIME_ID); }

// Since Linux 6.12, a thread with shorter turns gets a shared core as soon as it is woken. Its share stays the same.
static void ask_for_short_turns() {
  struct {
    unsigned size, policy;
    unsigned long long flags;
    int nice, priority;
    unsigned long long turn_in_nanoseconds, deadline, period;
  } attributes = {};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) || attributes.policy != SCHED_OTHER) return;
  attributes.turn_in_nanoseconds = 100000;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

// Moves a thread to a core that suits, if it may use one. Afterwards it may use the same cores as before, provided that
// no other thread moves it meanwhile.
template <class Suits> static bool move_thread(pthread_t thread, Suits suits) {
  cpu_set_t allowed;
  if (pthread_getaffinity_np(thread, sizeof allowed, &allowed)) return false;
  cpu_set_t wanted = allowed;
  for (int core = 0, left = CPU_COUNT(&allowed); left; core++)
    if (CPU_ISSET(core, &allowed) && (left--, !suits(core))) CPU_CLR(core, &wanted);
  if (!CPU_COUNT(&wanted) || pthread_setaffinity_np(thread, sizeof wanted, &wanted)) return false;
  pthread_setaffinity_np(thread, sizeof allowed, &allowed);
  return true;
}
#else
static void sleep_if(int&, int) {
  const timespec nap = {0, 1000000};
  nanosleep(&nap, nullptr);
}
static void wake_all(int&) {}
static int current_core() { return 0; }
static bool are_thread_clocks_exact() { return false; }
static bool is_without_core(pthread_t) { return false; }
static double offer_core() { return 0; }
static void ask_for_short_turns() {}
template <class Suits> static bool move_thread(pthread_t, Suits) { return false; }
#endif
