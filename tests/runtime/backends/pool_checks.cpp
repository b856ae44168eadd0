// Drives the pool with tasks that watch how they are called. It follows driver.cpp in one source.
//
// What the tasks share is not atomic, so ThreadSanitizer also checks the pool's ordering. After a change to the driver:
//
//   cat ti_runtime/backends/cpu/{threads.h,driver.cpp} tests/runtime/backends/pool_checks.cpp | g++ -O1 -g -fsanitize=thread -xc++ -
//   setarch -R ./a.out random_tables 5000
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <thread>
#include <vector>

#define CHECK(condition) ((condition) ? void() : (printf("line %d: %s\n", __LINE__, #condition), fflush(stdout), _exit(1)))

struct Frame {
  int number, parts, count;
  char* flag;
};
static std::vector<int> finished;
static int calls[256];
static char flag;

// Each task sets the flag of the loops, by what has run so far.
static char flag_after(const std::vector<int>& order) { return (order.size() * 7 + order.back()) % 5 != 0; }

static int watched(const char* args, int part, int parts) {
  const Frame& frame = *(const Frame*)args;
  if (part == BEGIN && frame.parts) return frame.parts;
  if (part >= 0) {
    CHECK(parts == frame.parts);
    const size_t luck = (finished.size() * 31 + part * 17 + frame.number) % 1500;
    if (luck < 3) usleep(400 * luck);  // as if it had lost its core, for so long that others fall asleep
    calls[part]++;
    return 0;
  }
  for (int k = 0; k < 256; k++) CHECK(calls[k] == (k < frame.parts)), calls[k] = 0;
  finished.push_back(frame.number);
  flag = flag_after(finished);
  return 0;
}

struct Table {
  std::vector<Row> rows;
  std::vector<Frame> frames;
  i64 capped = 0, expected_capped = 0;
  std::vector<int> expected;

  void add_rows(std::mt19937& random, int depth) {
    for (int left = random() % 4; left; left--) {
      const i64 at = rows.size(), offset = at * sizeof(Frame);
      const int parts[] = {0, 0, 2, 3, 17, 256};
      frames.push_back({int(at), parts[random() % 6], int(random() % 4), &flag});
      rows.push_back({watched, offset, 0, 0, -1, -1, 0});
      if (!depth || random() % 2) continue;
      rows[at] = {nullptr, 0, 0, i64(random() % 4), -1, -1, 0};
      if (random() % 2) rows[at].count_offset = offset + offsetof(Frame, count);
      if (random() % 2) rows[at].frame_offset = i64(&capped), rows[at].flag_offset = offset + offsetof(Frame, flag);
      rows[at].flag_size = 1;
      add_rows(random, depth - 1);
      rows[at].length = rows.size() - at - 1;
    }
  }

  void expect(size_t begin, size_t end) {
    for (size_t at = begin; at < end; at += 1 + rows[at].length) {
      const Row& row = rows[at];
      if (row.task) {
        expected.push_back(at);
        continue;
      }
      const auto is_set = [&] { return row.flag_offset < 0 || expected.empty() || flag_after(expected); };
      const i64 count = row.count_offset < 0 ? row.count : frames[at].count;
      for (i64 turn = 0; turn < count && is_set(); turn++) expect(at + 1, at + 1 + row.length);
      expected_capped += row.flag_offset >= 0 && count && is_set();
    }
  }
};

static cpu_set_t cores_of(pthread_t thread) {
  cpu_set_t cores;
  CHECK(!pthread_getaffinity_np(thread, sizeof cores, &cores));
  return cores;
}

static bool may_use_the_same_cores(pthread_t thread) {
  const cpu_set_t theirs = cores_of(thread), own = cores_of(pthread_self());
  return CPU_EQUAL(&theirs, &own);
}

static void random_tables(int count) {
  std::atomic<bool> is_done = false;
  std::thread competitor([&] { while (!is_done) {} });
  for (int seed = 0; seed < count; seed++) {
    std::mt19937 random(seed);
    Table table;
    table.add_rows(random, 3);
    table.expect(0, table.rows.size());
    finished.clear(), flag = 1;
    std::vector<Timing> timings(table.rows.size());
    const int threads[] = {2, 7, 1, 3, 33};
    CHECK(!ti_run(table.rows.data(), table.rows.size(), (char*)table.frames.data(), threads[seed / 20 % 5], timings.data()));
    CHECK(finished == table.expected && table.capped == table.expected_capped);
    for (const int row : finished) timings[row].runs--;
    for (const Timing& timing : timings) CHECK(!timing.runs);
  }
  is_done = true;
  competitor.join();
  for (int worker = 1; worker < load(pool.threads); worker++)  // It may be leaving the caller's core just now.
    for (int wait = 0; !may_use_the_same_cores(pool.workers[worker]); wait++) CHECK(wait < 30000), usleep(1000);
}

