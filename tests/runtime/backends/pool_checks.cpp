// Drives the pool with tasks that watch how they are called. It follows driver.cpp in one source.
//
// What the tasks share is not atomic, so ThreadSanitizer also checks the pool's ordering. After a change to the driver:
//
//   g++ -O1 -g -fsanitize=thread -include ti_runtime/backends/cpu/driver.cpp tests/runtime/backends/pool_checks.cpp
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

int main(int, char** words) {
  words[1] == std::string("absent_caller") ? absent_caller() : random_tables(atoi(words[2]));
  puts("passed");
}
