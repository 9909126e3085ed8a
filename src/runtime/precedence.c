#include "runtime/precedence.h"

typedef struct stretch {
  uintptr_t start, end;
  bool is_written;
} stretch;

static int count_stretches(const command *of) {
  return of->kind == COMMAND_LAUNCH ? of->launch.source->slots.count : 2;
}

static stretch stretch_of(const command *of, int place) {
  uintptr_t start = (uintptr_t)of->arguments[place].address;
  if (of->kind != COMMAND_LAUNCH)
    return (stretch){start, start + (uintptr_t)of->span.size_bytes, place == 0};
  const launch *call = of->launch.source;
  return (stretch){start, start + (uintptr_t)of->launch.slot_bytes[call->slots.items[place]],
                   place >= call->read_count};
}

static bool share_memory(const command *first, const command *second) {
  for (int i = 0; i < count_stretches(first); i++) {
    stretch one = stretch_of(first, i);
    for (int j = 0; j < count_stretches(second); j++) {
      stretch other = stretch_of(second, j);
      if ((one.is_written || other.is_written) && one.start < other.end && other.start < one.end)
        return true;
    }
  }
  return false;
}

static bool fills_machine(const command *of, const target *machine) {
  enum { PROCESSOR_THREADS = 1024 };
  if (of->kind != COMMAND_LAUNCH) return false;
  double blocks = (double)of->launch.blocks / machine->processors;
  return blocks * of->launch.threads >= PROCESSOR_THREADS ||
         2 * blocks * (double)of->launch.shared_bytes >= (double)machine->shared_bytes;
}

static bool must_follow(const command *second, const command *first, const target *machine) {
  return share_memory(first, second) ||
         (fills_machine(first, machine) && fills_machine(second, machine));
}

/* Each command follows the whole window before its own, and those follow all that is older. */
void find_precedence(const command *commands, int count, const target *machine, precedence *found) {
  for (int i = 0; i < count; i++) {
    unsigned awaited = 0, earlier = 0;
    for (int gap = 1; gap <= i && gap < 2 * MOST_AT_ONCE; gap++) {
      unsigned bit = 1u << (gap - 1);
      if (earlier & bit) continue;
      if (gap < MOST_AT_ONCE && !must_follow(&commands[i], &commands[i - gap], machine)) continue;
      awaited |= bit;
      earlier |= bit | (unsigned)found[i - gap].earlier << gap;
    }
    found[i] = (precedence){(uint16_t)awaited, (uint16_t)earlier};
  }
}