static pthread_t caller;
static std::atomic<int> arrived;
static std::atomic<bool> is_held, has_ended;

// The caller and the worker each take a part. The worker then stops the caller, as the scheduler might.
static int hold_caller(const char*, int part, int) {
  if (part < 0) return part == BEGIN ? 2 : 0;
  for (arrived++; arrived < 2;) usleep(100);
  if (pthread_self() == caller) return 0;
  while (load(pool.unfinished) > 1) usleep(100);
  for (pthread_kill(caller, SIGUSR1); !is_held;) usleep(100);
  return 0;
}

static void absent_caller() {
  caller = pthread_self();
  signal(SIGUSR1, [](int) {
    is_held = true;
    for (int wait = 0; !has_ended; wait++) CHECK(wait < 30000), usleep(1000);
  });
  const Frame frame = {0, 17, 0, nullptr};
  const Task end = [](const char*, int, int) { return has_ended = true, 0; };
  const Row rows[] = {{hold_caller}, {nullptr, 0, 1, 5, -1, -1, 0}, {watched}, {end}};
  CHECK(!ti_run(rows, 4, (const char*)&frame, 2, nullptr) && is_held && finished.size() == 5);
}

static std::atomic<int> turns_ended, parts_of_worker;
static std::atomic<bool> is_core_taken;

// Stands before the C library's. A worker that offers its core after a part does not get it back until the graph ends.
extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  if (is_core_taken && clock == CLOCK_THREAD_CPUTIME_ID && pthread_self() != caller && parts_of_worker)
    for (turns_ended++; !has_ended;) usleep(1000);
  return syscall(SYS_clock_gettime, clock, time);
}

static int slow_part(const char*, int part, int) {
  if (part < 0) return part == BEGIN ? 64 : 0;
  if (pthread_self() != caller) usleep(1000), parts_of_worker++;
  else for (int wait = 0; !turns_ended; wait++) CHECK(wait < 30000), usleep(1000);
  return 0;
}

static void offered_core() {
  caller = pthread_self(), is_core_taken = true;
  const Task end = [](const char*, int, int) { return has_ended = true, 0; };
  const Row rows[] = {{nullptr, 0, 1, 3, -1, -1, 0}, {slow_part}, {end}};
  CHECK(!ti_run(rows, 3, nullptr, 2, nullptr) && parts_of_worker == PARTS_BETWEEN_LOOKS);
}

static std::atomic<int> loans;

// The worker has no core while it sleeps. The caller may have looked just as it woke, so it has several chances.
static int doze(const char*, int part, int) {
  if (part < 0) return arrived = 0, part == BEGIN ? 2 : 0;
  for (arrived++; arrived < 2;) usleep(100);
  if (pthread_self() != caller) usleep(5000), loans += load(pool.moves[1]) == GUEST;
  return 0;
}

static void lent_core() {
  caller = pthread_self();
  const Row rows[] = {{nullptr, 0, 1, 50, -1, -1, 0}, {doze}};
  CHECK(!ti_run(rows, 2, nullptr, 2, nullptr) && loans);
  CHECK(load(pool.moves[1]) != GUEST);
}

static void moves() {
  const cpu_set_t before = cores_of(pthread_self());
  for (int target = 0; target < 64; target++) {
    int seen = -1;
    for (int attempt = 0; attempt < 100 && seen != target; attempt++) {  // The system may move it on at once.
      CHECK(move_thread(pthread_self(), [=](int core) { return core == target; }) == CPU_ISSET(target, &before));
      seen = current_core();
    }
    const cpu_set_t after = cores_of(pthread_self());
    CHECK((seen == target) == CPU_ISSET(target, &before) && CPU_EQUAL(&before, &after));
  }
}

int main(int, char** words) {
  const std::string name = words[1];
  if (name == "absent_caller") absent_caller();
  else if (name == "offered_core") offered_core();
  else if (name == "lent_core") lent_core();
  else if (name == "moves") moves();
  else random_tables(atoi(words[2]));
  puts("passed");
}
