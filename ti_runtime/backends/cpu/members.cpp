// A task for driver.cpp whose parts are members of an ensemble. One thread takes a member through the whole table.
typedef long long i64;
typedef int (*Task)(const char* args, int part, int parts);
enum { BEGIN = -1, FINISH = -2, MOST_PARTS = 4096 };

// A row of the driver's table, and how its loop divides its count, as in abi.Loop.
struct Row {
  Task task;
  i64 frame_offset, length, count, count_offset, flag_offset, flag_size, divisor, is_remainder;
};

struct Members {
  const Row* rows;
  i64 length;
  const char* args;
  i64 stride, count;
};

static i64 turns_of(const Row& loop, const char* args) {
  const i64 count = loop.count_offset < 0 ? loop.count : *(const int*)(args + loop.count_offset);
  if (!loop.divisor) return count;
  const i64 quotient = count ? (count - 1) / loop.divisor : 0;
  return loop.is_remainder ? count - quotient * loop.divisor : quotient;
}

static bool is_set(const Row& loop, const char* args) {
  bool set = loop.flag_offset < 0;
  for (i64 byte = 0; byte < loop.flag_size; byte++) set |= (*(const char* const*)(args + loop.flag_offset))[byte] != 0;
  return set;
}

static void walk(const Row* rows, i64 length, const char* args) {
  for (const Row* row = rows; row < rows + length; row += 1 + row->length) {
    if (row->task) {
      const int parts = row->task(args + row->frame_offset, BEGIN, 1);
      for (int part = 0; part < parts; part++) row->task(args + row->frame_offset, part, parts);
      if (parts) row->task(args + row->frame_offset, FINISH, parts);
      continue;
    }
    const i64 turns = turns_of(*row, args);
    for (i64 turn = 0; turn < turns && is_set(*row, args); turn++) walk(row + 1, row->length, args);
    if (turns && row->frame_offset && is_set(*row, args)) __atomic_add_fetch((i64*)row->frame_offset, 1, __ATOMIC_RELAXED);
  }
}

extern "C" __attribute__((visibility("default"))) int run_members(const char* args, int part, int parts) {
  const Members& members = *(const Members*)args;
  if (part == BEGIN) return members.count < MOST_PARTS ? members.count : MOST_PARTS;
  if (part == FINISH) return 0;
  for (i64 member = members.count * part / parts; member < members.count * (part + 1) / parts; member++)
    walk(members.rows, members.length, members.args + member * members.stride);
  return 0;
}
