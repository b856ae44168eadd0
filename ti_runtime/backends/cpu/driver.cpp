// Walks a table of tasks on a pool of threads, so that a whole graph is one call from Python. It follows threads.h.
//
// A task is first called with part = BEGIN. If it is small it does all its work at once and returns 0. Otherwise it
// returns a number of parts; it is then called once for each, from any thread, and last with part = FINISH.
//
// Saved modules carry this code, so `ti_run`, its table and that protocol are part of their format.
//
// The cores are shared, for example with the threads that BLAS leaves spinning, and a thread that loses its core gets
// it back milliseconds later. So nothing waits for a thread unless it has begun a part:
// - Any thread may take any part.
// - One thread at a time leads: it runs what lies between two parallel tasks. That is the caller if it is there to do
//   it, and else whoever finished the last part.
// - An idle thread spins and then sleeps. It does not yield to strangers, as no new task could call it back from that.
// - Waking takes no lock, and does not wait for those that were woken before.
// - A thread offers its core between parts, so that it seldom loses it within one.
// - If a worker does lose it there, the caller lends it its own once it has had nothing else to do for a while.
// - A worker leaves the caller's core for one that the pool does not use. The system would not move it while that has a
//   stranger, and the pool would then have one core in place of one and a half.
#include <setjmp.h>
#include <signal.h>

typedef long long i64;
typedef int (*Task)(const char* args, int part, int parts);
enum { BEGIN = -1, FINISH = -2, MOST_THREADS = 256, CALLER = 0, LED = -1 };
enum { PAUSES = 128 };  // a few microseconds, in which any thread that has a core will have seen a change
enum { UNMOVED, MOVING, GUEST };  // Whoever changes a worker's state from the first may move it.
enum { PARTS_BETWEEN_LOOKS = 4 };  // at the time, as a part may take less than a microsecond
static const double SPINNING_SECONDS = 400e-6, PATIENT_SECONDS = 200e-6;
static const double SECONDS_BETWEEN_MOVES = 1e-3;
// Frequent offers cost a tenth of the speed, so they are made only for a while after a worker was long without a core.
static const double FREQUENT_OFFERS = 30e-6, RARE_OFFERS = 500e-6, LONG_ABSENCE = 1e-3, WARY_SECONDS = 30e-3;

// A launch if `task` is set, else a loop over the next `length` rows. Offsets that are absent are negative.
// A loop has no frame. Its `frame_offset` is 0, or the address of a count of the times that it ended with its flag set.
struct Row {
  Task task;
  i64 frame_offset, length, count, count_offset, flag_offset, flag_size;
};

struct Timing {
  double runs, seconds;
};

struct OpenLoop {
  i64 row, count, turns;
};

// Where the walk stands. It belongs to the thread that leads.
alignas(128) static struct Walk {
  const Row* rows;
  i64 length;
  const char* args;
  int threads;
  Timing* timings;
  OpenLoop* loops;
  i64 depth, current, next;
  double started;
} walk;

struct alignas(128) Counter {
  int value;
};

// Where a thread resumes if a task touches memory that is not there.
struct alignas(128) Guard {
  sigjmp_buf landing;
  pthread_t thread;  // zero while it is not in use
};

struct alignas(128) Offers {
  double next;    // when one is due
  double absent;  // the time less the thread's own clock, at the last one
};

// Each thread starts on a lane of neighbouring parts, the same from task to task so that its cache stays useful, and
// then takes from the far ends of the others. A lane holds end << 16 | next. Whoever claims a part may read the job,
// which cannot end before that part does.
static struct Pool {
  Counter lanes[MOST_THREADS];
  Counter moves[MOST_THREADS];
  Offers offers[MOST_THREADS];
  alignas(128) double wary_until;
  Counter unfinished;  // parts. At 0 the lead is free, and whoever takes it leaves LED here
  Counter epoch;       // changes when there is something new to see
  Counter sleepers, is_over, is_stopping, has_faulted, threads;
  Task task;
  const char* args;
  int parts, wanted_threads;
  alignas(128) int cores[MOST_THREADS];  // one more than the core on which each thread was last seen; 0 if it sleeps
  pthread_t workers[MOST_THREADS];
} pool;
static Guard guards[MOST_THREADS];
static const bool has_exact_clocks = are_thread_clocks_exact();
static pthread_mutex_t running = PTHREAD_MUTEX_INITIALIZER;

static int load(const Counter& counter) { return __atomic_load_n(&counter.value, __ATOMIC_SEQ_CST); }
static void store(Counter& counter, int value) { __atomic_store_n(&counter.value, value, __ATOMIC_RELEASE); }
static int add(Counter& counter, int amount) { return __atomic_add_fetch(&counter.value, amount, __ATOMIC_SEQ_CST); }
static bool exchange(Counter& counter, int& seen, int value) {
  return __atomic_compare_exchange_n(&counter.value, &seen, value, false, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}

static pthread_t user_of(const Guard& guard) { return __atomic_load_n(&guard.thread, __ATOMIC_SEQ_CST); }
static void use(Guard& guard) { __atomic_store_n(&guard.thread, pthread_self(), __ATOMIC_RELAXED); }
static void release(Guard& guard) { __atomic_store_n(&guard.thread, 0, __ATOMIC_SEQ_CST); }

static const int FAULTS[] = {SIGSEGV, SIGBUS};
static struct sigaction earlier[2];

static void on_fault(int number, siginfo_t* info, void* context) {
  if (info->si_code != SI_USER)
    for (Guard& guard : guards)
      if (user_of(guard) == pthread_self()) store(pool.has_faulted, true), siglongjmp(guard.landing, 1);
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

static int core_of(int thread) { return __atomic_load_n(&pool.cores[thread], __ATOMIC_RELAXED); }

static void note_core(int me, int core) {
  if (core_of(me) != core + 1) __atomic_store_n(&pool.cores[me], core + 1, __ATOMIC_RELAXED);
}

// Whether this thread has the core of the caller, or of a worker within a task.
static bool is_in_the_way(int me) {
  note_core(me, current_core());
  for (int other = 0; other < load(pool.threads); other++)
    if (other != me && core_of(other) == core_of(me) && (other == CALLER || user_of(guards[other]))) return true;
  return false;
}

static bool is_unused(int core) {
  for (int thread = 0; thread < load(pool.threads); thread++)
    if (core_of(thread) == core + 1) return false;
  return true;
}

static void keep_off_callers_core(int me, double& last_try) {
  note_core(me, current_core());
  if (core_of(me) != core_of(CALLER) || now() < last_try + SECONDS_BETWEEN_MOVES) return;
  if (int state = UNMOVED; exchange(pool.moves[me], state, MOVING)) {
    move_thread(pthread_self(), is_unused);
    store(pool.moves[me], UNMOVED);
    note_core(me, current_core());
  }
  last_try = now();
}

// If the worker is within a task and has no core, the caller sleeps while that one goes on here, and then sends it away.
static bool lend_core_to(int worker) {
  Counter& move = pool.moves[worker];
  const pthread_t thread = user_of(guards[worker]);
  int state = UNMOVED;
  if (!thread || !has_exact_clocks || !is_without_core(thread) || !exchange(move, state, GUEST)) return false;
  const int here = current_core();
  const bool is_lent = user_of(guards[worker]) && move_thread(thread, [=](int core) { return core == here; });
  if (is_lent) {
    while (load(move) == GUEST) sleep_if(move.value, GUEST);
    note_core(CALLER, current_core()), note_core(worker, -1);
    move_thread(thread, is_unused);
  }
  store(move, UNMOVED);
  return is_lent;
}

// A guest waits to be sent away before it takes more work, unless the caller is slow to come back.
static void give_core_back(int me) {
  int state = GUEST;
  if (load(pool.moves[me]) != GUEST || !exchange(pool.moves[me], state, MOVING)) return;
  wake_all(pool.moves[me].value);
  for (const double end = now() + SPINNING_SECONDS; load(pool.moves[me]) == MOVING && now() < end;) sched_yield();
}

static void announce(int me) {
  add(pool.epoch, 1);
  if (load(pool.sleepers)) note_core(me, current_core()), wake_all(pool.epoch.value);
}

static bool take_lead() {
  int none = 0;
  return !load(pool.unfinished) && exchange(pool.unfinished, none, LED);
}

static bool is_offer_due(int me) { return has_exact_clocks && now() > pool.offers[me].next; }

// The caller's clock also stands between runs, so only workers can tell that they were kept from their cores.
static void make_offer(int me) {
  Offers& own = pool.offers[me];
  const double used = offer_core(), time = now();
  double wary_until = time + WARY_SECONDS;
  const bool was_kept_away = me != CALLER && time - used > own.absent + LONG_ABSENCE;
  if (was_kept_away) __atomic_store(&pool.wary_until, &wary_until, __ATOMIC_RELAXED);
  else __atomic_load(&pool.wary_until, &wary_until, __ATOMIC_RELAXED);
  own = {time + (time < wary_until ? FREQUENT_OFFERS : RARE_OFFERS), time - used};
}

// A sleep is no absence.
static void begin_offers(int me) {
  const double time = now();
  if (has_exact_clocks) pool.offers[me] = {time + FREQUENT_OFFERS, time - offer_core()};
}

// Waits until the epoch is no longer `seen`. The caller also watches for the lead, and returns true if it has taken it.
static bool await_news(int me, int seen) {
  double began = 0;
  for (int round = 0;; round++) {
    for (int spin = 0; spin < PAUSES; spin++, relax()) {
      if (me == CALLER && take_lead()) return true;
      if (load(pool.epoch) != seen) return false;
    }
    const double time = now(), waited = began ? time - began : 0;
    if (!began) began = time;
    if (waited > SPINNING_SECONDS) break;
    if (me == CALLER && waited > PATIENT_SECONDS && lend_core_to(round % load(pool.threads))) began = 0;
    else if (is_in_the_way(me)) sched_yield();
  }
  note_core(me, -1);
  add(pool.sleepers, 1);
  while (load(pool.epoch) == seen) sleep_if(pool.epoch.value, seen);
  add(pool.sleepers, -1);
  note_core(me, current_core()), begin_offers(me);
  return false;
}

// Returns false if it stops early, for the thread to offer its core.
static bool drain(int me, Counter& lane, bool is_own, volatile int& claimed) {
  for (int seen = load(lane); (seen & 0xffff) < seen >> 16;) {
    const int left = is_own ? seen + 1 : seen - (1 << 16);
    if (!exchange(lane, seen, left)) continue;
    claimed = claimed + 1;
    if (!load(pool.has_faulted)) pool.task(pool.args, is_own ? seen & 0xffff : left >> 16, pool.parts);
    if (claimed % PARTS_BETWEEN_LOOKS == 0 && is_offer_due(me)) return false;
    seen = left;
  }
  return true;
}

// Runs parts until none is unclaimed. Returns whether it finished a task.
static bool work(int me) {
  Guard& guard = guards[me];
  volatile int claimed = 0;
  sigsetjmp(guard.landing, 0);  // after a fault, the parts that are left are claimed and skipped
  use(guard);
  bool was_last = false, has_worked = true;
  for (int turn = 0, threads = load(pool.threads); turn < threads && !was_last && load(pool.unfinished) > 0;) {
    if (has_worked && !claimed && is_offer_due(me)) release(guard), give_core_back(me), make_offer(me), use(guard);
    turn += drain(me, pool.lanes[(me + turn) % threads], !turn, claimed);
    has_worked = claimed;
    if (claimed) was_last = !add(pool.unfinished, -claimed), claimed = 0;
  }
  release(guard);
  return was_last;
}

static bool may_go_on(const Row& loop) {
  if (loop.flag_offset < 0) return true;
  const char* flag = *(const char* const*)(walk.args + loop.flag_offset);
  for (i64 byte = 0; byte < loop.flag_size; byte++)
    if (flag[byte]) return true;
  return false;
}

// Makes the next launch the current row. Returns false at the end of the table.
static bool advance() {
  for (;;) {
    if (walk.depth) {
      OpenLoop& loop = walk.loops[walk.depth - 1];
      const Row& row = walk.rows[loop.row];
      if (walk.next == loop.row + 1 + row.length) {
        if (!may_go_on(row)) walk.depth--;
        else if (loop.turns++ < loop.count) walk.next = loop.row + 1;
        else if (walk.depth--, row.frame_offset && loop.count) ++*(i64*)row.frame_offset;
        continue;
      }
    }
    if (walk.next == walk.length) return false;
    const i64 at = walk.next;
    const Row& row = walk.rows[at];
    walk.next += 1 + row.length;
    if (row.task) return walk.current = at, true;
    walk.loops[walk.depth++] = {at, row.count_offset < 0 ? row.count : *(const int*)(walk.args + row.count_offset), 0};
  }
}

static void note_time() {
  if (walk.timings) walk.timings[walk.current].runs++, walk.timings[walk.current].seconds += now() - walk.started;
}

// Runs small tasks up to the next that has parts, and makes that the pool's job. Returns false at the end of the table.
static bool find_job() {
  while (advance()) {
    const Row& row = walk.rows[walk.current];
    if (walk.timings) walk.started = now();
    if (const int parts = row.task(walk.args + row.frame_offset, BEGIN, 1)) {
      pool.task = row.task, pool.args = walk.args + row.frame_offset, pool.parts = parts;
      return true;
    }
    note_time();
  }
  return false;
}

static void resize(int threads);

// Finishes the pool's job, if it has one, and hands out the next. Returns false if there is none.
static bool lead(int me, bool has_job) {
  Guard& guard = guards[me];
  volatile bool is_found = false;
  if (!load(pool.has_faulted) && !sigsetjmp(guard.landing, 0)) {
    use(guard);
    if (has_job) pool.task(pool.args, FINISH, pool.parts), note_time();
    is_found = find_job();
  }
  release(guard);
  if (!is_found) return false;
  if (walk.threads != pool.wanted_threads) resize(walk.threads);  // only for a run's first job, so in the caller
  const int parts = pool.parts, lanes = parts < load(pool.threads) ? parts : load(pool.threads);
  store(pool.unfinished, parts);
  for (int lane = 0; lane < lanes; lane++)
    store(pool.lanes[lane], parts * (lane + 1) / lanes << 16 | parts * lane / lanes);
  announce(me);
  return true;
}

static void* serve(void* number) {
  prepare_thread();
  const int me = int(i64(number));
  ask_for_short_turns(), begin_offers(me);
  double last_move = 0;
  for (int seen = load(pool.epoch); !load(pool.is_stopping); seen = load(pool.epoch)) {
    keep_off_callers_core(me, last_move);
    if (work(me)) {
      // The caller has first choice, as its cache holds what the small tasks use.
      for (int spin = 0; spin < PAUSES && !load(pool.unfinished); spin++) relax();
      if (take_lead() && !lead(me, true)) store(pool.is_over, true), announce(me);
    }
    give_core_back(me);
    await_news(me, seen);
  }
  return nullptr;
}

static void resize(int threads) {
  store(pool.is_stopping, true);
  announce(CALLER);
  for (int worker = 1; worker < load(pool.threads); worker++) pthread_join(pool.workers[worker], nullptr);
  for (int& core : pool.cores) core = 0;
  store(pool.is_stopping, false), store(pool.unfinished, LED), store(pool.threads, 0);
  pool.wanted_threads = threads;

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
  store(pool.threads, started);
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

// A forked child has none of the workers, and starts its own.
static void forget_workers() {
  pool = Pool();
  for (Guard& guard : guards) release(guard);
  pthread_mutex_init(&running, nullptr);
}

__attribute__((constructor)) static void on_load() {
  pthread_atfork(nullptr, nullptr, forget_workers);
  struct sigaction action = {};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  for (int k = 0; k < 2; k++) sigaction(FAULTS[k], &action, &earlier[k]);
}

// How deeply the loops in these rows nest.
static i64 nesting(const Row* rows, i64 length) {
  i64 deepest = 0;
  for (i64 at = 0; at < length; at += 1 + rows[at].length)
    if (const i64 depth = rows[at].task ? 0 : 1 + nesting(rows + at + 1, rows[at].length); depth > deepest)
      deepest = depth;
  return deepest;
}

static void take_part_until_over() {
  for (int seen = load(pool.epoch); !load(pool.is_over); seen = load(pool.epoch)) {
    note_core(CALLER, current_core());
    work(CALLER);
    if (await_news(CALLER, seen) && !lead(CALLER, true)) return;
  }
  store(pool.is_over, false);
}

// Returns 0, or one more than the number of the row that faulted. The rows after that one did not run.
extern "C" __attribute__((visibility("default"))) int ti_run(const Row* rows, i64 length, const char* args, int threads,
                                                             Timing* timings) {
  prepare_thread();
  OpenLoop loops[1 + nesting(rows, length)];
  pthread_mutex_lock(&running);
  walk = {rows, length, args, threads, timings, loops};
  if (lead(CALLER, false)) take_part_until_over();
  int outcome = 0;
  if (load(pool.has_faulted)) outcome = int(walk.current) + 1, store(pool.has_faulted, false);
  pthread_mutex_unlock(&running);
  return outcome;
}
